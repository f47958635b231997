"""Record a database as this release writes it, with what the API says of it. Do it once for each schema:

    python -m tests.released.recording REVISION

It also writes the export of each job that has a learned decider, unless that version is already recorded.
"""

import base64
import json
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import select

from tests.support import clerk, helpdesk, pages, world
from tests.support.service import ScriptedModels, scripted_service
from textual_bayes.errors import require
from textual_bayes.models.chat import Completion
from textual_bayes.schemas.posterior import VERSION
from textual_bayes.storage.tables import metadata

HERE = Path(__file__).parent
PASSING = ("workers", "activity")
"""They describe the machine that ran, and are forgotten within a day."""

CLERK = {"voting": {"samples": 2}, "calibration": {"max_error": 0.4}}
LEARNED = {
    "desk": helpdesk.job(
        demonstrations=2,
        examples=helpdesk.tickets(50) + helpdesk.tickets(50, 50, telling=True),
        voting={"samples": 2},
        calibration={"max_error": 0.3, "max_miss": {"billing": 0.3}},
    ),
    "cascade": helpdesk.job(
        80,
        prompt=helpdesk.PROMPT,
        constraints=None,
        demonstrations=0,
        ordered=True,
        models={"answer": "openai/desk", "fallback": "openai/expert"},
        voting={"samples": 1},
        calibration={"max_error": 0.2},
    ),
    "record": clerk.job(60, **CLERK),
    "tags": clerk.job(60, clerk.tags_of, models={"answer": "openai/tags"}, **CLERK),
    "total": {
        "prompt": "Give the total.",
        "answer_type": "number",
        "examples": clerk.invoices(60, target=str),
        "models": {"answer": "openai/total"},
        "demonstrations": 0,
        **CLERK,
    },
}
"""There is a job for each kind of decider."""


def _sometimes(mistake):
    return lambda value, number, draw: mistake(value) if draw.random() < 0.2 else value


@dataclass
class Hosted:
    chat: object
    can_hedge = False

    async def send(self, request):
        if request.messages[-1].content == "Are you there?":  # A job first probes its fallback model.
            return Completion("Yes.", True, 20, 2, model="desk-1")
        return require(await self.chat.complete([request]))[0]


class RecordedModels(ScriptedModels):
    """These are the models of the recorded jobs, which must go on giving the replies that they gave."""

    def hosted(self, model, urgent):
        chats = {
            "desk": helpdesk.Helpdesk(skill=0.7, logprobs=True),
            "expert": helpdesk.Helpdesk(skill=0.95),
            "clerk": clerk.Clerk(spoil=_sometimes(lambda record: record | {"vendor": "Another"})),
            "tags": clerk.Clerk(clerk.tags_of, _sometimes(lambda tags: tags[1:])),
            "total": clerk.Clerk(
                int, _sometimes(lambda total: total + 1), lambda total, _: f"Answer: {total}"
            ),
        }
        chat = chats.get(model.name.removeprefix("openai/"))
        return Hosted(chat) if chat else self


recorded_service = partial(scripted_service, models=RecordedModels, embedding_model="none")


def plain_votes(service):
    """Makes a calibrated job that has served and been evaluated, and one that its budget stopped."""
    client, moves = service.client, {"rewrite": 1, "guided": 1, "regrow": 1, "audition": 1}
    body = world.job(warmup=1, steps=4, moves=moves) | {"voting": {"samples": 2}}
    calibrated = {"examples": world.rows(24), "calibration": {"fraction": 0.9, "max_error": 0.6}}
    job = service.run(body | calibrated | {"name": "words"})
    client.feedback(client.predict("words", "q1").id, "no")
    evaluation = client.wait(client.evaluate(job, world.rows(3, first=200), methods=["posterior", "best"]))
    stopped = service.run(world.job(chains=1, moves={"rewrite": 1}) | {"budget": {"max_calls": 14}})
    assert (job.calibration.calibrated, stopped.status) == (True, "budget_exhausted")

    yield from (f"/jobs/words{part}" for part in ("", "/steps", "/export", "/live"))
    yield f"/jobs/{stopped.id}/steps"
    yield from (f"/evaluations/{evaluation.id}{part}" for part in ("", "/answers"))


def learned_deciders(service):
    for name, body in LEARNED.items():
        job = service.run(body | {"name": name})
        assert job.calibration.committee
        assert job.calibration.threshold is not None
        yield f"/jobs/{name}"
    yield from ("/jobs/desk/steps", "/jobs/desk/rows")


def later_work(service):
    """Labels a file, audits some traffic, and refits a job and compares it with its parent."""
    client, rows = service.client, helpdesk.tickets(12, 500, telling=True)
    desk, targets = client.job("desk"), {row["input"]: row["target"] for row in rows}
    pages.post(service, f"/ui/jobs/{desk.id}/label", pages.as_csv(rows[:3]), start="1")
    [labelling] = map(client.wait, client.labellings())

    for row in rows[:6]:
        client.predict(desk, row["input"])
    for drawn in client.audit(desk, 4)[:3]:
        client.feedback(drawn.id, targets[drawn.input])
    refit = client.wait(client.refit(desk, rows[:6], teach_only=True, promote=False))
    evaluation = client.wait(client.evaluate(refit, rows[6:], against=desk))
    assert {labelling.status, refit.status, evaluation.status} == {"succeeded"}

    yield from (f"/labellings/{labelling.id}{part}" for part in ("", "/rows"))
    yield from (
        "/jobs/desk/predictions",
        "/jobs/desk/live",
        f"/jobs/{refit.id}",
        f"/evaluations/{evaluation.id}",
    )


def predictions(predict, name):
    """Returns what a learned job says of some new rows, without the ids, which differ in an import."""
    tickets = helpdesk.tickets(4, 900) + helpdesk.tickets(4, 904, telling=True)
    rows = tickets if name in ("desk", "cascade") else clerk.invoices(8, 900)
    return [
        predict(row["input"], seed=seed).model_dump(mode="json", exclude={"id", "job", "usage"})
        for seed, row in enumerate(rows)
    ]


def save(path, value):
    """Writes a new file, with any bytes in Base64."""
    text = json.dumps(value, separators=(",", ":"), default=lambda data: base64.b64encode(data).decode())
    with path.open("x", encoding="utf-8") as file:
        print(text, file=file)


def main(revision):
    with tempfile.TemporaryDirectory() as home, recorded_service(home, prediction_days=36_500) as service:
        client = service.client
        paths = [*plain_votes(service), *learned_deciders(service), *later_work(service)]
        said = {name: predictions(partial(client.predict, name, store=False), name) for name in LEARNED}
        replies = {path: service.http.get(path).raise_for_status().json() for path in paths}
        exports = {name: client.export_posterior(name) for name in LEARNED}
        with service.backend.storage.database.reading() as connection:
            tables = {
                table.name: list(map(dict, connection.execute(select(table)).mappings()))
                for table in metadata.sorted_tables
                if table.name not in PASSING
            }
    save(HERE / f"database_{revision}.json", {"tables": tables, "replies": replies, "predictions": said})
    if not (path := HERE / f"posteriors_v{VERSION}.json").exists():
        save(path, {name: {"export": exports[name], "predictions": said[name]} for name in LEARNED})


if __name__ == "__main__":
    main(*sys.argv[1:])
