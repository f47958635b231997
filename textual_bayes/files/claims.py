"""The spreadsheet in which a user labels claims, with one row for each claim."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from textual_bayes.calibration.decider import Labeller
from textual_bayes.errors import InvalidInput
from textual_bayes.files.columns import Answers, Layout, MissingColumn, Unreadable
from textual_bayes.files.decoding import File
from textual_bayes.files.examples import read_rows
from textual_bayes.files.writing import from_text, write_rows
from textual_bayes.schemas.claims import ScoredClaims

HEADER = ("answer_number", "input", "claim", "score", "correct", "labelled_by", "context", "model", "job")

_LABELS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class LabelledClaims:
    answers: list[dict[str, Any]]
    """The answers, in the form that `POST /jobs/{id}/claims/calibrate` takes."""
    labelled_by: Labeller
    """The source of the labels: `judge` if any row is still marked so, and otherwise `user`."""


class SheetWriter:
    def __init__(self, file: TextIO) -> None:
        self._file, self._answers = file, 0
        write_rows(file, [HEADER])

    def add(self, scored: ScoredClaims) -> None:
        self._answers += 1
        marks = {True: "yes", False: "no", None: ""}
        rows: list[tuple[object, ...]] = [
            (claim.text, claim.score, marks[claim.correct], scored.labelled_by) for claim in scored.claims
        ]
        # An answer without claims still counts as an answer, so it gets an empty row.
        source = scored.context, scored.model, scored.job
        write_rows(self._file, ((self._answers, scored.input, *row, *source) for row in rows or [("",) * 4]))


def read_labelled_claims(path: Path, job_id: str) -> LabelledClaims:
    answers: dict[tuple[str, ...], dict[str, Any]] = {}
    labellers, file = set(), File.open(path)
    try:
        for place, cells in _rows(file):
            if cells["job"] not in ("", job_id):
                raise InvalidInput(f"{place}: these scores are of another job, and mean nothing for {job_id}")
            # With the question in the key, sheets that were pasted together do not mix their answers.
            source = {name: from_text(cells[name]) for name in ("input", "context", "model")}
            answer = answers.setdefault((cells["answer_number"], *source.values()), source | {"claims": []})
            if cells["claim"] or cells["score"]:
                answer["claims"].append(_claim(place, cells))
                labellers.add(cells["labelled_by"].lower())
        if not answers:
            raise InvalidInput("holds no claims")
    except MissingColumn:
        raise InvalidInput(f"{path.name}: needs the columns that `claims export` writes") from None
    except InvalidInput as error:
        raise InvalidInput(f"{path.name}: {error}") from None
    return LabelledClaims(list(answers.values()), "judge" if "judge" in labellers else "user")


def _rows(file: File) -> Iterator[tuple[str, dict[str, str]]]:
    # The reader finds the header by its input and target, so two of our columns stand in for them.
    for place, row in read_rows(file, Layout("score", None, "correct", answers=Answers("text"))):
        given = {"_".join(name.lower().split()): value for name, value in row.items()}
        cells = {name: "" if given.get(name) is None else str(given[name]).strip() for name in HEADER}
        if broken := [name for name in ("score", "correct") if isinstance(given.get(name), Unreadable)]:
            raise InvalidInput(f"{place}: {broken[0]!r} holds {given[broken[0]].description}")
        # A stray note under the table would otherwise count as an answer without a false claim.
        if empty := [name for name in ("answer_number", "input") if not cells[name]]:
            raise InvalidInput(f"{place}: {empty[0]} is empty, so the row belongs to no answer")
        yield place, cells


def _claim(place: str, cells: dict[str, str]) -> dict[str, Any]:
    if (correct := _LABELS.get(cells["correct"].lower())) is None:
        raise InvalidInput(f"{place}: correct must be yes or no. Every claim of an answer needs a label")
    try:
        # A spreadsheet may have saved it with a decimal comma, or a typographic minus.
        score = float(cells["score"].replace(",", ".").replace("−", "-"))
    except ValueError:
        score = math.nan
    if not math.isfinite(score):
        raise InvalidInput(f"{place}: the score is not a number")
    return {"text": from_text(cells["claim"]), "score": score, "correct": correct}
