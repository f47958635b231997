"""Which questions an evaluation asks. A calibration is the simplest one: one method, and no test rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from textual_bayes.ensemble.attempts import Attempt
from textual_bayes.ensemble.normalise import normalise
from textual_bayes.evaluation.report import Method, Variant
from textual_bayes.keys import Key
from textual_bayes.task import Example, Question

UNANSWERABLE = "unanswerable"


@dataclass(frozen=True)
class Trial:
    variant: Variant
    example: Example

    @property
    def is_graded(self) -> bool:
        return self.variant in ("test", "calibration")


@dataclass(frozen=True, kw_only=True)
class Answer(Attempt):
    """One method's attempt at one trial."""

    method: Method
    variant: Variant
    row: int
    wordings: tuple[str, ...] = ()
    """Of the input, where the method rewords it."""


def plan_trials(
    key: Key, test: Sequence[Example], calibration: Sequence[Example], unanswerable: bool
) -> list[Trial]:
    """With `unanswerable`, some questions are also asked without their context, and with another's.

    As in the paper, they are the rows whose target is "unanswerable". Without any, every row with a context.
    """
    contexts = list(dict.fromkeys(filter(None, (row.question.context for row in test))))
    if not (unanswerable and contexts):
        return [Trial("calibration", row) for row in calibration] + [Trial("test", row) for row in test]

    trials = [Trial("calibration", row) for row in calibration if not _is_marked(row)]
    trials += [Trial("test", row) for row in test if not _is_marked(row)]
    for row in list(filter(_is_marked, test)) or [row for row in test if row.question.context]:
        trials.append(Trial("no_context", _with_context(row, None)))
        drawn = key.fold(row.row).random().sample(contexts, min(2, len(contexts)))
        if other := next((context for context in drawn if context != row.question.context), None):
            trials.append(Trial("random_context", _with_context(row, other)))
    return trials


def _is_marked(example: Example) -> bool:
    return list(map(normalise, example.targets)) == [UNANSWERABLE]


def _with_context(example: Example, context: str | None) -> Example:
    return replace(example, question=Question(example.question.input, context))
