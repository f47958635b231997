"""Where a job goes wrong on its own labelled rows: its confusion matrix, and the rows themselves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from textual_bayes.schemas.review import LabelledRow

MOST_LABELS = 12
"""A matrix of more labels than this cannot be read, so its commonest mistakes stand in for it."""
ROWS_SHOWN = 6
PAIRS_SHOWN = 10
SHADES = 4


@dataclass(frozen=True)
class Mistakes:
    rows: Sequence[LabelledRow]
    """The job's rows, of which those count that a fit answered without having seen them."""
    choices: Sequence[str]

    @cached_property
    def asked(self) -> list[LabelledRow]:
        return [row for row in self.rows if row.abstain is not None and row.correct is not None]

    @cached_property
    def wrong(self) -> list[LabelledRow]:
        """Returns the wrong rows: first those that it would have answered, and the surest before the rest."""
        wrong = [row for row in self.asked if not row.correct]
        return sorted(wrong, key=lambda row: (row.abstain, -(row.confidence or 0)))

    @cached_property
    def always_abstains(self) -> bool:
        return all(row.abstain for row in self.asked)

    @cached_property
    def counts(self) -> Counter[tuple[str, str | None]]:
        """Returns the rows of each label and answer. An abstention's answer is None, unless all are such."""
        return Counter(
            (self._label(row), None if row.abstain and not self.always_abstains else row.answer)
            for row in (self.asked if self.choices else ())
        )

    @cached_property
    def labels(self) -> list[str]:
        seen = {label for pair in self.counts for label in pair if label is not None}
        return [label for label in dict.fromkeys([*self.choices, *sorted(seen)]) if label in seen]

    @property
    def has_matrix(self) -> bool:
        return 0 < len(self.labels) <= MOST_LABELS

    @property
    def columns(self) -> list[str | None]:
        return [*self.labels, *([None] if any(answer is None for _, answer in self.counts) else [])]

    @property
    def commonest(self) -> list[tuple[str, str, int]]:
        pairs = self.counts.most_common()
        return [(label, answer, rows) for (label, answer), rows in pairs if answer and answer != label][
            :PAIRS_SHOWN
        ]

    @property
    def worst(self) -> list[LabelledRow]:
        return self.wrong[:ROWS_SHOWN]

    def shade(self, label: str, answer: str | None) -> int:
        """Returns a cell's share of its label's rows, as a step from 0 for none to `SHADES`."""
        total = sum(self.counts[label, each] for each in self.columns)
        return -(-SHADES * self.counts[label, answer] // total) if total else 0

    @staticmethod
    def _label(row: LabelledRow) -> str:
        accepted = row.target if isinstance(row.target, list) else [str(row.target)]
        return row.answer if row.answer in accepted else accepted[0]
