"""What cross-validation reports of a learned decider."""

from tests.support import helpdesk
from tests.support.helpdesk import Helpdesk


def test_the_calls_reported_are_those_of_the_committee_that_is_served(service):
    service.backend.models.scripted_chat = Helpdesk(skill=0.75)
    job = service.run(helpdesk.job(60, demonstrations=0, voting={"samples": 5, "early_stop": False}))

    committee = job.calibration.committee

    assert committee.calls == committee.members == service.client.predict(job, "Ticket 1000").samples.used > 1
