"""Reading of a file's bytes, with gzip decompression and transcoding to UTF-8."""

import codecs
import gzip
import io
import mmap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import webencodings

from glasstree.errors import InputError, describe_os_error
from glasstree.table.files import limits
from glasstree.table.files.options import format_option_hint
from glasstree.translation import translate

# Decoding a larger file into a buffer takes up to half as long as parsing it.
MIN_DIRECT_BYTES = 1 << 20

_GZIP_SIGNATURE = b"\x1f\x8b"
_STREAM_CHUNK_BYTES = 1 << 20


def read_chunks(path: Path, chunk_bytes: int | None) -> Iterator[bytes]:
    """Yield the file's content in chunks, decompressed if it is gzipped.

    If ``chunk_bytes`` is None, the content is to be held in memory, so the file's size is limited.
    The file is opened only once, so it may be a pipe.
    """
    try:
        with path.open("rb") as file:
            is_gzipped = file.peek(len(_GZIP_SIGNATURE)).startswith(_GZIP_SIGNATURE)
            stream = gzip.GzipFile(fileobj=file) if is_gzipped else file
            if chunk_bytes is None:
                file_bytes = _get_file_size(path)
                limits.check_size(path.name, file_bytes, file_bytes)
                chunk_bytes = _STREAM_CHUNK_BYTES
            can_look_ahead = not is_gzipped and path.is_file()
            while chunk := stream.read(
                _extend_to_line_end(file, chunk_bytes) if can_look_ahead else chunk_bytes
            ):
                yield chunk
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(
            translate(
                "{name} is a corrupt gzip file ({error}). Download it again.", name=path.name, error=error
            )
        ) from error
    except OSError as error:
        raise InputError(
            translate(
                "Cannot read {path}: {error}. Check the path.", path=path, error=describe_os_error(error)
            )
        ) from error


def _extend_to_line_end(file: BinaryIO, byte_count: int) -> int:
    """Return ``byte_count`` plus the rest of the line there, so that no CSV row spans two chunks."""
    position = file.tell()
    file.seek(byte_count, io.SEEK_CUR)
    byte_count += len(file.readline(byte_count))
    file.seek(position)
    return byte_count


def _get_file_size(path: Path) -> int:
    """Return the size of a regular file in bytes, or 0 for a pipe."""
    return path.stat().st_size if path.is_file() else 0


def is_seekable(path: Path) -> bool:
    """Return whether the content is stored at ``path`` as it is, so neither in a pipe nor gzipped."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_GZIP_SIGNATURE)) != _GZIP_SIGNATURE


def can_parse_directly(path: Path, encoding: str, raw_chunk: bytes, utf8_chunk: bytes) -> bool:
    """Return whether ``path`` is a large file that is stored as UTF-8, which the CSV parsers validate.

    The chunks are the first before and after ``transcode_to_utf8``, which removes a byte-order mark.
    """
    return (
        _get_file_size(path) >= MIN_DIRECT_BYTES
        and codecs.lookup(encoding).name == "utf-8"
        and bool(utf8_chunk)
        and raw_chunk.startswith(utf8_chunk)
        and is_seekable(path)
    )


def map_file(path: Path) -> mmap.mmap | None:
    """Map a file into memory, or return None if its file system cannot."""
    with path.open("rb") as file, suppress(OSError):
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return None


def transcode_to_utf8(chunks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """Yield ``chunks`` as UTF-8, or raise UnicodeError. A byte-order mark overrides ``encoding``."""
    try:
        "a".encode(encoding)  # Unlike codecs.lookup, this also rejects non-text codecs such as hex.
    except LookupError, UnicodeError:  # The codec named "undefined" raises the latter.
        raise InputError(
            translate(
                "Unknown encoding {encoding!r}. Give {option} the name of a Python codec, such as utf-8, "
                "gb18030 or cp1252.",
                encoding=encoding,
                option=format_option_hint("encoding"),
            )
        ) from None
    codec = webencodings.Encoding(encoding, codecs.lookup(encoding))
    texts, _ = webencodings.iter_decode(chunks, codec, errors="strict")
    yield from map(str.encode, texts)


@contextmanager
def report_decoding_errors(source_name: str, encoding: str) -> Iterator[None]:
    """Convert a UnicodeError in the block to InputError."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            translate(
                "{source_name} is not {encoding} text. Save it as UTF-8, or set its encoding with "
                "{option}: often gb18030 for Chinese, windows-1252 for Western European.",
                source_name=source_name,
                encoding=encoding,
                option=format_option_hint("encoding"),
            )
        ) from error


def read_all_chunks(chunks: Iterator[bytes], path: Path) -> bytes:
    """Concatenate the ``chunks`` of the file at ``path``. Raises InputError once they exceed a size limit."""
    file_bytes = _get_file_size(path) or limits.MAX_BYTES
    buffer = io.BytesIO(next(chunks, b""))  # A single chunk is never copied.
    limits.check_size(path.name, buffer.seek(0, io.SEEK_END), file_bytes)
    for chunk in chunks:
        buffer.write(chunk)
        limits.check_size(path.name, buffer.tell(), file_bytes)
    return buffer.getvalue()
