from contextlib import closing

import pytest

from tests.support.real import SMALL_MODEL
from textual_bayes.surrogate.embedded.loading import load_engine


@pytest.fixture(scope="package")
def engine():
    with closing(load_engine(SMALL_MODEL, device="cpu")) as engine:
        yield engine
