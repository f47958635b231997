"""The recorded results that were wrong, with what is right in their place.

Version 0.1 resampled the rows for a share's interval, which gave one right answer an accuracy of 1 to 1. It
also told a job of few examples that calibration needs 20 rows, although such a job needs 40.
"""

from scipy.stats import binomtest

MISLEADING = "Not calibrated. 0 calibration rows are too few: a calibrated confidence needs 20."
TOO_FEW = "Not calibrated. A job needs 40 different examples to be calibrated, and this one has 3."


def corrected(recorded):
    """Returns a recording with both faults mended. Each share keeps its value."""
    if not isinstance(recorded, dict):
        return TOO_FEW if recorded == MISLEADING else recorded
    if "answered_error" not in recorded:
        return {key: corrected(value) for key, value in recorded.items()}
    rows, coverage = recorded.get("rows") or recorded["labelled"], recorded.get("coverage")
    answered = round(rows * coverage["value"]) if coverage else recorded.get("answered")
    sizes = {"accuracy": rows, "coverage": rows, "answered_error": answered}
    return recorded | {
        name: _exact(recorded[name]["value"], size) for name, size in sizes.items() if recorded.get(name)
    }


def _exact(share, rows):
    low, high = binomtest(round(share * rows), rows).proportion_ci()
    return {"value": share, "low": float(low), "high": float(high)}
