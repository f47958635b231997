"""From the replies under several prompts to one answer and its agreement."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from textual_bayes.ensemble.normalise import normalise
from textual_bayes.ensemble.systems import Reply
from textual_bayes.task import Task

Ballot = dict[str, float]
"""One reply's vote, by meaning. It is split by the reply's probabilities, and empty if it is unreadable."""


@dataclass(frozen=True)
class Group:
    answer: str
    share: float


@dataclass(frozen=True)
class Meanings:
    """Which answers are the same: those that normalise alike, and those that a judge has merged."""

    task: Task
    merged: Mapping[str, str] = field(default_factory=dict)

    def of(self, answer: str) -> str:
        key = normalise(answer, self.task.answer_type)
        return self.merged.get(key, key)

    def ballot(self, reply: Reply) -> Ballot:
        return {self.of(answer): weight for answer, weight in _votes(reply).items()}


def tally(replies: Sequence[Reply], meanings: Meanings) -> list[Group]:
    """The groups, largest first. An unreadable reply votes for nothing, and so lowers every share."""
    spellings: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for reply in replies:
        for answer, weight in _votes(reply).items():
            spellings[meanings.of(answer)][answer] += weight
    groups = [
        Group(max(weights, key=weights.__getitem__), min(1.0, sum(weights.values()) / len(replies)))
        for weights in spellings.values()
    ]
    return sorted(groups, key=lambda group: -group.share)


def spread(count: int, chains: int, per_chain: int) -> list[tuple[int, int]]:
    """Which (chain, sample) gives each of `count` answers: chains in turn, evenly spaced within each."""
    turns = Counter(index % chains for index in range(count))
    return [
        (chain, per_chain - 1 - turn * per_chain // turns[chain])
        for turn, chain in (divmod(index, chains) for index in range(count))
    ]


def _votes(reply: Reply) -> dict[str, float]:
    return reply.probabilities or ({} if reply.answer is None else {reply.answer: 1.0})
