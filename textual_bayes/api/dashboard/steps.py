"""One step of a chain, as a sentence and as the terms of its acceptance ratio."""

import math

from textual_bayes.common.text import percent
from textual_bayes.sampler.state import Record


def explain(record: Record) -> str:
    """Returns a sentence on why a step ended as it did."""
    if record.outcome == "invalid":
        return "The proposal could not be used, so the chain stayed where it was."
    if record.outcome not in ("accepted", "rejected"):
        return "The proposal was what the chain had already."
    gain, terms = record.likelihood_gain or 0.0, record.terms.total if record.terms else 0.0
    chance = percent(math.exp(min(gain + terms, 0)))
    if record.outcome == "accepted":
        if gain + terms >= 0:
            cause = "fitted the labelled rows better" if gain > 0 else "was no less plausible on the whole"
            return f"The proposal {cause}, so the chain took it."
        return f"The proposal was less plausible, but a chain explores, and took it on a chance of {chance}."
    is_fit = gain <= terms
    cause = (
        "fitted the labelled rows worse"
        if is_fit
        else "was too unlikely a prompt, or too hard a change to undo"
    )
    return f"The proposal {cause}. Its chance was at most {chance}, and the chain stayed where it was."


def ratio(record: Record, is_warmup: bool) -> dict[str, str]:
    """Returns, as text, the terms of the log acceptance ratio and the log uniform it was compared with."""
    if record.likelihood_gain is None:
        return {}
    # A rejection may have stopped scoring early, and the rows that it skipped could only lower the ratio.
    bound = "≤ " if record.outcome == "rejected" else ""
    shown = {"β · likelihood": f"{bound}{record.likelihood_gain:+.2f}"}
    if (terms := record.terms) is None or record.log_uniform is None:
        return shown
    if not is_warmup:
        named = {
            "prior": terms.prior,
            "way back": terms.reverse,
            "way there": -terms.forward,
            "length": terms.length,
            **({"choice": terms.choice} if record.move == "audition" else {}),
        }
        shown |= {name: f"{value + 0:+.2f}" for name, value in named.items()}
    total = terms.total + record.likelihood_gain
    return shown | {
        "log ratio": f"{bound}{total:+.2f}",
        "log uniform": f"{record.log_uniform:+.2f}",
        "chance": f"{bound}{math.exp(min(total, 0)):.0%}",
        "rows scored": f"{record.rows_scored:,}",
    }
