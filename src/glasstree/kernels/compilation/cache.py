"""Read and write object files. Each starts with a digest of its name and its machine code."""

import hashlib
import os
import stat
from contextlib import suppress
from pathlib import Path

from glasstree.kernels.compilation.sources import KERNELS_DIRECTORY

SHIPPED_DIRECTORY = KERNELS_DIRECTORY / "compiled"  # Exists only in a wheel.
MAX_CACHED_VERSIONS = 32  # Of one module. Every edit of a kernel adds one.
_DIGEST_SIZE = hashlib.sha256().digest_size


def read_object(object_name: str) -> bytes | None:
    """Return the machine code from the installation or else a cache, or None if there is no intact copy."""
    # Whoever can replace a shipped file can replace the modules beside it, so its owner is not checked.
    with suppress(OSError):
        if object_code := _verify_digest(object_name, (SHIPPED_DIRECTORY / object_name).read_bytes()):
            return object_code
    for directory in _list_cache_directories():
        with suppress(OSError):
            if not _is_trusted(directory.stat()):
                continue
            with (directory / object_name).open("rb") as file:
                is_trusted = _is_trusted(os.fstat(file.fileno()))
                if is_trusted and (object_code := _verify_digest(object_name, file.read())):
                    return object_code
    return None


def write_object(directory: Path, object_name: str, object_code: bytes) -> None:
    """Replace the file atomically, so that another process reads all of it or none."""
    temporary_path = directory / f"{object_name}.{os.urandom(8).hex()}.tmp"
    try:
        with open(temporary_path, "xb", opener=lambda path, flags: os.open(path, flags, 0o644)) as file:
            file.write(_compute_digest(object_name, object_code) + object_code)
        temporary_path.replace(directory / object_name)
    finally:
        temporary_path.unlink(missing_ok=True)


def delete_old_versions(directory: Path, object_name: str) -> None:
    """Keep only the newest object files of the module that ``object_name`` belongs to."""
    paths = directory.glob(f"{object_name.partition('-')[0]}-*.bin")
    for path in sorted(paths, key=lambda path: path.stat().st_mtime)[:-MAX_CACHED_VERSIONS]:
        path.unlink()
        get_lock_path(directory, path.name).unlink(missing_ok=True)


def get_lock_path(directory: Path, object_name: str) -> Path:
    return directory / f"{object_name}.lock"


def create_cache_directory() -> Path | None:
    """Return the first cache directory that this user, and no other, can write; None if there is none."""
    for directory in _list_cache_directories():
        with suppress(OSError):
            directory.mkdir(0o755, parents=True, exist_ok=True)
            if _is_trusted(directory.stat()) and os.access(directory, os.W_OK):
                return directory
    return None


def _list_cache_directories() -> list[Path]:
    from platformdirs import user_cache_path

    directories = [KERNELS_DIRECTORY / "__pycache__" / "glasstree"]
    if configured_directory := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(configured_directory, "glasstree"), *directories]
    with suppress(RuntimeError):  # The user has no home directory.
        if (user_directory := user_cache_path("glasstree", appauthor=False)).is_absolute():
            directories.insert(0, user_directory)
    return directories


def _is_trusted(status: os.stat_result) -> bool:
    """Return whether only this user and root can modify a file. Windows has no such permission bits."""
    if os.name == "nt":
        return True
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _compute_digest(object_name: str, object_code: bytes) -> bytes:
    return hashlib.sha256(object_name.encode() + object_code).digest()


def _verify_digest(object_name: str, content: bytes) -> bytes | None:
    """Return the machine code in a file's ``content``, or None if the file is damaged."""
    digest, object_code = content[:_DIGEST_SIZE], content[_DIGEST_SIZE:]
    return object_code if digest == _compute_digest(object_name, object_code) else None
