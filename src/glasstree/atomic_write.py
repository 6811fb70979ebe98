"""Atomic file output: a failed write leaves the destination unchanged."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from glasstree.errors import InputError
from glasstree.translation import translate


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces ``path`` if the block succeeds."""
    path = Path(path)
    with _convert_os_errors(path):
        if _is_stream(path):
            yield path
            return
        if (descriptor := _find_descriptor(path)) is not None:
            # Opening /dev/stdout by name would truncate the file that the shell opened for appending.
            with tempfile.TemporaryDirectory() as directory:
                temporary_path = Path(directory, path.name)
                yield temporary_path
                with (
                    temporary_path.open("rb") as source,
                    open(descriptor, "wb", closefd=False) as destination,
                ):
                    shutil.copyfileobj(source, destination)
            return
        with _create_temporary_file(path) as temporary_path:
            yield temporary_path
            with temporary_path.open("rb+") as file:
                os.fsync(file.fileno())
            temporary_path.replace(path.resolve())


def check_writable(path: Path) -> None:
    """Raise, before any work is done, the error that ``write_atomically(path)`` would raise."""
    with _convert_os_errors(path):
        if not _is_stream(path) and _find_descriptor(path) is None:
            with _create_temporary_file(path):
                pass


def _is_stream(path: Path) -> bool:
    return path.is_char_device() or path.is_fifo()


def _find_descriptor(path: Path) -> int | None:
    """Return the open file descriptor that ``path`` names or links to, as /dev/stdout and /dev/fd/3 do."""
    if not path.exists():  # Also true of a cycle of links.
        return None
    while path.parent.resolve() != Path("/dev/fd").resolve():
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return int(path.name) if path.name.isdecimal() else None


@contextmanager
def _create_temporary_file(path: Path) -> Iterator[Path]:
    """Yield an empty file beside ``path``, with the same permissions, and delete it afterwards."""
    destination = path.resolve()
    if destination.is_dir():
        raise InputError(
            translate("Cannot write {path}: it is a directory. Give the path of a file.", path=path)
        )
    if destination.exists() and not os.access(destination, os.W_OK):
        raise InputError(translate("Cannot write {path}: it is read-only. Choose another path.", path=path))
    temporary_path = destination.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        temporary_path.touch(exist_ok=False)
        if destination.exists():
            shutil.copymode(destination, temporary_path)
        yield temporary_path
    finally:
        temporary_path.unlink(missing_ok=True)


@contextmanager
def _convert_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            translate(
                "Cannot write {path}: {strerror}. Choose another path.",
                path=path,
                strerror=error.strerror or error,
            )
        ) from error
