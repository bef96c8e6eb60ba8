"""Runs the command line, as ``python -m omixture``."""

from omixture.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
