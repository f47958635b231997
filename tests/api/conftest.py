import pytest

from tests.support.service import scripted_service

PRICES = {"openai/answerer": {"input": 1, "output": 4}, "openai/critic": {"input": 10, "output": 40}}


@pytest.fixture(scope="module", autouse=True)
def _few_units():
    """Claiming a unit of work costs more than a scripted answer, and no result depends on their number."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textual_bayes.jobs.answering.MOST_UNITS", 4)
        yield


@pytest.fixture(scope="module")
def _service(tmp_path_factory):
    with scripted_service(tmp_path_factory.mktemp("home"), prices=PRICES, outage_seconds=2) as service:
        yield service


@pytest.fixture
def service(_service):
    """Shared by a module's tests, each of which may swap its models."""
    models = _service.backend.models
    surrogate, chat = models.scripted_surrogate, models.scripted_chat
    yield _service
    for job in _service.client.jobs():
        _service.client.delete(job.id)
    _service.wait_for_slices()  # Or they would call the next test's models, and write to its log.
    models.scripted_surrogate, models.scripted_chat = surrogate, chat
