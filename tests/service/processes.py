"""Running the service as a subprocess, on a free loopback port."""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx

from tests.service.helpers import FULL_ACCESS_HEADERS, TOKENS

SOURCE_DIRECTORY = str(Path(__file__).parents[2] / "src")
ENVIRONMENT = os.environ | {
    "PYTHONPATH": SOURCE_DIRECTORY,
    "GLASSTREE_TOKEN": TOKENS.full,
    "GLASSTREE_SCORING_TOKEN": TOKENS.scoring,
}
COMMAND = [sys.executable, "-m", "glasstree"]
POLL_INTERVAL_SECONDS = 0.05


def wait_until(predicate, description, timeout_seconds=90):
    """Poll ``predicate`` and return its first truthy result."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"Timed out after {timeout_seconds} s waiting for {description}."
        time.sleep(POLL_INTERVAL_SECONDS)
    return result


class ServerProcess:
    """Runs ``glasstree serve`` with ``arguments``.

    Entering the context waits until the server responds, and sets ``url`` and ``client``. Leaving it
    terminates the process.
    """

    def __init__(self, *arguments, environment=ENVIRONMENT, program=COMMAND):
        self._log_file = tempfile.NamedTemporaryFile()  # noqa: SIM115
        self._final_log = None
        command = [*program, "serve", *map(str, arguments), "--port", "0"]
        self.process = subprocess.Popen(
            command, env=environment, stdout=self._log_file, stderr=self._log_file, process_group=0
        )

    @property
    def log(self):
        """The standard output and standard error so far."""
        if self._final_log is not None:
            return self._final_log
        return Path(self._log_file.name).read_text(encoding="utf-8")

    def create_client(self):
        return httpx.Client(base_url=self.url, headers=FULL_ACCESS_HEADERS, timeout=90, trust_env=False)

    def __enter__(self):
        try:
            wait_until(lambda: "Listening" in self.log or self.process.poll() is not None, "the server")
            assert self.process.poll() is None, self.log
            self.url = re.search(r"http://\S+", self.log)[0]
            self.client = self.create_client()
            self.client.get("/health")
        except BaseException:
            self._release_resources()
            raise
        return self

    def __exit__(self, *_):
        self.client.close()
        self.process.terminate()
        try:
            self.process.wait(timeout=60)
        finally:
            self._release_resources()

    def _release_resources(self):
        self.process.kill()
        self.process.wait()
        self._final_log = self.log
        self._log_file.close()
