"""Command output. Results go to standard output or a file; messages and errors go to standard error."""

import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from glasstree.atomic_write import check_writable, write_atomically
from glasstree.errors import GlasstreeError, InputError
from glasstree.formatting import escape_control_characters
from glasstree.translation import translate

if TYPE_CHECKING:
    from glasstree.model.model import Model
    from glasstree.table.adapters import ColumnLike, RecordLike, TableLike

EXIT_BROKEN_PIPE = 141  # 128 plus SIGPIPE, as a shell reports it.

# The formats that Matplotlib writes, listed here because importing it is slow.
IMAGE_SUFFIXES = (
    *(".svg", ".png", ".pdf", ".eps", ".ps", ".svgz", ".pgf"),
    *(".tif", ".tiff", ".jpg", ".jpeg", ".webp", ".avif", ".gif", ".raw", ".rgba"),
)
PLOT_SUFFIXES = (*IMAGE_SUFFIXES, ".html", ".dot")
MAX_LEAVES_IN_IMAGE = 32


def print_message(*lines: str) -> None:
    """Print ``lines`` to standard error. Control characters, which may come from the data, are escaped."""
    if sys.stderr:
        with suppress(OSError):  # A closed standard error must not abort the command.
            for line in lines:
                print(escape_control_characters(line), file=sys.stderr, flush=True)


def print_error(error: GlasstreeError | MemoryError) -> None:
    if isinstance(error, MemoryError):
        print_message(
            translate("Error: There is not enough memory. Use fewer rows or columns, or a larger machine.")
        )
    else:
        print_message(translate("Error: {error}", error=error))


def print_result(result: object) -> None:
    """Print a human-readable result to standard output, in the locale's encoding."""
    with _handle_stdout_errors():
        print(str(result).rstrip("\n"), flush=True)


def write_output(content: str | bytes | Iterable[bytes], output_path: Path | None) -> None:
    """Write machine-readable ``content`` atomically to ``output_path``, or to standard output if it is None.

    Text is encoded as UTF-8 in every locale.
    """
    if isinstance(content, str):
        content = content.encode()
    chunks = [content] if isinstance(content, bytes) else content
    if output_path is None:
        with _handle_stdout_errors():
            sys.stdout.buffer.writelines(chunks)
            sys.stdout.buffer.flush()
    else:
        with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
            file.writelines(chunks)


def check_output_paths(*output_paths: Path | None, input_paths: Iterable[Path | None]) -> None:
    """Raise ``InputError`` if an output is not writable, or is the same file as an input or another output.

    Commands call this before they start any work. None entries are skipped.
    """
    used_paths = [path for path in input_paths if path]
    for output_path in filter(None, output_paths):
        check_writable(output_path)
        for used_path in used_paths:
            if _would_overwrite(output_path, used_path):
                raise InputError(
                    translate(
                        "Writing {output_path} would overwrite {used_path}, which this command uses. Choose "
                        "another path.",
                        output_path=output_path,
                        used_path=used_path,
                    )
                )
        used_paths.append(output_path)


def validate_suffix(output_path: Path, allowed_suffixes: Collection[str]) -> str:
    """Return the lower-case suffix of ``output_path``, which must be one of ``allowed_suffixes``."""
    suffix = output_path.suffix.lower()
    if suffix not in allowed_suffixes:
        raise InputError(
            translate(
                "Cannot infer the output format from the file name {name!r}. Use one of the extensions "
                "{allowed_suffixes}.",
                name=output_path.name,
                allowed_suffixes=", ".join(allowed_suffixes),
            )
        )
    return suffix


def compute_collapse_depth(model: Model, max_leaf_count: int) -> int | None:
    """Return the greatest depth, at least 1, that shows at most ``max_leaf_count`` leaves.

    Return None if the entire tree is within that limit.
    """
    if model.tree.leaf_count <= max_leaf_count:
        return None
    from glasstree.views.plot.scene import find_max_depth

    return max(find_max_depth(model.tree, max_leaf_count), 1)


def write_tree_plot(
    model: Model,
    output_path: Path,
    max_depth: int | None,
    *,
    X: TableLike | None = None,
    y: ColumnLike | None = None,
    record: RecordLike | None = None,
    dpi: float | None = None,
    **plot_options: Any,
) -> None:
    """Plot the tree in the format that the suffix of ``output_path`` names.

    Parameters
    ----------
    max_depth : int or None
        Collapse the nodes below this depth. If None, an image is collapsed to ``MAX_LEAVES_IN_IMAGE`` leaves.
    X, y : optional
        Rows to show as a histogram at each split. Only images use them.
    record : optional
        A row whose decision path is highlighted.
    dpi, **plot_options : optional
        See ``plot_tree``.
    """
    suffix = validate_suffix(output_path, PLOT_SUFFIXES)
    if suffix in IMAGE_SUFFIXES and max_depth is None:
        max_depth = compute_collapse_depth(model, MAX_LEAVES_IN_IMAGE)
        if max_depth is not None:
            print_message(
                translate(
                    "Collapsed the tree below depth {max_depth}. To see more, use --max-depth or write an "
                    ".html file.",
                    max_depth=max_depth,
                )
            )
    match suffix:
        case ".svg":
            from glasstree.views.plot.svg import export_svg

            write_output(
                export_svg(model, X, y, max_depth=max_depth, record=record, **plot_options), output_path
            )
        case ".html":
            from glasstree.views.explorer.page import export_html

            write_output(export_html(model, max_depth=max_depth, record=record, **plot_options), output_path)
        case ".dot":
            from glasstree.views.plot.graphviz import export_graphviz

            write_output(
                export_graphviz(model, max_depth=max_depth, record=record, **plot_options), output_path
            )
        case _:
            from glasstree.views.plot.matplotlib_backend import plot_tree

            plot_tree(
                model, X, y, path=output_path, max_depth=max_depth, record=record, dpi=dpi, **plot_options
            )


def _would_overwrite(output_path: Path, other_path: Path) -> bool:
    if output_path.is_file() and other_path.is_file() and output_path.samefile(other_path):
        return True  # Covers hard links, which resolve to different paths.
    # Writing to a character device, such as a terminal, destroys nothing.
    return output_path.resolve() == other_path.resolve() and not output_path.is_char_device()


@contextmanager
def _handle_stdout_errors() -> Iterator[None]:
    """Exit silently on a broken pipe, and convert any other write error to ``InputError``."""
    if not sys.stdout:
        raise InputError(translate("Standard output is closed. Open it, or use --out."))
    try:
        yield
    except BrokenPipeError:  # Normal when the output is piped to a program such as head.
        sys.exit(EXIT_BROKEN_PIPE)
    except OSError as error:
        raise InputError(
            translate("Cannot write to standard output: {strerror}.", strerror=error.strerror or error)
        ) from error
