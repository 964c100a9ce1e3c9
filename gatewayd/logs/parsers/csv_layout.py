"""Detects a CSV log's columns and notation, and spreadsheet corruption, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import takewhile
from string import ascii_lowercase
from typing import Final

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MICROSECOND, SECOND
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.options import NANOSECONDS_BY_UNIT, ReadOptions
from gatewayd.logs.parsers.csv_columns import (
    BYTE_COLUMNS,
    ID_COLUMN,
    IGNORED_COLUMN,
    LABEL_COLUMN,
    LENGTH_COLUMN,
    PAYLOAD_COLUMN,
    TIME_COLUMN,
    ColumnMap,
    apply_column_map,
    find_column,
    get_declared_time_unit,
    get_role,
    normalise_name,
    parse_column_map,
)
from gatewayd.logs.parsers.notation import (
    Payloads,
    detect_csv_bases,
    detect_time_unit,
    has_single_digit_bytes,
)
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.timestamps import DAY
from gatewayd.logs.validation import BadLineError, is_fd_length_code

type Rows = list[list[str]]

REIMPORT_HINT: Final = "use the original file, or import every column as text"
CSV_SEPARATORS: Final = ",;\t|"

_MAX_TITLE_LINES: Final = 50  # above a header that `--columns` refers to
_ID_NAME_PATTERN: Final = re.compile(rb"id|addr", re.IGNORECASE)
_HEADERLESS_ROW_PATTERN: Final = re.compile(
    r"-?\d[\d.,:eE+ \xa0TZ/-]*\n(0x)?[\dA-F.,+]+\n\d\d?(\.0)?(\n|$)", re.IGNORECASE
)
_BYTE_PATTERN: Final = re.compile(r"(0x)?[\da-f]{1,2}|\d{1,3}(\.0)?", re.IGNORECASE)
_BYTE_SEPARATORS: Final = re.compile(r"[\s:\[\]-]+|,(?!\d+E\+)")
_NUMERIC_PAYLOAD_PATTERN: Final = re.compile(
    r"\d([.,]\d+)?E\+\d+|\d(\d\d)+", re.IGNORECASE
)  # exponent or odd length


@dataclass
class CsvLayout:
    separator: str
    roles: list[int]  # a run of byte columns has one entry
    preamble: list[bytes]  # title lines and the header
    names: list[str]  # the header's normalised names, for each entry of `roles`
    byte_column_count: int = 64
    time_unit_ns: int = SECOND
    period_ns: int = 0
    id_base: int = 16
    byte_base: int = 16
    zeros_stripped: bool = False  # a byte may have one digit
    ids_vary_in_width: bool = False  # if so, eight digits mark an extended ID

    def get_name(self, role: int) -> str:
        return self.names[self.roles.index(role)] if self.names else ""


def detect_layout(
    lines: list[bytes], options: ReadOptions, diagnostics: ReadDiagnostics
) -> CsvLayout | None:
    texts = [line.decode(errors="replace")[:4096] for line in lines]
    tables = {
        separator: [_split_cells(text, separator) for text in texts] for separator in CSV_SEPARATORS
    }
    layout: CsvLayout | None
    if options.columns:
        layout = _apply_columns(parse_column_map(options.columns), tables, lines, diagnostics)
    elif not (layout := _detect_columns(tables, lines, diagnostics)):
        return None
    # A comment or a repeated header would distort the notation.
    body = [
        row
        for line, row in zip(lines, tables[layout.separator], strict=True)
        if any(row) and line not in layout.preamble and not line.startswith(b"#")
    ]
    _analyse_numbers(layout, body, options, diagnostics)
    _analyse_timestamps(layout, body, options, diagnostics)
    return layout


def _split_cells(text: str, separator: str) -> list[str]:
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _detect_columns(
    tables: dict[str, Rows], lines: list[bytes], diagnostics: ReadDiagnostics
) -> CsvLayout | None:
    candidates = [index for index, line in enumerate(lines) if _ID_NAME_PATTERN.search(line)]
    for separator, rows in tables.items():
        for index in candidates:
            names = list(map(normalise_name, rows[index]))
            roles = list(map(get_role, names))
            if _has_required_roles(roles):
                _check_byte_columns(names, diagnostics)
                return _build_layout(separator, roles, lines[: index + 1], names)
    for separator, rows in tables.items():
        if layout := _detect_from_rows(separator, rows, lines):
            return layout
    return None


def _apply_columns(
    column_map: ColumnMap, tables: dict[str, Rows], lines: list[bytes], diagnostics: ReadDiagnostics
) -> CsvLayout:
    # Commas are counted last, because a payload or a decimal number may hold some.
    widths = {
        separator: sorted(map(len, rows))[len(rows) // 2] for separator, rows in tables.items()
    }
    separator = max(widths, key=lambda separator: (widths[separator] > 1, separator != ","))
    rows = tables[separator]
    width = max(map(len, rows))
    title_count = len(list(takewhile(_is_title, rows[:_MAX_TITLE_LINES])))
    problem = ""
    for header in [*reversed(rows[:title_count]), []]:
        names = [*map(normalise_name, header), *[""] * (width - len(header))]
        try:
            is_data_split = PAYLOAD_COLUMN in column_map and _are_single_bytes(
                rows[title_count:], find_column(column_map[PAYLOAD_COLUMN][0], names)
            )
            roles = apply_column_map(column_map, names, is_data_split)
        except LookupError as error:
            problem = problem or f"it has no column {error.args[0]!r}"
            continue
        if _has_required_roles(roles):
            return _build_layout(separator, roles, lines[:title_count], names)
        problem = problem or "it needs id=COLUMN and data=COLUMN"
    first_row = separator.join(rows[max(title_count - 1, 0)])[:100]
    raise UserError(f"{diagnostics.name} does not fit --columns: {problem}; it has {first_row!r}")


def _has_required_roles(roles: list[int]) -> bool:
    return ID_COLUMN in roles and (PAYLOAD_COLUMN in roles or BYTE_COLUMNS in roles)


def _build_layout(
    separator: str, column_roles: list[int], preamble: list[bytes], names: list[str]
) -> CsvLayout:
    layout = CsvLayout(separator, [], preamble, [])
    for role, name in zip(column_roles, names, strict=True):
        if role != BYTE_COLUMNS or BYTE_COLUMNS not in layout.roles:
            # A lone data column beside byte columns would read the payload twice.
            is_redundant = role == PAYLOAD_COLUMN and BYTE_COLUMNS in column_roles
            layout.roles.append(IGNORED_COLUMN if role in layout.roles or is_redundant else role)
            layout.names.append(name)
    if BYTE_COLUMNS in layout.roles[:-1]:
        layout.byte_column_count = column_roles.count(BYTE_COLUMNS)
    return layout


def _detect_from_rows(separator: str, rows: Rows, lines: list[bytes]) -> CsvLayout | None:
    """Detects HCRL's headerless layout: time, ID, length, payload, and an optional R or T."""
    empty_column_count = min(
        (next(index for index, cell in enumerate(row) if cell) for row in rows if any(row)),
        default=0,
    )
    titles = list(takewhile(_is_title, rows))
    rows = [row[empty_column_count:] for row in rows if _is_frame(row[empty_column_count:])]
    if not rows:
        return None
    has_payload_column = not _are_single_bytes(rows, 3)
    has_header = any(sum(map(bool, title)) > 3 for title in titles)
    # The third column of an unknown layout may be a bus number, which would cut the payloads.
    if (has_payload_column or has_header) and 2 * sum(map(_has_stated_length, rows)) <= len(rows):
        return None
    roles = [
        *[IGNORED_COLUMN] * empty_column_count,
        TIME_COLUMN,
        ID_COLUMN,
        LENGTH_COLUMN,
        PAYLOAD_COLUMN if has_payload_column else BYTE_COLUMNS,
    ]
    if sum("".join(row)[-1] in "RTrt" for row in rows) > len(rows) / 2:
        roles.append(LABEL_COLUMN)
    return CsvLayout(separator, roles, lines[: len(titles)], [])


