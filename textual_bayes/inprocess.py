"""`Sampler` and `Posterior`, which run the server's own parts in the caller's process."""

import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self, TypeVar, cast

import numpy as np
from pydantic import BaseModel

from textual_bayes.calibration.decider import Calibration, DeciderName
from textual_bayes.common.concurrency import Portal
from textual_bayes.common.validation import parse
from textual_bayes.ensemble.functions import FunctionGrader, FunctionSystem, ScoreFunction, SystemFunction
from textual_bayes.errors import ConfigurationError, Conflict, InvalidInput
from textual_bayes.files.json_rows import read_document
from textual_bayes.jobs.fit.defaults import with_defaults
from textual_bayes.jobs.fit.memory import MemoryFit
from textual_bayes.models.metering import Meter
from textual_bayes.sampler.diagnostics import Diagnostics
from textual_bayes.schemas.claims import Filtered, FilterRequest
from textual_bayes.schemas.examples import ExampleSpec, QuestionSpec, to_examples
from textual_bayes.schemas.jobs import JobSpec, Sample, Step
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.schemas.predictions import Prediction, PredictRequest, ScoreAnswerRequest
from textual_bayes.serving.build import Assembly
from textual_bayes.serving.claims import ClaimFilter
from textual_bayes.serving.connections import Models
from textual_bayes.serving.export import exported_ensemble
from textual_bayes.serving.predictor import Predictor
from textual_bayes.settings import load_settings
from textual_bayes.storage import Storage
from textual_bayes.task.answers import AnswerTypeName

T = TypeVar("T")


class Sampler:
    """Samples the prompts of `system(prompts, input)`, which returns an answer.

    `constraints` says, for each prompt's name, what a good one says. `score(answer, example)` gives 0 to 1;
    without it, answers are compared with each example's `target`. `threads` calls of `system` run at once.
    The other arguments are as in a job, but there are no `demonstrations` unless you ask: they are added to
    the text of the last prompt. The settings name the surrogate.
    """

    def __init__(
        self,
        system: SystemFunction,
        constraints: Mapping[str, str],
        examples: Iterable[Mapping[str, Any]],
        *,
        score: ScoreFunction | None = None,
        initial_prompts: Mapping[str, str] | None = None,
        critic: str | Mapping[str, Any] = "local",
        choices: Iterable[str] | None = None,
        sampler: Mapping[str, Any] | None = None,
        voting: Mapping[str, Any] | None = None,
        calibration: Mapping[str, Any] | None = None,
        threads: int = 1,
        prior: str | Mapping[str, Any] | None = None,
        decider: DeciderName | None = None,
        demonstrations: int = 0,
        schema: Mapping[str, Any] | type[BaseModel] | None = None,
        answer_type: AnswerTypeName | None = None,
        ordered: bool = False,
        tolerance: int = 0,
    ) -> None:
        given = list(examples)
        if threads < 1:
            raise InvalidInput("threads must be at least 1")
        body = {
            "pipeline": _stages(constraints, initial_prompts or {}),
            "examples": [
                {name: row[name] for name in ExampleSpec.model_fields if name in row} for row in given
            ],
            "choices": choices,
            "schema": schema,
            "answer_type": answer_type,
            "ordered": ordered,
            "tolerance": tolerance,
            "models": {"critic": critic, "prior": prior},
            # A learned decider may give a choice that no reply holds, and so that `score` cannot grade.
            "decider": "agreement" if score and choices and not decider else decider,
            "demonstrations": demonstrations,
            "sampler": {"likelihood": "graded", **(sampler or {})},
            "voting": voting or {},
            "calibration": calibration or {},
        }
        spec = parse(JobSpec, body)
        config = with_defaults(spec)
        if config.sampler.likelihood != "graded":
            raise InvalidInput("sampler.likelihood: a function can only be graded")
        if score and config.has_fields:
            raise InvalidInput("score: an object's or a set's fields are compared with targets, so give none")
        if score and config.choices and config.is_learned:
            raise InvalidInput("decider: to learn among choices, compare with targets and give no score")
        labelled = to_examples(
            spec.examples, config.task, targets_required=bool(score is None or demonstrations)
        )

        self._owned = _owned_by(self)
        models = _open_models(self._owned)
        models.check(config.model_places())
        self._grader = grader = FunctionGrader(score, given) if score else None
        function = FunctionSystem(config.task.answer_type, system, threads)
        assembly = Assembly(config, models, function=function, function_grader=grader)
        grade = grader.is_right if grader else None
        self._fit = MemoryFit(assembly, labelled, grade, is_default_split=spec.calibration.fraction is None)

        self.steps: list[Step] = self._fit.steps
        self.diagnostics: Diagnostics | None = None
        self.calibration: Calibration | None = None

    @property
    def samples(self) -> list[Sample]:
        kept = self._fit.config.sampler.schedule.samples
        return sorted((step for step in self.steps if step.step in kept), key=lambda step: step.chain)

    def run(self, on_step: Callable[[Step], None] | None = None) -> Self:
        """Sample, and then calibrate. After an exception, calling it again goes on from the last step."""
        self._fit.run(on_step)
        self.diagnostics, self.calibration = self._fit.diagnostics, self._fit.calibration
        return self

    def predict(self, input: str, *, context: str | None = None) -> Prediction:
        if self.calibration is None:
            raise Conflict("the sampler cannot answer until `run` has finished")
        question = parse(QuestionSpec, {"input": input, "context": context}).question
        # It calls only the user's function, so it works after `close` too.
        with closing(Portal()) as portal, Meter().counting():
            prediction, poll = portal.run(self._fit.predictor().predict(question))
        if self._grader and prediction.answer is not None:
            # A score judges the whole text, so the confidence is of that.
            prediction.answer = poll.reply_with(prediction.answer).text
        return prediction

    def close(self) -> None:
        self._owned.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _stages(constraints: Mapping[str, str], initial: Mapping[str, str]) -> list[dict[str, Any]]:
    """A prompt that has an initial text and no constraints is held fixed."""
    if not isinstance(constraints, Mapping):
        raise InvalidInput("constraints must map each prompt's name to what a good one says")
    return [
        {
            "name": name,
            "constraints": constraints.get(name),
            "initial_prompt": initial.get(name),
            "fixed": name not in constraints,
        }
        for name in {**constraints, **initial}
    ]


