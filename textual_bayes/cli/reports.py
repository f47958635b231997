"""Printing evaluations, calibrations and live figures."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from textual_bayes.cli import display
from textual_bayes.errors import InvalidInput
from textual_bayes.evaluation.report import Figure, Method, MethodReport
from textual_bayes.files.documents import creating
from textual_bayes.schemas.claims import Filtered, ScoredClaims
from textual_bayes.schemas.predictions import LiveReport
from textual_bayes.schemas.replies import Background
from textual_bayes.schemas.studies import CalibrationRun, Evaluation, Study

_Columns = Mapping[str, Callable[[MethodReport], Figure | float | None]]

_TABLES: Mapping[str, _Columns] = {
    "Answers": {"accuracy": lambda each: each.accuracy, "AUC": lambda each: each.auc},
    "Raw agreement": {
        "ECE": lambda each: each.raw.ece if each.raw else None,
        "floor": lambda each: each.raw.ece_floor if each.raw else None,
        "Brier": lambda each: each.raw.brier if each.raw else None,
    },
    "Calibrated confidence": {
        "ECE": lambda each: each.calibrated.ece if each.calibrated else None,
        "floor": lambda each: each.calibrated.ece_floor if each.calibrated else None,
        "Brier": lambda each: each.calibrated.brier if each.calibrated else None,
    },
    "Calibrated Brier score, minus the posterior's": {"gap": lambda each: each.brier_gap},
    "Abstention": {
        "mean risk": lambda each: each.mean_risk,
        "answered": lambda each: each.coverage,
        "error": lambda each: each.answered_error,
    },
    "AUC for unanswerable questions": {
        "no context": lambda each: each.unanswerable_auc.get("no_context"),
        "random context": lambda each: each.unanswerable_auc.get("random_context"),
    },
    "Cost of a row": {
        "calls": lambda each: each.cost.calls,
        "tokens": lambda each: each.cost.tokens,
        "US cents": lambda each: 100 * each.cost.usd.value or None if each.cost.usd else None,
    },
}


def print_evaluation(evaluation: Evaluation) -> None:
    _print_study("Evaluation", evaluation)
    if (report := evaluation.report) is None:
        return
    if report.methods:
        display.say("Brackets hold 95% intervals. An ECE near its floor is as low as these rows can show.")
    for method, points in report.factuality.items():
        display.heading(method)
        rows = [(f"{point.target:.2f}", _show(point.factuality), _show(point.removed)) for point in points]
        display.print_table(rows, ("target", "factuality", "claims removed"))
    for title, columns in _TABLES.items():
        _print_figures(title, columns, report.methods)
    for method, each in report.methods.items():
        if each.failed or each.ungraded or each.ungrouped:
            counts = (
                f"{each.failed:,} rows failed, {each.ungraded:,} are ungraded, {each.ungrouped:,} ungrouped"
            )
            display.say(f"{method}: {counts}")
    for note in report.notes:
        display.say(note)


def print_calibration(run: CalibrationRun) -> None:
    _print_study("Calibration", run)
    if run.calibration:
        display.say(run.calibration.summary)
        display.say(
            "Predictions use it." if run.current else f"To use it: textual-bayes jobs promote {run.id}"
        )


def print_live(live: LiveReport) -> None:
    display.heading("In service")
    display.say(
        f"{live.predictions:,} predictions, {live.abstained:,} abstentions, {live.labelled:,} with feedback"
    )
    if live.reliability:
        ece, floor = _show(live.reliability.ece), _show(live.reliability.ece_floor)
        display.say(f"Accuracy {_show(live.accuracy)}; ECE {ece}, with a floor of {floor}")
    if live.answered_error:
        display.say(f"Error among {live.answered:,} answered under the bound: {_show(live.answered_error)}")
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
    from textual_bayes.charts import draw_report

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
    display.say(f"{noun} {study.id} of {study.job}: {study.status}, {display.progress(study)}")
    if reason := study.error or study.waiting:
        display.say(f"Reason: {reason}")
    display.warn(study.warnings)


def _print_figures(title: str, columns: _Columns, methods: Mapping[Method, MethodReport]) -> None:
    known = {
        name: get for name, get in columns.items() if any(get(each) is not None for each in methods.values())
    }
    if known:
        display.heading(title)
        rows = ([method, *(_show(get(each)) for get in known.values())] for method, each in methods.items())
        display.print_table(rows, ("method", *known))


def _show(figure: Figure | float | None) -> str:
    if isinstance(figure, Figure):
        digits = 3 if figure.value <= 1 else 0
        return "{:,.{d}f} [{:,.{d}f}, {:,.{d}f}]".format(figure.value, figure.low, figure.high, d=digits)
    return "-" if figure is None else f"{figure:.3f}"
