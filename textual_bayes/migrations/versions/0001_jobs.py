"""Jobs, their examples, leased work, steps, answers, predictions, spending, rate limits and operations."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _job_id(table: str) -> sa.Column[str]:
    key = sa.ForeignKey("jobs.id", name=f"fk_{table}_job_id", ondelete="CASCADE")
    return sa.Column("job_id", sa.Text, key, nullable=False)


def upgrade() -> None:
    op.create_table(
        "jobs",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("config", sa.JSON, nullable=False),
        sa.Column("plan", sa.JSON),
        sa.Column("diagnostics", sa.JSON),
        sa.Column("error", sa.Text),
        sa.Column("inexact_reason", sa.Text),
        sa.Column("estimate", sa.JSON),
        sa.Column("parent", sa.Text),
        sa.Column("payer", sa.JSON),
        sa.Column("idempotency_key", sa.Text),
        sa.Column("request_digest", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("started_from", sa.Integer),
        sa.Column("finished_at", sa.Double),
        sa.Column("calibration_id", sa.Text),
        sa.Column("alarm", sa.Text),
        sa.Column("owner", sa.Text, sa.ForeignKey("jobs.id", name="fk_jobs_owner", ondelete="CASCADE")),
        sa.Column("options", sa.JSON),
        sa.Column("warnings", sa.JSON),
        sa.Column("ensembles", sa.JSON),
        sa.Column("result", sa.JSON),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("idempotency_key", name="uq_jobs_idempotency_key"),
    )
    op.create_index("ix_jobs_owner", "jobs", ["owner"])
    op.create_table(
        "names",
        sa.Column("name", sa.Text, nullable=False),
        _job_id("names"),
        sa.PrimaryKeyConstraint("name", name="pk_names"),
    )
    op.create_table(
        "examples",
        _job_id("examples"),
        sa.Column("row", sa.Integer, nullable=False),
        sa.Column("input", sa.Text, nullable=False),
        sa.Column("context", sa.Text),
        sa.Column("targets", sa.JSON, nullable=False),
        sa.Column("held_out", sa.Boolean, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "row", name="pk_examples"),
    )
    op.create_table(
        "work",
        _job_id("work"),
        sa.Column("stage", sa.Text, nullable=False),
        sa.Column("part", sa.Integer, nullable=False),
        sa.Column("done", sa.Boolean, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("size", sa.Integer, nullable=False),
        sa.Column("state", sa.JSON),
        sa.Column("accepted", sa.Integer, nullable=False),
        sa.Column("progressed_at", sa.Double, nullable=False),
        sa.Column("fence", sa.BigInteger, nullable=False),
        sa.Column("free_at", sa.Double, nullable=False),
        sa.Column("woken_at", sa.Double, nullable=False),
        sa.Column("crashes", sa.Integer, nullable=False),
        sa.Column("fault", sa.Text),
        sa.Column("fault_since", sa.Double),
        sa.PrimaryKeyConstraint("job_id", "stage", "part", name="pk_work"),
    )
    op.create_index("ix_work_unfinished", "work", ["done", "free_at"])
    op.create_table(
        "steps",
        _job_id("steps"),
        sa.Column("chain", sa.Integer, nullable=False),
        sa.Column("step", sa.Integer, nullable=False),
        sa.Column("prompts", sa.JSON, nullable=False),
        sa.Column("log_likelihood", sa.Double, nullable=False),
        sa.Column("length", sa.Integer, nullable=False),
        sa.Column("record", sa.JSON),
        sa.PrimaryKeyConstraint("job_id", "chain", "step", name="pk_steps"),
    )
    op.create_table(
        "answers",
        _job_id("answers"),
        sa.Column("place", sa.Integer, nullable=False),
        sa.Column("answer", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "place", name="pk_answers"),
    )
    op.create_table(
        "predictions",
        sa.Column("id", sa.Text, nullable=False),
        _job_id("predictions"),
        sa.Column("calibration_id", sa.Text),
        sa.Column("input", sa.Text, nullable=False),
        sa.Column("context", sa.Text),
        sa.Column("answer", sa.Text),
        sa.Column("confidence", sa.Double, nullable=False),
        sa.Column("calibrated", sa.Boolean, nullable=False),
        sa.Column("abstain", sa.Boolean, nullable=False),
        sa.Column("is_own", sa.Boolean, nullable=False),
        sa.Column("bounded", sa.Boolean, nullable=False),
        sa.Column("targets", sa.JSON),
        sa.Column("correct", sa.Boolean),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_predictions"),
    )
    op.create_index("ix_predictions_job", "predictions", ["job_id", "correct", "created_at"])
    op.create_index("ix_predictions_expiry", "predictions", ["expires_at"])
    op.create_table(
        "usage",
        _job_id("usage"),
        sa.Column("role", sa.Text, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("input_tokens", sa.BigInteger, nullable=False),
        sa.Column("output_tokens", sa.BigInteger, nullable=False),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("parameters", sa.JSON),
        sa.PrimaryKeyConstraint("job_id", "role", name="pk_usage"),
    )
    op.create_table(
        "spending",
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("calls", sa.BigInteger, nullable=False),
        sa.Column("tokens", sa.BigInteger, nullable=False),
        sa.Column("in_flight", sa.Integer, nullable=False),
        sa.Column("usd", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("account", name="pk_spending"),
    )
    op.create_table(
        "timelines",
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("free_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_timelines"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("host", sa.Text, nullable=False),
        sa.Column("pid", sa.Integer, nullable=False),
        sa.Column("concurrency", sa.Integer, nullable=False),
        sa.Column("lease_seconds", sa.Double, nullable=False),
        sa.Column("busy", sa.Integer, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("seen_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_workers"),
    )
    op.create_table(
        "activity",
        sa.Column("minute", sa.Integer, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("subject", sa.Text, nullable=False),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("number", sa.BigInteger, nullable=False),
        sa.Column("seconds", sa.Double, nullable=False),
        sa.Column("slowest", sa.Double, nullable=False),
        sa.Column("detail", sa.Text),
        sa.PrimaryKeyConstraint("minute", "kind", "subject", "outcome", name="pk_activity"),
    )
