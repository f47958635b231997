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


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Bring the schema up to date, inside the caller's write transaction."""
    if connection.dialect.name == "postgresql":
        # Alembic takes no lock. On SQLite, the write transaction is one.
        connection.execute(select(func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    if not is_current(connection):
        with _one_at_a_time:
            command.upgrade(_config(connection), revision)


def is_current(connection: Connection) -> bool:
    scripts = ScriptDirectory.from_config(_config(connection))
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in {script.revision for script in scripts.walk_revisions()}:
        raise ConfigurationError(
            f"the database has schema {current}, which is newer than this release: upgrade textual-bayes"
        )
    return current == scripts.get_current_head()


def _config(connection: Connection) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config
