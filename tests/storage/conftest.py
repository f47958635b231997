from contextlib import closing

import pytest

from textual_bayes.storage import Storage


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'test.db'}"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def storage(database_url):
    with closing(Storage(database_url)) as storage:
        yield storage
