"""The form that starts a job from an uploaded file, after a look at its rows and its cost."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response

from textual_bayes.api.dashboard.forms import Form, PostedForm, idempotency_key, rate, rates_by_label
from textual_bayes.api.dashboard.labels import LABELS
from textual_bayes.api.dashboard.pages import page, page_router
from textual_bayes.api.dashboard.previews import Preview, read_preview, start
from textual_bayes.api.dependencies import Backend, CurrentBackend, CurrentPayer
from textual_bayes.common.text import storable
from textual_bayes.common.validation import parse
from textual_bayes.errors import InvalidInput, NotFound
from textual_bayes.files.columns import split_choices
from textual_bayes.files.labels import likely_choices
from textual_bayes.jobs.fit.submit import draft_job
from textual_bayes.models.budgets import Budget
from textual_bayes.schemas.config import ModelRoles, SamplerOptions
from textual_bayes.schemas.examples import Text
from textual_bayes.schemas.jobs import JobSpec
from textual_bayes.storage.records import Draft, StoredJob

router = page_router()

NAMES_OFFERED = 1000

_MODELS = ("answer", "fallback", "critic", "prior", "judge")
_SAMPLER = ("chains", "warmup", "steps", "beta")
_KINDS: dict[str, dict[str, Any]] = {
    "long": {"objective": "claims"},
    "choice": {"answer_type": "choice"},
    "object": {"answer_type": "object"},
    "verbatim": {"answer_type": "text"},
    "set": {"answer_type": "set"},
    "scale": {"ordered": True},
}


@router.get("/ui/new")
def new_job(request: Request, backend: CurrentBackend, like: Text = "", beta: Text = "") -> Response:
    values = _values_of(backend.storage.jobs.get(like)) if like else {}
    return _page(request, backend, values | ({"beta": beta} if beta else {}), Preview())


@router.post("/ui/new")
def start_job(request: Request, form: PostedForm, backend: CurrentBackend, payer: CurrentPayer) -> Response:

    def draft(rows: list[dict[str, Any]], config: Mapping[str, Any]) -> Draft:
        spec = _job_spec(form, config, rows, _unshown(form, backend))
        return draft_job(spec, backend.models, payer, idempotency_key(form, spec))

    faults = Preview() if "columns" in form.values else _check_fields(form, backend)
    # With a wrong field there is no job to draft, but the file is still read, and its faults are named too.
    reading = Form(form.values | {"columns": "1"}, form.file) if faults.error else form
    preview = read_preview(reading, lambda: _kind_of_answer(form), draft)
    preview.error = "\n".join(filter(None, [preview.error, faults.error])) or None
    if preview.draft and "start" in form.values:
        return start(preview.draft, backend.storage.jobs.create, backend, "/ui/jobs/{id}")
    return _page(request, backend, form.values, preview)


def _page(request: Request, backend: Backend, values: Mapping[str, Any], preview: Preview) -> Response:
    holders = {job.name: job.id for job in backend.storage.jobs.answering(NAMES_OFFERED) if job.name}
    return page(
        request,
        "new.html",
        preview.status,
        values=values,
        preview=preview,
        holders=holders,
        providers=list(backend.settings.providers),
        priced=list(backend.settings.prices),
    )


def _check_fields(form: Form, backend: Backend) -> Preview:
    """Returns the faults of all the fields that can be checked without the file."""
    faults = Preview()
    with faults.noting_faults():
        if not form.given("prompt", "constraints"):
            raise InvalidInput("give your own prompt, or say what a good prompt says")
    for name in ("max_error", "max_miss"):
        with faults.noting_faults():
            promises(Form(form.given(name)), is_long=False)
    for role, name in form.given(*_MODELS).items():
        with faults.noting_faults():
            model = getattr(_part("models", ModelRoles, {role: name}), role)
            backend.models.check({f"models.{role}": model})
    with faults.noting_faults():
        _part("sampler", SamplerOptions, form.given(*_SAMPLER))
    with faults.noting_faults():
        _part("budget", Budget, form.budget)
    return faults


def _part(name: str, model: Any, values: Mapping[str, Any]) -> Any:
    """Returns a part of a job. Its faults name their fields as the whole job's would."""
    try:
        return parse(model, values)
    except InvalidInput as error:
        raise InvalidInput("; ".join(f"{name}.{each}" for each in str(error).split("; "))) from None


