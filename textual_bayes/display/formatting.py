"""The text and tables that the terminal, the notebook and the dashboard all show for results."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from textual_bayes.calibration.decider import Calibration, Gains
from textual_bayes.common.text import percent
from textual_bayes.display import budgets
from textual_bayes.evaluation.report import Figure, MethodReport, Report
from textual_bayes.models.chat import Usage
from textual_bayes.schemas.claims import Filtered
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.predictions import LiveReport, Prediction
from textual_bayes.schemas.runs import Estimate, Run

ABSTAINED = "Abstained: do not act on this answer."
NO_CLAIM = "Abstained: no claim is supported well enough."
AFTER_OWN = "Each of these follows your own prompt."
PLAIN = "one plain prompt"
CHOICES_SHOWN = 5

_DOING = {
    "prepare": "Checking the models",
    "pilot": "Trying a few rows",
    "sample": "Sampling prompts",
    "committee": "Choosing the committee",
    "baselines": "Preparing baselines",
    "answer": "Answering labelled rows",
    "compare": "Comparing with the live job",
    "upload": "Receiving the rows",
    "label": "Labelling the rows",
}
_REASONS = {
    "unsure": "The job is not sure enough of it.",
    "unreadable": "None of the replies could be read.",
    "unanswerable": "The model says that the context does not answer the question.",
    "calls_failed": "Too many of the calls to the model failed.",
    "model_changed": "A model has changed since the job was fitted, so its bound does not apply.",
    "no_context": "Its calibration rows all had a context, so its bound does not apply without one.",
}

_Columns = Mapping[str, Callable[[MethodReport], Figure | float | None]]
_REPORT_TABLES: Mapping[str, _Columns] = {
    "Answers": {"accuracy": lambda each: each.accuracy, "AUC": lambda each: each.auc},
    "Raw agreement": {
        "ECE": lambda each: each.raw.ece if each.raw else None,
        "floor": lambda each: each.raw.ece_floor if each.raw else None,
        "Brier": lambda each: each.raw.brier if each.raw else None,
    },
    "Calibrated confidence": {
        "ECE": lambda each: each.calibrated.ece if each.calibrated else None,
        "floor": lambda each: each.calibrated.ece_floor if each.calibrated else None,
        "Brier": lambda each: each.calibrated.brier if each.calibrated else None,
    },
    "Calibrated Brier score, minus the posterior's": {"gap": lambda each: each.brier_gap},
    "Abstention": {
        "mean risk": lambda each: each.mean_risk,
        "answered": lambda each: each.coverage,
        "error": lambda each: each.answered_error,
    },
    "AUC for unanswerable questions": {
        "no context": lambda each: each.unanswerable_auc.get("no_context"),
        "random context": lambda each: each.unanswerable_auc.get("random_context"),
    },
    "Cost of a row": {
        "calls": lambda each: each.cost.calls,
        "tokens": lambda each: each.cost.tokens,
        "US cents": lambda each: 100 * each.cost.usd.value or None if each.cost.usd else None,
    },
}


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]


def doing(run: Run) -> str:
    if run.stage == "sample" and not run.waiting and isinstance(run, Job) and is_prompt_alone(run):
        return "Preparing candidates"
    return "Waiting to retry" if run.waiting else _DOING.get(run.stage or "", "Finishing")


def progress(run: Run) -> str:
    noun = "rows" if run.id.startswith("lab_") else "steps"
    return f"{run.progress.done:,} of {run.progress.total:,} {noun}"


def state(title: str, run: Run) -> Iterator[str]:
    yield f"{title}: {run.status}, {progress(run)}"
    if reason := run.error or run.waiting:
        yield f"Reason: {reason}"
    if sentence := needs(run):
        yield sentence


def needs(run: Run) -> str | None:
    """Returns a sentence on how far the caps of a run that they have stopped must be raised."""
    if run.status != "budget_exhausted" or not (short := budgets.short_caps(run)):
        return None
    used = budgets.spent(run)
    amounts = {"max_usd": used.usd, "max_calls": used.calls, "max_tokens": used.tokens}
    so_far, enough = (" and ".join(_amount(name, each[name]) for name in short) for each in (amounts, short))
    return f"It has spent {so_far}. To finish, it may need up to {enough} in all."


def _amount(cap: str, amount: float) -> str:
    return dollars(amount) if cap == "max_usd" else f"{amount:,.0f} {cap.removeprefix('max_')}"


def warnings(result: object) -> list[str]:
    """Returns a result's own warnings and those of its calibration, each once."""
    own, calibration = getattr(result, "warnings", ()), getattr(result, "calibration", None)
    return list(dict.fromkeys([*own, *(calibration.warnings if calibration else ())]))


