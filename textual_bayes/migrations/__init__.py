"""Alembic migrations. They ship in the wheel, and run when a process opens the database."""

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, func, select

from textual_bayes.errors import ConfigurationError

_ADVISORY_LOCK = 0x7E87BA7E5
_one_at_a_time = threading.Lock()  # Alembic keeps its context in module globals.


def upgrade(connection: Connection) -> None:
    """Bring the schema up to date, inside the caller's write transaction."""
    if connection.dialect.name == "postgresql":
        # Alembic takes no lock. On SQLite, the write transaction is one.
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise ConfigurationError(
            f"the database has schema {current}, which is newer than this release: upgrade textual-bayes"
        )
    with _one_at_a_time:
        command.upgrade(config, "head")
