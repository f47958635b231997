"""Results as HTML, for Jupyter. All text is escaped, as a notebook would run markup in an answer."""

from collections.abc import Iterable, Iterator
from functools import singledispatch
from html import escape

from textual_bayes.calibration.decider import Calibration
from textual_bayes.common.text import percent
from textual_bayes.display import comparison, costs, fields, formatting
from textual_bayes.display.formatting import Table
from textual_bayes.display.verdict import verdict
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.claims import Filtered
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.predictions import LiveReport, Prediction
from textual_bayes.schemas.runs import Estimate

Parts = Iterator[str | Table]
"""The parts of a result: its heading, and then its paragraphs and tables."""
_LEFT = ' style="text-align: left"'


def to_html(result: object) -> str | None:
    """Returns the result as HTML, or None if the notebook should show its plain fields."""
    parts = list(_parts(result))
    if not parts:
        return None
    warnings = [f"Warning: {warning}" for warning in formatting.warnings(result)]
    body = (_table(part) if isinstance(part, Table) else _tag("p", part) for part in parts[1:] + warnings)
    # The classes keep MathJax from reading "$5 or $6" as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{_tag("h4", str(parts[0]))}{"".join(body)}</div>'


@singledispatch
def _parts(result: object) -> Parts:
    yield from ()


@_parts.register
def _prediction(prediction: Prediction) -> Parts:
    yield prediction.answer or "No readable answer"
    yield from formatting.decision(prediction)
    trust = "confidence" if prediction.calibrated else "agreement, which is not calibrated,"
    yield f"{percent(prediction.confidence)} {trust} from {prediction.samples.used} answers."
    yield fields.prediction_table(prediction)
    chances = [(choice, percent(chance)) for choice, chance in formatting.likeliest(prediction)]
    yield Table("", ("choice", "probability"), chances)
    groups = [
        (prediction.answer, prediction.agreement),
        *((g.answer, g.share) for g in prediction.alternatives),
    ]
    yield Table("", ("answer", "share"), [(answer, percent(share)) for answer, share in groups if answer])


@_parts.register
def _job(job: Job) -> Parts:
    yield from formatting.state(f"Job {job.name or job.id}", job)
    if job.status == "succeeded":
        yield str(verdict(job))
    if job.refit and job.refit.summary:
        yield job.refit.summary
    if job.diagnostics:
        yield job.diagnostics.summary
        checks = [(each.status, each.message) for each in job.diagnostics.checks]
        yield Table("", ("check", "finding"), checks)
    if job.calibration:
        yield job.calibration.summary
        yield from formatting.promises(job.calibration)
    yield from formatting.answering(job)
    yield from _gains(job.calibration, formatting.plain_name(job))
    if job.status == "succeeded" and (thousand := costs.thousand_answers(job)):
        yield " ".join([str(thousand), *costs.saving(job.calibration)])
    yield costs.tier_table(job.calibration)
    yield formatting.usage_table(job.usage)


@_parts.register
def _evaluation(evaluation: Evaluation) -> Parts:
    yield from formatting.state(f"Evaluation {evaluation.id}", evaluation)
    if evaluation.report:
        yield from comparison.verdict(evaluation.report)
        yield from comparison.doubts(evaluation.report)
        yield from formatting.report_tables(evaluation.report)
        yield from fields.report_tables(evaluation.report)
        yield from formatting.report_notes(evaluation.report)


@_parts.register
def _calibration(run: CalibrationRun) -> Parts:
    yield from formatting.state(f"Calibration {run.id}", run)
    if run.calibration:
        yield run.calibration.summary
        yield from formatting.promises(run.calibration)
        yield from formatting.committee(run.calibration)
    yield from _gains(run.calibration)
    yield costs.tier_table(run.calibration)


@_parts.register
def _estimate(estimate: Estimate) -> Parts:
    yield formatting.estimate(estimate)
    yield from formatting.estimate_notes(estimate)
    yield formatting.usage_table(estimate.usage)


@_parts.register
def _live(live: LiveReport) -> Parts:
    yield formatting.traffic(live)
    figures = {
        "accuracy": live.accuracy,
        "ECE": live.reliability.ece if live.reliability else None,
        "error under the bound": live.answered_error,
    }
    yield Table("", (), [(name, formatting.figure(value)) for name, value in figures.items() if value])


@_parts.register
def _filtered(filtered: Filtered) -> Parts:
    yield filtered.answer or formatting.NO_CLAIM
    yield from formatting.claim_tables(filtered)
    yield filtered.statement


def _gains(calibration: Calibration | None, plain: str = formatting.PLAIN) -> Parts:
    yield fields.calibration_table(calibration)
    if calibration and calibration.gains:
        yield from formatting.gains(calibration.gains, plain)
        yield formatting.recall_table(calibration.gains, plain)


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    rows = "".join([_row("th", table.headers), *(_row("td", row) for row in table.rows)])
    return f"{_tag('h5', table.title) if table.title else ''}<table>{rows}</table>"


def _row(kind: str, cells: Iterable[str]) -> str:
    return f"<tr>{''.join(_tag(kind, cell, _LEFT) for cell in cells)}</tr>"


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{attributes}>{escape(text)}</{name}>"