def is_prompt_alone(job: Job) -> bool:
    """Says whether the job has the user's own prompt and samples no text."""
    return bool(job.config.get("prompt")) and not job.config.get("constraints")


def answering(job: Job) -> Iterator[str]:
    """Yields sentences on what a job's calls hold, and on who decides its answers."""
    if prompt := job.config.get("prompt"):
        rest = "No text is sampled." if is_prompt_alone(job) else "Sampled text may follow it."
        yield f"Every call opens with your own prompt, of {count(len(prompt), 'character')}. {rest}"
    if job.calibration:
        yield from committee(job.calibration)
    if job.demonstrations:
        yield (
            f"The job holds labelled rows as demonstrations, {job.demonstrations:,} to a prompt. "
            "Its export holds them too, so guard that as you do your file."
        )


def committee(calibration: Calibration) -> Iterator[str]:
    if (chosen := calibration.committee) is None:
        return
    shown = count(chosen.demonstrations, "labelled row") if chosen.demonstrations else "no labelled rows"
    yield (
        f"Its committee has {count(chosen.members, 'member')}, and shows the model {shown}. "
        f"An answer takes {count(chosen.calls, 'answering call')} on average."
    )
    signal = "probabilities" if chosen.log_probabilities else "votes"
    features = f"embedding ({chosen.embedding})" if chosen.embedding else "character n-grams"
    yield f"A learned decider weighs the model's {signal} and the input's {features}."


def promises(calibration: Calibration) -> Iterator[str]:
    """Yields a sentence for each `max_miss` that is certified. The summary tells of any that is not."""
    if calibration.threshold is None:
        return
    for label, miss in calibration.misses.items():
        yield (
            f"With {100 * (1 - miss.delta):g}% confidence, at most {100 * miss.max_miss:g}% of the inputs "
            f"that are truly {label!r} get another answer. An abstention is not a miss."
        )


def plain_name(job: Job) -> str:
    return "your prompt alone" if job.config.get("prompt") else PLAIN


def gains(measured: Gains, plain: str = PLAIN) -> Iterator[str]:
    accuracy = measured.served.accuracy
    yield (
        f"On the {measured.rows:,} rows that it learned from, each answered by a fit that had not seen it, "
        f"it is right {accuracy:.1%} of the time."
    )
    gain = accuracy - measured.plain.accuracy
    doubt = " These rows show no clear difference." if abs(gain) <= measured.margin else ""
    margin = f", give or take {100 * measured.margin:.1f}" if round(100 * measured.margin, 1) else ""
    yield f"Against {plain} ({measured.plain.accuracy:.1%}), that is {points(gain)}{margin}.{doubt}"
    if alone := measured.embedding:
        yield (
            f"Against the embedding alone, with no language model ({alone.accuracy:.1%}), "
            f"that is {points(accuracy - alone.accuracy)}."
        )


def recall_table(measured: Gains, plain: str = PLAIN) -> Table:
    ways = {"this job": measured.served, plain: measured.plain, "the embedding alone": measured.embedding}
    recalls = {name: way.recall for name, way in ways.items() if way}
    rows = [
        [label, *(percent(recall.get(label)) for recall in recalls.values())]
        for label in measured.served.recall
    ]
    return Table("Recall by label", ("label", *recalls), rows)


def likeliest(prediction: Prediction) -> list[tuple[str, float]]:
    """Returns each choice with its probability, the likeliest first."""
    return sorted((prediction.probabilities or {}).items(), key=lambda pair: -pair[1])


def probabilities(prediction: Prediction) -> str | None:
    if not (ranked := likeliest(prediction)):
        return None
    parts = [f"{choice} {percent(chance)}" for choice, chance in ranked[:CHOICES_SHOWN]]
    if rest := ranked[CHOICES_SHOWN:]:
        parts.append(f"{len(rest):,} more {percent(sum(chance for _, chance in rest))}")
    return f"Probabilities: {'; '.join(parts)}"


def decision(prediction: Prediction) -> Iterator[str]:
    """Yields sentences on a scale's mean, an abstention and its reason, or an answer against the vote."""
    if prediction.expected_value is not None:
        yield f"Its expected value on the scale is {prediction.expected_value:,.2f}."
    if prediction.answered_by == "fallback":
        yield "The first model was unsure, so this is the fallback model's answer."
    if prediction.abstain:
        yield ABSTAINED
        if reason := prediction.abstain_reason:
            yield _REASONS.get(reason, f"The reason is: {reason}.")  # A newer server may have more.
    elif not prediction.fields and any(
        other.share > prediction.agreement for other in prediction.alternatives
    ):
        yield "The replies favour another answer, but the decider has learned to read them as this one."


