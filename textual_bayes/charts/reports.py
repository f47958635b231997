"""The figures of an evaluation as charts."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from textual_bayes.charts.canvas import GUIDE, render
from textual_bayes.evaluation.report import FactualityPoint, Method, MethodReport, Reliability, Report

Panel = Callable[[Axes], None]

_PANEL_INCHES = 3.4


def panels(report: Report) -> list[Panel]:
    """Reliability diagrams and risk against coverage; or, for long answers, the two factuality plots."""
    if report.factuality:
        return [partial(_factuality, report.factuality), partial(_removal, report.factuality)]
    methods = report.methods.items()
    return [
        partial(_reliability, "Raw agreement", {name: each.raw for name, each in methods}),
        partial(_reliability, "Calibrated", {name: each.calibrated for name, each in methods}),
        partial(_risk, report.methods),
    ]


def draw_report(report: Report, format: str = "svg") -> bytes:
    row = panels(report)
    return render(partial(_draw, row, 10), (len(row) * _PANEL_INCHES, _PANEL_INCHES + 0.4), format=format)


def draw_panel(panel: Panel, dark: bool) -> bytes:
    return render(partial(_draw, [panel], 3), (_PANEL_INCHES + 0.4, _PANEL_INCHES + 0.6), dark)


def _draw(row: Sequence[Panel], legend_columns: int, figure: Figure) -> None:
    figure.set_layout_engine("constrained")
    for panel, axes in zip(row, figure.subplots(1, len(row), squeeze=False)[0], strict=True):
        panel(axes)
    handles, labels = figure.axes[-1].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=legend_columns, columnspacing=1)


def _reliability(title: str, methods: Mapping[Method, Reliability | None], axes: Axes) -> None:
    axes.plot([0, 1], [0, 1], **GUIDE)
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
        axes.plot(
            [point.coverage for point in points],
            [point.risk for point in points],
            ".-",
            ms=3,
            lw=1,
            label=name,
        )
    axes.set(
        title="Risk against coverage", xlabel="Share answered", ylabel="Error", xlim=(0, 1), ylim=(0, None)
    )


def _factuality(methods: Mapping[Method, Sequence[FactualityPoint]], axes: Axes) -> None:
    axes.plot([0.5, 1], [0.5, 1], **GUIDE)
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
