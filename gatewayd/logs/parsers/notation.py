"""Infers the radix and time unit of a log from a sample, or names the option that must set them."""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, pairwise
from statistics import median

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MICROSECOND, SECOND
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.options import BASE_BY_RADIX, NANOSECONDS_BY_UNIT, ReadOptions

type Payloads = list[list[str]]

_HEX_NUMBER = re.compile(r"0x[\da-f]+|\d*[a-f][\da-f]*", re.IGNORECASE)
_SINGLE_DIGIT = re.compile(r"(0x)?\d", re.IGNORECASE)
_ZERO_PADDED = re.compile(r"0\d+")
_DECIMAL_BYTE = re.compile(r"[0-2]\d\d")
_DECIMAL_ID = re.compile(r"[1-9]\d{8,9}")  # too long for hex
_PLAIN_NUMBER = re.compile(r"\d{1,19}([.,]\d+)?")

_MIN_DISTINCT_IDS = 10  # so many hex IDs have a letter, in all but 1 of 10,000 random sets
_DECIMAL_ONLY_IDS = range(800, 0x800)  # as hex, these would be unpadded 29-bit IDs
_MAX_MEDIAN_PERIOD_NS = 2 * SECOND  # most IDs of a real bus repeat within a second
_MIN_MEDIAN_PERIOD_NS = 100 * MICROSECOND  # one short frame
_UNIX_SECONDS = (1e9, 4e9)  # the years 2001 to 2096
_UNIT_NAMES = {"ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}


def has_single_digit_bytes(payloads: Payloads) -> bool:
    """The last byte is excluded: truncation can also leave it with one digit."""
    cells = {cell for payload in payloads for cell in payload[:-1]}
    return any(map(_SINGLE_DIGIT.fullmatch, cells))


def detect_shared_base(ids: list[str], payloads: Payloads, options: ReadOptions) -> int:
    """For a tool that has one radix for IDs and bytes, and pads hex numbers with zeros."""
    cells = list(chain.from_iterable(payloads))
    decimal_count = _count_matches(_DECIMAL_BYTE, cells) + _count_matches(_DECIMAL_ID, ids)
    unprefixed = [cell for cell in ids + cells if not cell.startswith("0x")]
    if base := _get_proven_base(unprefixed, decimal_count) or _get_given_base(options):
        return base
    return 16 if _count_matches(_ZERO_PADDED, unprefixed) else 10


def detect_csv_bases(
    ids: list[str],
    payloads: Payloads,
    default_id_base: int | None,
    options: ReadOptions,
    diagnostics: ReadDiagnostics,
) -> tuple[int, int]:
    """Returns the bases of the IDs and of the bytes. `payloads` omits those without separators."""
    cells = [cell for cell in chain.from_iterable(payloads) if cell]
    given_base = _get_given_base(options)
    byte_base = _get_proven_base(cells, _count_matches(_DECIMAL_BYTE, cells))
    if not byte_base and (not cells or _count_matches(_ZERO_PADDED, cells)):
        byte_base = 16
    id_base = _get_proven_base(ids, _count_matches(_DECIMAL_ID, ids)) or given_base
    if not id_base:
        id_base = 16 if _count_matches(_ZERO_PADDED, ids) else default_id_base
    numbers = [cell for cell in cells if cell.isdigit()]
    is_unpadded = any(len(cell) == 1 for cell in numbers)
    if not id_base:
        id_base = _infer_id_base(ids, byte_base or (None if is_unpadded else 16), diagnostics)
    if not (byte_base or given_base) and is_unpadded and any(len(cell) > 1 for cell in numbers):
        raise _build_radix_error(diagnostics, "bytes", max(numbers, key=len))
    return id_base, byte_base or given_base or (id_base if is_unpadded else 16)


def _infer_id_base(ids: list[str], byte_base: int | None, diagnostics: ReadDiagnostics) -> int:
    """For IDs that have neither a letter nor a leading zero."""
    values = {int(cell) for cell in ids if cell.isascii() and cell.isdigit() and len(cell) <= 8}
    if not values:
        return 16
    looks_decimal = len(values) >= _MIN_DISTINCT_IDS or max(values) in _DECIMAL_ONLY_IDS
    if looks_decimal and byte_base == 10:
        return 10
    if looks_decimal or byte_base != 16:
        raise _build_radix_error(diagnostics, "IDs", str(max(values)))
    if len(values) > 1:
        diagnostics.add_warning(
            f"IDs such as {max(values)} are read as hex; if they are decimal, pass --radix dec"
        )
    return 16


def _build_radix_error(diagnostics: ReadDiagnostics, subject: str, example: str) -> UserError:
    return UserError(
        f"{diagnostics.name}: the {subject}, such as {example}, look like decimal numbers but may "
        "be hex; pass --radix dec or --radix hex"
    )


def _get_given_base(options: ReadOptions) -> int | None:
    return BASE_BY_RADIX[options.radix] if options.radix else None


def _get_proven_base(cells: list[str], decimal_count: int) -> int | None:
    """The majority decides, so that one corrupt line does not."""
    hex_count = _count_matches(_HEX_NUMBER, cells)
    return 10 if decimal_count > hex_count else 16 if hex_count else None


def _count_matches(pattern: re.Pattern[str], cells: Iterable[str]) -> int:
    return sum(map(bool, map(pattern.fullmatch, cells)))


def detect_time_unit(ids: list[str], times: list[str], diagnostics: ReadDiagnostics) -> int:
    """Returns the unit, in ns, of a time column whose header has none.

    It is the second if that gives the IDs plausible periods. Only a Unix time settles another.
    """
    series: dict[str, list[float]] = defaultdict(list)
    for can_id, cell in zip(ids, times, strict=True):
        if _PLAIN_NUMBER.fullmatch(cell):
            series[can_id].append(float(cell.replace(",", ".")))
    values = list(chain.from_iterable(series.values()))
    # The median of the IDs' medians, so that a flood on one ID does not decide.
    periods = list(filter(None, map(_get_median_step, series.values())))
    period = median(periods) if periods else _get_median_step(values)
    if period * SECOND < _MAX_MEDIAN_PERIOD_NS:
        return SECOND
    for unit_ns in NANOSECONDS_BY_UNIT.values():
        if all(_UNIX_SECONDS[0] < value * unit_ns / SECOND < _UNIX_SECONDS[1] for value in values):
            has_fractions = any(not value.is_integer() for value in values)
            is_plausible = _MIN_MEDIAN_PERIOD_NS <= period * unit_ns < _MAX_MEDIAN_PERIOD_NS
            if is_plausible or (unit_ns == SECOND and has_fractions):
                return unit_ns
    unit = next(
        (
            unit
            for unit in _UNIT_NAMES
            if period * NANOSECONDS_BY_UNIT[unit] < _MAX_MEDIAN_PERIOD_NS
        ),
        "ns",
    )
    raise UserError(
        f"{diagnostics.name}: the times have no unit, and frames of one ID are {period:.6g} apart, "
        f"which suggests {_UNIT_NAMES[unit]}; pass --time-unit {unit}, or --time-unit s for seconds"
    )


def _get_median_step(values: list[float]) -> float:
    steps = [later - earlier for earlier, later in pairwise(values) if later > earlier]
    return median(steps) if steps else 0.0
