"""From the replies under several prompts to one answer and its agreement."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from textual_bayes.ensemble.normalise import normalise
from textual_bayes.ensemble.systems import Reply
from textual_bayes.task import Task


@dataclass(frozen=True)
class Group:
    answer: str
    share: float


def tally(replies: Sequence[Reply], task: Task) -> list[Group]:
    """The groups of equal answers, largest first.

    A reply with probabilities splits its vote by them. An unreadable reply votes for nothing but
    still counts, so it lowers every share.
    """
    spellings: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
    for reply in replies:
        votes = reply.probabilities or ({} if reply.answer is None else {reply.answer: 1.0})
        for answer, weight in votes.items():
            spellings[normalise(answer, task.answer_type)][answer] += weight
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
