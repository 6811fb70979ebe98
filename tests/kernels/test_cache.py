"""Which object files may be loaded."""

import os
import sys
from importlib import import_module
from types import ModuleType

import pytest
from llvmlite import binding as llvm

from glasstree.kernels.compilation import cache, sources, targets
from tests.requirements import IS_ROOT

OBJECT_NAME = "example-generic-0123.bin"
OBJECT_CODE = b"machine code"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """A cache that holds one intact file. The package's own directory cannot be created."""
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    (tmp_path / "__pycache__").touch()
    monkeypatch.setattr(cache, "KERNELS_DIRECTORY", tmp_path)
    directory = cache.create_cache_directory()
    cache.write_object(directory, OBJECT_NAME, OBJECT_CODE)
    assert cache.read_object(OBJECT_NAME) == OBJECT_CODE
    return directory


@pytest.mark.parametrize("is_shipped", [False, True])
def test_read_object_ignores_empty_truncated_and_bit_flipped_files(is_shipped, cache_directory, monkeypatch):
    if is_shipped:
        monkeypatch.setattr(cache, "SHIPPED_DIRECTORY", cache_directory.rename(cache_directory.parent / "a"))
        assert cache.read_object(OBJECT_NAME) == OBJECT_CODE
    path = (cache.SHIPPED_DIRECTORY if is_shipped else cache_directory) / OBJECT_NAME
    content = path.read_bytes()

    for index, byte in enumerate(content):
        for damaged_content in content[:index], content[:index] + bytes([byte ^ 1]) + content[index + 1 :]:
            path.write_bytes(damaged_content)
            assert cache.read_object(OBJECT_NAME) is None


def test_read_object_ignores_renamed_file(cache_directory):
    (cache_directory / OBJECT_NAME).rename(cache_directory / "example-generic-4567.bin")

    assert cache.read_object("example-generic-4567.bin") is None


@pytest.mark.parametrize("relative_path", [".", OBJECT_NAME])
@pytest.mark.parametrize("mode", [0o775, 0o757, 0o1777])
def test_read_object_ignores_cache_that_other_users_can_write(relative_path, mode, cache_directory):
    (cache_directory / relative_path).chmod(mode)

    assert cache.read_object(OBJECT_NAME) is None
    assert cache.create_cache_directory() == (None if relative_path == "." else cache_directory)


@pytest.mark.skipif(not IS_ROOT, reason="only root can change a file's owner")
@pytest.mark.parametrize("relative_path", [".", OBJECT_NAME])
def test_read_object_ignores_cache_of_other_user(relative_path, cache_directory):
    os.chown(cache_directory / relative_path, 12345, -1)

    assert cache.read_object(OBJECT_NAME) is None


def test_write_object_creates_trusted_file_under_any_umask(cache_directory, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_directory / "new"))
    previous_umask = os.umask(0)
    try:
        cache.write_object(cache.create_cache_directory(), OBJECT_NAME, b"other code")
    finally:
        os.umask(previous_umask)

    assert cache.read_object(OBJECT_NAME) == b"other code"


def test_delete_old_versions_keeps_newest_files_and_other_modules(cache_directory, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED_VERSIONS", 2)
    for modification_time, name in enumerate(["other-a.bin", "example-b.bin", "example-a.bin"]):
        cache.write_object(cache_directory, name, OBJECT_CODE)
        os.utime(cache_directory / name, (0, modification_time))

    cache.delete_old_versions(cache_directory, OBJECT_NAME)

    assert {path.name for path in cache_directory.iterdir()} == {"other-a.bin", "example-a.bin", OBJECT_NAME}


@pytest.mark.parametrize("missing_feature", [None, "avx2", "bmi2", "fma", "movbe", "popcnt"])
def test_list_supported_targets_requires_every_feature_of_level(missing_feature, monkeypatch):
    features = {name: name != missing_feature for name in targets.X86_64_V3_FEATURES}
    monkeypatch.setattr(llvm, "get_process_triple", lambda: "x86_64-unknown-linux-gnu")
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: features)

    cpu_names = [target.cpu_name for target in targets.list_supported_targets.__wrapped__()]

    assert cpu_names == (["generic"] if missing_feature else ["x86-64-v3", "generic"])


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("glasstree.kernels.compilation.sources._read_numba_version", lambda: "0.1"),
        ("llvmlite.__version__", "0.1"),
        ("llvmlite.binding.get_process_triple", lambda: "riscv64-unknown-linux-gnu"),
        ("sys.platform", "other"),
        ("sys.implementation.name", "other"),
    ],
)
def test_get_object_name_depends_on_environment(attribute, value, monkeypatch):
    arguments = "glasstree.kernels.prediction", targets.Target("generic", False)
    original_name = sources.get_object_name(*arguments)

    monkeypatch.setattr(attribute, value)

    assert sources.get_object_name(*arguments) != original_name


@pytest.mark.parametrize("module_name", sources.list_kernel_modules())
def test_find_dependencies_includes_origin_of_every_imported_name(module_name):
    import_module(module_name)
    dependencies = sources.find_dependencies(module_name)

    for dependency in dependencies & set(sys.modules):
        for value in vars(sys.modules[dependency]).values():
            origin = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
            assert not str(origin).startswith("glasstree") or origin in dependencies, dependency
