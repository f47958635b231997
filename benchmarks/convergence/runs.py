"""The runs on a real model. Each keeps its state in a folder, and goes on after an interruption."""

from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from benchmarks.peers.parts import load, save
from benchmarks.peers.route import metered, route
from benchmarks.running import append_line, read_lines
from benchmarks.serving import finish, service
from benchmarks.tasks import TRAINING_TARGETS, Task, as_example
from textual_bayes.common.seeds import Key
from textual_bayes.jobs.fit.build import ChainBuilder
from textual_bayes.models.metering import Meter
from textual_bayes.sampler.chain import draw_prompts
from textual_bayes.sampler.state import Fit, Prompt, State
from textual_bayes.serving.build import Assembly
from textual_bayes.task.definition import SYSTEM

RUNS = Path(__file__).parents[1] / "runs" / "convergence"
LEASE_SECONDS = 600
UNSEEN_ROWS = 16
TESTED_STEPS = 5
"""Each chain's first few proposals after warm-up are tested on unseen rows."""
PRIOR_DRAWS = 300
DRAWS_AT_ONCE = 30


def _cut(row):
    return row | {"target": row["target"][:TRAINING_TARGETS]} if isinstance(row["target"], list) else row


class ChainsEnded(Exception):
    pass


@dataclass(frozen=True)
class Run:
    """A run is a job on a task's training rows, as far as the end of its chains."""

    name: str
    task: Task
    data: Path
    changes: dict = field(default_factory=dict)

    @property
    def folder(self):
        return RUNS / self.name

    @property
    def result(self):
        return load(self.folder / "chains.json")

    @contextmanager
    def _serving(self):
        with (
            metered(self.folder) as (engine, spent),
            route(engine) as url,
            service(self.folder / "home", surrogate_url=url, lease_seconds=LEASE_SECONDS) as (
                client,
                backend,
            ),
        ):
            yield client, backend, spent

    def sample(self):
        if self.result:
            return
        with self._serving() as (client, backend, spent):
            body = self.task.job | {"examples": self.task.training(self.data, 200)} | self.changes
            job, before = next(client.jobs(), None) or client.fit(**body), self.folder / "before.json"

            def watch(current):
                if current.stage == "sample" and not before.exists():
                    save(before, spent())
                if current.diagnostics:
                    raise ChainsEnded

            with suppress(ChainsEnded):
                finish(client, job, watch)
            tokens, job = spent()["tokens"] - load(before)["tokens"], client.job(job)
            if job.is_active:
                client.cancel(job)
            scored = [each.row for each in backend.storage.jobs.examples(job.id, "scored")]
            shown = backend.storage.jobs.get(job.id).plan.demonstrations
            facts = {"tokens": tokens, "scored": scored, "demonstrations": shown}
            steps = [step.model_dump(mode="json") for step in client.steps(job)]
            save(self.folder / "chains.json", facts | {"job": job.model_dump(mode="json"), "steps": steps})

    @contextmanager
    def _target(self):
        with self._serving() as (client, backend, _), Meter().counting():
            job = backend.storage.jobs.get(next(client.jobs()).id)
            builder = ChainBuilder(Assembly(job.config, backend.models, plan=job.plan), job.plan)
            yield builder.target(backend.storage.jobs.examples(job.id)), backend.models.portal.run

    def test_proposals(self):
        """Scores some of the chains' proposals, which are prior draws, on rows that the job has not seen."""
        options, path = self.result["job"]["config"]["sampler"], self.folder / "unseen.jsonl"
        steps = [
            step
            for step in self.result["steps"]
            if 0 < step["step"] - options["warmup"] <= TESTED_STEPS and step["record"]["outcome"] != "invalid"
        ]
        if len(read_lines(path)) == len(steps):
            return
        rows = [_cut(row) for row in self.task.rows(self.data, "test")[:UNSEEN_ROWS]]
        with self._target() as (target, run):
            unseen = replace(target, examples={row: as_example(each, row) for row, each in enumerate(rows)})
            for step in steps[len(read_lines(path)) :]:
                key, record = Key((options["seed"], step["chain"])).fold(step["step"]), step["record"]
                shown = target.demonstrations.sample(key.fold("propose").fold("show"))
                assert record["outcome"] != "accepted" or list(shown) == step["demonstrations"]
                state = State({SYSTEM: Prompt.fixed(record["proposal"])}, Fit({}), shown)
                if record["outcome"] == "rejected":  # Its scoring may have stopped early.
                    seen = run(target.fresh_fit(key, state)).total
                else:
                    seen = step["log_likelihood"]
                mean = run(unseen.fresh_fit(key, state)).total / UNSEEN_ROWS
                append_line(path, {"seen": seen, "unseen": mean, "held": self._times_held(step)})

    def _times_held(self, step):
        """Returns how many samples are the proposal of this step."""
        chain = [each for each in self.result["steps"] if each["chain"] == step["chain"]][step["step"] :]
        later = [each["record"]["outcome"] == "accepted" for each in chain]
        return (1 + [*later, True].index(True)) * (step["record"]["outcome"] == "accepted")

    def draw_from_prior(self):
        """Scores independent draws from the prior, which share no seed with the chains."""
        path = self.folder / "prior.jsonl"
        if sum(map(len, read_lines(path))) >= PRIOR_DRAWS:
            return
        with self._target() as (target, run):
            while sum(map(len, batches := read_lines(path))) < PRIOR_DRAWS:
                key, scored = Key(("importance", len(batches))), []
                for index, prompts in enumerate(run(draw_prompts(key, target, DRAWS_AT_ONCE))):
                    state = State(prompts, Fit({}), target.demonstrations.sample(key.fold("show", index)))
                    total = run(target.fresh_fit(key, state)).total
                    scored.append({"log_likelihood": total, "length": state.length})
                append_line(path, scored)

    def as_released(self):
        """Returns a run of the first release's sampler, with its defaults, on this one's rows and β."""
        assert not self.result["demonstrations"], "the first release has none"
        rows = self.task.training(self.data, 200)
        changes = {
            "examples": [rows[row - 1] for row in self.result["scored"]],
            "decider": "agreement",
            "calibration": {"fraction": 0},
            "sampler": {"beta": self.result["job"]["beta"], "seed": self.changes["sampler"]["seed"]},
        }
        return replace(self, name=f"{self.name}-released", changes=changes)
