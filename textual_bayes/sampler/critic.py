"""The textual gradient: a critic's feedback on how a prompt did."""

from collections.abc import Sequence
from dataclasses import dataclass

from textual_bayes.chat import ChatModel, ChatRequest
from textual_bayes.ensemble.grading import is_correct
from textual_bayes.ensemble.systems import System
from textual_bayes.errors import require
from textual_bayes.keys import Key
from textual_bayes.sampler import templates
from textual_bayes.sampler.likelihood import run_examples
from textual_bayes.task import Example, Prompts, Task
from textual_bayes.text import shorten, storable, without_thinking

FEEDBACK_CHARACTERS = 1200


@dataclass(frozen=True)
class Feedback:
    text: str
    correct: dict[int, bool]
    """By row: whether the system was right in the runs that the critic saw."""


@dataclass(frozen=True)
class Critic:
    """Feedback is an auxiliary variable whose own probability cancels, so the model may be any black box."""

    task: Task
    system: System
    model: ChatModel

    def review(self, key: Key, prompts: Prompts, name: str, examples: Sequence[Example]) -> Feedback:
        """Run the system afresh on `examples`, and ask how the prompt `name` could do better."""
        replies = run_examples(self.system, key.fold("run"), prompts, examples)
        runs = list(zip(examples, replies, strict=True))
        request = ChatRequest(templates.critique(prompts[name], runs), key.fold("critic").seed)
        [completion] = require(self.model.complete([request]))
        return Feedback(
            text=storable(shorten(without_thinking(completion.text), FEEDBACK_CHARACTERS)),
            correct={example.row: is_correct(reply.answer, example, self.task) for example, reply in runs},
        )
