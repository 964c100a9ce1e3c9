"""Finds and reads a log's ground truth: a truth file, or the metadata file of the ROAD data set."""

import csv
import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from gatewayd.common.errors import UserError
from gatewayd.common.files import read_limited
from gatewayd.frames.frame import MICROSECOND, MILLISECOND, WORD_BYTES
from gatewayd.gateway.replay.labeller import ANY_ID, FrameLabeller, InjectionPattern
from gatewayd.logs.source import STANDARD_STREAM

ROAD_METADATA_NAME = "capture_metadata.json"
MAX_METADATA_BYTES = 1 << 24  # ROAD's has a few kB
ROAD_ANY_ID = "XXX"
FUZZING_MARGIN_NS = 100 * MILLISECOND  # in ROAD, the last fuzzed frame can follow the interval
DEFAULT_KIND = "attack"

_Seconds = Annotated[float, Meta(ge=0, le=1e9)]


class _RoadCapture(Struct):
    """An ambient capture has none of these keys. An attack without injected frames has nulls."""

    injection_interval: tuple[_Seconds, _Seconds] | msgspec.UnsetType | None = msgspec.UNSET
    injection_id: Annotated[str, Meta(pattern="(?i)^(XXX|(0x)?[0-9a-f]{1,8})$")] | None = None
    injection_data_str: Annotated[str, Meta(pattern="(?i)^[0-9a-fx]{0,16}$")] | None = None


class LabelFileError(UserError):
    """A label file is invalid, or does not match its log."""


class NoFrameLabelsError(UserError):
    """The capture is known to be attacked, but no single frame is an attack frame."""


def get_truth_path(log_path: Path) -> Path:
    """Maps `drive.log` to `drive.truth.csv`, and `drive.log.gz` to `drive.truth.csv.gz`."""
    if log_path.suffix.lower() == ".gz":
        return Path(f"{get_truth_path(log_path.with_suffix(''))}.gz")
    return log_path.with_suffix(".truth.csv")


def find_label_file(log_path: Path) -> Path | None:
    """A truth file, compressed or not, takes precedence over ROAD's metadata."""
    if log_path == STANDARD_STREAM or not log_path.name:
        return None
    candidates = [
        get_truth_path(log_path),
        *(log_path.with_name(f"{_get_stem(log_path)}.truth.{end}") for end in ("csv", "csv.gz")),
        log_path.with_name(ROAD_METADATA_NAME),
    ]
    return next(filter(Path.is_file, candidates), None)


def load_labeller(log_path: Path) -> FrameLabeller | None:
    """Returns None if no file beside `log_path` labels it."""
    path = find_label_file(log_path)
    if path is None:
        return None
    if path.name == ROAD_METADATA_NAME:
        return _load_road_labeller(path, _get_stem(log_path))
    open_text = gzip.open if path.suffix == ".gz" else open
    try:
        with open_text(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            return FrameLabeller(str(path), _parse_truth_rows(file))
    except (ValueError, csv.Error, gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise LabelFileError(f"{path}: {error}; remove or regenerate this truth file") from None


def _get_stem(log_path: Path) -> str:
    return (log_path.with_suffix("") if log_path.suffix.lower() == ".gz" else log_path).stem


def _parse_truth_rows(lines: Iterable[str]) -> dict[int, str]:
    """Returns the kind of each attack frame, by index. Skips any lines above the header."""
    lines = iter(lines)
    for line in lines:
        separator = max(",;\t", key=line.count)
        header = [name.strip(' "\n').lower() for name in line.split(separator)]
        if "frame" in header:
            break
    else:
        raise ValueError("no header has the column `frame`")
    kinds = {}
    for row in csv.DictReader(lines, header, restval="", delimiter=separator):
        if index := row["frame"].strip():
            if not index.isdecimal():
                raise ValueError(f"`frame` is {index[:40]!r}; expected an index from 0")
            kinds[int(index)] = row.get("kind", "").strip() or DEFAULT_KIND
    return kinds


def _load_road_labeller(path: Path, capture_name: str) -> FrameLabeller | None:
    try:
        content = read_limited(path, MAX_METADATA_BYTES, "a metadata file").decode("utf-8-sig")
        entry = msgspec.json.decode(content, type=dict[str, msgspec.Raw]).get(capture_name)
        if entry is None:
            return None
        capture = msgspec.json.decode(entry, type=_RoadCapture)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise LabelFileError(f"{path}: {error}; restore ROAD's file, or remove it") from None
    if capture.injection_interval is msgspec.UNSET:
        return FrameLabeller(str(path), {})
    if capture.injection_interval is None or capture.injection_id is None:
        raise NoFrameLabelsError(f"{path} lists {capture_name} as an attack with no injected frame")
    start_ns, end_ns = (round(time * 1e6) * MICROSECOND for time in capture.injection_interval)
    is_fuzzing = capture.injection_id.upper() == ROAD_ANY_ID
    digits = (capture.injection_data_str or "").upper().ljust(2 * WORD_BYTES, "X")
    mask, value = (
        int.from_bytes(bytes.fromhex(text.replace("X", "0")), "little")
        for text in (re.sub("[^X]", "F", digits), digits)
    )
    pattern = InjectionPattern(
        re.sub(r"_attack(_\d+)?", "", capture_name),
        start_ns,
        end_ns + FUZZING_MARGIN_NS * is_fuzzing,
        ANY_ID if is_fuzzing else int(capture.injection_id, 16),
        mask,
        value,
    )
    return FrameLabeller(str(path), {}, pattern)
