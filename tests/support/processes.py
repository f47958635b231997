"""The real command, in real processes."""

import os
import re
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.waiting import until

COMMAND = str(Path(sys.executable).with_name("textual-bayes"))


def environment(**settings):
    """Lower-case names are settings of ours; others are passed as they are."""
    named = {
        f"TEXTUAL_BAYES_{name.upper()}" if name.islower() else name: str(value)
        for name, value in settings.items()
    }
    return os.environ | {"COLUMNS": "200"} | named


def run(*arguments, env=None, status=0):
    result = subprocess.run(
        [COMMAND, *map(str, arguments)], env=env, capture_output=True, text=True, timeout=60
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


class Background(subprocess.Popen):
    def __init__(self, arguments, env, log):
        super().__init__([COMMAND, *map(str, arguments)], env=env, stdout=log, stderr=log)
        self._log = Path(log.name)

    @property
    def output(self):
        return self._log.read_text()

    def expect(self, pattern):
        until(lambda: re.search(pattern, self.output) or self.poll() is not None, seconds=120)
        found = re.search(pattern, self.output)
        assert found, self.output
        return found

    @property
    def url(self):
        return self.expect(r"Serving .*?(http://[\d.:]+)")[1]


@contextmanager
def background(*arguments, env):
    with tempfile.NamedTemporaryFile("a") as log, Background(arguments, env, log) as process:
        try:
            yield process
        finally:
            process.kill()
