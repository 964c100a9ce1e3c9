"""Matches a log's first lines to a row of `TEXT_FORMATS`, and detects that file's notation."""

import re
from dataclasses import dataclass

from gatewayd.frames.frame import SECOND
from gatewayd.logs.options import NANOSECONDS_BY_UNIT, ReadOptions
from gatewayd.logs.parsers.notation import detect_shared_base, has_single_digit_bytes
from gatewayd.logs.parsers.text_formats import TEXT_FORMATS, TextFormat
from gatewayd.logs.timestamps import DAY

_SEPARATORS = b";\t,|"
_MIN_SEPARATOR_COUNT = 3  # a line has fewer decimal commas than this
_MAX_LINE_BYTES = 1_024  # bounds the time of a match
_TIME_OF_DAY = re.compile(r"\d+:\d")


@dataclass(frozen=True)
class PatternLayout:
    text_format: TextFormat
    pattern: str
    separator: int  # a delimiter, as are blanks and quotes
    preamble: frozenset[str]  # the normalised title lines
    base: int
    zeros_stripped: bool
    integer_unit_ns: int
    period_ns: int


def normalise_line(line: bytes, separator: int) -> str:
    """Returns `line` in lower case, with one space for each run of delimiters."""
    text = line[:_MAX_LINE_BYTES].replace(bytes([separator]), b" ").replace(b'"', b" ")
    return " ".join(text.decode(errors="replace").lower().split())


def detect_pattern_layout(sample: list[bytes], options: ReadOptions) -> PatternLayout | None:
    separator = _detect_separator(sample)
    lines = [text for line in sample if (text := normalise_line(line, separator))]
    for text_format in TEXT_FORMATS:
        if not any(map(re.compile(text_format.header).match, lines)):
            continue
        is_metadata = re.compile(text_format.metadata).match
        body = [line for line in lines if not is_metadata(line)]
        matches = list(filter(None, map(re.compile(text_format.signature).match, body)))
        if not matches:
            continue
        titles = body[: body.index(matches[0].string)]
        if 2 * len(matches) >= sum(line[0].isdigit() for line in body):
            return _build_layout(text_format, separator, titles, matches, options)
    return None


def _detect_separator(sample: list[bytes]) -> int:
    rows = [line for line in sample if line.lstrip(b'" \t,;|')[:1].isdigit()] or sample
    for separator in _SEPARATORS:
        if 2 * sum(row.count(separator) >= _MIN_SEPARATOR_COUNT for row in rows) > len(rows):
            return separator
    return ord(" ")


def _build_layout(
    text_format: TextFormat,
    separator: int,
    titles: list[str],
    matches: list[re.Match[str]],
    options: ReadOptions,
) -> PatternLayout:
    pattern = text_format.pattern
    for names in map(str.split, titles):
        if {"id", "data"} <= text_format.columns.keys() & names:
            pattern = " ".join(text_format.columns.get(name, "{skip}") for name in names)
    ids = [match.groupdict().get("id") or "" for match in matches]
    payloads = [(match.groupdict().get("data") or "").split() for match in matches]
    has_times_of_day = "{time}" in pattern and _TIME_OF_DAY.match(matches[0].string)
    return PatternLayout(
        text_format,
        pattern,
        separator,
        frozenset(title for title in titles if not title[0].isdigit()),
        text_format.base or detect_shared_base(ids, payloads, options),
        has_single_digit_bytes(payloads),
        NANOSECONDS_BY_UNIT[options.time_unit]
        if options.time_unit and text_format.integer_unit_ns != SECOND
        else text_format.integer_unit_ns,
        DAY if has_times_of_day else text_format.period_ns,
    )
