import shutil

import pytest

from tests.released.golden_files import RELEASE_DIRECTORIES


@pytest.fixture(scope="module", params=RELEASE_DIRECTORIES, ids=lambda directory: directory.name)
def release(request):
    """The directory of one release's golden files."""
    return request.param


@pytest.fixture
def working_directory(release, tmp_path, monkeypatch):
    """Change to a temporary directory that holds the release's input tables and model files."""
    for name in ("data", "models"):
        shutil.copytree(release / name, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path