def _job_spec(
    form: Form, config: Mapping[str, Any], rows: list[dict[str, Any]], kept: Mapping[str, Any]
) -> JobSpec:
    return parse(
        JobSpec,
        {
            **kept,
            "choices": _detected_choices(form, rows),
            **config,
            **form.given("name", "promote", "prompt", "constraints", "initial_prompt"),
            **form.given("decider", "demonstrations"),
            "examples": rows,
            "models": form.given(*_MODELS) | kept.get("models", {}),
            "sampler": form.given(*_SAMPLER) | kept.get("sampler", {}),
            "calibration": kept.get("calibration", {}) | promises(form, is_long="objective" in config),
            "budget": form.budget,
        },
    )


def _unshown(form: Form, backend: Backend) -> dict[str, Any]:
    """Returns the settings that have no field, of the job that the form was filled in from."""
    if "like" not in form.values:
        return {}
    try:
        job = backend.storage.jobs.get(storable(form.values["like"]))
    except NotFound:
        raise InvalidInput("the job that you came from has been deleted: start from “New job”") from None
    config, before = job.config, _values_of(job)
    same = {name for name in (*_MODELS, "answers", "decider") if form.values.get(name) == before.get(name)}
    kept: dict[str, Any] = {"models": {role: spec for role, spec in config.models if spec and role in same}}
    if "answers" not in same:
        return kept
    # A default that was chosen for other models may not suit the new ones, or may cost far more with them.
    is_alike = same >= {"answer", "critic", "prior", "decider"}
    dropped = set() if is_alike else {"moves", "warmup_moves", "max_steps"}
    return kept | {
        "sampler": config.sampler.model_dump(exclude={*_SAMPLER, *dropped}),
        "voting": config.voting,
        "calibration": job.calibration_options.model_dump(include={"delta", "required_fraction"}),
        "structured_output": config.structured_output if is_alike else None,
    }


def _kind_of_answer(form: Form) -> dict[str, Any]:
    """Returns the job's fields that say what its answers are, and so how its file is read."""
    given = form.given("schema", "choices", "tolerance", "unanswerable")
    if "choices" in given:
        given["choices"] = split_choices([given["choices"]])
    if "schema" in given:
        try:
            given["schema"] = json.loads(given["schema"])
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"schema: is not valid JSON ({error})") from None
    return given | _KINDS.get(form.values.get("answers", ""), {})


def _detected_choices(form: Form, rows: list[dict[str, Any]]) -> list[str] | None:
    is_detected = form.values.get("answers", "detect") == "detect"
    return likely_choices(rows, form.values.get("unanswerable")) if is_detected else None


def promises(form: Form, is_long: bool) -> dict[str, Any]:
    """Returns the calibration's fields that a form's rates ask for."""
    asked: dict[str, Any] = {}
    if typed := form.values.get("max_error"):
        asked["alpha" if is_long else "max_error"] = rate(typed, LABELS["max_error"])
    if typed := form.values.get("max_miss"):
        asked["max_miss"] = rates_by_label(typed, LABELS["max_miss"])
    return asked


def promise_values(job: StoredJob) -> dict[str, str]:
    """Returns the rates that are in force for a job, as they would be typed."""
    options = job.calibration_options
    bound = options.alpha if job.config.is_long else options.max_error
    return {
        "max_error": f"{100 * bound:g}%" if bound else "",
        "max_miss": ", ".join(f"{label}={100 * each:g}%" for label, each in (options.max_miss or {}).items()),
    }


def _values_of(job: StoredJob) -> dict[str, Any]:
    """Returns the form as it would be filled in for another job like this one."""
    config, choices = job.config, io.StringIO()
    csv.writer(choices, lineterminator="").writerow(config.choices or ())
    kinds = {"long": config.is_long, "scale": config.ordered, "verbatim": config.answer_type == "text"}
    kind = next((name for name, holds in kinds.items() if holds), config.answer_type)
    values = {
        **config.model_dump(include={"name", "prompt", "constraints", "initial_prompt", "unanswerable"}),
        **config.model_dump(include={"decider", "demonstrations"}),
        **config.sampler.model_dump(include=set(_SAMPLER)),
        **config.budget.model_dump(),
        **{role: model.name for role, model in config.models if model},
        **promise_values(job),
        "like": job.id,
        "answers": "text" if kind == "number" else kind,
        "choices": choices.getvalue(),
        "tolerance": config.tolerance or None,
        "schema": config.object_schema and json.dumps(config.object_schema, indent=2, ensure_ascii=False),
    }
    return {name: value for name, value in values.items() if value is not None}
