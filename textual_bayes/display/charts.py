"""Charts of jobs, evaluations and traffic, as images. matplotlib is slow to import, so import this late."""

import io
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import Calibration
from textual_bayes.evaluation import metrics
from textual_bayes.evaluation.report import FactualityPoint, Method, MethodReport, Reliability, Report

Trace = Sequence[tuple[int, float]]
Panel = Callable[[Axes], None]

_COLOURS = [
    "#3b78d8",
    "#e08a2e",
    "#3a9d5d",
    "#d4504c",
    "#8b6bc7",
    "#9c6f54",
    "#d072b0",
    "#868f9b",
    "#a8a832",
    "#2fa9b8",
]
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "textual-bayes",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "axes.edgecolor": "#868f9b",
    "axes.prop_cycle": cycler(color=_COLOURS),
}
_INKED = ("text.color", "axes.labelcolor", "xtick.color", "ytick.color")
_DARK = dict.fromkeys(_INKED, "#c9d1d9") | dict.fromkeys(("figure.facecolor", "axes.facecolor"), "none")
_GUIDE: dict[str, Any] = {"color": "grey", "linewidth": 0.8, "linestyle": "--"}
_OUTCOME_COLOURS = {"answered": "C0", "abstained": "C1", "failed": "C3", "abandoned": "C7"}

_INCHES = (4.8, 2.7)
_PANEL_INCHES = 3.4
# The margins are fixed, because an automatic layout would double the time that a page waits.
_MARGINS = {"left": 0.14, "right": 0.95, "bottom": 0.17, "top": 0.89}
_HISTOGRAM_BINS = 14

_drawing = threading.Lock()  # matplotlib's settings and fonts are shared by all threads.


def draw_traces(chains: Mapping[int, Trace], label: str, warmup: int, dark: bool) -> bytes:
    """Draws each chain's trace, with warm-up shaded, beside its distribution after warm-up."""

    def draw(figure: Figure) -> None:
        layout = _MARGINS | {"width_ratios": (6, 1), "wspace": 0.03}
        path, side = figure.subplots(1, 2, gridspec_kw=layout)
        every = [value for trace in chains.values() for _, value in trace] or [0.0]
        margin = 1e-6 * max(1, *map(abs, every))
        edges = np.linspace(min(every) - margin, max(every) + margin, _HISTOGRAM_BINS + 1)
        for chain, trace in chains.items():
            steps, values = np.array(trace).T
            path.step(steps, values, where="post", color=f"C{chain}", linewidth=1.1, label=chain)
            counts = np.histogram(values[steps > warmup], edges)[0]
            side.stairs(counts, edges, orientation="horizontal", color=f"C{chain}", fill=True, alpha=0.35)
        last = max((trace[-1][0] for trace in chains.values()), default=0)
        path.axvspan(0, min(warmup, last), color="grey", alpha=0.15, linewidth=0)
        path.set(xlabel="Step", ylabel=label, xlim=(0, max(last, 1)))
        path.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        side.set(ylim=path.get_ylim(), xlim=(0, None))
        side.set_axis_off()
        figure.legend(loc="upper center", ncols=max(1, len(chains)), handlelength=1, columnspacing=0.9)

    return _render(draw, _INCHES, dark)


