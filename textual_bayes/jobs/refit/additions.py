"""A refit's file and feedback, sorted into what may be a random sample and what somebody picked."""

from collections.abc import Sequence

from textual_bayes.errors import InvalidInput
from textual_bayes.jobs.feedback import feedback_bias
from textual_bayes.jobs.refit.rows import FEW_PICKED, Additions
from textual_bayes.jobs.rows import count_seen, unseen
from textual_bayes.schemas.examples import MOST_EXAMPLES, to_examples
from textual_bayes.schemas.jobs import RefitRequest
from textual_bayes.storage import Storage
from textual_bayes.storage.records import StoredJob
from textual_bayes.task.definition import Example


def gather(
    parent: StoredJob, old: Sequence[Example], request: RefitRequest, storage: Storage
) -> tuple[Additions, list[str]]:
    """Returns what a request adds to the `old` rows, and any warnings about it."""
    room = MOST_EXAMPLES - len(old) - len(request.examples)
    if room < request.feedback:
        raise InvalidInput(f"a job can hold {MOST_EXAMPLES:,} rows, and this refit would have more")
    stored, warnings = storage.predictions.with_targets(parent.id, MOST_EXAMPLES), []
    if request.feedback and not stored:
        warnings.append(f"no stored prediction of {parent.id} has feedback")
    if stored and not request.feedback:
        warnings.append(
            f"some predictions of {parent.id} have feedback, which is used only if you ask for it"
        )

    reported = stored[:room] if request.feedback else []
    if any(each.audited for each in reported) and (bias := feedback_bias(parent, storage, audit_only=True)):
        reported = [each._replace(audited=False) for each in reported]
        warnings.append(f"the audit only teaches, as the job seems to have been asked picked inputs: {bias}")

    first = max((each.row for each in old), default=0) + 1
    given = to_examples(request.examples, parent.config.task, first_row=first)
    brought, is_picked = unseen(given, old), request.teach_only
    repeats = count_seen(brought, [Example(0, each.question, each.targets) for each in stored])
    # A file is judged as a whole: a random one that lost its reviewed rows would lack the hard cases.
    if not is_picked and repeats > FEW_PICKED * len(brought):
        is_picked = True
        warnings.append(
            f"the examples only teach, as {repeats:,} of the {len(brought):,} new ones repeat predictions "
            "that have feedback, and so seem to have been picked"
        )
    sample, picked = ([], given) if is_picked else (given, [])
    return Additions(sample, picked, reported, has_drifted=bool(parent.alarm)), warnings
