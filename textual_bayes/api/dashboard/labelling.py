"""The pages that label an uploaded file, follow its progress, and give it back with its answers."""

import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import Any

from fastapi import Request, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from textual_bayes.api.dashboard.actions import resume_run
from textual_bayes.api.dashboard.forms import Form, PostedForm
from textual_bayes.api.dashboard.pages import page, page_router, see_other
from textual_bayes.api.dashboard.previews import Preview, layout_of
from textual_bayes.api.dashboard.status import run_statuses, spend
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer, IdCursor, JobId, Reference
from textual_bayes.common.text import printable, shorten, storable
from textual_bayes.common.validation import parse
from textual_bayes.display.labelling import outcome
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import OPTIONS, Layout
from textual_bayes.files.decoding import File
from textual_bayes.files.outputs import (
    ADDED,
    Table,
    check_format,
    labelled_table,
    renamed_columns,
    write_table,
)
from textual_bayes.files.sheets import Sheet, Size, open_sheet
from textual_bayes.jobs.labelling.submit import checked_row, draft_labelling, open_labelling
from textual_bayes.models.budgets import Payer
from textual_bayes.schemas.labellings import Labelling, LabellingRequest, RowLabel, RowSpec
from textual_bayes.storage.labellings import InputRow, LabellingStore, Upload

router = page_router()

ROWS_SHOWN = 8
RUNS_SHOWN = 20
PAGE_ROWS = 1000
STORED_COLUMNS: dict[str, type] = {"row": int, "input": str, "context": str}
FORMATS = {"csv": "CSV", "xlsx": "Excel", "jsonl": "JSON Lines", "parquet": "Parquet"}


@router.get("/ui/jobs/{job}/label")
def new_labelling(
    request: Request, job: Reference, backend: CurrentBackend, cursor: IdCursor = None
) -> Response:
    return _form_page(request, job, Form({}), Preview(), backend, cursor)


@router.post("/ui/jobs/{job}/label")
def start_labelling(
    request: Request, job: Reference, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer
) -> Response:
    preview, count = Preview(), 0
    with preview.noting_faults():
        sheet = _read(form, preview)
        count = sheet.count
        if "columns" not in form.values:
            sizes = {"rows": count, "row_bytes": sheet.row_bytes, "digest": sheet.digest}
            asked = parse(LabellingRequest, {"job": job, "budget": form.budget, **sizes})
            if "start" in form.values:
                return _start(asked, sheet, form, backend, payer)
            preview.draft = draft_labelling(asked, backend.storage, backend.models, payer)
    return _form_page(request, job, form, preview, backend, count=count)


@router.get("/ui/labellings/{id}")
def show_labelling(request: Request, id: JobId, backend: CurrentBackend, again: bool = False) -> Response:
    store = backend.storage.labellings
    run, labels = store.describe(id), store.labels(id, ROWS_SHOWN).items
    return page(
        request,
        "labelling.html",
        job=backend.storage.jobs.describe(run.job),
        status=run_statuses([run], backend)[0],
        name=store.file_names([id]).get(id),
        outcome=list(outcome(run)),
        spend=spend(run, store.get(id).config),
        rows=[(store.inputs(id, range(each.row, each.row + 1), 1)[0], each) for each in labels],
        formats=FORMATS,
        again=again,
    )


@router.get("/ui/labellings/{id}/labelled.{extension}")
def download(id: JobId, extension: str, backend: CurrentBackend) -> Response:
    store, suffix = backend.storage.labellings, f".{extension}"
    run, upload = store.describe(id), store.upload(id)
    if upload:
        layout = Layout(**upload.options, notify=lambda notice: None)
        sheet = open_sheet(File(upload.name, upload.data), layout)
        check_format(suffix, sheet.size)
        table = labelled_table(sheet, _labels(store, id))
    else:
        check_format(suffix, Size(run.progress.done, len(STORED_COLUMNS)))
        table = _stored_table(store, run)
    stem = PurePath(upload.name).stem if upload else id
    name = f"{stem}-labelled{'' if run.status == 'succeeded' else '-partial'}{suffix}"
    folder = tempfile.TemporaryDirectory()  # It removes itself too, if writing fails.
    write_table(path := Path(folder.name, f"labelled{suffix}"), table)
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}
    return FileResponse(path, headers=headers, filename=name, background=BackgroundTask(folder.cleanup))


