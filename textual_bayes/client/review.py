"""The methods of `Client` that list what there is to review."""

from collections.abc import Iterator

from textual_bayes.client.http import Api, path_of
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.review import Audit, LabelledRow, StoredPrediction
from textual_bayes.schemas.runs import Page


class ReviewingMethods:
    _api: Api

    def predictions(
        self,
        job: str | Job,
        *,
        abstain: bool | None = None,
        feedback: bool | None = None,
        correct: bool | None = None,
        audit: bool | None = None,
    ) -> Iterator[StoredPrediction]:
        """Yields the job's stored predictions, newest first. Each filter that is given must hold."""
        filters = _given(abstain=abstain, feedback=feedback, correct=correct, audit=audit)
        return self._api.pages(Page[StoredPrediction], f"{path_of(job)}/predictions", filters)

    def audit(self, job: str | Job, size: int = 50) -> list[StoredPrediction]:
        """Returns up to `size` stored predictions that were drawn at random, and that wait for feedback.

        Give it in their order. They count towards the audit up to the first one that has none.
        """
        return self._api.ask(Audit, "POST", f"{path_of(job)}/audit", {"size": size}).items

    def rows(
        self, job: str | Job, *, suspect: bool | None = None, correct: bool | None = None
    ) -> Iterator[LabelledRow]:
        """Yields the job's labelled rows in order, each with the answer of a fit that did not see it."""
        filters = _given(suspect=suspect, correct=correct)
        return self._api.pages(Page[LabelledRow], f"{path_of(job)}/rows", filters)


def _given(**filters: bool | None) -> dict[str, str]:
    return {name: str(value).lower() for name, value in filters.items() if value is not None}
