"""Detects a log's format from its content, and dispatches to its parser."""

import time
from collections.abc import Iterator
from itertools import chain

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.options import ReadOptions
from gatewayd.logs.parsers import candump, traces
from gatewayd.logs.parsers.base import Parser
from gatewayd.logs.source import Chunks, InputSource, align_to_lines, peek_bytes
from gatewayd.logs.timestamps import (
    ArrivalTimestamper,
    RecordedTimestamper,
    SyntheticTimestamper,
    Timestamper,
    TimestampUnwrapper,
)

SAMPLE_LINES = 500
SAMPLE_BYTES = 4 << 20
SAMPLE_SECONDS = 0.2  # bounds the detection delay on a slow pipe
_UNSUPPORTED_SIGNATURES = {
    (b"PK\x03\x04",): "a zip archive or a workbook; unpack it, or save it as CSV",
    (b"BZh", b"\xfd7zX", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "not gzip; decompress it first",
}
_PCAP_SIGNATURES = (
    b"\xd4\xc3\xb2\xa1", b"\xa1\xb2\xc3\xd4", b"\x4d\x3c\xb2\xa1", b"\xa1\xb2\x3c\x4d",
    b"\x0a\x0d\x0d\x0a",
)  # fmt: skip


def read_frames(
    source: InputSource, options: ReadOptions, diagnostics: ReadDiagnostics
) -> Iterator[list[Frame]]:
    prefix, chunks = peek_bytes(source.read_chunks(), 4)
    for signatures, description in _UNSUPPORTED_SIGNATURES.items():
        if prefix.startswith(signatures):
            raise UserError(f"{source.name} is {description}")
    # Each of these imports a large library.
    if prefix.startswith(b"LOGG"):
        from gatewayd.logs.parsers.blf import read_blf

        return read_blf(chunks, source, diagnostics)
    if prefix.startswith((b"MDF ", b"UnFi")):
        from gatewayd.logs.parsers.mf4 import read_mf4

        return read_mf4(chunks, diagnostics)
    if prefix.startswith(_PCAP_SIGNATURES):
        from gatewayd.logs.parsers.pcap import read_pcap

        return read_pcap(chunks, source, diagnostics)
    return _read_text(align_to_lines(chunks, source.name), source.is_pipe, options, diagnostics)


def _read_text(
    chunks: Chunks, is_pipe: bool, options: ReadOptions, diagnostics: ReadDiagnostics
) -> Iterator[list[Frame]]:
    parser, chunks = _detect_format(chunks, options, diagnostics)
    timestamper: Timestamper = RecordedTimestamper(diagnostics, parser.may_be_deltas)
    if not parser.has_timestamps:
        timestamper = (
            ArrivalTimestamper(diagnostics, time.monotonic_ns)
            if is_pipe
            else SyntheticTimestamper(diagnostics)
        )
    unwrapper = TimestampUnwrapper()
    for chunk in chunks:
        frames = parser.parse_lines(chunk)
        if parser.period_ns:
            unwrapper.unwrap_timestamps(frames, parser.period_ns)
        timestamper.assign_timestamps(frames)
        if frames or not chunk:
            yield frames


def _detect_format(
    chunks: Chunks, options: ReadOptions, diagnostics: ReadDiagnostics
) -> tuple[Parser, Chunks]:
    """Returns the parser, and the stream with the sampled chunks restored."""
    sampled_chunks: list[bytes] = []
    sample: list[bytes] = []
    deadline = time.monotonic() + SAMPLE_SECONDS
    parser, sample_bytes = None, 0
    for chunk in chunks:
        sampled_chunks.append(chunk)
        sample += filter(bytes.strip, chunk.splitlines())
        sample_bytes += len(chunk)
        if len(sample) >= SAMPLE_LINES or sample_bytes > SAMPLE_BYTES:
            break
        # A lone header shows no unit or radix.
        has_rows = len(sample) > 1 or any(map(candump.LINE_PATTERN.search, sample))
        if time.monotonic() > deadline and has_rows:
            if parser := _select_parser(sample, options, diagnostics):
                break
            deadline = time.monotonic() + SAMPLE_SECONDS
    if not sample:
        raise UserError(
            f"{diagnostics.name} is empty; record some traffic, as with candump -L can0"
        )
    parser = parser or _select_parser(sample[:SAMPLE_LINES], options, diagnostics)
    if parser is None:
        first_line = sample[0][:60].decode(errors="replace")
        raise UserError(
            f"{diagnostics.name}: unknown format, beginning {first_line!r}; if it is a CSV, map "
            "its columns, as in --columns time=1,id=2,data=4; docs/logs.md lists the formats"
        )
    unterminated = [] if sampled_chunks[-1].endswith((b"\n", b"\r")) else [sampled_chunks.pop()]
    return parser, chain([b"".join(sampled_chunks)], unterminated, chunks)


def _select_parser(
    sample: list[bytes], options: ReadOptions, diagnostics: ReadDiagnostics
) -> Parser | None:
    lines = list(filter(candump.LINE_PATTERN.search, sample))
    if 2 * len(lines) > len(sample):
        return candump.CandumpParser(diagnostics, lines)
    if any(map(traces.ASC_LINE_PATTERN.match, sample)):
        return traces.AscParser(diagnostics)
    if any(map(traces.TRC_LINE_PATTERN.match, sample)):
        return traces.TrcParser(diagnostics)
    if sample[0].strip() == traces.PYTHON_CAN_CSV_HEADER:
        return traces.PythonCanCsvParser(diagnostics)
    # Imported late, so that a short candump log does not wait for them.
    from gatewayd.logs.parsers.csv_layout import detect_layout
    from gatewayd.logs.parsers.csv_table import CsvParser
    from gatewayd.logs.parsers.pattern import PatternParser
    from gatewayd.logs.parsers.pattern_layout import detect_pattern_layout

    if not options.columns and (pattern_layout := detect_pattern_layout(sample, options)):
        return PatternParser(diagnostics, pattern_layout)
    if csv_layout := detect_layout(sample, options, diagnostics):
        return CsvParser(diagnostics, csv_layout)
    return candump.CandumpParser(diagnostics, lines) if lines else None
