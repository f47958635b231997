"""An ensemble's attempt at a labelled row: all that calibration and evaluation need to know of it."""

from dataclasses import dataclass, field

from textual_bayes.usage import Usage


@dataclass(frozen=True)
class Claim:
    text: str
    score: float
    """Supporting alternatives, less contradicting ones."""
    correct: bool | None = None


@dataclass(frozen=True, kw_only=True)
class Attempt:
    answer: str | None = None
    agreement: float = 0.0
    correct: bool | None = None
    """Null if it was not graded."""
    answers: tuple[str | None, ...] = ()
    """Of each reply."""
    probabilities: tuple[dict[str, float], ...] = ()
    ungrouped: bool = False
    claims: tuple[Claim, ...] = ()
    """Of a long answer, labelled by the judge."""
    troubles: tuple[str, ...] = ()
    """What that judge failed to do."""
    error: str | None = None
    """Why the model refused this row."""
    model: str | None = None
    usage: Usage = field(default_factory=Usage)
