"""Writes the --features file: one row per frame, as CSV or Parquet."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gatewayd.common.errors import require_extra
from gatewayd.gateway.replay.columns import Columns
from gatewayd.gateway.replay.csv_text import format_text_cell
from gatewayd.model.schema import FEATURES

COLUMNS = ("frame", "time", "channel", "id", *FEATURES, "score", "label")
ROW_GROUP_SIZE = 1 << 17  # about 12 MB; Parquet compresses and reads small groups poorly

_CSV_ROW = "%d,%.6f,%s,%s," + "%.6g," * (len(FEATURES) + 1) + "%s\n"


class CsvFeatureWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(",".join(COLUMNS).encode() + b"\n")

    def add_rows(self, columns: Columns) -> None:
        values = {name: columns[name].tolist() for name in COLUMNS}
        values["channel"] = _format_values(values["channel"], format_text_cell)
        ids = np.where(columns["is_extended"], ~columns["id"], columns["id"]).tolist()
        values["id"] = _format_values(
            ids, lambda can_id: f"0x{~can_id:08X}" if can_id < 0 else f"0x{can_id:03X}"
        )
        text = "".join(map(_CSV_ROW.__mod__, zip(*values.values(), strict=True)))
        self._file.write(text.encode())

    def flush(self) -> None:
        self._file.flush()


class ParquetFeatureWriter:
    def __init__(self, writer: Any) -> None:
        self._writer = writer
        self._batches: list[Columns] = []
        self._row_count = 0

    def add_rows(self, columns: Columns) -> None:
        self._batches.append({name: columns[name] for name in COLUMNS})
        self._row_count += len(columns["frame"])
        if self._row_count >= ROW_GROUP_SIZE:
            self.flush()

    def flush(self) -> None:
        import pyarrow

        if self._batches:
            arrays = [np.concatenate([batch[name] for batch in self._batches]) for name in COLUMNS]
            self._writer.write_table(pyarrow.table(arrays, schema=self._writer.schema))
        self._batches, self._row_count = [], 0


@contextmanager
def open_feature_writer(
    path: Path, file: BinaryIO
) -> Iterator[CsvFeatureWriter | ParquetFeatureWriter]:
    """The suffix of `path` selects the format. The caller flushes after the last row."""
    if path.suffix.lower() not in (".parquet", ".pq"):
        yield CsvFeatureWriter(file)
        return
    with require_extra("parquet"):
        import pyarrow.parquet

    types = {"frame": "int64", "id": "int64", "channel": "string", "label": "string"}
    schema = pyarrow.schema([(name, types.get(name, "float64")) for name in COLUMNS])
    with pyarrow.parquet.ParquetWriter(
        file, schema, use_dictionary=["channel", "id", "label"]
    ) as writer:
        yield ParquetFeatureWriter(writer)


def _format_values[Value](values: list[Value], format_value: Callable[[Value], str]) -> list[str]:
    """Formats each distinct value once."""
    texts = {value: format_value(value) for value in set(values)}
    return list(map(texts.__getitem__, values))
