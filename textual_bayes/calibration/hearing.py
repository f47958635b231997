"""Putting fit rows to candidates for the committee. No reply is paid for twice."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from textual_bayes.calibration.field_ballots import Vote
from textual_bayes.common.concurrency import gather
from textual_bayes.common.seeds import Key
from textual_bayes.common.text import shorten
from textual_bayes.ensemble.polling import Poll, Pollster
from textual_bayes.ensemble.systems import Reply, SystemInput
from textual_bayes.ensemble.voting import Meanings
from textual_bayes.errors import ModelError, ModelRefused, require
from textual_bayes.models.chat import Setup, Usage
from textual_bayes.task.definition import Example, Parameter

BATCH_ROWS = 16
QUOTED_CHARACTERS = 1000


def describe_refusals(cause: str | None, refused: int, asked: int) -> str:
    return f"{cause} ({refused:,} of {asked:,} questions were refused)"


class Speaker(NamedTuple):
    """A speaker is a candidate's turn to answer every row. A random model can take several."""

    parameter: Parameter
    turn: int = 0


@dataclass(frozen=True)
class Heard:
    """This is a speaker's reply to one row, as it is stored."""

    answer: str | None = None
    """The answer, spelt as the first speaker to mean the same spelt it."""
    correct: bool | None = False
    probabilities: dict[str, float] | None = None
    logprob: float | None = None
    text: str = ""
    """The start and end of the reply."""
    error: str | None = None
    """Why the model refused the row."""
    model: str | None = None
    setups: tuple[Setup, ...] = ()
    usage: Usage = field(default_factory=Usage)
    """On the first of a batch of replies, what hosted models were asked for the whole batch."""
    field_logprobs: dict[str, float] = field(default_factory=dict)

    @property
    def vote(self) -> Vote:
        return Vote(self.answer, self.probabilities, self.logprob, self.field_logprobs)


Grade = Callable[[Reply, Example], Awaitable[bool]]
"""A function that says whether a reply is right, where its row's targets cannot."""

Transcript = dict[tuple[int, int], Heard]
"""Replies by speaker's number and row."""


class Clerk(Protocol):
    """A clerk makes a hearing's calls, keeps its replies and watches its budget."""

    transcript: Transcript

    def record(self, asking: Coroutine[Any, Any, Transcript]) -> None:
        """Adds the replies of some calls to the transcript. It may then raise, to end the worker's turn."""

    def room(self, growth: float = 1.0) -> float:
        """Returns how many more replies the budget allows, if each takes `growth` times the tokens."""

    def blames_row(self, error: ModelError) -> bool: ...


@dataclass(frozen=True)
class Hearing:
    """A hearing asks speakers about rows. Its methods block, so that fitting stays off the event loop."""

    pollster: Pollster
    key: Key
    clerk: Clerk
    grade: Grade | None = None
    model: str | None = None
    """What tells these speakers from the first model's, if they are a fallback model's."""

    def hear(self, speaker: Speaker, rows: Sequence[Example], earlier: Sequence[Speaker] = ()) -> list[Heard]:
        """Returns the speaker's replies. One that means the same as an `earlier` one takes its words."""
        number, transcript = self._number(speaker), self.clerk.transcript
        others, due = list(map(self._number, earlier)), self._due(number, rows)
        for start in range(0, len(due), BATCH_ROWS):
            self.clerk.record(self._ask(speaker, due[start : start + BATCH_ROWS], others))
        replies = [transcript[number, example.row] for example in rows]
        refusals = [heard.error for heard in replies if heard.error]
        if 2 * len(refusals) > len(replies):
            raise ModelRefused(describe_refusals(refusals[0], len(refusals), len(replies)))
        return replies

    def unheard(self, speakers: Iterable[Speaker], rows: Sequence[Example]) -> int:
        return sum(len(self._due(self._number(speaker), rows)) for speaker in speakers)

    def _due(self, number: int, rows: Sequence[Example]) -> list[Example]:
        return [example for example in rows if (number, example.row) not in self.clerk.transcript]

    def _number(self, speaker: Speaker) -> int:
        """Returns a number that is the same for speakers whose requests are."""
        parameter, own_format = speaker.parameter, self.pollster.task.own_format
        prompts, shown = sorted(parameter.prompts.items()), [each.row for each in parameter.demonstrations]
        key = Key((repr(prompts), repr(shown), own_format is None, speaker.turn))
        return (key.fold(self.model) if self.model else key).seed

    async def _ask(self, speaker: Speaker, rows: Sequence[Example], others: Sequence[int]) -> Transcript:
        number, transcript = self._number(speaker), self.clerk.transcript
        key = self.key.fold(number)
        inputs = [SystemInput.of(key.fold(each.row), speaker.parameter, each.question) for each in rows]
        replies = dict(zip(rows, await self.pollster.system.run(inputs), strict=True))

        async def take_down(example: Example) -> Heard:
            before = [transcript[place] for other in others if (place := (other, example.row)) in transcript]
            try:
                [reply] = require([replies[example]])
                return await self._take_down(key.fold(example.row), reply, example, before)
            except ModelError as error:
                if self.clerk.blames_row(error):
                    return Heard(error=str(error))
                raise

        at_once = BATCH_ROWS if self.pollster.judge else 1
        heard = require(await gather(take_down, rows, at_once))
        return {(number, example.row): each for example, each in zip(rows, heard, strict=True)}

    async def _take_down(self, key: Key, reply: Reply, example: Example, before: Sequence[Heard]) -> Heard:
        heard = Heard(
            reply.answer,
            False,
            reply.probabilities,
            reply.logprob,
            shorten(reply.text, QUOTED_CHARACTERS),
            field_logprobs=dict(reply.field_logprobs),
        )
        if reply.answer is None:
            return replace(heard, error=reply.refusal)
        known = {each.answer: each for each in before if each.answer}
        if known and not self.pollster.task.choices:
            so_far = Poll(Meanings(self.pollster.task), replies=[Reply(answer) for answer in known])
            so_far, group = await self.pollster.place(
                key.fold("group"), example.question, so_far, reply.answer
            )
            require(so_far.faults)
            if same := known.get(group.answer):
                return replace(heard, answer=same.answer, correct=same.correct)
        if self.grade:
            return replace(heard, correct=await self.grade(reply, example))
        return replace(heard, correct=await self.pollster.grade(key.fold("grade"), reply.answer, example))
