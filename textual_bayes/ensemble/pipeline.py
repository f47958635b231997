"""A system of several calls: the earlier stages write, and the last one answers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from textual_bayes.chat import ChatModel, ChatRequest
from textual_bayes.ensemble.systems import Reply, Run, System
from textual_bayes.errors import ModelError
from textual_bayes.stages import Stage
from textual_bayes.task import Task
from textual_bayes.text import storable, without_thinking


@dataclass(frozen=True)
class Pipeline:
    task: Task
    writers: Mapping[str, ChatModel]
    """For each stage but the last."""
    answerer: System

    def run(self, runs: Sequence[Run]) -> list[Reply | ModelError]:
        ready = self.prepare(runs)
        replies = iter(self.answerer.run([run for run in ready if isinstance(run, Run)]))
        return [_traced(next(replies), run) if isinstance(run, Run) else run for run in ready]

    def prepare(self, runs: Sequence[Run]) -> list[Run | ModelError]:
        """Run the earlier stages whose outputs a question does not hold yet. Runs go through side by side."""
        ready: list[Run | ModelError] = list(runs)
        for stage in self.task.stages[:-1]:
            due = {
                index: run
                for index, run in enumerate(ready)
                if isinstance(run, Run) and stage.name not in run.question.outputs
            }
            for index, result in zip(due, self._write(stage, list(due.values())), strict=True):
                ready[index] = result
        return ready

    def _write(self, stage: Stage, runs: Sequence[Run]) -> list[Run | ModelError]:
        requests = [
            ChatRequest(
                self.task.chat(run.prompts, run.question, stage), run.key.fold("stage", stage.name).seed
            )
            for run in runs
        ]
        completions = self.writers[stage.name].complete(requests) if runs else []
        return [
            result if isinstance(result, ModelError) else _with_output(run, stage, result.text)
            for run, result in zip(runs, completions, strict=True)
        ]


def _with_output(run: Run, stage: Stage, text: str) -> Run:
    outputs = {**run.question.outputs, stage.name: storable(without_thinking(text))}
    return replace(run, question=replace(run.question, outputs=outputs))


def _traced(reply: Reply | ModelError, run: Run) -> Reply | ModelError:
    return replace(reply, outputs=run.question.outputs) if isinstance(reply, Reply) else reply
