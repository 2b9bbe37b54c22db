"""The servers that the tests run against, each on free loopback ports.

A server's fixture gives a `Server`, whose `env` points a job at it. Start the suite with `./run`.
"""

import contextlib
import dataclasses
import os
import shlex
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

LOOPBACK = "127.0.0.1"
START_SECONDS = 120
STOP_SECONDS = 30


@dataclasses.dataclass(frozen=True)
class Server:
    """A running server: the variables that lead to it, and its own folder."""

    env: dict[str, str]
    dir: Path


@pytest.fixture(scope="session", autouse=True)
def no_cloud(tmp_path_factory):
    """Makes a search for default credentials fail at its first step, in any process."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setenv(
            "GOOGLE_APPLICATION_CREDENTIALS",
            str(tmp_path_factory.getbasetemp() / "none"),
        )
        patch.setenv("no_proxy", LOOPBACK)
        yield


@pytest.fixture(scope="session")
def tidemill():
    """The path of the `tidemill` command."""
    return set_by_run("TIDEMILL_BIN")


@pytest.fixture
def sandbox(tidemill, tmp_path):
    """An empty `tidemill sandbox serve`."""
    folder = tmp_path / "sandbox"
    env_file = folder / "env"
    with running(
        [tidemill, "sandbox", "serve", "--dir", folder], tmp_path, env_file.exists
    ):
        words = shlex.split(env_file.read_text())
        yield Server(
            dict(word.split("=", 1) for word in words if word != "export"), folder
        )
    assert not env_file.exists(), "the sandbox did not clean up on SIGTERM"


@pytest.fixture(scope="session")
def pubsub_emulator(tmp_path_factory):
    """Google's Pub/Sub emulator. All tests share it, so each needs names of its own."""
    folder = tmp_path_factory.mktemp("pubsub-emulator")
    (port,) = free_ports(1)
    command = [
        set_by_run("PUBSUB_EMULATOR_BIN"),
        f"--host={LOOPBACK}",
        f"--port={port}",
    ]
    with running(command, folder, lambda: listening(port)):
        yield Server({"PUBSUB_EMULATOR_HOST": f"{LOOPBACK}:{port}"}, folder)


@pytest.fixture(scope="session")
def local_bigquery(tmp_path_factory):
    """`local-bigquery`. All tests share it, so each needs a dataset of its own."""
    folder = tmp_path_factory.mktemp("local-bigquery")
    rest, grpc = free_ports(2)
    venv = Path(sys.prefix)
    command = [venv / "bin/local-bigquery", f"--host={LOOPBACK}", f"--port={rest}"]
    command += [f"--grpc-port={grpc}", f"--data-dir={folder / 'data'}"]
    env = {
        "BIGQUERY_EMULATOR_HOST": f"http://{LOOPBACK}:{rest}",
        "BIGQUERY_STORAGE_EMULATOR_HOST": f"{LOOPBACK}:{grpc}",
    }
    # `run` put DuckDB's extensions in this home.
    with running(
        command, folder, lambda: listening(rest) and listening(grpc), HOME=venv / "home"
    ):
        yield Server(env, folder)


def set_by_run(variable):
    return os.environ.get(variable) or pytest.fail(
        f"{variable} is not set; use tests/interop/run"
    )


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [
            stack.enter_context(socket.create_server((LOOPBACK, 0)))
            for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in held]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextlib.contextmanager
def running(command, folder, is_ready, **env):
    """Runs a server until the block ends, with its output in `folder/server.log`."""
    log = folder / "server.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env={**os.environ, **env},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_ready():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{command[0]} did not start:\n{log.read_text()}")
            time.sleep(0.02)
        yield
    finally:
        process.terminate()
        try:
            process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
