"""Timelines that all processes share, on which calls to a provider book their turn."""

from sqlalchemy import case

from textual_bayes.storage.database import Database
from textual_bayes.storage.tables import now, timelines


class PacingStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def book(self, name: str, seconds: float) -> float:
        """Take the next free `seconds` of a timeline, and say how long it is until they begin."""
        free_at = case((timelines.c.free_at > now(), timelines.c.free_at), else_=now())
        statement = (
            self._database.upsert(timelines)
            .values(name=name, free_at=now() + seconds)
            .on_conflict_do_update(index_elements=["name"], set_={"free_at": free_at + seconds})
            .returning(timelines.c.free_at - now())
        )
        with self._database.writing() as connection:
            return max(0.0, float(connection.execute(statement).scalar_one()) - seconds)
