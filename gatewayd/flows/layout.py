"""The column layout of a flow CSV, and the conversion of its lines to a table."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np

from gatewayd.flows.number_format import NumberFormat, detect_number_format
from gatewayd.flows.table import ColumnRole, Table, get_column_role, normalise_name
from gatewayd.logs.parsers.csv_layout import CSV_SEPARATORS

MIN_COLUMNS = 3
MISSING_VALUES = ("", "-", "?", "na", "n/a", "#n/a", "null", "none")
NON_FINITE_VALUES = ("nan", "inf", "infinity")
MAX_MAGNITUDE = 1e30  # above any real measurement; keeps float32 from overflowing


def is_total_row(line: str) -> bool:
    """Returns whether `line` is a spreadsheet's row of totals."""
    return line.lstrip('"')[:5].casefold() == "total"


def _is_mostly_text(cells: list[str]) -> bool:
    values = [value for cell in cells if (value := cell.strip().casefold()) not in MISSING_VALUES]
    text_count = sum(cell[0].isalpha() and cell not in NON_FINITE_VALUES for cell in values)
    return 2 * text_count >= len(values)


class FlowLayout:
    """Built from the header. Call `select_columns` before converting lines."""

    def __init__(self, separator: str, header: list[str]) -> None:
        self.separator = separator
        self.header = [name.strip() for name in header]
        self.keys = [normalise_name(name) for name in header]
        self._number_format = NumberFormat()
        self._numeric_indices: dict[str, int] = {}
        self._text_indices: dict[str, int] = {}

    @classmethod
    def from_header(cls, header: str, row: str) -> Self | None:
        """Returns a layout if `header` has only names and `row` has a number; else None."""
        layout = cls(max(CSV_SEPARATORS, key=header.count), [])
        names, cells = layout.split_cells(header), layout.split_cells(row)
        non_empty_names = [name for name in names if normalise_name(name)]
        if len(non_empty_names) < max(MIN_COLUMNS, len(names) / 2) or any(
            map(layout.is_number, non_empty_names)
        ):
            return None
        return cls(layout.separator, names) if any(map(layout.is_number, cells)) else None

    def split_cells(self, line: str) -> list[str]:
        try:
            return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True), [])
        except csv.Error:
            return []

    def parse_number(self, cell: str) -> float:
        if cell.strip().casefold() in MISSING_VALUES:
            return math.nan
        return self._number_format.parse(cell)

    def is_number(self, cell: str) -> bool:
        """Accepts any digit grouping and decimal separator."""
        try:
            return math.isfinite(float(re.sub(r"(?<=\d)[.,'\s](?=\d)", "", cell)))
        except ValueError:
            return False

    def infer_column_types(self, lines: Sequence[str]) -> dict[str, bool]:
        """Maps each column name to whether it is text. Duplicate columns are dropped."""
        rows = [row for row in map(self.split_cells, lines) if len(row) == len(self.keys)]
        column_is_text = {}
        for index, (name, key) in enumerate(zip(self.header, self.keys, strict=True)):
            # pandas appends .1 to a duplicate name.
            is_renamed_duplicate = name.endswith(".1") and name.removesuffix(".1") in self.header
            if key and self.keys.index(key) == index and not is_renamed_duplicate:
                # A port may be 80, 0x50 or a dash.
                is_mixed_type = get_column_role(name) is not ColumnRole.MEASUREMENT
                column_is_text[name] = is_mixed_type or _is_mostly_text(
                    [row[index] for row in rows]
                )
        return column_is_text

    def select_columns(self, column_is_text: Mapping[str, bool]) -> None:
        """Sets the columns to read."""
        indices = {name: self.keys.index(normalise_name(name)) for name in column_is_text}
        self._text_indices = {
            name: index for name, index in indices.items() if column_is_text[name]
        }
        self._numeric_indices = {
            name: index for name, index in indices.items() if not column_is_text[name]
        }

    def detect_number_format(self, lines: Sequence[str]) -> None:
        """Raises ValueError, with the cause, if the numbers in `lines` are ambiguous."""
        rows = [row for row in map(self.split_cells, lines) if len(row) == len(self.keys)]
        cells = [row[index] for row in rows for index in self._numeric_indices.values()]
        self._number_format = detect_number_format(cells, self.separator)

    def convert_lines(self, lines: list[str]) -> Table | None:
        """Fast path through NumPy's C parser. Returns None if any line is irregular."""
        separator_count = len(self.keys) - 1
        if any(line.count(self.separator) != separator_count or '"' in line for line in lines):
            return None
        if is_total_row(lines[-1]) or self._number_format.decimal_mark == ",":
            return None
        try:
            rows = np.loadtxt(
                lines,
                self._get_row_dtype(),
                delimiter=self.separator,
                usecols=[*self._numeric_indices.values(), *self._text_indices.values()],
                comments=None,
                ndmin=1,
            )
        except ValueError:
            return None
        return self._split_columns(rows)

    def convert_cells(self, cells: list[str]) -> tuple[list[float], list[str]]:
        """Returns the numeric and text values. Raises ValueError with the cause if invalid."""
        if len(cells) < len(self.keys) or any(cells[len(self.keys) :]):
            raise ValueError(f"it has {len(cells)} columns, and the header has {len(self.keys)}")
        numbers = []
        for name, index in self._numeric_indices.items():
            try:
                numbers.append(self.parse_number(cells[index]))
            except ValueError:
                raise ValueError(f"{name} is {cells[index][:30]!r}, not a plain number") from None
        return numbers, [cells[index] for index in self._text_indices.values()]

    def build_table(self, rows: list[tuple[list[float], list[str]]]) -> Table:
        return self._split_columns(np.array(rows, self._get_row_dtype()))

    def _get_row_dtype(self) -> np.dtype[np.void]:
        return np.dtype(
            [
                ("numbers", float, (len(self._numeric_indices),)),
                ("texts", object, (len(self._text_indices),)),
            ]
        )

    def _split_columns(self, rows: np.typing.NDArray[np.void]) -> Table:
        numbers = rows["numbers"].T.copy()
        numbers[np.abs(numbers) > MAX_MAGNITUDE] *= math.inf
        columns = [*numbers, *rows["texts"].T.copy()]
        return dict(zip([*self._numeric_indices, *self._text_indices], columns, strict=True))
