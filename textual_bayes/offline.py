"""Answering with an exported posterior, in your own process."""

import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from textual_bayes.errors import ConfigurationError, Conflict
from textual_bayes.files.documents import read_document
from textual_bayes.models import Models
from textual_bayes.runtime.claims import FactChecker
from textual_bayes.runtime.metering import Ledger
from textual_bayes.runtime.opening import open_models
from textual_bayes.runtime.portable import to_voters
from textual_bayes.runtime.prediction import Predictor
from textual_bayes.runtime.voters import Voters
from textual_bayes.schemas.claims import Filtered, FilterRequest
from textual_bayes.schemas.posterior import PosteriorDocument
from textual_bayes.schemas.predictions import Prediction, PredictRequest, ScoreAnswerRequest
from textual_bayes.settings import load_settings
from textual_bayes.validation import parse


class Posterior:
    """What `export` wrote: a path, or the document itself. It answers as its job does, with no server.

    The settings name the models, as they do for a server. None is opened until the first answer.
    """

    def __init__(self, source: str | os.PathLike[str] | Mapping[str, Any]) -> None:
        document = source if isinstance(source, Mapping) else read_document(Path(source).expanduser())
        self._document = parse(PosteriorDocument, dict(document))
        self._owned, self._opening = ExitStack(), threading.Lock()
        self._models: tuple[Models, Ledger] | None = None
        self.diagnostics = self._document.diagnostics
        self.calibration = self._document.calibration

    def predict(
        self, input: str, *, context: str | None = None, samples: int | None = None, seed: int | None = None
    ) -> Prediction:
        request = parse(PredictRequest, _body(input, context, samples=samples, seed=seed))
        return self._predictor(request).predict(request.question)

    def score(
        self,
        input: str,
        answer: str,
        *,
        context: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
    ) -> Prediction:
        """How far the ensemble supports an answer that you already have."""
        request = parse(ScoreAnswerRequest, _body(input, context, answer=answer, samples=samples, seed=seed))
        return self._predictor(request).score(request.question, request.answer)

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
        return FactChecker(request, self._voters()).filter(rewrite)

    def to_arviz(self) -> Any:
        """The chains, with `total_log_likelihood`, `length`, and `prompt` as an index into `prompts`."""
        try:
            import arviz
        except ImportError:
            raise ConfigurationError("this needs ArviZ: pip install arviz") from None
        chains = [chain.model_dump() for chain in self._document.chains]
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

    def _predictor(self, request: PredictRequest) -> Predictor:
        if self._document.config.is_long:
            raise Conflict("this posterior gives long answers: use `filter_claims`")
        return Predictor(request, self._voters())

    def _voters(self) -> Voters:
        with self._opening:
            self._models = self._models or self._owned.enter_context(open_models(load_settings()))
            return to_voters(self._document, *self._models)


def _body(input: str, context: str | None, **fields: Any) -> dict[str, Any]:
    return {"job": "offline", "input": input, "context": context, **fields}
