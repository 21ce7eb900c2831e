"""Markdown tables in the format of docs/benchmarks.md."""

from collections.abc import Iterable, Sequence
from typing import Any


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Print a table in which every column but the first is right-aligned."""
    for row in (header, ["---", *["---:"] * (len(header) - 1)], *rows):
        print("|", " | ".join(map(str, row)), "|")
    print()
