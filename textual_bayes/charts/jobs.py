"""Charts of a job: its chains, and its calibration."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from textual_bayes.charts.canvas import GUIDE, render
from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.calibration import Calibration
from textual_bayes.evaluation import metrics

HISTOGRAM_BINS = 14

# Fixed margins, because working them out would double the time that a page waits.
_MARGINS = {"left": 0.14, "right": 0.97, "bottom": 0.17, "top": 0.89}
_INCHES = (4.8, 2.7)

Trace = Sequence[tuple[int, float]]


def draw_traces(chains: Mapping[int, Trace], label: str, warmup: int, dark: bool) -> bytes:
    """Each chain's path, with warm-up shaded, beside its distribution after warm-up."""

    def draw(figure: Figure) -> None:
        layout = _MARGINS | {"width_ratios": (6, 1), "wspace": 0.03}
        path, side = figure.subplots(1, 2, gridspec_kw=layout)
        every = [value for trace in chains.values() for _, value in trace] or [0.0]
        margin = 1e-6 * max(1, *map(abs, every))
        edges = np.linspace(min(every) - margin, max(every) + margin, HISTOGRAM_BINS + 1)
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

    return render(draw, _INCHES, dark)


def draw_curve(calibration: Calibration, attempts: Sequence[Attempt], dark: bool) -> bytes:
    """A reliability diagram of agreement, under the curve that was fitted to it."""
    agreement, correct = _graded(attempts)

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw=_MARGINS)
        axes.plot([0, 1], [0, 1], **GUIDE)
        places = metrics.bins(agreement)
        if bins := [places == place for place in np.unique(places)]:
            points = [agreement[rows].mean() for rows in bins], [correct[rows].mean() for rows in bins]
            sizes = [6 + 250 * rows.mean() for rows in bins]
            axes.scatter(*points, s=sizes, color="C1", alpha=0.6, linewidths=0, clip_on=False, label="rows")
        if curve := calibration.curve:
            axes.plot(curve.agreement, curve.confidence, label="confidence")
        if calibration.threshold is not None:
            axes.axvspan(0, calibration.threshold, color="grey", alpha=0.15, linewidth=0, label="abstains")
        axes.set(xlabel="Agreement", ylabel="Accuracy", xlim=(0, 1), ylim=(0, 1))
        figure.legend(loc="upper center", ncols=3, markerscale=0.6)

    return render(draw, _INCHES, dark)


def draw_risk(calibration: Calibration, attempts: Sequence[Attempt], dark: bool) -> bytes:
    agreement, correct = _graded(attempts)

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw=_MARGINS)
        if len(correct):
            curve = metrics.risk_coverage(agreement, correct, np.ones(len(correct)))
            axes.plot(*curve, ".-", markersize=3, linewidth=1.1, clip_on=False, label="rows")
        if calibration.bound:
            axes.axhline(calibration.bound.max_error, label="max_error", **GUIDE)
        axes.set(
            xlabel="Share answered",
            ylabel="Error",
            xlim=(0, 1),
            ylim=(0, 1.1 * max(axes.get_ylim()[1], 0.05)),
        )
        figure.legend(loc="upper center", ncols=2)

    return render(draw, _INCHES, dark)


def _graded(attempts: Sequence[Attempt]) -> tuple[metrics.Floats, metrics.Floats]:
    graded = [each for each in attempts if each.correct is not None and each.answer is not None]
    return np.array([each.agreement for each in graded]), np.array(
        [each.correct for each in graded], dtype=float
    )