def draw_curve(calibration: Calibration, attempts: Sequence[Attempt], dark: bool) -> bytes:
    """Draws a reliability diagram of the score, with the curve that turns it into a confidence."""
    scores, correct = _graded([each for each in attempts if each.answered_by == "answer"])
    label = "The decider's score" if calibration.committee else "Agreement"

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw=_MARGINS)
        axes.plot([0, 1], [0, 1], **_GUIDE)
        places = metrics.bins(scores)
        if bins := [places == place for place in np.unique(places)]:
            points = [scores[rows].mean() for rows in bins], [correct[rows].mean() for rows in bins]
            sizes = [6 + 250 * rows.mean() for rows in bins]
            axes.scatter(*points, s=sizes, color="C1", alpha=0.6, linewidths=0, clip_on=False, label="rows")
        if curve := calibration.curve:
            axes.plot(curve.agreement, curve.confidence, label="confidence")
        if calibration.threshold:
            axes.axvspan(0, calibration.threshold, color="grey", alpha=0.15, linewidth=0, label="abstains")
        axes.set(xlabel=label, ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
        figure.legend(loc="upper center", ncols=3, markerscale=0.6)

    return _render(draw, _INCHES, dark)


def draw_risk(calibration: Calibration, attempts: Sequence[Attempt], dark: bool) -> bytes:
    """Draws the error against the share of calibration rows answered, with the error bound."""
    # A row that the model calls unanswerable is never answered, so the curve may end short of 1.
    scores, correct = _graded([each for each in attempts if not each.withheld], partial(_rank, calibration))
    reach = len(correct) / max(1, len(_graded(attempts)[1]))

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw=_MARGINS)
        if len(correct):
            coverage, risk = metrics.risk_coverage(scores, correct, np.ones(len(correct)))
            axes.plot(reach * coverage, risk, linewidth=1.6, clip_on=False, label="calibration rows")
            if calibration.promises and calibration.coverage:
                served = calibration.coverage, np.interp(calibration.coverage, reach * coverage, risk)
                axes.plot(*served, "o", color="C2", clip_on=False, zorder=3, label="where it stops")
        if calibration.bound:
            axes.axhline(calibration.bound.max_error, label="your limit", **_GUIDE)
        top = 1.1 * max(axes.get_ylim()[1], 0.05)
        axes.set(xlabel="Inputs answered", ylabel="Wrong answers", xlim=(0, 1), ylim=(0, min(top, 1)))
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
        figure.legend(loc="upper center", ncols=3)

    return _render(draw, _INCHES, dark)


def draw_traffic(counts: Mapping[tuple[str, int], int], minutes: int, step: int, dark: bool) -> bytes:
    """Draws predictions per minute, stacked by outcome. `counts` is keyed by outcome and steps ago."""
    unit, size = ("Days", 1440) if minutes > 1440 else ("Hours", 60) if minutes > 60 else ("Minutes", 1)
    bars = minutes // step
    edges = np.arange(bars + 1) * step / size

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw={"left": 0.1, "right": 0.98, "bottom": 0.23, "top": 0.86})
        below = np.zeros(bars)
        for outcome, colour in _OUTCOME_COLOURS.items():
            above = below + [counts.get((outcome, ago), 0) / step for ago in range(bars)]
            axes.stairs(above, edges, baseline=below, fill=True, color=colour, label=outcome)
            below = above
        top = 1.05 * (below.max() or 1)
        axes.set(xlabel=f"{unit} ago", ylabel="A minute", xlim=(edges[-1], 0), ylim=(0, top))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=step == 1))
        figure.legend(loc="upper center", ncols=len(_OUTCOME_COLOURS))

    return _render(draw, (6, 2), dark)


def draw_report(report: Report, format: str = "svg") -> bytes:
    """Draws all the panels of an evaluation in one row."""
    row = panels(report)
    return _render(
        partial(_draw_row, row, 10), (len(row) * _PANEL_INCHES, _PANEL_INCHES + 0.4), format=format
    )


def draw_panel(panel: Panel, dark: bool) -> bytes:
    return _render(partial(_draw_row, [panel], 3), (_PANEL_INCHES + 0.4, _PANEL_INCHES + 0.6), dark)


def panels(report: Report) -> list[Panel]:
    """Returns an evaluation's panels: reliability and risk, or for long answers factuality and its cost."""
    if report.factuality:
        return [partial(_factuality, report.factuality), partial(_removal, report.factuality)]
    methods = report.methods.items()
    return [
        partial(_reliability, "Raw agreement", {name: each.raw for name, each in methods}),
        partial(_reliability, "Calibrated", {name: each.calibrated for name, each in methods}),
        partial(_risk, report.methods),
    ]


