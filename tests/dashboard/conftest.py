from tests.api.conftest import _service, service  # noqa: F401
