"""Printing evaluations, calibrations and live figures."""

from collections.abc import Sequence
from pathlib import Path

from textual_bayes import wording
from textual_bayes.cli import display
from textual_bayes.errors import InvalidInput
from textual_bayes.files.documents import creating
from textual_bayes.schemas.claims import Filtered, ScoredClaims
from textual_bayes.schemas.predictions import LiveReport
from textual_bayes.schemas.replies import Background
from textual_bayes.schemas.studies import CalibrationRun, Evaluation, Study


def print_evaluation(evaluation: Evaluation) -> None:
    _print_study("Evaluation", evaluation)
    if (report := evaluation.report) is None:
        return
    for table in wording.report_tables(report):
        display.print_titled(table)
    display.say("\n".join(["", *wording.report_notes(report)]))


def print_calibration(run: CalibrationRun) -> None:
    _print_study("Calibration", run)
    if run.calibration:
        display.say(run.calibration.summary)
        display.say(
            "Predictions use it." if run.current else f"To use it: textual-bayes jobs promote {run.id}"
        )


def print_live(live: LiveReport) -> None:
    display.heading("In service")
    display.say(wording.traffic(live))
    if live.reliability:
        ece, floor = wording.figure(live.reliability.ece), wording.figure(live.reliability.ece_floor)
        display.say(f"Accuracy {wording.figure(live.accuracy)}; ECE {ece}, with a floor of {floor}")
    if live.answered_error:
        display.say(
            f"Error among {live.answered:,} answered under the bound: {wording.figure(live.answered_error)}"
        )
    display.warn(live.warnings)


def print_scored_claims(scored: ScoredClaims) -> None:
    display.say(scored.answer)
    labels = {True: "judged true", False: "judged doubtful", None: ""}
    _print_claims(
        "Claims", [(f"{claim.score:+.1f}", claim.text, labels[claim.correct]) for claim in scored.claims]
    )
    display.warn(scored.warnings)


def print_filtered(filtered: Filtered) -> None:
    display.say(filtered.answer or "Abstained: no claim is supported well enough.")
    for title, claims in (("Kept", filtered.kept), ("Dropped", filtered.dropped)):
        _print_claims(title, [(f"{claim.score:+.1f}", claim.text) for claim in claims])
    display.say(f"\n{filtered.statement}")
    display.warn(filtered.warnings)


def check_plot_path(path: Path) -> None:
    if path.suffix.lower() not in (".svg", ".png", ".pdf"):
        raise InvalidInput("--plot must end in .svg, .png or .pdf")
    if path.exists():
        raise InvalidInput(f"cannot write {path}: File exists")


def save_plot(work: Background, path: Path) -> None:
    from textual_bayes.charts.reports import draw_report

    check_plot_path(path)
    if not (isinstance(work, Evaluation) and work.report):
        raise InvalidInput("--plot needs an evaluation that has succeeded")
    image = draw_report(work.report, path.suffix.lower()[1:])
    with creating(path) as file:
        file.buffer.write(image)


def _print_claims(title: str, rows: Sequence[Sequence[str]]) -> None:
    if rows:
        display.heading(title)
        display.print_table(rows)


def _print_study(noun: str, study: Study) -> None:
    display.say(f"{noun} {study.id} of {study.job}: {study.status}, {wording.progress(study)}")
    if reason := study.error or study.waiting:
        display.say(f"Reason: {reason}")
    display.warn(study.warnings)
