"""Which jobs have lately abstained on everything, and why."""

from collections import Counter
from collections.abc import Collection, Sequence

from textual_bayes.display.verdict import Streak
from textual_bayes.storage import Storage
from textual_bayes.storage.monitoring import Activity, latest_abstentions

FEWEST_ABSTENTIONS = 20
"""A job that has abstained this many times in a row is reported."""
FEWEST_CHANGED = 3
"""Fewer will do if the model has changed, as no input is to blame for that."""
MOST_READ = 200


def streaks(storage: Storage, ids: Collection[str], hour: Sequence[Activity]) -> dict[str, Streak]:
    """Returns the streak of each job that has one. `hour` counts predictions that were not stored too."""
    predictions = [each for each in hour if each.event.kind == "prediction"]
    answered = {
        each.event.subject: each.minutes_ago for each in predictions if each.event.outcome == "answered"
    }
    counted = Counter[str]()
    for each in predictions:
        job_id = each.event.subject
        if each.event.outcome == "abstained" and each.minutes_ago < answered.get(job_id, float("inf")):
            counted[job_id] += each.tally.number

    found = {}
    for job_id, stored in latest_abstentions(storage.database, ids, MOST_READ).items():
        # Activity is kept by the minute, so only an answer from well after an abstention surely follows it.
        since = 60 * (answered.get(job_id, float("inf")) + 2)
        reasons = [each.reason for each in stored if each.is_current and each.seconds_ago < since]
        is_recalibrated = not all(each.is_current for each in stored)
        count = max(len(reasons), 0 if is_recalibrated else counted[job_id])
        if reasons[:FEWEST_CHANGED] == ["model_changed"] * FEWEST_CHANGED:
            found[job_id] = Streak(count, "model_changed")
        elif count >= FEWEST_ABSTENTIONS:
            latest = reasons[:FEWEST_ABSTENTIONS]
            found[job_id] = Streak(count, max(latest, key=latest.count, default=None))
    return found
