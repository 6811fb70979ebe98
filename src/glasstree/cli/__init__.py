"""The command line. Each command validates its options, calls the library and prints the result.

Three conventions hold in this package:

- A module imports NumPy, Polars, Numba and whatever depends on them inside its functions, never at the top.
  ``glasstree --help`` imports every command's module, and a command must load only what it uses.
- Every flag is spelled out as the first argument of ``typer.Option``, so that renaming a parameter cannot
  change the command line.
- A command function's docstring is its ``--help`` text.
"""

from glasstree.cli.app import main

__all__ = ["main"]
