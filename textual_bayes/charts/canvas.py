"""Turning a drawing into an image."""

import io
import threading
from collections.abc import Callable
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure

GUIDE: dict[str, Any] = {"color": "grey", "linewidth": 0.8, "linestyle": "--"}

_INKED = ("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color")
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "textual-bayes",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
}
_DARK = dict.fromkeys(_INKED, "#c9d1d9") | dict.fromkeys(("figure.facecolor", "axes.facecolor"), "none")
_drawing = threading.Lock()  # matplotlib's settings and fonts are shared by all threads.


def render(
    draw: Callable[[Figure], None], inches: tuple[float, float], dark: bool = False, format: str = "svg"
) -> bytes:
    image = io.BytesIO()
    style: Any = _STYLE | (_DARK if dark else {})
    with _drawing, rc_context(style):
        figure = Figure(figsize=inches)
        draw(figure)
        # Without a date, the same figures give the same file.
        figure.savefig(
            image, format=format, metadata={"Date": None, "Creator": None} if format == "svg" else None
        )
    return image.getvalue()
