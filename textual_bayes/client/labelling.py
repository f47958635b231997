"""The methods of `Client` that label many rows on the workers."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, TypedDict, Unpack

from textual_bayes.client.http import Api, path_of
from textual_bayes.client.progress import progress_bar
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Columns
from textual_bayes.files.examples import PYTHON, Source
from textual_bayes.files.outputs import check_format, labelled_table, write_table
from textual_bayes.files.sheets import Sheet, open_sheet
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.labellings import Labelling, RowLabel
from textual_bayes.schemas.runs import Estimate, Page, Progress

PAGE_ROWS, PAGE_CHARACTERS = 2000, 500_000
"""A page ends at either of these, so that it fits a request, and holds the database only for a moment."""

Inputs = Source | Iterable[str] | Sheet
Caps = Mapping[str, float | None]


class ReadingFields(TypedDict, total=False):
    """These say how to read the inputs, as for `read_examples`."""

    input_column: Columns
    context_column: Columns
    sheet: str | None
    encoding: str | None


class LabellingMethods:
    """Each of these takes its `inputs` as the path of a file, a DataFrame, or a list of texts or dicts."""

    _api: Api

    def label(
        self,
        job: str | Job,
        inputs: Inputs,
        *,
        budget: Caps | None = None,
        progress: bool = False,
        **reading: Unpack[ReadingFields],
    ) -> Labelling:
        """Sends the rows to be labelled, and returns the labelling without waiting for it.

        The same rows for the same job go on with the earlier labelling, so none is paid for twice. The caps
        in `budget` then replace the earlier ones of those names.
        """
        sheet = _opened(inputs, reading)
        run = self._api.ask(Labelling, "POST", "/labellings", _body(job, sheet, budget))
        caps = {**run.budget, **(budget or {})}
        if run.status != "succeeded" and not (run.is_active and caps == run.budget):
            run = self._api.ask(Labelling, "POST", f"{path_of(run)}/resume", {"budget": caps})
        if run.received == sheet.count:
            return run
        with (
            progress_bar() if progress and sheet.count > PAGE_ROWS else nullcontext(lambda run: None) as show
        ):
            return self._send_rows(run, sheet, show)

    def estimate_labelling(
        self, job: str | Job, inputs: Inputs, *, budget: Caps | None = None, **reading: Unpack[ReadingFields]
    ) -> Estimate:
        """Returns what `label` with these arguments would spend on hosted models. It spends nothing."""
        body = _body(job, _opened(inputs, reading), budget)
        return self._api.ask(Estimate, "POST", "/labellings/estimate", body)

    def labelling(self, labelling_id: str) -> Labelling:
        """Returns the current state of a labelling."""
        return self._api.ask(Labelling, "GET", path_of(labelling_id, Labelling))

    def labellings(self, job: str | Job | None = None) -> Iterator[Labelling]:
        """Yields the labellings of one job, or of all jobs, newest first."""
        filters = {} if job is None else {"job": job if isinstance(job, str) else job.id}
        return self._api.pages(Page[Labelling], "/labellings", filters)

    def labels(self, labelling: str | Labelling) -> Iterator[RowLabel]:
        """Yields the rows that have been labelled so far, in order. Once it has succeeded, that is all."""
        return self._api.pages(Page[RowLabel], f"{path_of(labelling, Labelling)}/rows", patient=True)

    def save_labels(
        self,
        labelling: str | Labelling,
        inputs: Inputs,
        output: str | os.PathLike[str],
        **reading: Unpack[ReadingFields],
    ) -> None:
        """Writes the inputs' own columns and their labels to a new file, in the format of its suffix."""
        sheet, path = _opened(inputs, reading), Path(output).expanduser()
        current = self.labelling(labelling if isinstance(labelling, str) else labelling.id)
        if current.progress.total != sheet.count or current.digest not in (None, sheet.digest):
            raise InvalidInput(f"inputs: these are not the rows that {current.id} was given")
        check_format(path.suffix.lower(), sheet.size)
        write_table(path, labelled_table(sheet, self.labels(current)))

    def _send_rows(self, run: Labelling, sheet: Sheet, show: Callable[[Labelling], None]) -> Labelling:
        first, sending = run.received + 1, run
        for page in _pages(row.asked for row in islice(sheet, run.received, None)):
            body = {"first": first, "rows": page}
            run = self._api.ask(Labelling, "POST", f"{path_of(run)}/rows", body, patient=True)
            first += len(page)
            show(sending.model_copy(update={"progress": Progress(done=run.received, total=sheet.count)}))
        return run


def _opened(inputs: Inputs, reading: ReadingFields) -> Sheet:
    return inputs if isinstance(inputs, Sheet) else open_sheet(inputs, replace(PYTHON, option=str, **reading))


def _body(job: str | Job, sheet: Sheet, budget: Caps | None) -> dict[str, Any]:
    sizes = {"rows": sheet.count, "row_bytes": sheet.row_bytes}
    return {"job": job, **sizes, "digest": sheet.digest, "budget": dict(budget or {})}


def _pages(rows: Iterator[dict[str, str]]) -> Iterator[list[dict[str, str]]]:
    """Yields the rows in pages. The last comes only when `rows` has ended, and so has checked its file."""
    page: list[dict[str, str]] = []
    characters = 0
    for row in rows:
        if len(page) == PAGE_ROWS or characters > PAGE_CHARACTERS:
            yield page
            page, characters = [], 0
        page.append(row)
        characters += sum(map(len, row.values()))
    yield page
