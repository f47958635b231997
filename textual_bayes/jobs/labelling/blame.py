"""Telling a row that a model fails on from a model that fails on every row."""

from typing import NamedTuple

from textual_bayes.common.seeds import Key
from textual_bayes.ensemble.systems import SystemInput
from textual_bayes.errors import ModelError
from textual_bayes.models.faults import InputRefused, Rejected, blames_input
from textual_bayes.schemas.labellings import RowLabel
from textual_bayes.serving.cascade import CascadePredictor
from textual_bayes.serving.predictor import Predictor
from textual_bayes.storage.labellings import InputRow
from textual_bayes.task.definition import Question

HARMLESS = Question("Are you there?")


class Failure(NamedTuple):
    """A failure is a row whose calls failed for good. It may be the row's fault or the model's."""

    row: InputRow
    error: ModelError
    role: str
    at: float
    label: RowLabel | None = None
    """For a rejection, what the row gets once its model has answered another. It is not asked again."""


def is_bare_rejection(error: BaseException | None) -> bool:
    """Says whether only a status such as 400 blames the input. A broken provider sends that to all."""
    return isinstance(error, Rejected) and not isinstance(error, InputRefused) and blames_input(error)


async def probe(predictor: Predictor, role: str, question: Question) -> None:
    """Asks one role's model, and raises unless it replies or says what is wrong with the question."""
    if role == "fallback" and isinstance(predictor, CascadePredictor):
        predictor = predictor.fallback
    key, pollster = Key(("probe",)), predictor.pollster
    try:
        if pollster.judge and role in ("judge", "surrogate"):  # A local judge calls the surrogate.
            await pollster.judge.group(key, question, ["yes", "no"])
        [result] = await pollster.system.run([SystemInput.of(key, predictor.voters[0], question)])
        if isinstance(result, ModelError):
            raise result
    except ModelError as error:
        if is_bare_rejection(error):
            raise ModelError(f"the model rejects every input, so no row is to blame: {error}") from error
        if not blames_input(error):
            raise
