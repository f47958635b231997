"""The requests for answers, each written once. `blocking` and `awaitable` make the two clients' methods."""

import inspect
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import update_wrapper
from typing import Any, Concatenate, ParamSpec, TypeVar, Unpack, get_args

from pydantic import BaseModel

from textual_bayes import errors
from textual_bayes.client import fields as bodies
from textual_bayes.client.http import Call, path_of
from textual_bayes.common.validation import parse
from textual_bayes.files.examples import PYTHON, Source, read
from textual_bayes.schemas.claims import Filtered, ScoredClaims, Split
from textual_bayes.schemas.examples import QuestionSpec
from textual_bayes.schemas.jobs import Job
from textual_bayes.schemas.predictions import MOST_INPUTS, Batch, Failure, Feedback, LiveReport, Prediction

M = TypeVar("M", bound=BaseModel)
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])


def predict(
    job: str | Job, input: str, *, context: str | None = None, **fields: Unpack[bodies.AskingFields]
) -> Call[Prediction]:
    """Returns the job's answer, with its confidence and whether to abstain."""
    return Call(Prediction, "POST", "/predict", {"job": job, "input": input, "context": context, **fields})


def score(
    job: str | Job,
    input: str,
    answer: bodies.AnyValue,
    *,
    context: str | None = None,
    **fields: Unpack[bodies.AskingFields],
) -> Call[Prediction]:
    """Returns how far the job supports an answer that you already have."""
    body = {"job": job, "input": input, "answer": answer, "context": context, **fields}
    return Call(Prediction, "POST", "/score", body)


def feedback(prediction_id: str, target: bodies.AnyValue) -> Call[Feedback]:
    """Reports the right answer to an earlier prediction. A second report replaces the first."""
    return Call(Feedback, "POST", "/feedback", {"prediction": prediction_id, "target": target})


def live(job: str | Job) -> Call[LiveReport]:
    """Returns the job's accuracy and calibration in service, as measured from feedback."""
    return Call(LiveReport, "GET", f"{path_of(job)}/live")


def split_claims(
    job: str | Job,
    input: str,
    answer: str,
    *,
    context: str | None = None,
    seed: int | None = None,
    timeout_seconds: float | None = None,
) -> Call[Split]:
    """Splits a long answer into claims of one fact each."""
    body = {"job": job, "input": input, "answer": answer, "context": context, "seed": seed}
    # A server of version 0.1 refuses this field, even as null.
    limit = {} if timeout_seconds is None else {"timeout_seconds": timeout_seconds}
    return Call(Split, "POST", "/claims/split", {**body, **limit})


def score_claims(
    job: str | Job, input: str, **fields: Unpack[bodies.ScoreClaimsFields]
) -> Call[ScoredClaims]:
    """Returns a long answer's claims, each scored by its support among the job's other answers."""
    return Call(ScoredClaims, "POST", "/claims/score", {"job": job, "input": input, **fields})


def filter_claims(job: str | Job, input: str, **fields: Unpack[bodies.FilterFields]) -> Call[Filtered]:
    """Returns a long answer with only the claims that pass the job's threshold."""
    return Call(Filtered, "POST", "/claims/filter", {"job": job, "input": input, **fields})


class Batches:
    """Batches are the calls that answer any number of inputs. Every row is checked before any is paid for."""

    def __init__(self, job: str | Job, inputs: Source | Iterable[str], fields: Mapping[str, Any]) -> None:
        self._job, self._fields = job, fields
        self._rows = read(inputs, replace(PYTHON, targets="ignored"))
        for number, row in enumerate(self._rows, start=1):
            try:
                parse(QuestionSpec, row)
            except errors.InvalidInput as error:
                raise errors.InvalidInput(f"row {number}: {error}") from None

    def __iter__(self) -> Iterator[Call[Batch]]:
        for start in range(0, len(self._rows), MOST_INPUTS):
            body = {"job": self._job, "inputs": self._rows[start : start + MOST_INPUTS], **self._fields}
            yield Call(Batch, "POST", "/predict/batch", body)

    def results(self, batch: Batch) -> Sequence[Prediction | Failure]:
        """Returns a reply's items. Later calls keep to the job that gave them, even if its name moves."""
        self._job = next((each.job for each in batch.items if isinstance(each, Prediction)), self._job)
        return batch.items


def blocking(describe: Callable[P, Call[M]]) -> Callable[Concatenate[Any, P], M]:
    """Returns a method of `Client` that makes the call."""

    def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> M:
        reply: M = self._api.make(describe(*args, **kwargs))
        return reply

    return _documented(method, describe)


def awaitable(describe: Callable[P, Call[M]]) -> Callable[Concatenate[Any, P], Coroutine[Any, Any, M]]:
    """Returns a method of `AsyncClient` that makes the call."""

    async def method(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> M:
        reply: M = await self._api.make(describe(*args, **kwargs))
        return reply

    return _documented(method, describe)


def _documented(method: F, describe: Callable[..., Any]) -> F:
    """Gives a method the name, the arguments and the docstring that `help` and editors show."""
    own, called = inspect.signature(method), inspect.signature(describe)
    update_wrapper(method, describe, ("__name__", "__qualname__", "__doc__"))
    method.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [own.parameters["self"], *called.parameters.values()],
        return_annotation=get_args(called.return_annotation)[0],
    )
    return method
