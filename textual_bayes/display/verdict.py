"""A job's verdict: whether it is ready to use, in words that need no knowledge of the method."""

from dataclasses import dataclass
from statistics import fmean
from typing import Literal, NamedTuple

from textual_bayes.calibration.decider import Calibration, Guarantee
from textual_bayes.display import formatting
from textual_bayes.schemas.jobs import Job

Remedy = Literal["resume", "bound", "rows", "model", "review", "refit"]
"""A remedy is what a user can do about a verdict."""
_Cause = tuple[str, str, tuple[Remedy, ...]]

FEW_ANSWERED = 0.5
BAD_LUCK = 0.001
"""A streak of doubt that is likelier than this, at the share that the job answers, is put down to chance."""
BETTER_THAN_GUESSING = 1.1
"""How many times a guesser's the mean recall must be, for the answers to tell the labels apart."""

_MORE_ROWS = "Add labelled rows: a few hundred in all are usually enough."
_HEADLINES = {
    "ready": "Ready.",
    "limited": "Ready, with limits.",
    "not_ready": "Not ready.",
    "working": "Not ready yet.",
    "stopped": "Stopped.",
}
_NOT_FINISHED = {
    "failed": "It failed before it could answer anything.",
    "cancelled": "It was cancelled before it could answer anything.",
    "budget_exhausted": "It reached a cap on its spending before it could answer anything.",
}
_REVIEW = "Your inputs may have changed. Review some recent answers, and refit it with them."
_CAUSES: dict[str | None, _Cause] = {
    "model_changed": (
        "a model has changed since it was calibrated",
        "Refit it, so that its bound is measured on the model that answers now.",
        ("refit",),
    ),
    "no_context": (
        "they had no context, and all its calibration rows had one",
        "Send a context with each input, or refit it with rows that have none.",
        ("refit",),
    ),
    "calls_failed": (
        "calls to its model failed",
        "The operations page has the model's latest error.",
        ("model",),
    ),
    "unreadable": (
        "its model's replies could not be read",
        "Ask it a question to see the replies, and refit it if the model now writes otherwise.",
        ("refit",),
    ),
    "unanswerable": (
        "its model found no answer in their contexts",
        "Check the contexts that you send.",
        ("review",),
    ),
    "unsure": ("it was not sure enough of them", _REVIEW, ("review", "refit")),
}
"""For each `abstain_reason`, the cause, the advice and the remedies."""
_UNKNOWN_CAUSE: _Cause = "", "No reason was stored. Ask it a question to see why.", ("refit",)


class Streak(NamedTuple):
    """A streak is the abstentions that a job has made since it last answered."""

    length: int
    reason: str | None

    def __str__(self) -> str:
        cause, _, _ = _CAUSES.get(self.reason, _UNKNOWN_CAUSE)
        return f"has abstained on all of its last {self.length:,} predictions{cause and f', because {cause}'}"


@dataclass(frozen=True)
class Verdict:
    grade: Literal["ready", "limited", "not_ready", "working", "stopped"]
    finding: str
    advice: str = ""
    remedies: tuple[Remedy, ...] = ()

    @property
    def headline(self) -> str:
        return _HEADLINES[self.grade]

    def __str__(self) -> str:
        return " ".join(filter(None, [self.headline, self.finding, self.advice]))


def verdict(job: Job, alarm: str | None = None, streak: Streak | None = None) -> Verdict:
    """Returns a job's verdict. `alarm` is what feedback has found against its bound, if anything."""
    if job.is_active:
        return Verdict("working", f"{formatting.doing(job)}.")
    if job.status != "succeeded":
        advice = formatting.needs(job) or "Resuming it loses nothing that it has paid for."
        return Verdict("stopped", _NOT_FINISHED[job.status], advice, ("resume",))
    calibration = job.calibration
    if streak and not _is_expected(streak, calibration):
        _, advice, remedies = _CAUSES.get(streak.reason, _UNKNOWN_CAUSE)
        return Verdict("not_ready", f"It {streak}.", advice, remedies)
    if calibration and calibration.guarantee:
        return _on_claims(calibration, calibration.guarantee)
    if not (calibration and calibration.calibrated):
        finding = "It answers, but too few labelled rows have checked it to say how often it is right."
        return Verdict("not_ready", finding, _MORE_ROWS, ("rows",))
    if alarm:
        finding = "Feedback shows that more of its answers are wrong than it promised."
        return Verdict("not_ready", finding, _REVIEW, ("review", "rows"))
    return _on_promises(job, calibration) if calibration.promises else _on_accuracy(job, calibration)


def out_of_100(share: float) -> str:
    """Returns a share as a count of 100, which is never rounded to none or to all."""
    count = round(100 * share)
    return "fewer than 1" if share > 0 == count else f"about {min(count, 99) if share < 1 else count}"


