"""The schema. A change here needs a migration: a test compares the two.

Times are seconds since the epoch, by the database's clock, so that workers need not agree on the time.
"""

from random import SystemRandom
from typing import Any

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
    false,
    text,
)
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.expression import FunctionElement

metadata = MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_name)s",
    }
)

AnyRow = Row[*tuple[Any, ...]]
Document = JSON(none_as_null=True)


class now(FunctionElement[float]):
    type = Double()
    inherit_cache = True


@compiles(now, "sqlite")
def _now_on_sqlite(*args: Any, **kwargs: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(now, "postgresql")
def _now_on_postgres(*args: Any, **kwargs: Any) -> str:
    return "CAST(extract(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"


def _job_id(primary_key: bool = True) -> Column[str]:
    return Column(
        "job_id", Text, ForeignKey("jobs.id", ondelete="CASCADE"), primary_key=primary_key, nullable=False
    )


# This holds every run: jobs, evaluations, calibrations and labellings share leases, budgets and resuming.
jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("stage", Text, nullable=False),
    Column("config", Document, nullable=False),
    Column("plan", Document),
    Column("diagnostics", Document),
    Column("error", Text),
    Column("inexact_reason", Text),
    Column("estimate", Document),
    Column("parent", Text),
    Column("payer", Document),
    Column("idempotency_key", Text, unique=True),
    Column("request_digest", Text),
    Column("created_at", Double, nullable=False),
    # When the run was last queued or taken from the queue, and its progress when it was taken.
    Column("started_at", Double, nullable=False),
    Column("started_from", Integer),
    Column("finished_at", Double),
    # The calibration that a job serves or a follow-up uses, and a warning if feedback contradicts it.
    # The key is what keeps a calibration from being deleted while it is promoted.
    Column("calibration_id", Text, ForeignKey("jobs.id")),
    Column("alarm", Text),
    # When a job's calibration was asked for. A run that was asked for earlier does not replace it.
    Column("chosen_at", Double, nullable=False, server_default="0"),
    # The promises that a run took over from its job, and that its request did not state.
    Column("inherited", Document),
    # A follow-up's job, options, warnings, prompts by method, and report or calibration.
    Column("owner", Text, ForeignKey("jobs.id", ondelete="CASCADE")),
    Column("options", Document),
    Column("warnings", Document),
    Column("ensembles", Document),
    Column("result", Document),
    # The job and calibration that a run is compared with.
    Column("against", Document),
    Column("refit", Document),
    # The numbers of a job's rows that came from feedback outside an audit, and so can never certify.
    Column("corrections", Document),
    Index("ix_jobs_owner", "owner"),
    Index("ix_jobs_calibration", "calibration_id"),
)

names = Table(
    "names",
    metadata,
    Column("name", Text, primary_key=True),
    _job_id(primary_key=False),
    # When the name's job was asked for. A job that was asked for earlier does not replace it.
    Column("chosen_at", Double, nullable=False, server_default="0"),
)

examples = Table(
    "examples",
    metadata,
    _job_id(),
    Column("row", Integer, primary_key=True),
    Column("input", Text, nullable=False),
    Column("context", Text),
    Column("targets", Document, nullable=False),
    Column("role", Text, nullable=False, server_default="scored"),
)

# Each row is a unit that a worker can lease: a chain, a range of questions, or a whole phase.
work = Table(
    "work",
    metadata,
    _job_id(),
    Column("stage", Text, primary_key=True),
    Column("part", Integer, primary_key=True),
    Column("done", Boolean, nullable=False, default=False),
    Column("position", Integer, nullable=False, default=0),
    # The value of `position` once the unit is done.
    Column("size", Integer, nullable=False, default=0),
    Column("state", Document),
    Column("accepted", Integer, nullable=False, default=0),
    Column("progressed_at", Double, nullable=False, default=0),
    # This fencing token rises when a lease is granted or revoked. A write with an older one is refused.
    Column("fence", BigInteger, nullable=False, default=0),
    # Nobody may claim the row before this time, as it is leased or waiting to retry.
    Column("free_at", Double, nullable=False, default=0),
    # When a broker message was last sent for the unit, or 0 if one is still to be sent.
    Column("woken_at", Double, nullable=False, default=0),
    # The number of claims since the last one that made progress or ended cleanly.
    Column("crashes", Integer, nullable=False, default=0),
    Column("fault", Text),
    Column("fault_since", Double),
    Index("ix_work_unfinished", "done", "free_at"),
)

