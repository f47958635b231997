import pytest
from playwright.sync_api import expect

from tests.api.conftest import _service, service  # noqa: F401
from tests.support.browser import chromium, visiting

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, service):  # noqa: F811
    with visiting(browser, service.url) as page:
        yield page
