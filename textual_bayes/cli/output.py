"""What commands print and plot. Text from users and models is shown as it is, never read as markup."""

import json
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python
from rich.console import Console
from rich.table import Table

from textual_bayes.calibration.decider import Calibration
from textual_bayes.common.text import percent, printable
from textual_bayes.display import comparison, costs, fields, formatting
from textual_bayes.display.verdict import verdict
from textual_bayes.errors import InvalidInput
from textual_bayes.files.writing import creating
from textual_bayes.sampler.diagnostics import Diagnostics
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.claims import Filtered, ScoredClaims
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.jobs import Job, Sample
from textual_bayes.schemas.predictions import LiveReport, Prediction
from textual_bayes.schemas.runs import Estimate, FollowUp, Run

PROMPTS_SHOWN = 8
_MARKS = {"ok": "ok", "warning": "!", "unknown": "?"}

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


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


def print_titled(table: formatting.Table) -> None:
    if table.rows:
        heading(table.title)
        print_table(table.rows, table.headers)


def print_job(job: Job, samples: Iterable[Sample]) -> None:
    name = f" ({job.name})" if job.name else ""
    _print_state(f"Job {job.id}{name}", job)
    if job.status == "succeeded":
        out.print(printable(str(verdict(job))))
    if not job.exact:
        say(f"Not exact: {job.inexact_reason}.")
    if not formatting.is_prompt_alone(job):
        _print_prompts(job, samples)
    if job.diagnostics:
        _print_diagnostics(job.diagnostics)
    if job.calibration:
        heading("Calibration")
        out.print(printable(job.calibration.summary))
        _print_sentences(formatting.promises(job.calibration))
    if answering := list(formatting.answering(job)):
        heading("How it answers")
        _print_sentences(answering)
    _print_gains(job.calibration, formatting.plain_name(job))
    if job.refit and job.refit.summary:
        heading("Beside the live job")
        out.print(printable(job.refit.summary))
    if job.status == "succeeded" and (thousand := costs.thousand_answers(job)):
        heading("What it costs")
        _print_sentences([str(thousand), *costs.saving(job.calibration)])
    print_titled(costs.tier_table(job.calibration))
    print_titled(formatting.usage_table(job.usage))
    warn(formatting.warnings(job))


def print_estimate(estimate: Estimate, console: Console = out) -> None:
    say(f"{formatting.estimate(estimate)}.", console)
    for sentence in formatting.estimate_notes(estimate):
        say(sentence, console)
    warn(estimate.warnings)


def print_prediction(prediction: Prediction, indent: str = "") -> None:
    if prediction.answer is None:
        say(f"{indent}No answer: none of the replies could be read.")
    else:
        alternatives = [] if prediction.fields else prediction.alternatives[:3]
        others = "".join(f"; {group.answer} {percent(group.share)}" for group in alternatives)
        confidence = f"confidence {percent(prediction.confidence)}; " if prediction.calibrated else ""
        say(f"{indent}{prediction.answer}  ({confidence}agreement {percent(prediction.agreement)}{others})")
        for sentence in filter(
            None, [formatting.probabilities(prediction), *formatting.decision(prediction)]
        ):
            say(f"{indent}{sentence}")
    if (table := fields.prediction_table(prediction)).rows:
        print_table(table.rows, table.headers)
    warn(prediction.warnings)


def print_evaluation(evaluation: Evaluation) -> None:
    _print_follow_up("Evaluation", evaluation)
    if (report := evaluation.report) is None:
        return
    _print_sentences(comparison.verdict(report))
    warn(comparison.doubts(report))
    for table in [*formatting.report_tables(report), *fields.report_tables(report)]:
        print_titled(table)
    say("\n".join(["", *formatting.report_notes(report)]))


def print_calibration(run: CalibrationRun) -> None:
    _print_follow_up("Calibration", run)
    if run.calibration:
        say(run.calibration.summary)
        _print_sentences([*formatting.promises(run.calibration), *formatting.committee(run.calibration)])
        say("Predictions use it." if run.current else f"To use it: textual-bayes jobs promote {run.id}")
        _print_gains(run.calibration)
        print_titled(costs.tier_table(run.calibration))


def print_live(live: LiveReport) -> None:
    heading("In service")
    say(formatting.traffic(live))
    if live.reliability:
        ece, floor = formatting.figure(live.reliability.ece), formatting.figure(live.reliability.ece_floor)
        say(f"Accuracy {formatting.figure(live.accuracy)}; ECE {ece}, with a floor of {floor}")
    if live.answered_error:
        error = formatting.figure(live.answered_error)
        say(f"Error among {live.answered:,} answered under the bound: {error}")
    warn(live.warnings)


def print_scored_claims(scored: ScoredClaims) -> None:
    say(scored.answer)
    labels = {True: "judged true", False: "judged doubtful", None: ""}
    rows = [(f"{claim.score:+.1f}", claim.text, labels[claim.correct]) for claim in scored.claims]
    print_titled(formatting.Table("Claims", (), rows))
    warn(scored.warnings)


def print_filtered(filtered: Filtered) -> None:
    say(filtered.answer or formatting.NO_CLAIM)
    for table in formatting.claim_tables(filtered):
        print_titled(table)
    say(f"\n{filtered.statement}")
    warn(filtered.warnings)


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InvalidInput("--plot must end in .svg, .png or .pdf")
    if path.exists():
        raise InvalidInput(f"cannot write {path}: File exists")


def save_plot(run: Run, path: Path) -> None:
    from textual_bayes.display.charts import draw_report

    check_plot_path(path)
    if not (isinstance(run, Evaluation) and run.report):
        raise InvalidInput("--plot needs an evaluation that has succeeded")
    image = draw_report(run.report, path.suffix.lower()[1:])
    with creating(path) as file:
        file.buffer.write(image)


def _print_sentences(sentences: Iterable[str]) -> None:
    for sentence in sentences:
        out.print(printable(sentence))


def _print_gains(calibration: Calibration | None, plain: str = formatting.PLAIN) -> None:
    if (table := fields.calibration_table(calibration)).rows:
        print_titled(table)
    if calibration and calibration.gains:
        heading("What it gained")
        _print_sentences(formatting.gains(calibration.gains, plain))
        print_titled(formatting.recall_table(calibration.gains, plain))


def _print_prompts(job: Job, samples: Iterable[Sample]) -> None:
    counts = Counter(map(_describe, samples))
    if not counts:
        return
    heading("Sampled prompts, by share")
    if job.config.get("prompt"):
        say(formatting.AFTER_OWN)
    print_table((f"{count / counts.total():4.0%}", text) for text, count in counts.most_common(PROMPTS_SHOWN))
    if len(counts) > PROMPTS_SHOWN:
        say(f"and {len(counts) - PROMPTS_SHOWN:,} more")


def _describe(sample: Sample) -> str:
    named = len(sample.prompts) > 1
    return "\n".join(f"{name}: {text}" if named else text for name, text in sample.prompts.items())


def _print_diagnostics(diagnostics: Diagnostics) -> None:
    heading(f"Diagnostics: {diagnostics.verdict.replace('_', ' ')}")
    out.print(printable(diagnostics.summary))
    print_table((_MARKS[check.status], check.message) for check in diagnostics.checks)


def _print_follow_up(noun: str, run: FollowUp) -> None:
    _print_state(f"{noun} {run.id} of {run.job}", run)
    warn(formatting.warnings(run))


def _print_state(title: str, run: Run) -> None:
    for line in formatting.state(title, run):
        say(line)
