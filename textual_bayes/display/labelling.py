"""A labelling's outcome, in sentences that the command and the dashboard share."""

from collections.abc import Iterator

from textual_bayes.common.text import percent
from textual_bayes.schemas.labellings import Labelling


def outcome(run: Labelling) -> Iterator[str]:
    """Yields what became of the rows, once all are labelled."""
    if (counts := run.counts) is None:
        return
    total = run.progress.total
    fallback = f", {counts.by_fallback:,} of them by the fallback model" if counts.by_fallback else ""
    yield f"Answered {counts.answered:,} of {_rows(total)} ({percent(counts.answered / total)}){fallback}."
    if counts.abstained:
        yield f"Abstained on {_rows(counts.abstained)}. There `abstain` is true, and the answer is a guess."
    if counts.errors:
        yield f"Could not label {_rows(counts.errors)}. The `error` column says why."


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