def points(gain: float) -> str:
    size = f"{100 * abs(gain):.1f}"
    return "no gain" if size == "0.0" else f"a {'gain' if gain > 0 else 'loss'} of {size} points"


def count(number: float, noun: str) -> str:
    return f"{number:,g} {noun}{'s' * (number != 1)}"


def traffic(live: LiveReport) -> str:
    return (
        f"{live.predictions:,} predictions, {live.abstained:,} abstentions, {live.labelled:,} with feedback"
    )


def dollars(usd: float) -> str:
    return f"${usd:,.4f}" if 0 < usd < 0.1 else f"${usd:,.2f}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def estimate(cost: Estimate) -> str:
    if not cost.calls:
        return "No hosted calls" + ("" if cost.usage else ": the local model does all the work")
    price = "" if cost.usd is None else f", {dollars(cost.usd)}"
    return f"Up to {cost.calls:,} hosted calls, about {cost.tokens:,} tokens{price}"


def estimate_notes(cost: Estimate) -> Iterator[str]:
    """Yields the sentences that follow an estimate's total."""
    if len(cost.phases) > 1:
        parts = (f"{_DOING.get(name, name).lower()} {used.calls:,}" for name, used in cost.phases.items())
        yield f"Calls by phase: {'; '.join(parts)}."
    if cost.surrogate_tokens:
        yield f"The surrogate computes about {cost.surrogate_tokens:,} tokens."
    if cost.seconds:
        yield f"Very roughly, it takes {duration(cost.seconds)}."
    if (later := cost.thousand_predictions) and later.calls:
        price = f", {dollars(later.usd)}" if later.usd else ""
        yield f"A thousand predictions then take about {later.calls:,} calls, {later.tokens:,} tokens{price}."


def figure(value: Figure | float | None) -> str:
    if isinstance(value, Figure):
        digits = 3 if value.value <= 1 else 0
        return "{:,.{d}f} [{:,.{d}f}, {:,.{d}f}]".format(value.value, value.low, value.high, d=digits)
    return "-" if value is None else f"{value:.3f}"


def usage_table(usage: Mapping[str, Usage]) -> Table:
    rows = [
        (role, f"{used.calls:,}", f"{used.tokens:,}", dollars(used.usd) if used.usd else "-")
        for role, used in usage.items()
    ]
    table = Table("Usage", ("role", "calls", "tokens", "cost"), rows)
    if not any(used.cached_tokens for used in usage.values()):
        return table
    cached = [(*row, f"{used.cached_tokens:,}") for row, used in zip(rows, usage.values(), strict=True)]
    return Table(table.title, (*table.headers, "cached tokens"), cached)


def claim_tables(filtered: Filtered) -> Iterator[Table]:
    for title, claims in (("Kept", filtered.kept), ("Dropped", filtered.dropped)):
        yield Table(title, ("score", "claim"), [(f"{claim.score:+.1f}", claim.text) for claim in claims])


def report_tables(report: Report) -> Iterator[Table]:
    for method, points in report.factuality.items():
        rows = [[f"{point.target:.2f}", figure(point.factuality), figure(point.removed)] for point in points]
        yield Table(method, ("target", "factuality", "claims removed"), rows)
    yield from (
        table for title, columns in _REPORT_TABLES.items() if (table := _table(title, columns, report)).rows
    )


def headline_table(report: Report) -> Table:
    calibrated = _REPORT_TABLES["Calibrated confidence"]
    columns = {
        **_REPORT_TABLES["Answers"],
        "calibrated ECE": calibrated["ECE"],
        "calibrated Brier": calibrated["Brier"],
        "Brier minus the posterior's": lambda each: each.brier_gap,
    }
    return _table("Methods", columns, report)


def _table(title: str, columns: _Columns, report: Report) -> Table:
    """Returns a table with a row for each method, leaving out the columns that no method has."""
    methods = report.methods
    known = {
        name: get for name, get in columns.items() if any(get(each) is not None for each in methods.values())
    }
    rows = [[name, *(figure(get(each)) for get in known.values())] for name, each in methods.items() if known]
    return Table(title, ("method", *known), rows)


def report_notes(report: Report) -> Iterator[str]:
    if report.methods:
        yield "Brackets hold 95% intervals. An ECE near its floor is as low as these rows can show."
    for name, each in report.methods.items():
        if each.failed or each.ungraded or each.ungrouped:
            unjudged = f"{each.ungraded:,} are ungraded, {each.ungrouped:,} ungrouped"
            yield f"{name}: {each.failed:,} rows failed, {unjudged}"
    yield from report.notes