@router.post("/ui/labellings/{id}/cancel")
def cancel(id: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    backend.storage.labellings.cancel(id)
    return see_other(f"/ui/labellings/{id}")


@router.post("/ui/labellings/{id}/resume")
def go_on(id: JobId, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:
    return see_other(f"/ui/labellings/{resume_run(backend.storage.labellings, id, form, backend, payer).id}")


@router.post("/ui/labellings/{id}/delete")
def delete(id: JobId, form: PostedForm, backend: CurrentBackend) -> Response:
    job = backend.storage.labellings.describe(id).job
    backend.storage.labellings.delete(id)
    return see_other(f"/ui/jobs/{job}/label")


def _read(form: Form, preview: Preview) -> Sheet:
    if form.file is None:
        raise InvalidInput("choose a file to label")
    layout = layout_of(form, preview.notices.append)
    preview.columns = layout.columns
    sheet = open_sheet(form.file, layout)
    preview.examples = [row.asked for row in islice(sheet, ROWS_SHOWN)]
    for old, new in renamed_columns(sheet).items():
        preview.notices.append(f"The result adds a column like {old!r}, so yours becomes {new!r}.")
    return sheet


def _start(asked: LabellingRequest, sheet: Sheet, form: Form, backend: Backend, payer: Payer) -> Response:
    """Stores the file and its rows. Rows that the job has been given before lead to that labelling."""
    assert form.file is not None, "its rows have been read"
    store = backend.storage.labellings
    run = store.describe(open_labelling(asked, backend.storage, backend.models, payer))
    name = shorten(printable(form.file.name).replace("\n", " "), 200)
    options = {option: storable(value) for option, value in form.given(*OPTIONS).items()}
    store.keep_upload(run.id, Upload(name, options, form.file.data))
    rows = (checked_row(number, RowSpec(**row.asked)) for number, row in enumerate(sheet, start=1))
    rest = islice(rows, run.received, None)
    while rows_page := list(islice(rest, PAGE_ROWS)):
        store.add_rows(run.id, rows_page)
    backend.broker.wake_job(run.id)
    return see_other(f"/ui/labellings/{run.id}{'?again=1' if run.received == sheet.count else ''}")


def _form_page(
    request: Request,
    job: str,
    form: Form,
    preview: Preview,
    backend: Backend,
    cursor: str | None = None,
    count: int = 0,
) -> Response:
    store, view = backend.storage.labellings, backend.storage.jobs.describe(job)
    earlier = store.page(RUNS_SHOWN, cursor, view.id)
    return page(
        request,
        "label.html",
        preview.status,
        job=view,
        values=form.values,
        preview=preview,
        count=count,
        earlier=run_statuses(earlier.items, backend),
        names=store.file_names([run.id for run in earlier.items]),
        older=earlier.next,
    )


def _labels(store: LabellingStore, id: str) -> Iterator[RowLabel]:
    cursor: str | None = "0"
    while cursor is not None:
        found = store.labels(id, PAGE_ROWS, int(cursor))
        yield from found.items
        cursor = found.next


def _stored_table(store: LabellingStore, run: Labelling) -> Table:
    """Returns the labelled rows of a file that stayed with its sender, and so has no other columns here."""

    def rows() -> Iterator[dict[str, Any]]:
        asked: dict[int, InputRow] = {}
        for label in _labels(store, run.id):
            if label.row not in asked:
                found = store.inputs(run.id, range(label.row, run.received + 1), PAGE_ROWS)
                asked = {each.row: each for each in found}
            own = {name: getattr(asked[label.row], name) for name in STORED_COLUMNS}
            yield own | {name: getattr(label, name) for name in ADDED}

    return Table({name: {kind} for name, kind in (STORED_COLUMNS | ADDED).items()}, rows(), {})