class Posterior:
    """What `export` wrote: a path, or the document itself. It answers as its job does, with no server.

    The settings name the models, as they do for a server. None is opened until the first answer.
    """

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        document = source if isinstance(source, Mapping) else read_document(Path(source).expanduser())
        self._document = parse(PosteriorDocument, dict(document))
        self._owned, self._opening = _owned_by(self), threading.Lock()
        self._models: Models | None = None
        self.diagnostics = self._document.diagnostics
        self.calibration = self._document.calibration

    def predict(
        self, input: str, *, context: str | None = None, samples: int | None = None, seed: int | None = None
    ) -> Prediction:
        request = parse(PredictRequest, _body(input, context, samples=samples, seed=seed))
        predictor = self._predictor(request.samples)
        return _run(self._open(), predictor.predict(request.question, request.seed))[0]

    def score(
        self,
        input: str,
        answer: str | Sequence[str] | Mapping[str, Any] | BaseModel,
        *,
        context: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
    ) -> Prediction:
        """How far the ensemble supports an answer that you already have."""
        request = parse(ScoreAnswerRequest, _body(input, context, answer=answer, samples=samples, seed=seed))
        predictor = self._predictor(request.samples)
        return _run(self._open(), predictor.score(request.question, request.answer, request.seed))

    def filter_claims(
        self,
        input: str,
        *,
        context: str | None = None,
        answer: str | None = None,
        rewrite: bool = False,
        seed: int | None = None,
    ) -> Filtered:
        """A long answer with only the claims that pass the threshold."""
        if not self._document.config.is_long:
            raise Conflict("this posterior gives short answers: use `predict`")
        request = parse(FilterRequest, _body(input, context, answer=answer, seed=seed))
        ensemble = cast(ClaimFilter, exported_ensemble(self._document, self._open()))
        return _run(self._open(), ensemble.filter(request.question, request.answer, request.seed, rewrite))

    def to_arviz(self) -> Any:
        """The chains, with `total_log_likelihood`, `length`, and `prompt` as an index into `prompts`."""
        try:
            import arviz
        except ImportError:
            raise ConfigurationError("this needs ArviZ: pip install arviz") from None
        chains = [chain.model_dump(exclude={"demonstrations"}) for chain in self._document.chains]
        draws = {name: np.array([chain[name] for chain in chains]) for name in chains[0]}
        # ArviZ keeps the name `log_likelihood` for pointwise values, and this is their sum.
        draws["total_log_likelihood"] = draws.pop("log_likelihood")
        if int(arviz.__version__.partition(".")[0]) >= 1:
            return arviz.from_dict({"posterior": draws})
        return arviz.from_dict(posterior=draws)

    @property
    def prompts(self) -> list[dict[str, str]]:
        """The distinct samples, each with its prompts by name."""
        texts = self._document.prompts
        return [dict(zip(texts, each, strict=True)) for each in zip(*texts.values(), strict=True)]

    def close(self) -> None:
        self._owned.close()
        self._models = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _predictor(self, samples: int | None) -> Predictor:
        if self._document.config.is_long:
            raise Conflict("this posterior gives long answers: use `filter_claims`")
        return cast(Predictor, exported_ensemble(self._document, self._open(), samples))

    def _open(self) -> Models:
        with self._opening:
            self._models = self._models or _open_models(self._owned)
            return self._models


def _body(input: str, context: str | None, **fields: Any) -> dict[str, Any]:
    """Returns a route's body, so that arguments are checked as on the server. The job goes unused."""
    return {"job": "-", "input": input, "context": context, **fields}


def _open_models(owned: ExitStack) -> Models:
    """Opens the database too if a provider has a rate limit or a daily cap, which all processes share."""
    settings, ledger = load_settings(), None
    if any(
        limit is not None
        for provider in settings.providers.values()
        for limit in (*provider.rate_limits, provider.daily_usd)
    ):
        ledger = owned.enter_context(closing(Storage(settings.database, settings.lease_seconds))).spending
    return owned.enter_context(closing(Models(settings, ledger)))


def _owned_by(owner: object) -> ExitStack:
    """Returns a stack that is closed if its owner is collected."""
    owned = ExitStack()
    # On a new thread, because the collector may run on the event loop, which closing waits for.
    weakref.finalize(owner, threading.Thread(target=owned.close, daemon=True).start).atexit = False
    return owned


def _run(models: Models, work: Coroutine[Any, Any, T]) -> T:
    with Meter().counting():
        return models.portal.run(work)