def _is_title(row: list[str]) -> bool:
    return not any(cell[:1].isdigit() for cell in row)


def _is_frame(row: list[str]) -> bool:
    """A flow CSV may also begin with three numbers, but its later cells are longer."""
    return bool(_HEADERLESS_ROW_PATTERN.match("\n".join(row))) and all(
        len(cell) <= len("0xFF") or _BYTE_PATTERN.fullmatch(cell) for cell in row[4:]
    )


def _are_single_bytes(rows: Rows, index: int) -> bool:
    cells = [row[index] for row in rows if index < len(row) and row[index] not in "RTrt"]
    return 2 * sum(bool(_BYTE_PATTERN.fullmatch(cell)) for cell in cells) >= len(cells)


def _has_stated_length(row: list[str]) -> bool:
    length, cells = int(float(row[2])), " ".join(row[3:]).rstrip("RTrt ").split()
    byte_count = len(cells) if len(cells) != 1 else (len(cells[0].removeprefix("0x")) + 1) // 2
    return length == byte_count or is_fd_length_code(length, byte_count)


def _get_column(layout: CsvLayout, role: int, rows: Rows) -> list[str]:
    """Returns one cell for each row, which is empty if the row is too short."""
    index = layout.roles.index(role)
    index += layout.byte_column_count - 1 if BYTE_COLUMNS in layout.roles[:index] else 0
    return [row[index] if index < len(row) else "" for row in rows]


