"""Tables of text, whose numbers remember their values."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

_HEADING = 22


class Table(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]
    note: str = ""


class Number(str):
    """A rounded number, as a table shows it.

    Attributes:
        value: What was rounded.
        error: What follows the ±, if anything does.
        best: Whether no rival in its column does better.
    """

    value: float
    error: float | None = None
    best: bool = False


def number(value: float | None, style: str = "", error: float | None = None) -> str:
    """A `Number` with two decimals or three digits, unless `style` is given; a dash for None."""
    if value is None:
        return "-"
    text = format(value, style or (".2f" if abs(value) >= 1 else ".3g"))
    if error is not None:
        two_digits = float(f"{round(error, 12):.2g}")
        text += f" ± {two_digits:g}"
    cell = Number(text)
    cell.value, cell.error = value, error
    return cell


def with_error(summary: Mapping[str, Any] | None) -> str:
    return number(summary["mean"], error=summary.get("standard_error")) if summary else "-"


def mark_best(rivals: Sequence[list[str]], directions: Sequence[int]) -> None:
    """Marks the best of each column after the first: the least for -1, the most for 1."""
    for column, direction in enumerate(directions, 1):
        cells = [cell for row in rivals if isinstance(cell := row[column], Number)]
        scores = [direction * cell.value for cell in cells]
        for cell, score in zip(cells, scores, strict=True):
            cell.best = min(scores) < score == max(scores)


def as_text(table: Table) -> str:
    """Long headings wrap."""
    columns = []
    for head, *cells in zip(table.header, *table.rows, strict=True):
        columns.append([*textwrap.wrap(head, max([_HEADING, *map(len, cells)])), *cells])
    height, widths = max(map(len, columns)), [max(map(len, column)) for column in columns]
    rows = zip(*([""] * (height - len(column)) + column for column in columns), strict=True)
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join([*lines, table.note])
