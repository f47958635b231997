"""Sessions, and what keeps other sites' pages from acting for a user."""

import time

import httpx
import pytest

from tests.support import world
from tests.support.service import scripted_service
from textual_bayes.api import dashboard
from textual_bayes.api.dashboard.pages import TOKEN_COOKIE
from textual_bayes.storage.database import DatabaseUnavailable
from textual_bayes.web import access

HTML = {"Accept": "text/html"}


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    with scripted_service(
        tmp_path_factory.mktemp("home"), worker=False, api_keys="admin", predict_keys="asker"
    ) as service:
        yield service


@pytest.fixture
def http(locked):
    with httpx.Client(base_url=locked.url, trust_env=False) as http:
        http.get(access.LOGIN)
        yield http


def post(http, path, headers=None, **fields):
    return http.post(path, data={"token": http.cookies[TOKEN_COOKIE], **fields}, headers=headers)


def test_every_page_and_form_needs_a_key(http, locked):
    routers = [each.router for each in vars(dashboard).values() if hasattr(each, "router")]
    routes = [route for router in routers for route in router.routes if route.path != access.LOGIN]
    assert len(routes) > 15
    for route in routes:
        [method] = route.methods
        assert http.request(method, route.path).status_code == 401
        assert http.request(method, route.path, headers=HTML).headers["Location"].startswith(access.LOGIN)
    post(http, access.LOGIN, key="admin")
    for route in routes:
        if route.methods == {"POST"}:
            assert http.post(route.path, data={"token": "guessed"}).status_code == 403, route.path


def test_a_session_changes_things_only_through_our_forms(http, locked):
    job = locked.client.fit(**world.job())
    reply = post(http, access.LOGIN, {"X-Forwarded-Proto": "https"}, key="admin")
    assert "; Secure" in reply.headers["Set-Cookie"]
    assert "admin" not in post(http, access.LOGIN, key="admin").headers["Set-Cookie"]
    assert http.get(f"/jobs/{job.id}").status_code == 200
    assert http.post(f"/jobs/{job.id}/cancel").status_code == 401
    for elsewhere in ({"Origin": "http://127.0.0.1:1"}, {"Origin": "null"}, {"Sec-Fetch-Site": "same-site"}):
        assert post(http, f"/ui/jobs/{job.id}/cancel", elsewhere).status_code == 403
    assert locked.client.job(job.id).status == "queued"
    assert post(http, f"/ui/jobs/{job.id}/cancel", {"Origin": locked.url}).status_code == 303
    assert locked.client.job(job.id).status == "cancelled"


def test_a_session_ends_with_its_time_or_its_key(locked, monkeypatch):
    keys = locked.backend.settings.all_keys
    session, later = access.open_session(keys["api-1"]), time.time() + access.SESSION_SECONDS + 5
    assert access.read_session(session, keys).owner == "api-1"
    assert access.read_session(session, {"api-1": type(keys["api-1"])(key="changed")}) is None
    assert access.read_session("é.é.é", keys) is None
    monkeypatch.setattr("itsdangerous.TimestampSigner.get_timestamp", lambda signer: int(later))
    assert access.read_session(session, keys) is None


@pytest.mark.parametrize(
    "wanted", ["//other.invalid", "/\\other.invalid", "http://other.invalid", "/\t/other"]
)
def test_a_login_leads_only_to_our_own_pages(http, wanted):
    assert post(http, access.LOGIN, key="admin", next=wanted).headers["Location"] == "/"


def test_a_login_must_be_small(http):
    assert post(http, access.LOGIN, key="x" * 20_000).status_code == 413


def test_without_keys_other_sites_are_still_kept_out(service):
    job = service.run(world.job() | {"name": "words", "promote": False})
    assert (
        service.http.post(f"/jobs/{job.id}/promote", headers={"Sec-Fetch-Site": "cross-site"}).status_code
        == 403
    )
    assert service.http.get("/jobs", headers={"Host": "other.invalid:8000"}).status_code == 403
    for host in ("localhost:8000", "[::1]:8000"):
        assert service.http.get("/jobs", headers={"Host": host}).status_code == 200


def test_a_cookie_is_dead_once_its_user_has_logged_out(http, locked):
    other = post(http, access.LOGIN, key="admin").cookies[access.SESSION_COOKIE]
    own = post(http, access.LOGIN, key="admin").cookies[access.SESSION_COOKIE]
    post(http, "/ui/logout")
    locked.backend.storage.purge()

    def status(cookie):
        return http.get("/jobs", headers={"Cookie": f"{access.SESSION_COOKIE}={cookie}"}).status_code

    assert status(own) == 401
    assert status(other) == 200


def test_without_the_database_a_session_sees_only_what_is_down(http, locked, monkeypatch):
    def down():
        raise DatabaseUnavailable("it is down")

    post(http, access.LOGIN, key="admin")
    monkeypatch.setattr(locked.backend.storage.database, "reading", down)
    assert http.get("/metrics").status_code == 503
    assert "The database is not ready" in http.get(access.OPERATIONS).text


def test_a_key_that_has_lost_its_access_is_sent_to_the_login(http, locked):
    [asker] = (key for key in locked.backend.settings.all_keys.values() if key.predict_only)
    browser = HTML | {"Cookie": f"{access.SESSION_COOKIE}={access.open_session(asker)}"}
    reply = http.get("/ui/operations", headers=browser)
    assert reply.headers["Location"].startswith(access.LOGIN)
    assert "<h1>Log in</h1>" in http.get(access.LOGIN, headers=browser).text