def _check_byte_columns(names: list[str], diagnostics: ReadDiagnostics) -> None:
    offsets = {
        index - int(name.lstrip(ascii_lowercase))
        for index, name in enumerate(names)
        if get_role(name) == BYTE_COLUMNS
    }
    if len(offsets) > 1:
        raise UserError(f"{diagnostics.name}: put the byte columns side by side, in their order")


def _analyse_timestamps(
    layout: CsvLayout, rows: Rows, options: ReadOptions, diagnostics: ReadDiagnostics
) -> None:
    if TIME_COLUMN not in layout.roles:
        return
    cells = _get_column(layout, TIME_COLUMN, rows)
    fraction_count = sum(bool(re.fullmatch(r"-?\d+[.,]\d\d+", cell)) for cell in cells)
    is_savvycan = {"timestamp", "extended", "bus", "len"} <= set(layout.names)
    if 2 * sum(":" in cell for cell in cells) > len(cells):
        layout.period_ns = DAY if any(re.match(r"\d+:", cell) for cell in cells) else 0
    elif unit := options.time_unit or get_declared_time_unit(layout.get_name(TIME_COLUMN)):
        layout.time_unit_ns = NANOSECONDS_BY_UNIT[unit]
    elif is_savvycan:
        layout.time_unit_ns = MICROSECOND if 2 * fraction_count <= len(cells) else SECOND
    else:
        ids = _get_column(layout, ID_COLUMN, rows)
        layout.time_unit_ns = detect_time_unit(ids, cells, diagnostics)
    invalid_cells = [cell for cell in cells if not _is_timestamp(cell, layout.time_unit_ns)]
    if 2 * len(invalid_cells) > len(cells):
        layout.roles[layout.roles.index(TIME_COLUMN)] = IGNORED_COLUMN
        layout.period_ns = 0
        diagnostics.add_warning(
            f"times such as {invalid_cells[0][:40]!r} cannot be read; if a spreadsheet "
            "reformatted them, use the original file, and if they are not in seconds, pass "
            "--time-unit"
        )


def _is_timestamp(cell: str, unit_ns: int) -> bool:
    scanner = Scanner(cell.encode())
    try:
        scanner.read_any_timestamp(unit_ns, True)
    except BadLineError:
        return False
    return scanner.is_at_line_end()


def _analyse_numbers(
    layout: CsvLayout, rows: Rows, options: ReadOptions, diagnostics: ReadDiagnostics
) -> None:
    rows = [[cell.removesuffix(".0") for cell in row] for row in rows]  # as pandas writes integers
    ids = _get_column(layout, ID_COLUMN, rows)
    payloads = _get_separate_bytes(layout, rows)
    _check_packed_payloads(layout, rows, payloads, diagnostics)
    layout.id_base, layout.byte_base = detect_csv_bases(
        ids, payloads, _get_declared_id_base(layout), options, diagnostics
    )
    layout.zeros_stripped = has_single_digit_bytes(payloads)
    widths = Counter(len(cell.lower().removeprefix("0x")) for cell in ids)
    layout.ids_vary_in_width = widths[3] + widths[4] > 1


def _get_declared_id_base(layout: CsvLayout) -> int | None:
    name = layout.get_name(ID_COLUMN)
    is_css_electronics = "timestampepoch" in layout.names
    if name.endswith("hex") or is_css_electronics:
        return 16
    return 10 if name.endswith(("dec", "decimal", "addr")) else None  # cabana has `addr`


def _get_separate_bytes(layout: CsvLayout, rows: Rows) -> Payloads:
    if BYTE_COLUMNS in layout.roles:
        start = layout.roles.index(BYTE_COLUMNS)
        runs = (row[start : start + layout.byte_column_count] for row in rows)
        return [list(takewhile(_BYTE_PATTERN.fullmatch, run)) for run in runs]
    cells = _get_column(layout, PAYLOAD_COLUMN, rows)
    payloads = [list(filter(None, _BYTE_SEPARATORS.split(cell))) for cell in cells]
    return [payload for payload in payloads if len(payload) > 1]


def _check_packed_payloads(
    layout: CsvLayout, rows: Rows, separate_bytes: Payloads, diagnostics: ReadDiagnostics
) -> None:
    if PAYLOAD_COLUMN not in layout.roles or len(separate_bytes) > 1:
        return
    cells = _get_column(layout, PAYLOAD_COLUMN, rows)
    numbers = [cell for cell in cells if _NUMERIC_PAYLOAD_PATTERN.fullmatch(cell)]
    if LENGTH_COLUMN not in layout.roles:
        numbers += [cell for cell in cells if len(cell) == 1]
    if len(numbers) > 1:
        raise UserError(
            f"{diagnostics.name}: a spreadsheet has turned payloads into numbers, such as "
            f"{numbers[0]}, and lost digits; {REIMPORT_HINT}"
        )
