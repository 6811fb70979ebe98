"""Entry point for ``python -m glasstree``."""

from glasstree.cli import main

if __name__ == "__main__":
    main()
