"""What the operations page reports, and what it lets go."""

import html
import re

from sqlalchemy import update

from tests.support import world
from tests.support.core import Says
from tests.support.pages import post, text_of
from textual_bayes.common.telemetry import Event, Tally
from textual_bayes.errors import ModelRefused
from textual_bayes.storage.tables import activity


def test_a_failed_job_is_reported_until_it_is_dismissed(service):
    service.backend.models.scripted_chat = Says(ModelRefused("openai answered 401: bad key"))
    job = service.run(world.job(moves={"guided": 1}) | {"name": "refused"})
    reported = r"The job refused stopped \d+ s ago: .*openai answered 401: bad key"
    page = service.http.get("/ui/operations")
    assert re.search(reported, text_of(page))

    key = html.unescape(re.search(r'name="problem" value="(.*?)"', page.text)[1])
    assert not re.search(reported, text_of(post(service, "/ui/operations/dismiss", problem=key)))
    service.client.wait(service.client.resume(job.id))
    assert re.search(reported, text_of(service.http.get("/ui/operations")))


def test_a_job_that_has_begun_to_abstain_on_everything_is_reported(service):
    job, operations = service.run(world.job()), service.backend.storage.operations
    operations.record({Event("prediction", job.id, "answered"): Tally(500)})
    with service.backend.storage.database.writing() as connection:
        connection.execute(update(activity).values(minute=activity.c.minute - 90))
    operations.record({Event("prediction", job.id, "abstained"): Tally(25)})

    assert "has abstained on all of its last 25 predictions" in text_of(service.http.get("/ui/operations"))
    assert "525 in the last day" in text_of(service.http.get("/ui/operations?window=day"))
    assert "Days ago" in service.http.get("/ui/traffic/week.svg").text
    operations.record({Event("prediction", job.id, "answered"): Tally(1)})
    assert "has abstained on all" not in text_of(service.http.get("/ui/operations"))


def test_traffic_says_that_there_are_more_jobs(service):
    document = service.client.export_posterior(service.run(world.job()).id)
    for number in range(12):
        service.client.import_posterior(document | {"config": document["config"] | {"name": f"job {number}"}})
    pages = [service.http.get("/ui/operations", params={"skip": skip}) for skip in (0, 10)]
    assert "These are jobs 1 to 10 of 12" in text_of(pages[0])
    assert len({name for page in pages for name in re.findall(r">(job \d+)<", page.text)}) == 12