steps = Table(
    "steps",
    metadata,
    _job_id(),
    Column("chain", Integer, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("prompts", Document, nullable=False),
    Column("log_likelihood", Double, nullable=False),
    Column("length", Integer, nullable=False),
    Column("record", Document),  # An imported sample has none, and nor has step 0, a chain's start.
    Column("demonstrations", Document, nullable=False, server_default="[]"),
)

answers = Table(
    "answers",
    metadata,
    _job_id(),
    Column("place", Integer, primary_key=True),
    Column("answer", Document, nullable=False),
)

# The replies that candidates for a committee gave to the fit rows.
hearings = Table(
    "hearings",
    metadata,
    _job_id(),
    Column("speaker", BigInteger, primary_key=True),
    Column("row", Integer, primary_key=True),
    Column("heard", Document, nullable=False),
)

# A run's learned decider. It can be large, so it is kept apart from the calibration that replies show.
deciders = Table(
    "deciders",
    metadata,
    _job_id(),
    Column("decider", Document, nullable=False),
    Column("checked", Document),
    Column("search", Document),
    Column("checked_rows", Document),
)

# The rows of a labelling, which count from 1. One that could not be read has a `fault` and no input.
inputs = Table(
    "inputs",
    metadata,
    _job_id(),
    Column("row", Integer, primary_key=True),
    Column("input", Text),
    Column("context", Text),
    Column("fault", Text),
    # How often a model has failed on this row while it was answering others.
    Column("strikes", Integer, nullable=False, default=0),
    # Both are null until the row is labelled. The outcome is `answer`, `fallback`, `abstain` or `error`.
    Column("outcome", Text),
    Column("label", Document),
)

# The file that a labelling was started from in the dashboard, with the options for reading it.
uploads = Table(
    "uploads",
    metadata,
    _job_id(),
    Column("name", Text, nullable=False),
    Column("options", Document, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

predictions = Table(
    "predictions",
    metadata,
    Column("id", Text, primary_key=True),
    _job_id(primary_key=False),
    Column("calibration_id", Text),
    Column("input", Text, nullable=False),
    Column("context", Text),
    Column("answer", Text),
    Column("confidence", Double, nullable=False),
    Column("calibrated", Boolean, nullable=False),
    Column("abstain", Boolean, nullable=False),
    # This is false for an answer that a caller brought to be scored.
    Column("is_own", Boolean, nullable=False),
    Column("bounded", Boolean, nullable=False),
    Column("targets", Document),
    Column("correct", Boolean),
    Column("created_at", Double, nullable=False),
    # The expiry is fixed on insert, so that a process with other settings cannot delete it early.
    Column("expires_at", Double, nullable=False),
    # Whether the row has been added to `traffic`.
    Column("counted", Boolean, nullable=False, server_default=false()),
    Column("abstain_reason", Text),
    Column("answered_by", Text),
    # A random number. The audit takes the least that it has not drawn yet, and notes when it did.
    Column("lot", Double, nullable=False, default=SystemRandom().random, server_default="0"),
    Column("drawn_at", Double),
    Index("ix_predictions_audit", "job_id", "drawn_at", "lot"),
    Index("ix_predictions_listed", "job_id", "abstain", "id"),
    Index(
        "ix_predictions_reported",
        "job_id",
        "abstain",
        "id",
        sqlite_where=text("targets IS NOT NULL"),
        postgresql_where=text("targets IS NOT NULL"),
    ),
    Index("ix_predictions_job", "job_id", "correct", "created_at"),
    Index("ix_predictions_expiry", "expires_at"),
    Index("ix_predictions_counted", "counted", "job_id", "calibration_id"),
    Index(
        "ix_predictions_graded",
        "job_id",
        "calibration_id",
        "created_at",
        sqlite_where=text("correct IS NOT NULL"),
        postgresql_where=text("correct IS NOT NULL"),
    ),
)

# Running totals of the stored predictions. A key to `jobs` would let counting deadlock with a job's deletion.
traffic = Table(
    "traffic",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("calibration_id", Text, primary_key=True),
    Column("made", BigInteger, nullable=False),
    Column("abstained", BigInteger, nullable=False),
)

usage = Table(
    "usage",
    metadata,
    _job_id(),
    Column("role", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("input_tokens", BigInteger, nullable=False),
    Column("output_tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    Column("parameters", Document),
    Column("cached_tokens", BigInteger, nullable=False, server_default="0"),
    # The output tokens of the longest hosted reply, or 0 if that is not known.
    Column("longest_reply", Integer, nullable=False, server_default="0"),
)

# What has been spent against each cap, counting the most that calls in flight can cost.
spending = Table(
    "spending",
    metadata,
    Column("account", Text, primary_key=True),
    Column("calls", BigInteger, nullable=False),
    Column("tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
)

# The part of an account's spending that is for calls in flight. It lapses unless its process renews it.
reservations = Table(
    "reservations",
    metadata,
    Column("account", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("usd", Double, nullable=False),
    Column("expires_at", Double, nullable=False),
)

# Each row is one of a provider's rate limits, with the time up to which its allowance is booked.
timelines = Table(
    "timelines", metadata, Column("name", Text, primary_key=True), Column("free_at", Double, nullable=False)
)

# What a user has ended from the dashboard, until it would have lapsed anyway: a session, or a warning.
dismissals = Table(
    "dismissals",
    metadata,
    Column("key", Text, primary_key=True),
    Column("expires_at", Double, nullable=False),
)

workers = Table(
    "workers",
    metadata,
    Column("id", Text, primary_key=True),
    Column("host", Text, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("concurrency", Integer, nullable=False),
    Column("lease_seconds", Double, nullable=False),
    Column("busy", Integer, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("seen_at", Double, nullable=False),
)

# Calls to models and predictions, summed over all processes for each minute since the epoch.
activity = Table(
    "activity",
    metadata,
    Column("minute", Integer, primary_key=True),
    Column("kind", Text, primary_key=True),
    Column("subject", Text, primary_key=True),
    Column("outcome", Text, primary_key=True),
    Column("number", BigInteger, nullable=False),
    Column("seconds", Double, nullable=False),
    Column("slowest", Double, nullable=False),
    Column("detail", Text),
)
