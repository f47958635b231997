"""Roles, demonstrations, deciders, lapsing reservations, guarded promotion, traffic, review and labelling."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def _job_id(table: str) -> sa.Column[str]:
    key = sa.ForeignKey("jobs.id", name=f"fk_{table}_job_id", ondelete="CASCADE")
    return sa.Column("job_id", sa.Text, key, nullable=False)


def _guard_promotion() -> None:
    # SQLite gives a key only to a new column. Rebuilding the table would delete all that refers to it.
    op.execute("ALTER TABLE jobs RENAME COLUMN calibration_id TO unchecked")
    key = "CONSTRAINT fk_jobs_calibration_id REFERENCES jobs (id)"
    op.execute(f"ALTER TABLE jobs ADD COLUMN calibration_id TEXT {key}")
    op.execute("UPDATE jobs SET calibration_id = unchecked WHERE unchecked IN (SELECT id FROM jobs)")
    op.drop_column("jobs", "unchecked")
    op.create_index("ix_jobs_calibration", "jobs", ["calibration_id"])
    op.add_column("jobs", sa.Column("inherited", sa.JSON))
    for table in ("jobs", "names"):
        op.add_column(table, sa.Column("chosen_at", sa.Double, nullable=False, server_default="0"))


def _total_traffic() -> None:
    op.add_column("predictions", sa.Column("counted", sa.Boolean, nullable=False, server_default=sa.false()))
    op.create_index("ix_predictions_counted", "predictions", ["counted", "job_id", "calibration_id"])
    graded = sa.text("correct IS NOT NULL")
    op.create_index(
        "ix_predictions_graded",
        "predictions",
        ["job_id", "calibration_id", "created_at"],
        sqlite_where=graded,
        postgresql_where=graded,
    )
    op.create_table(
        "traffic",
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("calibration_id", sa.Text, nullable=False),
        sa.Column("made", sa.BigInteger, nullable=False),
        sa.Column("abstained", sa.BigInteger, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "calibration_id", name="pk_traffic"),
    )


def _prepare_review() -> None:
    op.add_column("predictions", sa.Column("abstain_reason", sa.Text))
    op.add_column("predictions", sa.Column("answered_by", sa.Text))
    op.add_column("predictions", sa.Column("lot", sa.Double, nullable=False, server_default="0"))
    op.add_column("predictions", sa.Column("drawn_at", sa.Double))
    # SQLite's random number is a 64-bit integer.
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    lot = "random() / 18446744073709551616.0 + 0.5" if is_sqlite else "random()"
    op.execute(f"UPDATE predictions SET lot = {lot}")
    op.create_index("ix_predictions_audit", "predictions", ["job_id", "drawn_at", "lot"])
    listed, reported = ["job_id", "abstain", "id"], sa.text("targets IS NOT NULL")
    op.create_index("ix_predictions_listed", "predictions", listed)
    op.create_index(
        "ix_predictions_reported", "predictions", listed, sqlite_where=reported, postgresql_where=reported
    )


def _prepare_labelling() -> None:
    op.create_table(
        "inputs",
        _job_id("inputs"),
        sa.Column("row", sa.Integer, nullable=False),
        sa.Column("input", sa.Text),
        sa.Column("context", sa.Text),
        sa.Column("fault", sa.Text),
        sa.Column("strikes", sa.Integer, nullable=False),
        sa.Column("outcome", sa.Text),
        sa.Column("label", sa.JSON),
        sa.PrimaryKeyConstraint("job_id", "row", name="pk_inputs"),
    )
    op.create_table(
        "uploads",
        _job_id("uploads"),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("options", sa.JSON, nullable=False),
        sa.Column("data", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("job_id", name="pk_uploads"),
    )


def upgrade() -> None:
    _guard_promotion()
    _total_traffic()
    _prepare_review()
    _prepare_labelling()
    for name in ("against", "refit", "corrections"):
        op.add_column("jobs", sa.Column(name, sa.JSON))
    op.create_table(
        "dismissals",
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_dismissals"),
    )
    op.add_column("examples", sa.Column("role", sa.Text, nullable=False, server_default="scored"))
    op.execute(
        "UPDATE examples SET role = 'test' WHERE job_id IN (SELECT id FROM jobs WHERE kind = 'evaluation')"
    )
    op.execute("UPDATE examples SET role = 'certify' WHERE held_out")
    op.drop_column("examples", "held_out")
    op.add_column("steps", sa.Column("demonstrations", sa.JSON, nullable=False, server_default="[]"))
    op.add_column("usage", sa.Column("cached_tokens", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("usage", sa.Column("longest_reply", sa.Integer, nullable=False, server_default="0"))
    op.drop_column("spending", "in_flight")
    op.create_table(
        "reservations",
        sa.Column("account", sa.Text, nullable=False),
        sa.Column("id", sa.Text, nullable=False),
        sa.Column("usd", sa.Double, nullable=False),
        sa.Column("expires_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("account", "id", name="pk_reservations"),
    )
    op.create_table(
        "hearings",
        _job_id("hearings"),
        sa.Column("speaker", sa.BigInteger, nullable=False),
        sa.Column("row", sa.Integer, nullable=False),
        sa.Column("heard", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("job_id", "speaker", "row", name="pk_hearings"),
    )
    op.create_table(
        "deciders",
        _job_id("deciders"),
        sa.Column("decider", sa.JSON, nullable=False),
        sa.Column("checked", sa.JSON),
        sa.Column("search", sa.JSON),
        sa.Column("checked_rows", sa.JSON),
        sa.PrimaryKeyConstraint("job_id", name="pk_deciders"),
    )
