"""The last phases of a refit, which set it against the live job before it may take that job's name.

Both jobs have stored answers to rows that they were not fitted to. So the live job is asked only the rows
that it has never answered, and can be compared even after its model has gone.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace

from textual_bayes.calibration.attempts import Attempt
from textual_bayes.calibration.decider import FEWEST_ROWS, Conditions
from textual_bayes.common.seeds import Key
from textual_bayes.errors import BudgetExhausted, ConfigurationError, Conflict, ModelError, ModelUnavailable
from textual_bayes.evaluation.comparison import Rival, compare
from textual_bayes.evaluation.questions import Answer, AskedRow
from textual_bayes.evaluation.report import Comparison, Method
from textual_bayes.jobs.against import as_served, judge_of, load_version, obstacle, version_of
from textual_bayes.jobs.answering import answer_rows, share_out
from textual_bayes.jobs.rows import LEARNING_ROLES, current_rows, question_key, unseen, with_role
from textual_bayes.jobs.runs import Slice
from textual_bayes.models.chat import Usage
from textual_bayes.models.faults import blames_input
from textual_bayes.models.metering import Meter
from textual_bayes.storage import Storage
from textual_bayes.storage.jobs import set_refit
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Example

MOST_ASKED = 300
"""The most rows that the live job is paid to answer."""
LIVE = "live:"
"""The live job's calls are counted under its roles with this before them."""

_CROSS_VALIDATED = "No rows are kept to certify it, so each answer is from a fit that left its row out."


@dataclass(frozen=True)
class Contest:
    """A contest holds the rows on which a refit and the live job can fairly be compared."""

    answered: dict[int, Answer]
    """The live job's stored answers, by the refit's number for the row."""
    due: list[Example]
    """The rows that it has yet to answer."""

    @classmethod
    def of(
        cls,
        examples: Sequence[Example],
        asked: Collection[int],
        corrections: Collection[int],
        live: StoredJob,
        storage: Storage,
    ) -> "Contest":
        if certify := with_role(examples, "certify"):
            rows = unseen(certify, with_role(examples, *LEARNING_ROLES))
        else:
            rows = [each for each in with_role(examples, "fit") if each.row in asked]
        stored = {
            question_key(example): (example, each) for example, each in _unfitted_answers(live, storage)
        }
        answered = {
            each.row: answer
            for each in rows
            if (found := stored.get(question_key(each))) and (answer := _regraded(*found, each, live))
        }
        # Corrections that are not among its own rows were picked for its failings, and flatter any other job.
        others = [each for each in rows if each.row not in answered and each.row not in corrections]
        fitted = with_role(current_rows(live, storage), *LEARNING_ROLES)
        return cls(answered, unseen(others, fitted)[:MOST_ASKED])

    @property
    def units(self) -> list[tuple[int, int]]:
        """Returns the parts of the work. Their places are negative, to keep apart from the job's answers."""
        return [(start - len(self.due), size) for start, size in share_out(len(self.due))]


def _regraded(then: Example, answer: Answer, now: Example, job: StoredJob) -> Answer | None:
    """Returns a stored answer as graded by the row's present label, or None if that would take a judge."""
    if set(then.targets) == set(now.targets):
        return answer
    if judge_of(job.config):
        return None
    is_correct, second = job.config.task.answer_type.is_correct, answer.fallback
    second = second and replace(second, correct=is_correct(second.answer, now.targets))
    return replace(answer, correct=is_correct(answer.answer, now.targets), fallback=second)


def _unfitted_answers(job: StoredJob, storage: Storage) -> Iterator[tuple[Example, Answer]]:
    """Yields the answers behind a job's calibration, to certify rows or from cross-validation."""
    for run_id in filter(None, [job.calibration_id, job.id]):
        if answers := storage.answers.page(run_id).items:
            examples = storage.jobs.examples(run_id)
            held_out = unseen(with_role(examples, "certify"), with_role(examples, *LEARNING_ROLES))
            rows = {each.row: each for each in held_out or with_role(examples, "fit")}
            yield from ((rows[each.row], each) for each in answers if each.row in rows)
            return


def ask_live(slice_: Slice) -> bool:
    """Puts some rows to the live job. If it cannot answer, the comparison makes do with fewer."""
    with suppress(Conflict, ConfigurationError, BudgetExhausted):
        live = _live(slice_)
        predictor, due = as_served(live, slice_.storage, slice_.assembly.models), _contest(slice_, live).due

        async def ask(row: AskedRow, method: Method) -> Attempt:
            return await predictor.attempt(_key(slice_).fold(row.example.row), row.example)

        try:
            with _counting_apart(slice_) as apart:
                return answer_rows(apart, [AskedRow("test", each) for each in due], ["served"], ask)
        except ModelError as error:
            # Only an outage of the refit's own model is surely worth waiting for.
            if isinstance(error, ModelUnavailable) and live.config.roles == slice_.job.config.roles:
                raise
    return slice_.finish()


