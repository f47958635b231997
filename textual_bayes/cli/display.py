"""Printing results. Text from users and models is shown as it is, never read as markup."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table

from textual_bayes import wording
from textual_bayes.sampler.report import Diagnostics
from textual_bayes.schemas.predictions import Prediction
from textual_bayes.schemas.replies import Estimate, Job, Sample
from textual_bayes.text import printable

PROMPTS_SHOWN = 8

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)

_MARKS = {"ok": "ok", "warning": "!", "unknown": "?"}


def print_json(value: Any) -> None:
    print(json.dumps(to_jsonable_python(value), indent=2))


def say(text: str, console: Console = out) -> None:
    console.print(printable(text), soft_wrap=True)


def heading(text: str) -> None:
    out.print(f"\n{text}", style="bold")


def print_table(rows: Iterable[Iterable[object]], headers: Iterable[str] = ()) -> None:
    table = Table(box=None, show_header=bool(headers), pad_edge=False)
    rows = [[printable(str(cell)) for cell in row] for row in rows]
    for header in headers or [""] * len(rows[0]):
        table.add_column(header, overflow="fold", no_wrap=header == "id")
    for row in rows:
        table.add_row(*row)
    out.print(table)


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        say(f"warning: {warning}", err)


def print_titled(table: wording.Table) -> None:
    if table.rows:
        heading(table.title)
        print_table(table.rows, table.headers)


def print_job(job: Job, samples: Iterable[Sample]) -> None:
    name = f" ({job.name})" if job.name else ""
    say(f"Job {job.id}{name}: {job.status}, {wording.progress(job)}")
    if reason := job.error or job.waiting:
        say(f"Reason: {reason}")
    if not job.exact:
        say(f"Not exact: {job.inexact_reason}.")
    _print_prompts(samples)
    if job.diagnostics:
        _print_diagnostics(job.diagnostics)
    if job.calibration:
        heading("Calibration")
        out.print(printable(job.calibration.summary))
    print_titled(wording.usage_table(job.usage))


def print_estimate(estimate: Estimate, console: Console = out) -> None:
    say(f"{wording.estimate(estimate)}.", console)
    warn(estimate.warnings)


def print_prediction(prediction: Prediction, indent: str = "") -> None:
    if prediction.answer is None:
        say(f"{indent}No answer: none of the replies could be read.")
    else:
        others = "".join(f"; {group.answer} {group.share:.0%}" for group in prediction.alternatives[:3])
        confidence = f"confidence {prediction.confidence:.0%}; " if prediction.calibrated else ""
        say(f"{indent}{prediction.answer}  ({confidence}agreement {prediction.agreement:.0%}{others})")
        if prediction.abstain:
            say(f"{indent}Abstained: do not act on this answer.")
    warn(prediction.warnings)


def _print_prompts(samples: Iterable[Sample]) -> None:
    counts = Counter(map(_describe, samples))
    if not counts:
        return
    heading("Sampled prompts, by share")
    print_table((f"{count / counts.total():4.0%}", text) for text, count in counts.most_common(PROMPTS_SHOWN))
    if len(counts) > PROMPTS_SHOWN:
        say(f"and {len(counts) - PROMPTS_SHOWN:,} more")


def _describe(sample: Sample) -> str:
    named = len(sample.prompts) > 1
    return "\n".join(f"{name}: {text}" if named else text for name, text in sample.prompts.items())


def _print_diagnostics(diagnostics: Diagnostics) -> None:
    heading(f"Diagnostics: {diagnostics.verdict.replace('_', ' ')}")
    out.print(diagnostics.summary)
    print_table((_MARKS[check.status], check.message) for check in diagnostics.checks)
