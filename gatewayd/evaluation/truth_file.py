"""The ground truth of an attacked log as CSV: one row per attack frame, indexed from 0."""

import csv
import gzip
import io
import zlib
from pathlib import Path
from typing import TextIO

from gatewayd.logs.outputs import open_output
from gatewayd.model.schema import Field
from gatewayd.sim.attacks import GroundTruth
from gatewayd.sim.traffic_profile import ByteField, SignalField, create_signal_field

COLUMNS = ("frame", "kind", "episode", "original", "field")


def encode_truth(truth: dict[int, GroundTruth]) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(COLUMNS)
    for index, entry in truth.items():
        original = (entry.original_payload or b"").hex().upper()
        writer.writerow([index, entry.kind, entry.episode, original, _format_field(entry.field)])
    return text.getvalue().encode()


def write_truth(path: Path, truth: dict[int, GroundTruth]) -> None:
    with open_output(path) as file:
        file.write(encode_truth(truth))


def is_truth_file(path: Path) -> bool:
    """Whether `path` is a file that starts with a truth file's header."""
    header = ",".join(COLUMNS) + "\n"
    if not path.is_file():
        return False
    try:
        with _open_text(path) as file:
            return file.read(len(header)) == header
    except gzip.BadGzipFile, EOFError, UnicodeDecodeError, zlib.error:
        return False


def read_truth(path: Path) -> dict[int, GroundTruth]:
    with _open_text(path) as file:
        return {
            int(row["frame"]): GroundTruth(
                row["kind"],
                int(row["episode"]),
                bytes.fromhex(row["original"]) or None,
                _parse_field(row["field"]),
            )
            for row in csv.DictReader(file)
        }


def _open_text(path: Path) -> TextIO:
    return gzip.open(path, "rt") if path.suffix == ".gz" else path.open()


def _format_field(field: ByteField | None) -> str:
    """`order:offset:range` for two bytes, `order:shift:width:s|u:range` for a signal, or empty."""
    if field is None:
        return ""
    order = "be" if field.byte_order == "big" else "le"
    if isinstance(field, SignalField):
        position, signedness = field.position, "s" if field.origin else "u"
        text = f"{order}:{position.shift}:{position.width}:{signedness}:{field.value_range}"
        return "" if position.start else text
    return f"{order}:{field.offset}:{field.value_range}" if field.size == 2 else ""


def _parse_field(text: str) -> ByteField | None:
    if not text:
        return None
    byte_order, offset, *shape, value_range = text.split(":")
    if shape:
        position = Field(0, int(offset), int(shape[0]), byte_order == "be")
        origin = (shape[1] == "s") << position.width - 1
        return create_signal_field(position, origin, 0, int(value_range))
    return ByteField("big" if byte_order == "be" else "little", int(offset), 2, 0, int(value_range))