def conclude(slice_: Slice) -> bool:
    """Stores what the comparison showed. The job is offered its name in the same transaction."""
    assert slice_.job.refit is not None
    try:
        found = _findings(slice_, _live(slice_))
    except Conflict as error:
        found = {"summary": f"It was not compared, as {error}."}
    refit = slice_.job.refit.model_copy(update=found)
    return slice_.finish(lambda connection: set_refit(connection, slice_.job.id, refit))


def _findings(slice_: Slice, live: StoredJob) -> dict[str, object]:
    comparison, sentences, is_whole = _compare(slice_, live)
    # With nothing to go by, a refit may follow its own parent, but must not displace any other job.
    # Nor may a new judge, which rules a comparison out, let a worse model slip through.
    is_stranger = live.id != slice_.job.parent or judge_of(live.config) != judge_of(slice_.job.config)
    is_held_back = comparison.verdict == "worse" if comparison else is_stranger
    is_silent = slice_.job.calibration is not None and slice_.job.calibration.coverage == 0
    fault = _fault(slice_, live) if is_held_back or is_silent or not is_whole else None
    if fault:
        sentences.append(f"{live.id} no longer answers as it did: {fault.rstrip('.')}.")
    return {
        "comparison": comparison,
        "summary": " ".join(sentences),
        "is_held_back": is_held_back and not fault,
        "live_fault": fault,
    }


def _compare(slice_: Slice, live: StoredJob) -> tuple[Comparison | None, list[str], bool]:
    """Returns any comparison, with what to say of it, and whether the live job answered all that was due."""
    job, storage = slice_.job, slice_.storage
    if reason := obstacle(job.config, live.config):
        return None, [f"It was not compared with {live.id}, as {reason}."], True
    contest, answers = _contest(slice_, live), storage.answers.page(job.id, cursor=-MOST_ASKED - 1).items
    fresh = {each.row: each for each in answers if each.variant == "test"}
    theirs, is_whole = contest.answered | fresh, len(fresh) == len(contest.due)
    pairs = [(each, theirs[each.row]) for each in answers if each.variant != "test" and each.row in theirs]
    own = load_version(version_of(job), storage, slice_.assembly.models)
    comparison = compare(pairs, _rival(own, storage), _rival(live, storage))
    if comparison is None or comparison.rows < FEWEST_ROWS:
        rows = comparison.rows if comparison else 0
        lack = f"that takes {FEWEST_ROWS} rows that both answered and neither was fitted to, not {rows}"
        return None, [f"It was not compared with {live.id}: {lack}."], is_whole
    sentences = [comparison.summary, *([] if slice_.examples("certify") else [_CROSS_VALIDATED])]
    if storage.jobs.is_imported(live.id):
        sentences.append(f"{live.id} was imported, and may have been fitted to some of these rows.")
    return comparison, sentences, is_whole


def _rival(job: StoredJob, storage: Storage) -> Rival:
    """Returns a job with what a row usually costs it, going by the replies that it was learned from."""
    committee = job.calibration.committee if job.calibration else None
    replies = storage.deciders.transcript(job.calibration_id or job.id) or storage.deciders.transcript(job.id)
    used, calls = sum((each.usage for each in replies.values()), Usage()), committee.calls if committee else 0
    return Rival(job.id, job.calibration, bool(job.alarm), (calls, calls * used.usd / max(1, used.calls)))


def _fault(slice_: Slice, live: StoredJob) -> str | None:
    """Asks the live job one row, and returns any lasting reason why it cannot answer as it was calibrated."""
    examples = slice_.examples()
    if live.config.is_long or not examples:
        return None
    try:
        predictor = as_served(live, slice_.storage, slice_.assembly.models)
        with _counting_apart(slice_) as apart:
            attempt = apart.run(predictor.attempt(_key(slice_), examples[0], graded=False))
    except (ModelUnavailable, BudgetExhausted):
        return None
    except (ModelError, ConfigurationError) as error:
        return None if isinstance(error, ModelError) and blames_input(error) else str(error).split(". If ")[0]
    changes = live.calibration.changes(attempt.conditions or Conditions()) if live.calibration else ()
    return next((each.warning.partition(": ")[0] for each in changes if each.code == "model_changed"), None)


class _LiveMeter(Meter):
    """This meter keeps the live job's calls from being taken for those of the refit's own models."""

    def take(self) -> dict[str, Usage]:
        used = super().take()
        self.parameters |= {LIVE + role: self.parameters[role] for role in used if role in self.parameters}
        return {LIVE + role: each for role, each in used.items()}


@contextmanager
def _counting_apart(slice_: Slice) -> Iterator[Slice]:
    meter = _LiveMeter(**{each.name: getattr(slice_.meter, each.name) for each in fields(Meter)})
    apart = replace(slice_, meter=meter)
    try:
        yield apart
    finally:
        apart.record_usage()


def _live(slice_: Slice) -> StoredJob:
    assert slice_.job.against is not None, "every refit has one"
    return load_version(slice_.job.against, slice_.storage, slice_.assembly.models)


def _contest(slice_: Slice, live: StoredJob) -> Contest:
    corrections = slice_.job.corrections or ()
    return Contest.of(slice_.examples(), slice_.plan.asked, corrections, live, slice_.storage)


def _key(slice_: Slice) -> Key:
    return Key((slice_.job.config.sampler.seed, "compare"))
