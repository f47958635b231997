"""From answers whose claims are labelled to the calibration that a job serves."""

import math
from collections.abc import Iterable, Sequence

from textual_bayes.ensemble.attempts import Claim
from textual_bayes.ensemble.calibration import Calibration, Guarantee
from textual_bayes.ensemble.stopping import Rule
from textual_bayes.factuality.conformal import Scored, answers_needed, conformal_threshold


def calibrate_claims(
    answers: Sequence[Sequence[Claim]],
    rule: Rule,
    guarantee: Guarantee,
    models: Iterable[str] = (),
    failed: int = 0,
) -> Calibration:
    threshold = conformal_threshold(map(pairs, answers), guarantee.alpha, guarantee.required_fraction)
    claims = [claim for answer in answers for claim in answer]
    kept = sum(claim.score > threshold for claim in claims) / max(1, len(claims))
    summary = claims_shortfall(len(answers), guarantee.alpha) or (
        f"Calibrated on {len(answers):,} answers, whose {len(claims):,} claims it would keep {kept:.0%} of. "
        f"{guarantee}"
    )
    return Calibration(
        calibrated=threshold < math.inf,
        summary=summary + (f" {failed:,} more rows failed." if failed else ""),
        rule=rule,
        rows=len(answers),
        rows_needed=answers_needed(guarantee.alpha),
        failed=failed,
        accuracy=sum(bool(claim.correct) for claim in claims) / len(claims) if claims else None,
        guarantee=guarantee,
        # JSON has no infinity, and no score is below minus the number of alternatives.
        threshold=None if threshold == math.inf else max(threshold, -rule.samples - 1.0),
        coverage=kept,
        models=tuple(sorted(set(models))),
    )


def claims_shortfall(answers: int, alpha: float) -> str | None:
    if answers >= answers_needed(alpha):
        return None
    return (
        f"{answers:,} labelled answers are too few, so every claim is removed: "
        f"alpha {alpha:g} needs {answers_needed(alpha):,}."
    )


def pairs(claims: Sequence[Claim]) -> Scored:
    return [(claim.score, bool(claim.correct)) for claim in claims]
