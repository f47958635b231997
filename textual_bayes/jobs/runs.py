"""What a kind of run is, and what each of its phases is given to work with."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sqlalchemy import Connection

from textual_bayes.models.chat import Usage
from textual_bayes.models.metering import Meter
from textual_bayes.serving.build import Assembly
from textual_bayes.storage import Storage
from textual_bayes.storage.leases import Lease
from textual_bayes.storage.records import Kind, Plan, StoredJob
from textual_bayes.task.definition import Example, Role

T = TypeVar("T")


@dataclass(frozen=True)
class RunKind:
    """A kind of run is a list of phases. The workers run any kind in the same way."""

    name: Kind
    phases: Mapping[str, Callable[["Slice"], bool]]
    """The function that works on a unit of each phase, in order. Each says whether it finished the unit."""
    answers_only: bool = False
    """Whether it never calls the models that write prompts, so that they need not be available."""
    has_proven_models: bool = False
    """Whether its job has used all of its models, so that one which fails from the start is only down."""

    def units(self, **parts: Sequence[tuple[int, int]]) -> list[tuple[str, int, int]]:
        """Returns a new run's units. A phase has one, unless it is named with the part and size of each."""
        return [(phase, *part) for phase in self.phases for part in parts.get(phase, [(0, 0)])]


@dataclass(frozen=True)
class Slice:
    """A slice is a worker's short turn at one unit. It runs on that worker's thread."""

    lease: Lease
    job: StoredJob
    kind: RunKind
    assembly: Assembly
    meter: Meter
    storage: Storage
    is_over: Callable[[], bool]
    shared: dict[str, Any]
    """What a phase keeps from one slice to the next on this worker, under the phase's name."""

    @property
    def plan(self) -> Plan:
        assert self.job.plan is not None, "only a job's first phase has none"
        return self.job.plan

    def examples(self, *roles: Role) -> list[Example]:
        return self.storage.jobs.examples(self.job.id, *roles)

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        """Returns the result of work that calls models, and counts those calls."""
        with self.meter.counting():
            return self.assembly.models.portal.run(work)

    def record_usage(self) -> Usage:
        """Stores what has been used since the last time, and returns its total with any recalled replies."""
        meter, used = self.meter, self.meter.take()
        hosted = sum((used[role] for role in used if role in meter.parameters), Usage())
        unreserved = hosted if hosted.calls and not meter.budget else None
        self.storage.spending.record(self.job.id, used, meter.parameters, unreserved, meter.longest)
        return sum(used.values(), meter.recalled)

    def finish(self, also: Callable[[Connection], object] | None = None, /, **results: object) -> bool:
        """Ends the unit, and stores `results` on its run. `also` runs in the same transaction."""
        self.record_usage()  # First, so that a run which has ended shows all that it used.
        self.storage.work.finish(self.lease, list(self.kind.phases), also, **results)
        return True
