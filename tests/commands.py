"""Run the ``glasstree`` program as a user does, through its entry point only."""

import gc
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import httpx

import glasstree
from glasstree.cli import main

SOURCE_DIRECTORY = Path(glasstree.__file__).parents[1]
PROGRAM = (sys.executable, "-m", "glasstree")
TOKEN_VARIABLES = {
    "GLASSTREE_TOKEN": "full-access-token-for-tests",
    "GLASSTREE_SCORING_TOKEN": "scoring-token-for-tests",
}
STARTUP_TIMEOUT_SECONDS = 300  # The first start compiles the engine.
REQUEST_TIMEOUT_SECONDS = 90
SHUTDOWN_TIMEOUT_SECONDS = 60
POLL_INTERVAL_SECONDS = 0.05


class CommandOutput(NamedTuple):
    stdout: str
    stderr: str


def run_command(*arguments):
    """Run ``glasstree *arguments`` in this process, assert that it exits with 0, and return its output."""
    arguments = [str(argument) for argument in arguments]
    exit_status = 0
    # Real files, because the program uses the streams' file descriptors and binary buffers.
    with (
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as stdout,
        tempfile.NamedTemporaryFile("w", encoding="utf-8") as stderr,
    ):
        with (
            _restore_process_state(),
            patch.object(sys, "argv", ["glasstree", *arguments]),
            redirect_stdout(stdout),
            redirect_stderr(stderr),
        ):
            try:
                main()
            except SystemExit as system_exit:
                exit_status = system_exit.code or 0
        output = CommandOutput(stdout=_read_captured_text(stdout), stderr=_read_captured_text(stderr))
    assert exit_status == 0, f"glasstree {' '.join(arguments)} exited with {exit_status}:\n{output.stderr}"
    return output


def _read_captured_text(stream):
    """Read the file by name: after an error, the program points the descriptor at the null device."""
    stream.flush()
    return Path(stream.name).read_text(encoding="utf-8")


@contextmanager
def _restore_process_state():
    """Undo the entry point's changes to the garbage collector and the SIGTERM handler."""
    gc_thresholds = gc.get_threshold()
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        gc.unfreeze()
        gc.set_threshold(*gc_thresholds)
        signal.signal(signal.SIGTERM, sigterm_handler)


@contextmanager
def start_server(*arguments, program=PROGRAM, environment=None, user=None):
    """Run ``glasstree serve *arguments`` on a free loopback port, and yield a client once it is healthy.

    The client sends the ``GLASSTREE_TOKEN`` of ``environment``, which defaults to this process's environment
    with ``TOKEN_VARIABLES``. The server's ``--host`` and ``--port`` override any in ``arguments``.
    """
    if environment is None:
        environment = os.environ | TOKEN_VARIABLES | {"PYTHONPATH": str(SOURCE_DIRECTORY)}
    command = [*program, "serve", *map(str, arguments), "--host", "127.0.0.1", "--port", "0"]
    headers = {"Authorization": f"Bearer {environment['GLASSTREE_TOKEN']}"}
    with tempfile.NamedTemporaryFile() as log_file:
        process = subprocess.Popen(command, env=environment, user=user, stdout=log_file, stderr=log_file)
        try:
            url = _wait_for_url(process, Path(log_file.name))
            with httpx.Client(
                base_url=url, headers=headers, timeout=REQUEST_TIMEOUT_SECONDS, trust_env=False
            ) as client:
                client.get("/health").raise_for_status()
                yield client
        finally:
            process.terminate()
            try:
                process.wait(SHUTDOWN_TIMEOUT_SECONDS)
            finally:
                process.kill()


def _wait_for_url(process, log_path):
    """Return the URL that the server prints when its socket is listening."""
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    while True:
        log = log_path.read_text(encoding="utf-8", errors="replace")
        if match := re.search(r"(http://127\.0\.0\.1:\d+)\s", log):
            return match[1]
        assert process.poll() is None, f"glasstree serve exited with {process.returncode}:\n{log}"
        assert time.monotonic() < deadline, f"glasstree serve did not start listening:\n{log}"
        time.sleep(POLL_INTERVAL_SECONDS)
