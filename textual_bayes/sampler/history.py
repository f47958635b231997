"""What diagnostics need to know of a run, gathered one step at a time so that long runs stay small."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Sequence

from textual_bayes.ensemble.normalise import words
from textual_bayes.sampler.chain import Schedule
from textual_bayes.sampler.state import Outcome, Record, StepName
from textual_bayes.task import Example, Prompts

QUOTE_WORDS = range(4, 7)
"""A prompt quotes an input if it has six of its words in a row, or all of an input of four or five."""


class History:
    """Feed it each chain's steps in order. All but the trials describe the steps after warm-up."""

    def __init__(self, schedule: Schedule, examples: Sequence[Example]) -> None:
        self._schedule = schedule
        self.has_examples = bool(examples)
        self._previous: dict[int, int] = {}
        self._rows = {
            phrase: example.row for example in examples for phrase in _quotable(example.question.input)
        }
        self.log_likelihood: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self.length: defaultdict[int, array[float]] = defaultdict(lambda: array("d"))
        self.changes: Counter[int] = Counter()
        """By chain: accepted changes of text."""
        self.outcomes: defaultdict[StepName, Counter[Outcome]] = defaultdict(Counter)
        self.sampled: set[int] = set()
        """Hashes of the distinct prompts among the samples."""
        self.quoted_rows: set[int] = set()
        self.scores: dict[bool, array[float]] = {True: array("d"), False: array("d")}
        """The surrogate's scores for rows that the real system got right, and wrong."""

    def add(
        self, chain: int, step: int, prompts: Prompts, log_likelihood: float, length: int, record: Record
    ) -> None:
        identity = hash(tuple(sorted(prompts.items())))
        previous, self._previous[chain] = self._previous.get(chain), identity
        for trial in record.trials:
            self.scores[trial.correct].append(trial.score)
        if step <= self._schedule.warmup:
            return
        self.log_likelihood[chain].append(log_likelihood)
        self.length[chain].append(length)
        self.changes[chain] += (
            record.outcome == "accepted" and record.move != "refresh" and identity != previous
        )
        self.outcomes[record.move][record.outcome] += 1
        if step in self._schedule.samples and identity not in self.sampled:
            self.sampled.add(identity)
            phrases = (
                phrase
                for text in prompts.values()
                for size in QUOTE_WORDS
                for phrase in _phrases(words(text), size)
            )
            self.quoted_rows.update(self._rows[phrase] for phrase in phrases if phrase in self._rows)


def _quotable(text: str) -> list[int]:
    opening = words(text[:3000])
    return _phrases(opening, min(max(len(opening), QUOTE_WORDS[0]), QUOTE_WORDS[-1]))


def _phrases(text: list[str], size: int) -> list[int]:
    return [hash(tuple(text[start : start + size])) for start in range(len(text) - size + 1)]