def _draw_row(row: Sequence[Panel], legend_columns: int, figure: Figure) -> None:
    figure.set_layout_engine("constrained")
    for panel, axes in zip(row, figure.subplots(1, len(row), squeeze=False)[0], strict=True):
        panel(axes)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, columnspacing=1)


def _reliability(title: str, methods: Mapping[Method, Reliability | None], axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE)
    for index, (name, each) in enumerate(methods.items()):
        bins = each.bins if each else []
        total = sum(bin.rows for bin in bins)
        # A dot's area is its bin's share of the rows, so that a nearly empty bin does not catch the eye.
        sizes = [4 + 250 * bin.rows / total for bin in bins]
        points = [bin.confidence for bin in bins], [bin.accuracy for bin in bins]
        axes.scatter(*points, s=sizes, color=f"C{index}", alpha=0.6, linewidths=0, clip_on=False)
        axes.plot([], [], "o", color=f"C{index}", alpha=0.6, label=name)
        if index == 0:
            axes.plot(*points, color="C0", linewidth=1)
    axes.set(title=title, xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))


def _risk(methods: Mapping[Method, MethodReport], axes: Axes) -> None:
    for name, each in methods.items():
        points = each.risk_coverage
        coverage, risk = [point.coverage for point in points], [point.risk for point in points]
        axes.plot(coverage, risk, ".-", ms=3, lw=1, label=name)
    axes.set(
        title="Risk against coverage", xlabel="Share answered", ylabel="Error", xlim=(0, 1), ylim=(0, None)
    )


def _factuality(methods: Mapping[Method, Sequence[FactualityPoint]], axes: Axes) -> None:
    axes.plot([0.5, 1], [0.5, 1], **_GUIDE)
    for name, points in methods.items():
        targets, figures = [point.target for point in points], [point.factuality for point in points]
        axes.plot(targets, [each.value for each in figures], ".-", label=name)
        axes.fill_between(
            targets, [each.low for each in figures], [each.high for each in figures], alpha=0.12
        )
    axes.set(title="Factuality against its target", xlabel="Target", ylabel="Factuality")


def _removal(methods: Mapping[Method, Sequence[FactualityPoint]], axes: Axes) -> None:
    for name, points in methods.items():
        factuality = [point.factuality.value for point in points]
        axes.plot(factuality, [point.removed.value for point in points], ".-", label=name)
    axes.set(title="What it costs", xlabel="Factuality", ylabel="Share of claims removed", ylim=(0, 1.02))


def _rank(calibration: Calibration, attempt: Attempt) -> float:
    """Returns a row's place in the order of answering, in which the rows that are served come first."""
    # The scores of a cascade's two models can be compared only as confidences.
    curve = calibration.curve_of(attempt.answered_by) if calibration.cascade else None
    is_served = not calibration.abstains(attempt.evidence(calibration.rule))
    return 2 * is_served + (curve(attempt.score) if curve else attempt.score)


def _graded(
    attempts: Sequence[Attempt], score: Callable[[Attempt], float] = lambda each: each.score
) -> tuple[metrics.Floats, metrics.Floats]:
    """Returns the score and the correctness of each attempt that has a graded answer."""
    graded = [each for each in attempts if each.correct is not None and each.answer is not None]
    return np.array(list(map(score, graded))), np.array([each.correct for each in graded], dtype=float)


def _render(
    draw: Callable[[Figure], None], inches: tuple[float, float], dark: bool = False, format: str = "svg"
) -> bytes:
    image = io.BytesIO()
    style: Any = _STYLE | (_DARK if dark else {})
    with _drawing, rc_context(style):
        figure = Figure(figsize=inches)
        draw(figure)
        # Leave out the date, so that the same data give the same file.
        figure.savefig(
            image, format=format, metadata={"Date": None, "Creator": None} if format == "svg" else None
        )
    # An SVG's text is set by its viewer, who should use the page's typeface.
    drawn = image.getvalue()
    return drawn.replace(b"'DejaVu Sans', ", b"Inter, system-ui, ") if format == "svg" else drawn
