"""The diagnostics of a finished run, as they are stored and served."""

from dataclasses import dataclass
from typing import Literal

Verdict = Literal["converged", "unconverged", "stuck", "too_short"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "warning", "unknown"]
    message: str


@dataclass(frozen=True)
class Acceptance:
    proposed: int
    accepted: int
    rejected: int
    unchanged: int
    invalid: int
    rate: float


@dataclass(frozen=True)
class Diagnostics:
    verdict: Verdict
    summary: str
    r_hat: dict[str, float | None]
    """Of `log_likelihood` and `length`. Null where it is undefined, as for a constant."""
    ess: dict[str, float | None]
    distinct_prompts: int
    acceptance: dict[str, Acceptance]
    """By move."""
    surrogate_auc: float | None
    """How well the surrogate's score for a row predicts that the answering model gets it right."""
    quoted_rows: list[int]
    checks: list[Check]
