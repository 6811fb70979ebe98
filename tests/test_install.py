"""The built package works when it is installed into an empty environment, outside this repository.

The paths contain spaces and the locale is ASCII. The user is not root, has no home directory and cannot write
a cache. The tests need a package index.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import httpx
import pytest

import glasstree
from glasstree.kernels.compilation.sources import list_kernel_modules
from tests.commands import TOKEN_VARIABLES, CommandOutput, start_server
from tests.requirements import IS_ROOT, require_module, require_program
from tests.tables import BUNDLED_DIRECTORY

REPOSITORY_ROOT = Path(__file__).parents[1]
USER = "nobody" if IS_ROOT else None
TIMEOUT_SECONDS = 600
# Part of Python's stable ABI. Check that a function belongs to it before adding its name.
STABLE_ABI_SYMBOLS = {
    *("PyBool_FromLong", "PyBytes_FromStringAndSize", "PyErr_Occurred", "Py_DecRef", "Py_IncRef"),
    *("PyEval_RestoreThread", "PyEval_SaveThread", "PyFloat_AsDouble", "PyFloat_FromDouble"),
    *("PyLong_AsLongLong", "PyLong_FromLongLong", "PyLong_FromUnsignedLongLong", "PyType_IsSubtype"),
    *("PyObject_CallFunctionObjArgs", "PyObject_IsTrue", "PyObject_RichCompareBool"),
    *("PyTuple_GetItem", "PyTuple_New", "PyTuple_SetItem"),
}
# Below a file, so even root cannot create it.
UNCREATABLE_PATH = str(REPOSITORY_ROOT / "pyproject.toml/home")
MINIMAL_ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "NUMBA", "XDG"))},
    **dict.fromkeys(("HOME", "USERPROFILE", "LOCALAPPDATA"), UNCREATABLE_PATH),
    **TOKEN_VARIABLES,
    "GLASSTREE_STORE": "glasstree.db",  # Not the developer's own store.
    "PYTHONPYCACHEPREFIX": "bytecode",  # In the working directory. It makes the commands start faster.
    "LC_ALL": "C",
    "PYTHONUTF8": "0",
    "PYTHONCOERCECLOCALE": "0",
}


def run_uv(*arguments):
    command = [require_module("uv").find_uv_bin(), "--quiet", *arguments]
    subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)


class Installation:
    """A new virtual environment in ``directory``, after ``pip install *pip_arguments``."""

    def __init__(self, directory, *pip_arguments):
        self.directory = directory
        # A symbolic link to the interpreter may pass through a directory that USER cannot read.
        run_uv("venv", "--python", Path(sys.executable).resolve(), directory)
        self.install_packages(*pip_arguments)
        self.program = shutil.which("glasstree", path=directory / ("Scripts" if os.name == "nt" else "bin"))
        [self.site_packages] = directory.glob("**/site-packages")

    def install_packages(self, *pip_arguments):
        run_uv("pip", "install", "--python", self.directory, *pip_arguments)

    def disable_compilation(self):
        """Make any attempt to compile fail, and block the cache directory inside the package."""
        numba_path = self.site_packages / "numba/__init__.py"
        numba_path.unlink()  # It may be a hard link into uv's cache.
        numba_path.write_text("raise ImportError('an installed wheel must not need the compiler')")
        (self.site_packages / "glasstree/kernels/__pycache__").touch()

    def run_command(self, arguments, expected_status=0):
        """Run the installed program with the space-separated ``arguments``."""
        command = [self.program, *arguments.split()]
        result = subprocess.run(
            command, env=MINIMAL_ENVIRONMENT, user=USER, capture_output=True, timeout=TIMEOUT_SECONDS
        )
        assert result.returncode == expected_status, result.stderr.decode()
        assert b"compiling" not in result.stderr
        return CommandOutput(stdout=result.stdout.decode(), stderr=result.stderr.decode())


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    """Build the wheel from the source distribution, which checks that archive too."""
    output_directory = tmp_path_factory.mktemp("dist")
    run_uv("build", "--python", sys.executable, "--out-dir", output_directory, REPOSITORY_ROOT)
    [path] = output_directory.glob("*.whl")
    return path


@pytest.fixture(scope="module")
def clone_directory(tmp_path_factory):
    """A git repository with the working tree's sources."""
    clone = tmp_path_factory.mktemp("git") / "a clone"
    shutil.copytree(REPOSITORY_ROOT / "src", clone / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for file_name in ("pyproject.toml", "hatch_build.py", "README.md", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / file_name, clone)
    git = [require_program("git"), "-C", clone, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in ("init --quiet", "add .", "commit --quiet --no-gpg-sign --message test"):
        subprocess.run([*git, *arguments.split()], check=True)
    return clone


@pytest.fixture
def public_directory(monkeypatch):
    """A directory that USER can read, unlike ``tmp_path``. The working directory is inside it."""
    with tempfile.TemporaryDirectory(prefix="glasstree-") as name, monkeypatch.context() as patch:
        directory = Path(name)
        directory.chmod(0o755)
        working_directory = directory / "my tables"
        working_directory.mkdir()
        if USER:
            shutil.chown(working_directory, USER)
        shutil.copy(BUNDLED_DIRECTORY / "data/credit_g.csv", working_directory)
        patch.chdir(working_directory)
        yield directory


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_installed_package_runs_every_job_without_compiling(source, public_directory, request):
    if source == "wheel":
        url = request.getfixturevalue("wheel_path").as_uri()
    else:
        url = f"git+{request.getfixturevalue('clone_directory').as_uri()}"
    installation = Installation(public_directory / "my programs", f"glasstree @ {url}")
    installation.disable_compilation()

    check_main_job(installation)
    check_fraud_study(installation)
    without_extra = installation.run_command("serve study/model.json", expected_status=1)
    assert 'pip install ".[service]"' in without_extra.stderr
    installation.install_packages(f"glasstree[service] @ {url}")
    check_service(installation)
    check_editor(installation)


def check_main_job(installation):
    fit = installation.run_command("fit credit_g.csv --target class --out model.json")
    assert fit.stdout.startswith("class: good (70%, 1,000 rows)\n|-- checking_status")
    assert len(installation.run_command("predict model.json credit_g.csv").stdout.splitlines()) == 1001
    for file_name, expected_prefix in ("tree.png", b"\x89PNG"), ("tree.html", b"<!doctype html"):
        installation.run_command(f"show model.json --out {file_name}")
        assert Path(file_name).read_bytes().lower().startswith(expected_prefix.lower())
    installation.run_command("export model.json --out tree.sql")
    assert "CASE" in Path("tree.sql").read_text(encoding="utf-8")


def check_fraud_study(installation):
    glasstree.synthetic_transactions(4000).write_csv("cards.csv")
    installation.run_command("fraud cards.csv --target fraud --out study")
    assert json.loads(Path("study/metrics.json").read_bytes())
    assert "<svg" in Path("study/report.html").read_text(encoding="utf-8")


def check_service(installation):
    model = glasstree.load("study/model.json")
    record = {column.name: None for column in model.schema.inputs}
    with start_server(
        "study/model.json", program=[installation.program], environment=MINIMAL_ENVIRONMENT, user=USER
    ) as client:
        response = client.post("/v1/score", json={"id": "t1", "features": record})
    assert response.json()["score"] == model.predict_proba([record])[0, 1]


def check_editor(installation):
    command = [installation.program, "edit", "credit_g.csv", "--target", "class", "--out", "edited.json"]
    split = {"action": "split", "revision": 0, "path": "root", "feature": "duration", "threshold": "24"}
    headers = {"Authorization": f"Bearer {TOKEN_VARIABLES['GLASSTREE_TOKEN']}"}
    with subprocess.Popen(
        command, env=MINIMAL_ENVIRONMENT, user=USER, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            url = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            with httpx.Client(
                base_url=url, headers=headers, timeout=TIMEOUT_SECONDS, trust_env=False
            ) as client:
                assert "<html" in client.get("/").text
                client.post("/api/actions", json=split).raise_for_status()
                assert "duration <= 24" in client.get("/api/state").text
        finally:
            process.kill()


def test_wheel_is_tagged_with_stable_abi_and_platform(wheel_path):
    abi_tag, platform_tag = wheel_path.stem.split("-")[-2:]

    assert abi_tag == "abi3"
    assert platform_tag.partition("_")[0] == sysconfig.get_platform().partition("-")[0]


def test_wheel_machine_code_calls_only_stable_abi(wheel_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        machine_code = b"".join(wheel.read(name) for name in wheel.namelist() if name.endswith(".bin"))

    symbols = {name.decode() for name in re.findall(rb"(?<=\0)_?Py\w{4,}(?=\0)", machine_code)}

    assert "PyEval_SaveThread" in symbols
    assert symbols <= STABLE_ABI_SYMBOLS


def test_git_url_installs_same_files_as_wheel(wheel_path, clone_directory, tmp_path):
    installation = Installation(tmp_path / "git", "--no-deps", f"git+{clone_directory.as_uri()}")

    with zipfile.ZipFile(wheel_path) as wheel:
        wheel_files = {name: wheel.read(name) for name in wheel.namelist() if name.startswith("glasstree/")}
    assert {name: (installation.site_packages / name).read_bytes() for name in wheel_files} == wheel_files
    # The wheel holds the templates, scripts and style sheets as well as the modules.
    source_root = clone_directory / "src"
    source_files = {path.relative_to(source_root) for path in source_root.rglob("*") if path.is_file()}
    object_files = {Path(name) for name in wheel_files if name.startswith("glasstree/kernels/compiled/")}
    assert set(map(Path, wheel_files)) - object_files == source_files
    assert len(object_files) == len(list_kernel_modules())
