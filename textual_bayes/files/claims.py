"""A sheet of claims to label: written with one row a claim, and read back with its labels."""

import csv
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from textual_bayes.ensemble.calibration import Labeller
from textual_bayes.errors import InvalidInput
from textual_bayes.files.cells import as_text, from_text
from textual_bayes.files.columns import Columns, MissingColumn
from textual_bayes.files.examples import read_records
from textual_bayes.schemas.claims import ScoredClaims

HEADER = ("answer_number", "input", "claim", "score", "correct", "labelled_by", "context", "model", "job")

_LABELS = dict.fromkeys(("yes", "y", "true", "1"), True) | dict.fromkeys(("no", "n", "false", "0"), False)


@dataclass(frozen=True)
class LabelledClaims:
    answers: list[dict[str, Any]]
    """As `POST /jobs/{id}/claims/calibrate` takes them."""
    labelled_by: Labeller
    """`judge`, if any row is still marked so."""


class SheetWriter:
    def __init__(self, file: TextIO) -> None:
        self._file, self._writer, self._answers = file, csv.writer(file), 0
        self._writer.writerow(HEADER)

    def add(self, scored: ScoredClaims) -> None:
        self._answers += 1
        rows: list[tuple[object, ...]] = [
            (
                as_text(claim.text),
                claim.score,
                {True: "yes", False: "no", None: ""}[claim.correct],
                scored.labelled_by,
            )
            for claim in scored.claims
        ]
        # An answer without claims still counts as an answer, so it gets an empty row.
        source = as_text(scored.context or ""), as_text(scored.model or ""), scored.job
        self._writer.writerows(
            (self._answers, as_text(scored.input), *row, *source) for row in rows or [("",) * 4]
        )
        self._file.flush()


def read_labelled_claims(path: Path, job_id: str) -> LabelledClaims:
    answers: dict[tuple[str, ...], dict[str, Any]] = {}
    labellers = set()
    try:
        for place, cells in _rows(path):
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


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    for place, record in read_records(path, Columns(input="score", target="correct")):
        given = {"_".join(name.lower().split()): value for name, value in record.items()}
        cells = {name: "" if given.get(name) is None else str(given[name]).strip() for name in HEADER}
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
