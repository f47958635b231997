from contextlib import closing

import pytest

from textual_bayes.storage import Storage


@pytest.fixture
def storage(database_url):
    with closing(Storage(database_url)) as storage:
        yield storage
