"""An evaluation in plain words: what each method is, and what the job gains for what it costs."""

from collections.abc import Iterator

from textual_bayes.common.text import percent
from textual_bayes.display.formatting import Table, count, dollars, points
from textual_bayes.evaluation.report import Figure, MethodReport, Report

FEWEST_ROWS = 50
"""With fewer rows than this, the interval of an accuracy can be wider than 25 points."""

METHODS = {
    "served": ("This job", "What its predictions give, with its own committee and thresholds."),
    "against": ("The other job", "What the predictions of the job that it is compared with give."),
    "posterior": ("Its sampled prompts", "A plain vote among the prompts that the job sampled."),
    "best": ("Its best prompt", "The one sampled prompt that fitted the labelled rows best."),
    "fixed": ("The starting prompt", "One prompt, as it is."),
    "cot": ("Step-by-step prompting", "The starting prompt, with “Think step by step.” added."),
    "paraphrase": ("Reworded inputs", "The step-by-step prompt, on several rewordings of each input."),
    "system_message": ("Varied personas", "The step-by-step prompt, after another persona for each answer."),
    "textgrad": ("An optimised prompt", "The last of a chain of rewrites, as TextGrad makes them."),
    "rewrites": ("The optimiser's drafts", "A vote among the prompts along that chain of rewrites."),
    "prior": ("Untested prompts", "A vote among prompts that were written without any labelled row."),
}
"""A name for each method, and a sentence on what it is."""
_OWN = ("served", "posterior", "best")


def name_of(method: str) -> str:
    return METHODS[method][0] if method in METHODS else method  # A newer server may have more.


def too_few(rows: int) -> str | None:
    if rows >= FEWEST_ROWS:
        return None
    counted = "1 row is" if rows == 1 else f"{rows:,} rows are"
    return (
        f"{counted} too few to tell methods apart. Use at least {FEWEST_ROWS}, and a few hundred if you can."
    )


def doubts(report: Report) -> list[str]:
    """Returns the warnings that the report's own figures call for."""
    rows = max((each.rows for each in report.methods.values()), default=FEWEST_ROWS)
    return [doubt] if (doubt := too_few(rows)) else []


def verdict(report: Report) -> Iterator[str]:
    """Yields the sentences that set the job's gain over the most accurate baseline against its cost."""
    if report.factuality:
        yield from _on_claims(report)
        return
    if report.comparison:
        yield report.comparison.summary
        return
    graded = {name: (each, each.accuracy) for name, each in report.methods.items() if each.accuracy}
    own = next((name for name in _OWN if name in graded), None)
    if own is None:
        return
    job, accuracy = graded[own]
    rivals = [name for name in graded if name not in _OWN]
    opening = f"On {count(job.rows, 'row')}, this job is right {percent(accuracy.value)} of the time"
    if not rivals:
        yield f"{opening}."
        return
    best = max(rivals, key=lambda name: graded[name][1].value)
    rival, other = graded[best]
    yield (
        f"{opening}, against {percent(other.value)} for the best baseline ({name_of(best).lower()}): "
        f"{points(accuracy.value - other.value)}{_for_cost(job, rival)}."
    )
    if accuracy.value != other.value and accuracy.low <= other.high and other.low <= accuracy.high:
        yield "Their intervals overlap, so the difference may be chance."
    if job.coverage and job.answered_error and own == "served":
        yield (
            f"It answered {percent(job.coverage.value)} of the rows, and "
            f"{percent(job.answered_error.value)} of those answers were wrong."
        )


def summary_table(report: Report) -> Table:
    """Returns each method's accuracy and cost, with the job's own first and then the most accurate."""
    ranked = sorted(
        report.methods.items(),
        key=lambda pair: (pair[0] != "served", -pair[1].accuracy.value if pair[1].accuracy else 0),
    )
    is_bounded = any(each.coverage for _, each in ranked)
    bound = ("answered", "wrong among those") if is_bounded else ()
    rows = [
        [
            name,
            _share(each.accuracy),
            *([_share(each.coverage), _share(each.answered_error)] if is_bounded else []),
            _thousand_rows(each),
        ]
        for name, each in ranked
    ]
    return Table("Methods", ("method", "right", *bound, "a thousand rows cost"), rows)


def _share(figure: Figure | None) -> str:
    return f"{percent(figure.value)} ({percent(figure.low)} to {percent(figure.high)})" if figure else "-"


def _thousand_rows(method: MethodReport) -> str:
    calls, usd = method.cost.calls, method.cost.usd
    parts = [dollars(1000 * usd.value)] if usd and usd.value else []
    return ", ".join([*parts, f"{1000 * calls.value:,.0f} calls"] if calls else parts) or "-"


def _for_cost(job: MethodReport, rival: MethodReport) -> str:
    if (own := job.cost.usd) and (other := rival.cost.usd) and own.value and other.value:
        return f", for {dollars(1000 * own.value)} a thousand rows against {dollars(1000 * other.value)}"
    if (own := job.cost.calls) and (other := rival.cost.calls):
        return f", for {own.value:,.1f} calls a row against {other.value:,.1f}"
    return ""


def _on_claims(report: Report) -> Iterator[str]:
    nearest = {
        name: min(curve, key=lambda point: abs(point.target - 0.9))
        for name, curve in report.factuality.items()
        if curve
    }
    for name, point in nearest.items():
        who = "this job" if name == "posterior" else name_of(name).lower()
        yield (
            f"Aiming for {percent(point.target)} of answers with no wrong claim, {who} reaches "
            f"{percent(point.factuality.value)}, at the cost of {percent(point.removed.value)} of the claims."
        )
