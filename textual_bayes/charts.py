"""The figures of an evaluation as charts. matplotlib is slow to import, so import this module late."""

import io
import threading
from collections.abc import Mapping, Sequence

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from textual_bayes.evaluation.report import FactualityPoint, Method, MethodReport, Reliability, Report

_PANEL_INCHES = 3.4
_GUIDE = {"color": "grey", "linewidth": 0.8, "linestyle": "--"}
_drawing = threading.Lock()  # matplotlib's settings and fonts are shared by all threads.


def draw_report(report: Report, format: str = "svg") -> bytes:
    """Reliability diagrams and risk against coverage; or, for long answers, the two factuality plots."""
    with _drawing, rc_context({"svg.fonttype": "none", "svg.hashsalt": "textual-bayes", "font.size": 9}):
        count = 2 if report.factuality else 3
        figure = Figure(figsize=(count * _PANEL_INCHES, _PANEL_INCHES + 0.4), layout="constrained")
        panels = figure.subplots(1, count)
        if report.factuality:
            _factuality(panels[0], panels[1], report.factuality)
        else:
            _reliability(
                panels[0], "Raw agreement", {name: each.raw for name, each in report.methods.items()}
            )
            _reliability(
                panels[1], "Calibrated", {name: each.calibrated for name, each in report.methods.items()}
            )
            _risk(panels[2], report.methods)
        handles, labels = panels[-1].get_legend_handles_labels()
        figure.legend(handles, labels, loc="outside lower center", ncols=max(1, len(labels)), frameon=False)
        image = io.BytesIO()
        # Without a date, the same report gives the same file.
        figure.savefig(
            image, format=format, metadata={"Date": None, "Creator": None} if format == "svg" else None
        )
    return image.getvalue()


def _reliability(axes: Axes, title: str, methods: Mapping[Method, Reliability | None]) -> None:
    axes.plot([0, 1], [0, 1], **_GUIDE)  # type: ignore[arg-type]
    for index, each in enumerate(methods.values()):
        bins = each.bins if each else []
        total = sum(bin.rows for bin in bins)
        # A dot's area is its bin's share of the rows, so that a nearly empty bin does not catch the eye.
        sizes = [4 + 250 * bin.rows / total for bin in bins]
        points = [bin.confidence for bin in bins], [bin.accuracy for bin in bins]
        axes.scatter(*points, s=sizes, color=f"C{index}", alpha=0.6, linewidths=0, clip_on=False)
        if index == 0:
            axes.plot(*points, color="C0", linewidth=1)
    axes.set(title=title, xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))


def _risk(axes: Axes, methods: Mapping[Method, MethodReport]) -> None:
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


def _factuality(left: Axes, right: Axes, methods: Mapping[Method, Sequence[FactualityPoint]]) -> None:
    left.plot([0.5, 1], [0.5, 1], **_GUIDE)  # type: ignore[arg-type]
    for name, points in methods.items():
        targets, factuality = [point.target for point in points], [point.factuality.value for point in points]
        left.plot(targets, factuality, ".-")
        lows, highs = [point.factuality.low for point in points], [point.factuality.high for point in points]
        left.fill_between(targets, lows, highs, alpha=0.12)
        right.plot(factuality, [point.removed.value for point in points], ".-", label=name)
    left.set(title="Factuality against its target", xlabel="Target", ylabel="Factuality")
    right.set(title="What it costs", xlabel="Factuality", ylabel="Share of claims removed", ylim=(0, 1.02))
