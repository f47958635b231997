"""Real Postgres and Redis servers of the tests' own, on free loopback ports."""

import glob
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile

import psycopg

from tests.support.waiting import until


def find(program):
    # Debian and Homebrew keep Postgres's server programs off the PATH.
    patterns = [
        "/usr/lib/postgresql/*/bin",
        "/opt/homebrew/opt/postgresql*/bin",
        "/usr/local/opt/postgresql*/bin",
    ]
    folders = [folder for pattern in patterns for folder in sorted(glob.glob(pattern), reverse=True)]  # noqa: PTH207
    return shutil.which(
        program, path=os.pathsep.join([f"{sys.prefix}/servers/bin", *folders, os.environ["PATH"]])
    )


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Daemon:
    """It keeps its port across restarts."""

    stop_signal = signal.SIGKILL

    def __init__(self, command, **options):
        self.port = free_port()
        self._command, self._options = (
            command,
            {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, **options},
        )
        self.start()

    def start(self):
        self.process = subprocess.Popen(
            [part.format(port=self.port) for part in self._command], **self._options
        )
        until(lambda: self.process.poll() is not None or self._answers())
        assert self.process.poll() is None, f"{self._command[0]} did not start"

    def stop(self):
        self.process.send_signal(self.stop_signal)
        self.process.wait()

    def close(self):
        self.stop()

    def _answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class Redis(Daemon):
    def __init__(self, arguments=("--save", "")):
        super().__init__([find("redis-server"), *arguments, "--bind", "127.0.0.1", "--port", "{port}"])
        self.url = f"redis://127.0.0.1:{self.port}/0"


class Postgres(Daemon):
    stop_signal = signal.SIGQUIT  # No checkpoint and no goodbye, as in a crash.

    def __init__(self):
        self._folder = tempfile.mkdtemp(prefix="postgres-")
        options = {"cwd": self._folder}
        if os.geteuid() == 0:  # Postgres refuses to run as root.
            shutil.chown(self._folder, "nobody")
            options["user"] = "nobody"
        setup = [
            find("initdb"),
            "--username=bayes",
            "--auth=trust",
            "--encoding=UTF8",
            "--no-locale",
            "--no-sync",
            "data",
        ]
        subprocess.run(setup, check=True, stdout=subprocess.DEVNULL, **options)
        settings = ["-h", "127.0.0.1", "-p", "{port}", "-k", "", "-c", "fsync=off"]
        super().__init__([find("postgres"), "-D", "data", *settings], **options)

    def create_database(self, name=None):
        name = name or f"test_{secrets.token_hex(4)}"
        with self._connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://bayes:not-for-logs@127.0.0.1:{self.port}/{name}"

    def close(self):
        super().close()
        shutil.rmtree(self._folder)

    def _connect(self):
        return psycopg.connect(
            host="127.0.0.1", port=self.port, user="bayes", dbname="postgres", autocommit=True
        )

    def _answers(self):
        try:
            self._connect().close()
        except psycopg.OperationalError:
            return False
        return True
