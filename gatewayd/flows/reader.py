"""Reader for flow CSV files, as CICFlowMeter and UNSW-NB15 write them."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.flows.layout import FlowLayout, is_total_row
from gatewayd.flows.table import Table, concatenate_tables, count_rows, normalise_name
from gatewayd.logs.source import IDLE_TIMEOUT_SECONDS, InputSource, align_to_lines

BATCH_BYTES = 1 << 20  # amortises the fixed per-column cost of a batch
MAX_TITLE_LINES = 50
MAX_COLUMNS = 1000  # CICFlowMeter writes about 90
TYPE_SAMPLE_LINES = 200  # sampled to infer whether a column is text


class NoFlowsError(UserError):
    def __init__(self, name: str) -> None:
        super().__init__(f"{name} holds no flows; expected a CSV of column names, then rows")
        self.name = name


class FlowReader:
    """A single-use iterator of tables; an idle pipe yields empty ones. `-` is standard input.

    `required_columns` maps the columns to read to whether each is text; the default is all.
    `optional_keys` names further text columns to read if the file has them.
    """

    def __init__(
        self,
        path: Path,
        required_columns: Mapping[str, bool] | None = None,
        optional_keys: Sequence[str] = (),
    ) -> None:
        self.source = InputSource(path)
        self.name = self.source.name
        self.column_is_text = dict(required_columns or {})
        self.fraction_read = 0.0
        self.flow_count = 0
        self.skipped_count = 0
        self.warnings: list[str] = []  # complete once the file has been read
        self._optional_keys = optional_keys
        self._first_error = ""
        self._lines_read = 0

    def __iter__(self) -> Iterator[Table]:
        layout = None
        leading_lines: list[str] = []
        for lines in self._read_line_batches():
            if layout is None:
                leading_lines += lines
                layout, lines = self._find_header(leading_lines)
            yield self._convert_batch(layout, lines) if layout and lines else {}
        if layout is None:
            raise NoFlowsError(self.name)
        if self.skipped_count > self.flow_count:
            raise UserError(f"{self.name}: most lines are not flows; {self._first_error}")
        if self.skipped_count:
            self.warnings.append(
                f"{self.name}: skipped {self.skipped_count:,} line(s); {self._first_error}"
            )

    def _read_line_batches(self) -> Iterator[list[str]]:
        with closing(self.source) as source:
            batch, batch_start = bytearray(), time.monotonic()
            for chunk in align_to_lines(source.read_chunks(), self.name):
                batch += chunk
                if (
                    len(batch) >= BATCH_BYTES
                    or time.monotonic() - batch_start >= IDLE_TIMEOUT_SECONDS / 2
                ):
                    self.fraction_read = source.fraction_read
                    yield _decode_lines(batch)
                    batch, batch_start = bytearray(), time.monotonic()
            yield _decode_lines(batch)
            if source.is_truncated:
                self.warnings.append(f"{self.name}: the gzip is truncated, so flows are missing")

    def _find_header(self, lines: list[str]) -> tuple[FlowLayout | None, list[str]]:
        indices = [
            index for index, line in enumerate(lines[:MAX_TITLE_LINES]) if normalise_name(line)
        ]
        for distance in (1, 2):  # a row of units may follow the header
            for header_index, row_index in zip(indices, indices[distance:], strict=False):
                if layout := FlowLayout.from_header(lines[header_index], lines[row_index]):
                    self._select_columns(layout, lines[row_index : row_index + TYPE_SAMPLE_LINES])
                    self._lines_read = row_index
                    return layout, lines[row_index:]
        if len(lines) >= MAX_TITLE_LINES:
            raise NoFlowsError(self.name)
        return None, []

    def _select_columns(self, layout: FlowLayout, sample: list[str]) -> None:
        if len(layout.keys) > MAX_COLUMNS:
            raise UserError(f"{self.name} has more than {MAX_COLUMNS} columns; remove some")
        self.column_is_text = self.column_is_text or layout.infer_column_types(sample)
        if missing := [
            name for name in self.column_is_text if normalise_name(name) not in layout.keys
        ]:
            raise UserError(
                f"{self.name} lacks {len(missing)} of {len(self.column_is_text)} columns: "
                f"{', '.join(map(repr, missing))}; use flows from one exporter throughout"
            )
        optional_columns = {key: True for key in self._optional_keys if key in layout.keys}
        layout.select_columns(self.column_is_text | optional_columns)
        try:
            layout.detect_number_format(sample)
        except ValueError as error:
            raise UserError(f"{self.name}: {error}") from None

    def _convert_batch(self, layout: FlowLayout, lines: list[str]) -> Table:
        table = layout.convert_lines(lines) or self._convert_line_by_line(layout, lines)
        self._lines_read += len(lines)
        self.flow_count += count_rows(table)
        return table

    def _convert_line_by_line(self, layout: FlowLayout, lines: list[str]) -> Table:
        rows = []
        for line_number, line in enumerate(lines, self._lines_read + 1):
            if not line.strip(f' \t"{layout.separator}') or is_total_row(line):
                continue
            cells = layout.split_cells(line)
            try:
                rows.append(layout.convert_cells(cells))
            except ValueError as error:
                if list(map(normalise_name, cells)) != layout.keys:  # a repeated header is no error
                    self.skipped_count += 1
                    self._first_error = self._first_error or f"first, line {line_number}: {error}"
        return layout.build_table(rows) if rows else {}


def _decode_lines(text: bytearray) -> list[str]:
    # Some CIC-IDS2017 labels contain a byte that is invalid UTF-8.
    return [line.decode(errors="replace") for line in text.splitlines()]


def read_flows(
    paths: Sequence[Path], progress: Progress = ignore_progress
) -> tuple[Table, list[str]]:
    """Returns all files as one table with the first file's columns, and the warnings."""
    tables: list[Table] = []
    warnings: list[str] = []
    column_is_text = None
    for path in paths:
        reader = FlowReader(path, column_is_text)
        for table in filter(None, reader):
            tables.append(table)
            progress(f"reading {reader.name}", reader.fraction_read)
        column_is_text = reader.column_is_text
        warnings += reader.warnings
    return concatenate_tables(tables), warnings
