"""Predictions, minute by minute."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from textual_bayes.charts.canvas import render

_COLOURS = {"answered": "C0", "abstained": "C1", "failed": "C3"}


def draw_traffic(counts: Mapping[tuple[str, int], int], minutes: int, dark: bool) -> bytes:
    """`counts` is by outcome and minutes ago."""

    def draw(figure: Figure) -> None:
        axes = figure.subplots(gridspec_kw={"left": 0.1, "right": 0.98, "bottom": 0.23, "top": 0.86})
        below = np.zeros(minutes)
        for outcome, colour in _COLOURS.items():
            above = below + [counts.get((outcome, ago), 0) for ago in range(minutes)]
            axes.stairs(above, range(minutes + 1), baseline=below, fill=True, color=colour, label=outcome)
            below = above
        axes.set(xlabel="Minutes ago", ylabel="A minute", xlim=(minutes, 0), ylim=(0, 1.05 * max(1, *below)))
        axes.yaxis.set_major_locator(MaxNLocator(4, integer=True))
        figure.legend(loc="upper center", ncols=len(_COLOURS))

    return render(draw, (6, 2), dark)
