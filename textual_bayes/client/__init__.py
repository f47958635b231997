"""A client for the REST API."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar, overload
from urllib.parse import quote

from textual_bayes import errors
from textual_bayes.client.http import Api
from textual_bayes.ensemble.calibration import Labeller
from textual_bayes.evaluation.trials import Answer
from textual_bayes.schemas.claims import Filtered, ScoredClaims, Split
from textual_bayes.schemas.predictions import MOST_INPUTS, Batch, Failure, Feedback, LiveReport, Prediction
from textual_bayes.schemas.replies import Background, Estimate, Job, Page, Sample, Step
from textual_bayes.schemas.studies import CalibrationRun, Evaluation

B = TypeVar("B", bound=Background)

Rows = Iterable[Mapping[str, Any]]

_POLL_SECONDS = 0.25
_SILENCE_SECONDS = 60
_COLLECTIONS: dict[type[Background], str] = {
    Job: "jobs",
    Evaluation: "evaluations",
    CalibrationRun: "calibrations",
}


class Client:
    """Talks to a running server. Failures raise the exceptions of `textual_bayes.errors`.

    `wait`, `cancel`, `resume`, `promote` and `delete` take a job's id, or any object that `fit`,
    `evaluate` or `recalibrate` returned. `fields` are the other fields of a route's body.
    """

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._api = Api(url, api_key)

    def fit(
        self,
        constraints: str | None = None,
        examples: Rows = (),
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Start a job, without waiting for it."""
        body = _with_rows(constraints=constraints, examples=examples, **fields)
        return self._api.ask(Job, "POST", "/jobs", body, headers=_idempotent(idempotency_key))

    def estimate(self, constraints: str | None = None, examples: Rows = (), **fields: Any) -> Estimate:
        """What `fit` with these arguments would ask of hosted models. Nothing is spent."""
        body = _with_rows(constraints=constraints, examples=examples, **fields)
        return self._api.ask(Estimate, "POST", "/jobs/estimate", body)

    def extend(self, job_id: str, steps: int, **fields: Any) -> Job:
        """Start a new job that takes a succeeded job's chains `steps` further."""
        return self._api.ask(Job, "POST", f"{_path(job_id)}/extend", {"steps": steps, **fields})

    @overload
    def wait(self, job: str, *, on_progress: Callable[[Job], None] | None = None) -> Job: ...
    @overload
    def wait(self, job: B, *, on_progress: Callable[[B], None] | None = None) -> B: ...
    def wait(self, job: Any, *, on_progress: Any = None) -> Any:
        """Block until it has ended in any way: check its `status`. It outlasts a server's restart."""
        heard_at: float | None = None
        while True:
            try:
                current = self._act("GET", job)
            except (errors.ServerError, errors.RateLimited):
                if heard_at is None or time.monotonic() - heard_at > _SILENCE_SECONDS:
                    raise
            else:
                heard_at = time.monotonic()
                if on_progress:
                    on_progress(current)
                if not current.is_active:
                    return current
            time.sleep(_POLL_SECONDS)

    def predict(
        self,
        job: str,
        input: str,
        *,
        context: str | None = None,
        samples: int | None = None,
        seed: int | None = None,
        store: bool = True,
    ) -> Prediction:
        options = {"context": context, "samples": samples, "seed": seed, "store": store}
        return self._api.ask(Prediction, "POST", "/predict", {"job": job, "input": input, **options})

    def predict_batch(
        self, job: str, inputs: Sequence[str | Mapping[str, Any]], **fields: Any
    ) -> Iterator[Prediction | Failure]:
        """A result for each input, in order. Any number may be given: they are sent a batch at a time."""
        for start in range(0, len(inputs), MOST_INPUTS):
            rows = [
                {"input": each} if isinstance(each, str) else each
                for each in inputs[start : start + MOST_INPUTS]
            ]
            asked = [{name: row[name] for name in ("input", "context") if name in row} for row in rows]
            yield from self._api.ask(
                Batch, "POST", "/predict/batch", {"job": job, "inputs": asked, **fields}
            ).items

    def score(
        self, job: str, input: str, answer: str, *, context: str | None = None, **fields: Any
    ) -> Prediction:
        """How far the job supports an answer that you already have."""
        body = {"job": job, "input": input, "answer": answer, "context": context, **fields}
        return self._api.ask(Prediction, "POST", "/score", body)

    def feedback(self, prediction_id: str, target: str | Sequence[str]) -> Feedback:
        """Report the right answer to an earlier prediction."""
        return self._api.ask(Feedback, "POST", "/feedback", {"prediction": prediction_id, "target": target})

    def live(self, job: str) -> LiveReport:
        """Accuracy and calibration in service, from feedback."""
        return self._api.ask(LiveReport, "GET", f"{_path(job)}/live")

    def split_claims(self, job: str, input: str, answer: str) -> Split:
        return self._api.ask(Split, "POST", "/claims/split", {"job": job, "input": input, "answer": answer})

    def score_claims(self, job: str, input: str, **fields: Any) -> ScoredClaims:
        """A long answer's claims, each with its support among the job's other answers."""
        return self._api.ask(ScoredClaims, "POST", "/claims/score", {"job": job, "input": input, **fields})

    def filter_claims(self, job: str, input: str, **fields: Any) -> Filtered:
        """A long answer with only the claims that pass the job's threshold."""
        return self._api.ask(Filtered, "POST", "/claims/filter", {"job": job, "input": input, **fields})

    def calibrate_claims(
        self, job_id: str, answers: Rows, *, labelled_by: Labeller, **fields: Any
    ) -> CalibrationRun:
        """Set the threshold from answers whose `claims` each have a `score` and a label, `correct`."""
        body = {"answers": list(map(dict, answers)), "labelled_by": labelled_by, **fields}
        return self._api.ask(CalibrationRun, "POST", f"{_path(job_id)}/claims/calibrate", body)

    def recalibrate(self, job_id: str, examples: Rows = (), **fields: Any) -> CalibrationRun:
        """Start a new calibration, without waiting for it."""
        body = _with_rows(examples=examples, **fields)
        return self._api.ask(CalibrationRun, "POST", f"{_path(job_id)}/recalibrate", body)

    def evaluate(
        self, job: str, examples: Rows, *, idempotency_key: str | None = None, **fields: Any
    ) -> Evaluation:
        """Start a comparison with baselines, without waiting for it."""
        body = _with_rows(job=job, examples=examples, **fields)
        return self._api.ask(Evaluation, "POST", "/evaluations", body, headers=_idempotent(idempotency_key))

    def estimate_evaluation(self, job: str, examples: Rows, **fields: Any) -> Estimate:
        return self._api.ask(
            Estimate, "POST", "/evaluations/estimate", _with_rows(job=job, examples=examples, **fields)
        )

    def job(self, job: str) -> Job:
        return self._api.ask(Job, "GET", _path(job))

    def jobs(self) -> Iterator[Job]:
        """Newest first, as are evaluations and calibrations."""
        return self._api.pages(Page[Job], "/jobs")

    def samples(self, job: str) -> Iterator[Sample]:
        return self._api.pages(Page[Sample], f"{_path(job)}/samples")

    def steps(self, job: str) -> Iterator[Step]:
        return self._api.pages(Page[Step], f"{_path(job)}/steps")

    def calibration(self, calibration_id: str) -> CalibrationRun:
        return self._api.ask(CalibrationRun, "GET", _path(calibration_id, CalibrationRun))

    def calibrations(self, job: str) -> Iterator[CalibrationRun]:
        return self._api.pages(Page[CalibrationRun], f"{_path(job)}/calibrations")

    def evaluation(self, evaluation_id: str) -> Evaluation:
        return self._api.ask(Evaluation, "GET", _path(evaluation_id, Evaluation))

    def evaluations(self, job: str | None = None) -> Iterator[Evaluation]:
        return self._api.pages(Page[Evaluation], "/evaluations", **({} if job is None else {"job": job}))

    def answers(self, evaluation_id: str) -> Iterator[Answer]:
        """The raw answers behind an evaluation's report."""
        return self._api.pages(Page[Answer], f"{_path(evaluation_id, Evaluation)}/answers")

    @overload
    def cancel(self, job: str) -> Job: ...
    @overload
    def cancel(self, job: B) -> B: ...
    def cancel(self, job: Any) -> Any:
        return self._act("POST", job, "/cancel")

    @overload
    def resume(self, job: str, *, budget: Mapping[str, float | None] | None = None) -> Job: ...
    @overload
    def resume(self, job: B, *, budget: Mapping[str, float | None] | None = None) -> B: ...
    def resume(self, job: Any, *, budget: Any = None) -> Any:
        return self._act("POST", job, "/resume", {"budget": budget})

    @overload
    def promote(self, job: str) -> Job: ...
    @overload
    def promote(self, job: B) -> B: ...
    def promote(self, job: Any) -> Any:
        """Point a job's name at it, or make its job use a calibration."""
        return self._act("POST", job, "/promote")

    def delete(self, job: str | Background) -> None:
        self._api.send("DELETE", _path(job) if isinstance(job, str) else _path(job.id, type(job)))

    def export_posterior(self, job: str) -> dict[str, Any]:
        """A JSON document that `import_posterior` takes, on any server."""
        document: dict[str, Any] = self._api.send("GET", f"{_path(job)}/export").json()
        return document

    def import_posterior(self, document: Mapping[str, Any]) -> Job:
        return self._api.ask(Job, "POST", "/jobs/import", document)

    def close(self) -> None:
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _act(self, method: str, job: str | Background, action: str = "", body: object = None) -> Background:
        kind, id = (Job, job) if isinstance(job, str) else (type(job), job.id)
        return self._api.ask(kind, method, _path(id, kind) + action, body)


def _with_rows(**body: Any) -> dict[str, Any]:
    return {
        name: list(map(dict, value)) if name.endswith("examples") else value for name, value in body.items()
    }


def _idempotent(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key} if key else {}


def _path(id: str, kind: type[Background] = Job) -> str:
    if not id.strip(".") or "/" in id:  # It would address another route.
        raise errors.NotFound(f"nothing has the id or name {id!r}")
    return f"/{_COLLECTIONS[kind]}/{quote(id, safe='', errors='replace')}"
