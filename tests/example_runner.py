"""Run the Python and shell examples of one documentation page, as a reader who follows it would.

Python blocks share a namespace. In a ``console`` block, the commands are the lines that start with ``$``;
in any other shell block, every line is one. A command fails the test unless it exits with status 0 or its
program is in ``SKIPPED_PROGRAMS``. The commands are changed only so that they stay on this machine:

- ``glasstree serve`` runs in the background on a free loopback port, until the next ``serve`` or the end.
- ``glasstree edit`` reads its data and builds its session, but serves no request.
- ``curl`` connects to that server, and fails on an HTTP error status.
- A ``postgresql://`` URL becomes a private database, and a ``tcp://`` address a local Dask scheduler.
"""

import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager
from functools import cached_property
from pathlib import Path
from unittest.mock import patch

from tests.commands import SOURCE_DIRECTORY, TOKEN_VARIABLES, run_command, start_server
from tests.requirements import require_module, require_program
from tests.tables import BUNDLED_DIRECTORY

SHELL_LANGUAGES = {"bash", "console", "sh", "shell"}
SHELL_PROGRAMS = {"cat", "cp", "echo", "glasstree", "head", "ls", "mkdir", "mv", "printf", "python", "tail"}
# These install software, repeat the test suite or a benchmark, or belong to another product.
SKIPPED_PROGRAMS = {"cd", "dask", "dot", "duckdb", "git", "make", "pg_dump", "pip", "psql", "sqlite3", "uv"}
SKIPPED_PYTHON_ARGUMENTS = re.compile(r"-m (pip|venv|benchmarks)\b|examples/")
VARIABLE_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
SHELL_OPERATOR = re.compile(r"[|&;<>()]+")
SHELL_EXPANSION = re.compile(r"[$`*]")
URL = re.compile(r"\b([a-z][a-z0-9+]*)://[^\s'\"]+")
LOOPBACK_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1):\d+")
COMMAND_TIMEOUT_SECONDS = 300


def split_commands(language, source):
    """Return the commands of a shell block. A trailing backslash or an open quote continues a line."""
    commands = []
    lines = iter(source.splitlines())
    for line in lines:
        command = line.strip()
        if language == "console" and not command.startswith("$ "):
            continue
        command = command.removeprefix("$ ")
        while command.endswith("\\") or _has_open_quote(command):
            next_line = next(lines, None)
            assert next_line is not None, f"The command is not terminated: {command}"
            command = f"{command[:-1]}{next_line}" if command.endswith("\\") else f"{command}\n{next_line}"
        if tokenize(command):
            commands.append(command)
    return commands


