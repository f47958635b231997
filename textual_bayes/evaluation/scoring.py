"""From every method's answers to a report. All methods go through this one scorer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.bound import describe_breach
from textual_bayes.calibration.decider import Bound, Calibration, Promises, decide
from textual_bayes.calibration.fitting import calibrate
from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.polling import Rule
from textual_bayes.evaluation import metrics
from textual_bayes.evaluation.fields import report_fields
from textual_bayes.evaluation.metrics import Bootstrap, Floats
from textual_bayes.evaluation.questions import Answer, number_questions
from textual_bayes.evaluation.report import (
    Bin,
    Cost,
    Figure,
    Method,
    MethodReport,
    Reliability,
    Report,
    RiskPoint,
    Variant,
)

FOLDS = 5
CURVE_POINTS = 50


@dataclass(frozen=True)
class ScoredRows:
    """These are one method's test rows, as arrays. A row that failed or is ungraded has weight 0."""

    weight: Floats
    correct: Floats
    agreement: Floats
    score: Floats
    """What ranks the answers: agreement, or a learned decider's probability."""
    confidence: Floats | None
    answered: Floats | None


def score(
    key: Key,
    answers: Sequence[Answer],
    rule: Rule,
    bound: Bound | None,
    served: Calibration | None = None,
    questions: Mapping[int, str] | None = None,
    against: Calibration | None = None,
) -> Report:
    """Returns the report. Each method is calibrated afresh, but `served` and `against` have their own.

    `questions` has the same text for the rows that are copies of each other.
    """
    methods = list(dict.fromkeys(answer.method for answer in answers))
    split = {method: _by_variant(answers, method) for method in methods}
    given: dict[Method, Calibration | None] = {"served": served, "against": against}
    fitted = {
        method: [calibration] * len(rows["test"])
        if (calibration := given.get(method))
        else _calibrations(key, rows, rule, bound, questions)
        for method, rows in split.items()
    }
    scored = {method: _decide(split[method]["test"], fitted[method]) for method in methods}
    reports = {
        method: _report(key, split[method], scored[method], scored.get("posterior")) for method in methods
    }
    for method, report in reports.items():
        by_field = report_fields(split[method]["test"], given.get(method), key.seed)
        reports[method] = replace(report, fields=by_field)

    weakest = {method: min(fitted[method], key=lambda each: each.rows) for method in methods}
    notes = [f"{method}: {each.summary}" for method, each in weakest.items() if each.rows < each.rows_needed]
    if served and served.bound and (own := scored.get("served")) and own.answered is not None:
        answered = own.answered * own.weight
        breach = describe_breach(int(answered @ (1 - own.correct)), int(answered.sum()), served.bound)
        notes += [f"served: {breach}."] if breach else []
    return Report(reports, cross_fitted=not split[methods[0]]["calibration"], notes=notes)


def reliability(confidence: Floats, correct: Floats, weight: Floats, bootstrap: Bootstrap) -> Reliability:
    used, places = weight > 0, metrics.bins(confidence)
    members = [used & (places == place) for place in range(metrics.BINS)]
    return Reliability(
        ece=bootstrap(lambda weights: metrics.ece(confidence, correct, weights * weight)),
        ece_floor=metrics.noise_floor(confidence[used], np.random.default_rng(bootstrap.seed)),
        brier=bootstrap(lambda weights: metrics.brier(confidence, correct, weights * weight)),
        bins=[
            Bin(int(rows.sum()), float(confidence[rows].mean()), float(correct[rows].mean()))
            for rows in members
            if rows.any()
        ],
    )


def _by_variant(answers: Sequence[Answer], method: Method) -> dict[Variant, list[Answer]]:
    split: dict[Variant, list[Answer]] = {"test": [], "calibration": []}
    for answer in answers:
        if answer.method == method:
            split.setdefault(answer.variant, []).append(answer)
    return split


def _calibrations(
    key: Key,
    split: Mapping[Variant, Sequence[Answer]],
    rule: Rule,
    bound: Bound | None,
    questions: Mapping[int, str] | None,
) -> list[Calibration]:
    """Returns a calibration for each test row that did not see it, by cross-fitting if need be."""
    test = split["test"]
    if split["calibration"]:
        return [calibrate(split["calibration"], rule, Promises(bound))] * len(test)
    numbers = number_questions(test, questions)
    distinct = len(set(numbers))
    places = key.fold("folds").random().sample(range(distinct), distinct)
    folds = [places[number] % FOLDS for number in numbers]
    fitted = [
        calibrate([each for each, own in zip(test, folds, strict=True) if own != fold], rule, Promises(bound))
        for fold in range(FOLDS)
    ]
    return [fitted[fold] for fold in folds]