def _is_expected(streak: Streak, calibration: Calibration | None) -> bool:
    """Says whether the job answers so few of its own rows that the streak is no news."""
    if streak.reason not in (None, "unsure") or calibration is None or calibration.coverage is None:
        return False
    return (1 - calibration.coverage) ** streak.length > BAD_LUCK


def _on_promises(job: Job, calibration: Calibration) -> Verdict:
    advice = "Allow more errors, add labelled rows, or try a stronger model."
    remedies: tuple[Remedy, ...] = ("bound", "rows", "model")
    if calibration.threshold is None or not calibration.coverage:
        bound = calibration.bound
        goal = (
            f"its errors stay under {100 * bound.max_error:g}%"
            if bound
            else "it misses as little as you asked"
        )
        finding = f"It abstains on every input, because its labelled rows cannot show that {goal}."
        return Verdict("not_ready", finding, advice, remedies)
    share = (
        "nearly every input"
        if calibration.coverage == 1
        else f"{out_of_100(calibration.coverage)} of 100 inputs"
    )
    if bound := calibration.bound:
        finding = f"It answers {share}, and at most {100 * bound.max_error:g}% of those answers are wrong."
    else:
        misses = (f"{100 * each.max_miss:g}% of {label!r}" for label, each in calibration.misses.items())
        finding = f"It answers {share}, and gives a wrong answer to at most {' and '.join(misses)}."
    if useless := _guessing(job, calibration):
        return useless
    if calibration.rows < calibration.rows_needed:
        lacking = f"It could not make every promise that you asked for. {_MORE_ROWS}"
        return Verdict("limited", finding, lacking, ("rows",))
    if calibration.coverage < FEW_ANSWERED:
        return Verdict("limited", finding, f"A person must handle most inputs. {advice}", remedies)
    return _unless_blind(calibration, Verdict("ready", finding))


def _on_accuracy(job: Job, calibration: Calibration) -> Verdict:
    accuracy = calibration.accuracy or 0.0
    right = f"{out_of_100(min(accuracy, 0.99))} of 100 answers are right"
    if useless := _guessing(job, calibration):
        return useless
    if calibration.rows < calibration.rows_needed:
        finding = (
            f"It has too few labelled rows for the bound that you asked for. It never abstains, and {right}."
        )
        return Verdict("not_ready", finding, _MORE_ROWS, ("rows", "bound"))
    advice = "Set a largest error rate, and it will abstain where it is unsure."
    if accuracy < 0.5:
        finding = f"It is wrong more often than it is right: {right}."
        return Verdict(
            "not_ready",
            finding,
            f"Try a stronger model, or add labelled rows. {advice}",
            ("model", "rows", "bound"),
        )
    finding = f"It answers every input, and {right}."
    return _unless_blind(calibration, Verdict("ready", finding, f"It makes no promise. {advice}", ("bound",)))


def _guessing(job: Job, calibration: Calibration) -> Verdict | None:
    """Returns the verdict on a job that tells its labels apart no better than chance, if this is one."""
    choices = job.config.get("choices") or ()
    if not choices or job.config.get("answer_type") == "set":
        return None
    recalls = list(calibration.gains.served.recall.values()) if calibration.gains else []
    skill, labels = (fmean(recalls), len(recalls)) if recalls[1:] else (calibration.accuracy, len(choices))
    # A job that is right where it is sure is of use, however badly it does on the rest.
    is_selective = bool(calibration.promises) and (calibration.coverage or 0) < FEW_ANSWERED
    if skill is None or skill > BETTER_THAN_GUESSING / labels or is_selective:
        return None
    finding = "It tells the labels apart no better than guessing, or than always giving the same answer."
    return Verdict(
        "not_ready", finding, "Check its prompt and your labels, or try a stronger model.", ("model", "rows")
    )


def _unless_blind(calibration: Calibration, ready: Verdict) -> Verdict:
    """Returns the verdict, with a limit if there is a label that the job never gives."""
    if not any("never predicted" in each for each in calibration.warnings):
        return ready
    advice = "There are labels that it never gives. Add labelled rows that have them."
    return Verdict("limited", ready.finding, advice, ("rows", *ready.remedies))


def _on_claims(calibration: Calibration, guarantee: Guarantee) -> Verdict:
    if calibration.threshold is None or not calibration.coverage:
        finding = "It drops every claim, because its labelled answers cannot show that any are safe to keep."
        return Verdict("not_ready", finding, "Allow more errors, or fit it on more rows.", ("bound",))
    finding = f"It keeps {out_of_100(calibration.coverage)} of 100 claims. {guarantee}"
    if calibration.coverage < FEW_ANSWERED:
        return Verdict("limited", finding, "To keep more, allow more errors.", ("bound",))
    return Verdict("ready", finding)