def tokenize(command):
    """Split ``command`` into arguments and shell operators, without its comment."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    return list(lexer)


def _has_open_quote(command):
    try:
        tokenize(command)
    except ValueError:
        return True
    return False


@contextmanager
def create_example_runner(directory, get_postgres_url):
    """Yield a runner that works in ``directory``, which gets the bundled tables.

    ``get_postgres_url`` is called only if a command names a PostgreSQL database.
    """
    for destination in (directory, directory / "tests/classics/data"):
        shutil.copytree(BUNDLED_DIRECTORY / "data", destination, dirs_exist_ok=True)
    variables = TOKEN_VARIABLES | {"PYTHONPATH": str(SOURCE_DIRECTORY), "MPLBACKEND": "agg"}
    with chdir(directory), patch.dict(os.environ, variables), ExitStack() as exit_stack:
        os.environ.pop("GLASSTREE_STORE", None)  # The examples must not write to the developer's store.
        yield ExampleRunner(exit_stack, get_postgres_url)


class ExampleRunner:
    """The state that a page's examples share: Python variables, the server and the Dask cluster."""

    def __init__(self, exit_stack, get_postgres_url):
        self._exit_stack = exit_stack
        self._get_postgres_url = get_postgres_url
        self._namespace = {"__name__": "__main__"}
        exit_stack.callback(self._close_databases)
        self._server_stack = exit_stack.enter_context(ExitStack())
        self._server_port = None

    def run_block(self, language, source, filename="<example>", line_number=1):
        """Run a fenced block that starts at ``line_number`` of ``filename``. Ignore other languages."""
        if language == "python":
            padded_source = "\n" * (line_number - 1) + source  # Tracebacks then give the page's line numbers.
            exec(compile(padded_source, filename, "exec"), self._namespace)
        elif language in SHELL_LANGUAGES:
            for command in split_commands(language, source):
                try:
                    self._run_shell_command(command)
                except Exception as error:
                    error.add_note(f"In the block at line {line_number} of {filename}: {command}")
                    raise

    def _close_databases(self):
        """Close the connections that the examples leave open until the reader's interpreter exits."""
        for value in self._namespace.values():
            if isinstance(value, sqlite3.Connection):
                value.close()

    def _run_shell_command(self, command):
        tokens = tokenize(command)
        program_index = next((i for i, token in enumerate(tokens) if not VARIABLE_ASSIGNMENT.match(token)), 0)
        program = Path(tokens[program_index]).name
        arguments = tokens[program_index + 1 :]
        if program in SKIPPED_PROGRAMS or (
            program == "python" and SKIPPED_PYTHON_ARGUMENTS.match(" ".join(arguments))
        ):
            has_operator = any(map(SHELL_OPERATOR.fullmatch, arguments))
            assert not (has_operator and "glasstree" in arguments), "Put glasstree on a line of its own."
            return
        if program == "curl":
            self._run_curl(command)
            return

        command = URL.sub(self._replace_url, command)
        if program == "export":
            name = arguments[0].partition("=")[0]
            os.environ[name] = _run_bash(f'{command}\nprintf %s "${name}"')
            return
        assert program in SHELL_PROGRAMS, f"The docs test does not know how to run {program!r}."
        if program == "glasstree" and arguments[:1] == ["serve"]:
            self._restart_server(command, program_index)
        elif program == "glasstree" and arguments[:1] == ["edit"]:
            with patch("glasstree.editor.web.server.run_uvicorn"):
                run_command(*arguments)
        elif program == "glasstree" and program_index == 0 and not _uses_shell_syntax(command):
            run_command(*tokenize(command)[1:])  # In this process, which saves the imports.
        else:
            _run_bash(command.replace(tokens[program_index], program, 1))

    def _restart_server(self, command, program_index):
        """Replace the running server. The first ``program_index`` tokens of ``command`` set variables."""
        self._server_stack.close()
        tokens = [os.path.expandvars(token) for token in tokenize(command) if token != "&"]
        variables = dict(token.split("=", 1) for token in tokens[:program_index])
        server = start_server(*tokens[program_index + 2 :], environment=os.environ | variables)
        self._server_port = self._server_stack.enter_context(server).base_url.port

    def _run_curl(self, command):
        assert self._server_port, "curl must follow a `glasstree serve` command."
        assert LOOPBACK_ADDRESS.search(command), "curl must name localhost or 127.0.0.1, with a port."
        curl = shlex.quote(require_program("curl"))
        options = f"-sS --fail-with-body --noproxy '*' --connect-to ::127.0.0.1:{self._server_port}"
        _run_bash(f'curl() {{ {curl} {options} "$@"; }}\n{command}')

    def _replace_url(self, match):
        scheme = match[1]
        assert scheme in ("postgresql", "tcp"), f"The docs test cannot reach {match[0]}."
        return self._get_postgres_url() if scheme == "postgresql" else self._scheduler_address

    @cached_property
    def _scheduler_address(self):
        cluster = require_module("distributed").LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            processes=False,
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        )
        return self._exit_stack.enter_context(cluster).scheduler_address


def _uses_shell_syntax(command):
    tokens = tokenize(command)
    return any(SHELL_OPERATOR.fullmatch(token) or SHELL_EXPANSION.search(token) for token in tokens)


def _run_bash(script):
    """Run ``script`` with this interpreter's ``python`` and ``glasstree``, and return its standard output."""
    python = shlex.quote(sys.executable)
    prelude = f"""
        set -o errexit -o nounset -o pipefail
        python() {{ {python} "$@"; }}
        # Status 141 means that the next program in the pipeline, such as head, closed its input.
        glasstree() {{ {python} -m glasstree "$@" || test $? = 141; }}
    """
    result = subprocess.run(
        [require_program("bash"), "-c", prelude + script],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=COMMAND_TIMEOUT_SECONDS,
    )
    assert result.returncode == 0, f"Exited with {result.returncode}:\n{result.stdout}{result.stderr}"
    return result.stdout
