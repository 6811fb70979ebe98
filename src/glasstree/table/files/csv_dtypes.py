"""Selection of the CSV columns that Polars parses as numbers, which is faster than converting their text.

A sample only proposes the types. If any cell contradicts them, the block is parsed again with fewer.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import zip_longest

from glasstree.table.column_format import MISSING_TOKENS
from glasstree.table.files.csv_blocks import CsvBlock
from glasstree.table.files.header import Header
from glasstree.table.files.numbers import are_plain_integers, are_unambiguous_floats
from glasstree.table.files.raw_table import NumberSyntax, ReadContext

_SPREAD_SAMPLE_ROW_COUNT = 16
# Searching this many bytes for leading zeros takes as long as converting one cell from text.
_MAX_SEARCHED_BYTES_PER_CELL = 50
_SWAP_SEPARATORS_TABLE = str.maketrans(".,", ",.")

PLAIN_FLOATS = NumberSyntax(is_integer=False)

type NumericColumnFilter = Callable[[str], bool]
"""Returns whether the column with a given name may be parsed as numbers, which discards its original text."""


def find_numeric_columns(
    header: Header, delimiter: str, context: ReadContext, can_parse_as_number: NumericColumnFilter
) -> dict[str, NumberSyntax]:
    """Return the columns whose first rows hold only unformatted numbers, and at most one missing token."""
    syntax_by_name = {}
    for name, cells in zip(header.names, zip_longest(*header.sample_rows, fillvalue=""), strict=False):
        syntax = _infer_syntax(cells, delimiter, context)
        # A repetition of the header is recognized only if the name fails to parse.
        has_numeric_name = name.strip("+-.,eE0123456789") == "" or name in MISSING_TOKENS
        if syntax and (syntax == PLAIN_FLOATS or not has_numeric_name) and can_parse_as_number(name):
            syntax_by_name[name] = syntax
    # The first column's text tells a row of tokens from an empty row.
    if header.names and (syntax := syntax_by_name.get(header.names[0])) and syntax.missing_token:
        del syntax_by_name[header.names[0]]
    # Polars takes one decimal separator for all columns.
    if any(not (syntax.is_integer or syntax.decimal_comma_example) for syntax in syntax_by_name.values()):
        return {name: syntax for name, syntax in syntax_by_name.items() if not syntax.decimal_comma_example}
    return syntax_by_name


def _infer_syntax(cells: Sequence[str], delimiter: str, context: ReadContext) -> NumberSyntax | None:
    first_cell = next(filter(None, cells), "")
    if first_cell[:1].isalpha() and first_cell not in MISSING_TOKENS:
        return None
    token = next(filter(MISSING_TOKENS.__contains__, cells), None)
    cells = [cell for cell in cells if cell != token] if token else cells
    decimal = context.options.decimal
    if are_plain_integers(cells):
        return NumberSyntax(is_integer=True, missing_token=token)
    if decimal != "," and are_unambiguous_floats(cells):
        return NumberSyntax(is_integer=False, missing_token=token)
    swapped_cells = "\n".join(cells).translate(_SWAP_SEPARATORS_TABLE).split("\n") if delimiter != "," else ()
    if decimal != "." and are_unambiguous_floats(swapped_cells):
        example = next(cell for cell in cells if "," in cell)
        return NumberSyntax(is_integer=False, missing_token=token, decimal_comma_example=example)
    return None


def propose_numeric_columns(
    syntax_by_name: dict[str, NumberSyntax],
    block: CsvBlock,
    header: Header,
    delimiter: str,
    context: ReadContext,
) -> Iterator[dict[str, NumberSyntax]]:
    """Yield the columns to parse as numbers in each attempt at ``block``: fewer each time, finally none."""
    plain_floats = {name: syntax for name, syntax in syntax_by_name.items() if syntax == PLAIN_FLOATS}
    other_cell_count = (len(syntax_by_name) - len(plain_floats)) * (block.last_line - block.first_line + 1)
    is_worthwhile = len(block.data) < _MAX_SEARCHED_BYTES_PER_CELL * other_cell_count
    # Only a cell's text shows whether it is a code such as 007, or equals a missing-value code.
    if is_worthwhile and not (context.has_missing_codes or block.may_have_leading_zeros(delimiter)):
        # A failed attempt is slow, and a column of sorted data often has fractions only further down.
        rows = block.sample_rows(delimiter, _SPREAD_SAMPLE_ROW_COUNT)
        complete_rows = (row for row in rows if len(row) == len(header.names))
        mixed_names = {
            name
            for name, cells in zip(header.names, zip(*complete_rows, strict=True), strict=False)
            if (syntax := syntax_by_name.get(name)) and syntax.is_integer
            if not are_plain_integers(["0", *(cell for cell in cells if cell != syntax.missing_token)])
        }
        if len(syntax_by_name) - len(mixed_names) > len(plain_floats):
            yield {name: syntax for name, syntax in syntax_by_name.items() if name not in mixed_names}
    if plain_floats:
        yield plain_floats
    yield {}
