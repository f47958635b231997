"""A client for the REST API."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from typing import Any, Self, TypeVar, Unpack, overload
from urllib.parse import quote

from textual_bayes import errors
from textual_bayes.calibration.decider import Labeller
from textual_bayes.client import calls
from textual_bayes.client import fields as bodies
from textual_bayes.client.calls import blocking
from textual_bayes.client.http import Api, path_of
from textual_bayes.client.labelling import LabellingMethods
from textual_bayes.client.progress import progress_bar
from textual_bayes.client.review import ReviewingMethods
from textual_bayes.evaluation.questions import Answer
from textual_bayes.files.examples import PYTHON, Source, read
from textual_bayes.schemas.calibrations import CalibrationRun
from textual_bayes.schemas.config import as_schema
from textual_bayes.schemas.evaluations import Evaluation
from textual_bayes.schemas.jobs import Job, Sample, Step
from textual_bayes.schemas.predictions import Failure, Prediction
from textual_bayes.schemas.runs import Estimate, Page, Run
from textual_bayes.schemas.spending import Balance, Balances, CapKind

RunT = TypeVar("RunT", bound=Run)

_POLL_SECONDS = 0.25
_OUTAGE_SECONDS = 60


class Client(LabellingMethods, ReviewingMethods):
    """A client talks to one running server, and raises the exceptions of `textual_bayes.errors`.

    A run is a job, an evaluation or a calibration. `wait`, `cancel`, `resume`, `promote` and `delete` take
    a job's id, or a run that another method returned. `fields` are the other fields of a route's body.
    Examples may be a list of dicts, a DataFrame, or the path of a file.
    """

    def __init__(self, url: str, api_key: str | None = None) -> None:
        self._api = Api(url, api_key)

    def fit(
        self,
        constraints: str | None = None,
        examples: Source = (),
        *,
        idempotency_key: str | None = None,
        **fields: Unpack[bodies.JobFields],
    ) -> Job:
        """Starts a job from `constraints`, your own `prompt` or both, and returns it without waiting."""
        body = _job_body(constraints, examples, fields)
        return self._api.ask(Job, "POST", "/jobs", body, headers=_idempotent(idempotency_key))

    def estimate(
        self, constraints: str | None = None, examples: Source = (), **fields: Unpack[bodies.JobFields]
    ) -> Estimate:
        """Returns what `fit` with these arguments would spend on hosted models. It spends nothing."""
        return self._api.ask(Estimate, "POST", "/jobs/estimate", _job_body(constraints, examples, fields))

    def extend(self, job: str | Job, steps: int, **fields: Unpack[bodies.ExtendFields]) -> Job:
        """Starts a new job that takes a succeeded job's chains `steps` further."""
        return self._api.ask(Job, "POST", f"{path_of(job)}/extend", {"steps": steps, **fields})

    def refit(
        self,
        job: str | Job,
        examples: Source = (),
        *,
        idempotency_key: str | None = None,
        **fields: Unpack[bodies.RefitFields],
    ) -> Job:
        """Starts a new job from a succeeded one, with its `feedback`, more examples or other `models`."""
        body = self._rows_for(job, examples=examples) | fields
        return self._api.ask(Job, "POST", f"{path_of(job)}/refit", body, headers=_idempotent(idempotency_key))

    def estimate_refit(
        self, job: str | Job, examples: Source = (), **fields: Unpack[bodies.RefitFields]
    ) -> Estimate:
        """Returns what `refit` with these arguments would spend on hosted models. It spends nothing."""
        body = self._rows_for(job, examples=examples) | fields
        return self._api.ask(Estimate, "POST", f"{path_of(job)}/refit/estimate", body)

    @overload
    def wait(
        self, job: str, *, progress: bool = ..., on_progress: Callable[[Job], None] | None = ...
    ) -> Job: ...
    @overload
    def wait(
        self, job: RunT, *, progress: bool = ..., on_progress: Callable[[RunT], None] | None = ...
    ) -> RunT: ...
    def wait(self, job: Any, *, progress: bool = False, on_progress: Any = None) -> Any:
        """Returns the run once it has ended, in any way: check its `status`. It outlasts a server's restart.

        `progress` shows a bar. `on_progress` gets the run after each poll, and may raise to stop the wait.
        """
        with progress_bar() if progress else nullcontext() as show:
            for current in self._watch(job):
                for callback in filter(None, (show, on_progress)):
                    callback(current)
        return current

    predict = blocking(calls.predict)
    score = blocking(calls.score)
    feedback = blocking(calls.feedback)
    live = blocking(calls.live)
    split_claims = blocking(calls.split_claims)
    score_claims = blocking(calls.score_claims)
    filter_claims = blocking(calls.filter_claims)

    def predict_batch(
        self, job: str | Job, inputs: Source | Iterable[str], **fields: Unpack[bodies.AskingFields]
    ) -> Iterator[Prediction | Failure]:
        """Yields a prediction or a failure for each input, in order. Any number of inputs may be given."""
        batches = calls.Batches(job, inputs, fields)
        for call in batches:
            yield from batches.results(self._api.make(call))

    def spending(self) -> list[Balance]:
        """Returns today's balance of each key and provider that has a daily cap."""
        return self._api.ask(Balances, "GET", "/spending").items

    def correct_spending(self, kind: CapKind, name: str, usd: float) -> Balance:
        """Sets what a key or a provider has spent today, and returns its balance."""
        return self._api.ask(Balance, "PUT", f"/spending/{quote(kind)}/{quote(name, safe='')}", {"usd": usd})

    def calibrate_claims(
        self,
        job: str | Job,
        answers: Iterable[Mapping[str, Any]],
        *,
        labelled_by: Labeller,
        **fields: Unpack[bodies.GuaranteeFields],
    ) -> CalibrationRun:
        """Sets the job's threshold from answers whose `claims` each have a `score` and a `correct` label."""
        body = {"answers": list(map(dict, answers)), "labelled_by": labelled_by, **fields}
        return self._api.ask(CalibrationRun, "POST", f"{path_of(job)}/claims/calibrate", body)

    def recalibrate(
        self, job: str | Job, examples: Source = (), **fields: Unpack[bodies.RecalibrateFields]
    ) -> CalibrationRun:
        """Starts a new calibration of a succeeded job, and returns it without waiting."""
        body = self._rows_for(job, examples=examples) | fields
        return self._api.ask(CalibrationRun, "POST", f"{path_of(job)}/recalibrate", body)

    def evaluate(
        self,
        job: str | Job,
        examples: Source,
        *,
        calibration_examples: Source = (),
        idempotency_key: str | None = None,
        **fields: Unpack[bodies.EvaluationFields],
    ) -> Evaluation:
        """Starts a comparison of a job with baselines, or `against` another job, and does not wait."""
        rows = self._rows_for(job, examples=examples, calibration_examples=calibration_examples)
        body = {"job": job, **rows, **fields}
        return self._api.ask(Evaluation, "POST", "/evaluations", body, headers=_idempotent(idempotency_key))

    def estimate_evaluation(
        self,
        job: str | Job,
        examples: Source,
        *,
        calibration_examples: Source = (),
        **fields: Unpack[bodies.EvaluationFields],
    ) -> Estimate:
        """Returns what `evaluate` with these arguments would spend on hosted models. It spends nothing."""
        rows = self._rows_for(job, examples=examples, calibration_examples=calibration_examples)
        return self._api.ask(Estimate, "POST", "/evaluations/estimate", {"job": job, **rows, **fields})

    def job(self, job: str | Job) -> Job:
        """Returns the current state of a job, given the job, its id or its name."""
        return self._api.ask(Job, "GET", path_of(job))

    def jobs(self) -> Iterator[Job]:
        """Yields every job, newest first."""
        return self._api.pages(Page[Job], "/jobs")

    def samples(self, job: str | Job) -> Iterator[Sample]:
        """Yields the prompts sampled so far, chain by chain. Repeats are the posterior's weights."""
        return self._api.pages(Page[Sample], f"{path_of(job)}/samples")

    def steps(self, job: str | Job) -> Iterator[Step]:
        """Yields every step of the job's chains, including warm-up and rejected proposals."""
        return self._api.pages(Page[Step], f"{path_of(job)}/steps")

    def calibration(self, calibration_id: str) -> CalibrationRun:
        """Returns the current state of a calibration."""
        return self._api.ask(CalibrationRun, "GET", path_of(calibration_id, CalibrationRun))

    def calibrations(self, job: str | Job) -> Iterator[CalibrationRun]:
        """Yields the job's calibrations, newest first."""
        return self._api.pages(Page[CalibrationRun], f"{path_of(job)}/calibrations")

    def evaluation(self, evaluation_id: str) -> Evaluation:
        """Returns the current state of an evaluation, with its report once it has succeeded."""
        return self._api.ask(Evaluation, "GET", path_of(evaluation_id, Evaluation))

    def evaluations(self, job: str | Job | None = None) -> Iterator[Evaluation]:
        """Yields the evaluations of one job, or of all jobs, newest first."""
        filters = {} if job is None else {"job": job if isinstance(job, str) else job.id}
        return self._api.pages(Page[Evaluation], "/evaluations", filters)

    def answers(self, evaluation_id: str) -> Iterator[Answer]:
        """Yields the raw answers behind an evaluation's report."""
        return self._api.pages(Page[Answer], f"{path_of(evaluation_id, Evaluation)}/answers")

    @overload
    def cancel(self, job: str) -> Job: ...
    @overload
    def cancel(self, job: RunT) -> RunT: ...
    def cancel(self, job: Any) -> Any:
        """Stops a run. Its finished steps are kept, so it can be resumed."""
        return self._act("POST", job, "/cancel")

    @overload
    def resume(self, job: str, *, budget: Mapping[str, float | None] | None = None) -> Job: ...
    @overload
    def resume(self, job: RunT, *, budget: Mapping[str, float | None] | None = None) -> RunT: ...
    def resume(self, job: Any, *, budget: Any = None) -> Any:
        """Continues a run from its last stored step. `budget` replaces its whole budget."""
        return self._act("POST", job, "/resume", {"budget": budget})

    @overload
    def promote(self, job: str) -> Job: ...
    @overload
    def promote(self, job: RunT) -> RunT: ...
    def promote(self, job: Any) -> Any:
        """Points a job's name at that job, or makes a calibration the one that its job uses."""
        if isinstance(job, Evaluation):
            raise errors.InvalidInput("only a job or a calibration can be promoted")
        return self._act("POST", job, "/promote")

    def delete(self, job: str | Run) -> None:
        """Removes an evaluation, a calibration that is not in use, or a job with all that belongs to it."""
        self._api.send("DELETE", path_of(job))

    def export_posterior(self, job: str | Job) -> dict[str, Any]:
        """Returns the job's posterior as a JSON document that `import_posterior` takes on any server.

        If the job has `demonstrations`, the document holds those labelled rows.
        """
        document: dict[str, Any] = self._api.send("GET", f"{path_of(job)}/export").json()
        return document

    def import_posterior(self, document: Mapping[str, Any]) -> Job:
        """Stores a document from `export_posterior` as a succeeded job, and returns that job."""
        return self._api.ask(Job, "POST", "/jobs/import", document)

    def close(self) -> None:
        """Closes the connections to the server. Runs that were started go on."""
        self._api.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _act(self, method: str, run: str | Run, action: str = "", body: object = None) -> Run:
        return self._api.ask(Job if isinstance(run, str) else type(run), method, path_of(run) + action, body)

    def _watch(self, run: str | Run) -> Iterator[Run]:
        heard_at: float | None = None
        while True:
            try:
                current = self._act("GET", run)
            except (errors.ServerError, errors.RateLimited):
                if heard_at is None or time.monotonic() - heard_at > _OUTAGE_SECONDS:
                    raise
            else:
                heard_at = time.monotonic()
                yield current
                if not current.is_active:
                    return
            time.sleep(_POLL_SECONDS)

    def _rows_for(self, job: str | Job, **sources: Source) -> dict[str, Any]:
        layout = PYTHON.for_job(self.job(job).config)
        return {field: read(source, layout) for field, source in sources.items()}


def _job_body(constraints: str | None, examples: Source, fields: bodies.JobFields) -> dict[str, Any]:
    body = {**fields, "schema": as_schema(fields["schema"])} if "schema" in fields else {**fields}
    return {"constraints": constraints, "examples": read(examples, PYTHON.for_job(body)), **body}


def _idempotent(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key} if key else {}
