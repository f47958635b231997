import pytest

from tests.support.service import scripted_service


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    with scripted_service(home, worker=False, api_keys="one, two", predict_keys="asker") as service:
        yield service.http


@pytest.mark.parametrize(
    ("key", "method", "path", "status"),
    [
        (None, "GET", "/healthz", 200),
        (None, "GET", "/jobs", 401),
        (None, "GET", "/openapi.json", 401),
        ("on", "GET", "/jobs", 401),
        ("two", "GET", "/jobs", 200),
        ("two", "GET", "/openapi.json", 200),
        ("asker", "GET", "/jobs", 403),
        ("asker", "POST", "/jobs", 403),
        ("asker", "POST", "/predict", 422),
    ],
)
def test_what_each_key_opens(http, key, method, path, status):
    headers = {"Authorization": f"Bearer {key}"} if key else {}

    assert http.request(method, path, headers=headers).status_code == status
