"""Counting the calls that go to each model."""

import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from textual_bayes.chat import ChatRequest, Completion
from textual_bayes.errors import ModelError
from textual_bayes.schemas.options import MOST_ANSWERS
from textual_bayes.storage.spending import Account
from textual_bayes.surrogate.interface import (
    Sampled,
    SampleRequest,
    Scored,
    ScoreRequest,
    Surrogate,
    SurrogateInfo,
)
from textual_bayes.usage import Usage


@dataclass(frozen=True)
class Pace:
    """How a job or a prediction makes its hosted calls."""

    wave: int
    """Calls at once."""
    patience: float
    """Seconds to wait for the reservations of others to clear."""
    urgent: bool = False
    """Its calls do not queue behind those of jobs."""
    check: Callable[[], None] = lambda: None
    """Called before each wave. It raises if the work is no longer wanted."""
    stopping: threading.Event = field(default_factory=threading.Event)


PREDICTING = Pace(wave=MOST_ANSWERS, patience=10, urgent=True)

Replies = dict[tuple[str, ChatRequest], Completion]
"""By role and request. Each draw has its own seed, so an equal request is the same draw asked for again."""


class Ledger(Protocol):
    """Holds spending under caps, as `SpendingStore` does."""

    def reserve(self, accounts: Sequence[Account], most: Usage) -> None: ...

    def settle(self, accounts: Sequence[Account], unspent: Usage) -> None: ...


class Meter:
    """The usage of one slice or one prediction, by role. It belongs to one thread."""

    def __init__(
        self,
        spending: Ledger,
        accounts: Sequence[Account] = (),
        pace: Pace = PREDICTING,
        replies: Replies | None = None,
    ) -> None:
        self.spending = spending
        self.accounts = [account for account in accounts if account.cap.has_cap]
        self.pace = pace
        self.replies = replies
        """If given, the hosted replies of the step in hand are kept here, and are not asked for again."""
        self.recalled = Usage()
        """What such replies cost when they were first asked for."""
        self.parameters: dict[str, dict[str, Any]] = {}
        """By hosted role: what its latest call really sent."""
        self.models: dict[str, str | None] = {}
        """By hosted role: the model that its latest reply named."""
        self.last_role = "surrogate"
        """Whose call was the latest to start, and so the one to blame for a fault."""
        self._used: defaultdict[str, Usage] = defaultdict(Usage)

    def add(self, role: str, used: Usage) -> None:
        if used.calls:
            self._used[role] += used

    def add_hosted(self, role: str, used: Usage, completion: Completion) -> None:
        self.add(role, used)
        self.parameters[role], self.models[role] = completion.parameters, completion.model

    def forget_replies(self) -> None:
        """Their step has been stored."""
        self.recalled = Usage()
        if self.replies:
            self.replies.clear()

    def take(self) -> dict[str, Usage]:
        """The usage since it was last taken."""
        used, self._used = dict(self._used), defaultdict(Usage)
        return used


@dataclass(frozen=True)
class MeteredSurrogate:
    connect: Callable[[], Surrogate]
    """Called on use, so that a prediction from a hosted model never loads the embedded one."""
    meter: Meter
    role: str

    def info(self) -> SurrogateInfo:
        self.meter.last_role = "surrogate"
        return self.connect().info()

    def sample(self, requests: Sequence[SampleRequest]) -> list[Sampled | ModelError]:
        self.meter.last_role = "surrogate"
        results = self.connect().sample(requests)
        for result in results:
            if not isinstance(result, ModelError):
                self.meter.add(self.role, Usage(1, result.context_tokens, len(result.tokens)))
        return results

    def score(self, requests: Sequence[ScoreRequest]) -> list[Scored | ModelError]:
        self.meter.last_role = "surrogate"
        results = self.connect().score(requests)
        scored = [result for result in results if not isinstance(result, ModelError)]
        self.meter.add(
            self.role, Usage(len(scored), sum(each.context_tokens + len(each.tokens) for each in scored))
        )
        return results