def _decide(test: Sequence[Attempt], calibrations: Sequence[Calibration]) -> ScoredRows:
    pairs = zip(test, calibrations, strict=True)
    decisions = [decide(fit, attempt.evidence(fit.rule)) for attempt, fit in pairs]
    confidence = [decision.confidence for decision in decisions]
    answered = [not decision.abstain for decision in decisions]
    return ScoredRows(
        weight=np.array([each.correct is not None for each in test], dtype=float),
        correct=np.array([bool(each.correct) for each in test], dtype=float),
        agreement=np.array([each.agreement for each in test]),
        score=np.array([each.score for each in test]),
        confidence=np.array(confidence) if all(fit.curve for fit in calibrations) else None,
        answered=np.array(answered, dtype=float) if all(fit.promises for fit in calibrations) else None,
    )


def _report(
    key: Key, split: Mapping[Variant, Sequence[Answer]], scored: ScoredRows, posterior: ScoredRows | None
) -> MethodReport:
    test, bootstrap = split["test"], Bootstrap(len(scored.weight), key.seed)
    weight, correct, agreement = scored.weight, scored.correct, scored.agreement
    report = MethodReport(
        rows=int(weight.sum()),
        ungraded=sum(each.correct is None and each.error is None for each in test),
        ungrouped=sum(each.ungrouped for each in test),
        failed=sum(each.error is not None for each in test),
        accuracy=metrics.share(correct, weight),
        auc=bootstrap(lambda weights: metrics.auc(scored.score, correct, weights * weight)),
        raw=reliability(agreement, correct, weight, bootstrap) if weight.any() else None,
        calibrated=None,
        brier_gap=None if scored is posterior else _brier_gap(scored, posterior, bootstrap),
        risk_coverage=_risk_curve(scored),
        mean_risk=bootstrap(lambda weights: metrics.mean_risk(scored.score, correct, weights * weight)),
        coverage=None,
        answered_error=None,
        unanswerable_auc={
            variant: _unanswerable_auc(key, test, answers)
            for variant, answers in split.items()
            if variant not in ("test", "calibration")
        },
        cost=_cost(test, bootstrap),
    )
    if scored.confidence is not None and weight.any():
        report = replace(report, calibrated=reliability(scored.confidence, correct, weight, bootstrap))
    if scored.answered is not None:
        error = metrics.share(1 - correct, weight * scored.answered)
        report = replace(report, coverage=metrics.share(scored.answered, weight), answered_error=error)
    return report


def _mean(values: Floats, weight: Floats, bootstrap: Bootstrap) -> Figure | None:
    return bootstrap(lambda weights: metrics.mean(values, weights * weight))


def _brier_gap(own: ScoredRows, other: ScoredRows | None, bootstrap: Bootstrap) -> Figure | None:
    if other is None or own.confidence is None or other.confidence is None:
        return None
    gaps = (own.confidence - own.correct) ** 2 - (other.confidence - other.correct) ** 2
    return _mean(gaps, own.weight * other.weight, bootstrap)


def _risk_curve(scored: ScoredRows) -> list[RiskPoint]:
    used = scored.weight > 0
    if not used.any():
        return []
    coverage, risk = metrics.risk_coverage(scored.score[used], scored.correct[used], scored.weight[used])
    shown = np.unique(np.linspace(0, len(coverage) - 1, CURVE_POINTS).round().astype(int))
    return [RiskPoint(float(coverage[index]), float(risk[index])) for index in shown]


def _unanswerable_auc(key: Key, answerable: Sequence[Answer], others: Sequence[Answer]) -> Figure | None:
    both = [*answerable, *others]
    doubt = -np.array([each.score * (not each.withheld) for each in both])
    unanswerable = np.array([each.variant != "test" for each in both], dtype=float)
    weight = np.array([each.error is None for each in both], dtype=float)
    return Bootstrap(len(both), key.seed)(lambda weights: metrics.auc(doubt, unanswerable, weights * weight))


def _cost(test: Sequence[Answer], bootstrap: Bootstrap) -> Cost:
    amounts = np.array([(each.usage.calls, each.usage.tokens, each.usage.usd) for each in test], dtype=float)
    return Cost(*(_mean(column, np.ones(len(test)), bootstrap) for column in amounts.T))
