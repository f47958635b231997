"""What a form shows before it spends anything: a file's columns and rows, and a run's estimate."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from fastapi import Response

from textual_bayes.api.dashboard.forms import Form
from textual_bayes.api.dashboard.labels import in_form_words
from textual_bayes.api.dashboard.pages import see_other
from textual_bayes.api.dependencies import Backend
from textual_bayes.common.text import shorten
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import OPTIONS, Layout, plain
from textual_bayes.files.examples import read_for_job
from textual_bayes.files.tables import MadeUp
from textual_bayes.schemas.examples import MOST_EXAMPLES
from textual_bayes.storage.monitoring import run_started_with
from textual_bayes.storage.records import Draft

COLUMNS_OFFERED = 200


@dataclass
class Columns:
    """These are a file's columns, as a form's lists offer them."""

    options: dict[str, str] = field(default_factory=dict)
    """The text that stands for each column, by the name or position that picks it."""
    found: dict[str, str] = field(default_factory=dict)
    """The columns that were taken for the input, the target and the context."""
    is_headless: bool = False


@dataclass(frozen=True)
class NotingLayout(Layout):
    """This layout notes the first columns that it is asked to match, even if they do not fit."""

    columns: Columns = field(default_factory=Columns)

    def match(self, names: list[str]) -> dict[str, list[str]]:
        if not self.columns.options:
            self._note(names)
        return super().match(names)

    def _note(self, names: list[str]) -> None:
        columns, spellings = self.columns, list(map(plain, names))
        columns.is_headless, shown = isinstance(names, MadeUp), {}
        for place, name in enumerate(names[:COLUMNS_OFFERED], start=1):
            is_named = name.strip() and spellings.count(plain(name)) == 1 and not columns.is_headless
            shown[name] = shorten(name.strip(), 60) if is_named else f"column {place}"
            columns.options[name.strip() if is_named else str(place)] = shown[name]
        for role in ("input", "target", "context"):
            if candidates := self.candidates(role, names):
                columns.found[role] = shorten(", ".join(shown.get(each, each) for each in candidates), 60)


@dataclass
class Preview:
    """A preview is as much as could be read of a form. Its rows are shown even if another field is wrong."""

    examples: list[dict[str, Any]] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    draft: Draft | None = None
    error: str | None = None
    """All that is wrong, with a line for each fault."""
    columns: Columns = field(default_factory=Columns)

    @contextmanager
    def noting_faults(self) -> Iterator[None]:
        """Adds a block's fault to the others, so that the user learns of them all at once."""
        try:
            yield
        except InvalidInput as error:
            lines = [*(self.error or "").splitlines(), in_form_words(str(error))]
            self.error = "\n".join(dict.fromkeys(lines))

    @property
    def status(self) -> int:
        return 422 if self.error else 200


def layout_of(form: Form, notify: Callable[[str], None]) -> NotingLayout:
    skips = "skip_bad_rows" in form.values
    return NotingLayout(**form.given(*OPTIONS), skip_bad_rows=skips, option=_option_label, notify=notify)


def read_preview(
    form: Form,
    job_fields: Callable[[], Mapping[str, Any]],
    draft: Callable[[list[dict[str, Any]], Mapping[str, Any]], Draft],
) -> Preview:
    """Reads a form's file, and drafts its run unless the form asks only for the file's columns."""
    preview = Preview()
    layout, config = layout_of(form, preview.notices.append), None
    preview.columns = layout.columns
    with preview.noting_faults():
        config = job_fields()
    with preview.noting_faults():
        found = _read_rows(form, layout, config or {}, preview)
        if config is not None and "columns" not in form.values:
            preview.draft = draft(preview.examples, {**config, **found})
    return preview


def start(draft: Draft, store: Callable[[Draft], str], backend: Backend, path: str) -> Response:
    """Starts a form's run, and leads to `path` with its id. The page is told if it was started before."""
    if earlier := run_started_with(backend.storage.database, draft.idempotency_key):
        return see_other(f"{path.format(id=earlier)}?again=1")
    backend.broker.wake_job(run_id := store(draft))
    return see_other(path.format(id=run_id))


def _read_rows(
    form: Form, layout: NotingLayout, config: Mapping[str, Any], preview: Preview
) -> dict[str, Any]:
    if form.file is None:
        raise InvalidInput("choose a file of examples")
    try:
        reading, found = read_for_job(form.file, layout, config, MOST_EXAMPLES)
    except InvalidInput as error:
        missing = [role for role in layout.for_job(config).required if role not in layout.columns.found]
        is_about_columns = "no column for the" in str(error) and not config.get("schema")
        if missing and is_about_columns and layout.columns.options:
            present = shorten(", ".join(map(repr, layout.columns.options.values())), 200)
            wanted = " and ".join(_option_label(f"{role}_column") for role in missing)
            raise InvalidInput(f"{form.file.name}: choose the {wanted} from among {present}") from None
        raise
    preview.examples = reading.examples
    return found


def _option_label(name: str) -> str:
    label = f"“{name.replace('_', ' ').capitalize()}”"
    return label if name.endswith("_column") else f"{label}, under “How to read the file”"
