"""Prints a command's result as tables or JSON, and its notes on standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import click

from gatewayd.logs.outputs import open_output
from gatewayd.logs.source import STANDARD_STREAM

COLUMN_GAP_CELLS = 3  # what rich's box style puts between columns
MAX_WRAPPED_CELLS = 28  # in a narrow terminal, longer text wraps

type Cell = str | int | float | None

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")


def print_text(text: str) -> None:
    """Raises OSError unless all of `text` reaches standard output.

    `sys.stdout` ignores a short write if unbuffered, and otherwise fails again at exit.
    """
    sys.stdout.flush()
    with open_output(STANDARD_STREAM) as stream:
        stream.write(text.encode(sys.stdout.encoding, "replace"))


def print_line(line: str) -> None:
    print_text(f"{line}\n")


def print_json(document: object) -> None:
    """Takes dicts, lists, dataclasses and msgspec structs. NaN becomes null."""
    import msgspec

    with open_output(STANDARD_STREAM) as stream:  # UTF-8, whatever the locale
        stream.write(msgspec.json.format(msgspec.json.encode(document)) + b"\n")


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Cell]], title: str = "") -> None:
    """Right-aligns numbers and prints None as a dash. Cells are never parsed as markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = list(rows)
    texts = [[_format_cell(cell) for cell in row] for row in (columns, *cells)]
    # In a pipe or file each row stays on one line, for grep.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    widths = _compute_widths(texts, console.width)
    console.begin_capture()
    if title:
        console.print(Text(_format_cell(title), style="bold"))
    for indices in _split_columns(widths, console.width):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for index in indices:
            is_numeric = all(not isinstance(row[index], str) for row in cells)
            table.add_column(
                Text(texts[0][index]),
                justify="right" if is_numeric else "left",
                overflow="fold",
                max_width=widths[index],
            )
        for row in texts[1:]:
            table.add_row(*(Text(row[index]) for index in indices))
        console.print(table)
        console.print()
    print_text(console.end_capture())


def _compute_widths(texts: list[list[str]], max_width: int) -> list[int]:
    """If the table exceeds `max_width`, headings and long cells wrap at word boundaries."""
    from rich.cells import cell_len

    columns = list(zip(*texts, strict=True))
    full_widths = [max(map(cell_len, column)) for column in columns]
    if _fits_width(full_widths, max_width):
        return full_widths
    longest_words = (max(map(cell_len, " ".join(column).split(" "))) for column in columns)
    longest_cells = (max(map(cell_len, column[1:]), default=0) for column in columns)
    return [
        max(word, min(cell, MAX_WRAPPED_CELLS))
        for word, cell in zip(longest_words, longest_cells, strict=True)
    ]


def _split_columns(widths: list[int], max_width: int) -> list[list[int]]:
    """Splits the column indices into tables that fit. Each table repeats the first column."""
    blocks = [[0]]
    for index in range(1, len(widths)):
        if len(blocks[-1]) > 1 and not _fits_width(
            [widths[column] for column in (*blocks[-1], index)], max_width
        ):
            blocks.append([0])
        blocks[-1].append(index)
    return blocks


def _fits_width(widths: list[int], max_width: int) -> bool:
    return sum(widths) + COLUMN_GAP_CELLS * (len(widths) - 1) <= max_width


def print_rows(rows: Sequence[Any], title: str = "") -> None:
    """Prints dataclass instances as a table, with the field names as headings."""
    from dataclasses import asdict

    print_records([asdict(row) for row in rows], title)


def print_records(records: Sequence[dict[str, Any]], title: str = "") -> None:
    if records:
        columns = [name.replace("_", " ") for name in records[0]]
        print_table(columns, (list(record.values()) for record in records), title)


def print_notes(notes: Iterable[str]) -> None:
    for note in notes:
        click.echo(f"gatewayd: {_format_cell(note)}", err=True)


def _format_cell(cell: Cell) -> str:
    if cell is None:
        return "-"
    if isinstance(cell, str):
        # A name from a user's file must not reach the terminal as an escape sequence.
        return "".join(
            character if character.isprintable() else repr(character)[1:-1] for character in cell
        )
    return f"{cell:,.0f}" if abs(cell) >= 1000 else f"{cell:.4g}"
