"""Identifies a message's checksum among the supported schemes."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from gatewayd.learning.layout.framing import build_mask_array
from gatewayd.learning.layout.linear_checksums import find_linear_checksum
from gatewayd.learning.traffic import (
    Bytes,
    Ints,
    Mask,
    Series,
    read_field,
    sample_randomly,
)
from gatewayd.model.bit_field import create_field
from gatewayd.model.checksum import (
    CRC_SCHEMES,
    J1939_SCHEMES,
    SCHEME_WIDTH_BITS,
    build_term_table,
    compress_j1939_sum,
    is_sum_scheme,
)
from gatewayd.model.schema import Checksum, Counter, Field

SAMPLE_FRAMES = 1000  # bounds the search time per ID
MIN_MATCH_RATIO = 0.9  # of frames; a healthy ECU may send a few invalid checksums
MIN_CHANGE_RATIO = 0.6  # of payload changes; a 4-bit checksum stays the same in 1 of 16
MIN_DISTINCT_PAYLOADS = 16  # fewer can match by chance; confirmation needs two more per constant
MIN_VALUES_PER_BYTE_VALUE = 1.2  # near 1, the field is a function of one other byte
MAX_KEY_BITS = 4  # counter bits that select the constant, as in AUTOSAR E2E profile 2


def find_checksum(series: Series, counters: list[Counter]) -> tuple[Checksum | None, bool]:
    """Return the checksum, if any, and whether the traffic confirms it.

    An unconfirmed checksum may be a chance match on a nearly constant payload. It is used for
    repaired frames, but not for detection.
    """
    payloads = series.payloads
    length = payloads.shape[1]
    if length < 2 or (series.lengths != length).any():
        return None, False
    rows = sample_changes(payloads)
    if len(rows) < MIN_DISTINCT_PAYLOADS:
        return None, False
    previous, current = payloads[rows], payloads[rows + 1]
    checksum, is_confirmed = _find_named_checksum(previous, current, counters)
    if not is_confirmed:
        checksum = find_linear_checksum(previous, current, counters) or checksum
    if checksum and checksum.weights:
        checksum = replace(checksum, constants=(int(_compute_residuals(current, checksum)[0]),))
    return checksum and _mark_unidentified_bits(checksum, payloads), is_confirmed


def sample_changes(payloads: Bytes) -> Ints:
    """Return rows that differ from their successor, including some flips of every bit."""
    flips = payloads[1:] ^ payloads[:-1]
    rows = np.flatnonzero(flips.any(axis=1))
    if len(rows) <= SAMPLE_FRAMES:
        return rows
    first_flips = [(flips & 1 << bit_index).argmax(axis=0) for bit_index in range(8)]
    return np.union1d(sample_randomly(rows, SAMPLE_FRAMES), np.intersect1d(first_flips, rows))


def _find_named_checksum(
    previous: Bytes, current: Bytes, counters: list[Counter]
) -> tuple[Checksum | None, bool]:
    length = current.shape[1]
    counter_mask = build_mask_array([counter.field for counter in counters], length)
    keys = [counter.field for counter in counters if counter.field.width <= MAX_KEY_BITS]
    unconfirmed = None
    for key in (None, *keys):
        for field in _iter_candidate_fields(length):
            changed = read_field(previous, field) != read_field(current, field)
            if changed.mean() < MIN_CHANGE_RATIO:
                continue
            checksum_mask = build_mask_array([field], length)
            if key and (checksum_mask & build_mask_array([key], length)).any():
                continue
            # A sum resembles a counter only if it includes another one.
            if counters and not (counter_mask & ~checksum_mask).any():
                continue
            matches = [
                Checksum(scheme, field, constants, key)
                for scheme, width in SCHEME_WIDTH_BITS.items()
                if width == field.width
                and (constants := _fit_constants(current, scheme, field, key))
            ]
            if len(matches) == 1 and _is_confirmed(
                current, checksum_mask, counter_mask, matches[0]
            ):
                return matches[0], True
            if (
                matches
                and counters
                and not (checksum_mask & counter_mask).any()
                and (checksum_mask[0] or checksum_mask[-1])
            ):
                unconfirmed = unconfirmed or matches[0]
    return unconfirmed, False


def _iter_candidate_fields(length: int) -> Iterator[Field]:
    """Most likely position first, since a sum matches whichever of its bytes is chosen."""
    byte_indices = list(dict.fromkeys([length - 1, 0, *range(1, min(length, 8))]))
    if length > 2:
        yield from (create_field(0, 0, 16), create_field(1, 0, 16, True))
        yield from (create_field(length - 2, 0, 16), create_field(length - 1, 0, 16, True))
    yield from (create_field(byte, 0, 8) for byte in byte_indices)
    yield from (create_field(byte, bit, 4) for byte in byte_indices for bit in (0, 4))
    yield create_field(length - 1, 4, 3)


def _mark_unidentified_bits(checksum: Checksum, payloads: Bytes) -> Checksum:
    """A bit is identified if frames with a valid checksum had both of its values."""
    length = payloads.shape[1]
    keys = read_field(payloads, checksum.key) if checksum.key else 0
    valid = payloads[_match_constants(payloads, checksum, np.array(checksum.constants)[keys])]
    identified = np.bitwise_or.reduce(valid ^ valid[:1])
    if checksum.scheme in CRC_SCHEMES:
        identified[identified > 0] = 0xFF  # a CRC covers whole bytes
    identified &= ~np.frombuffer(checksum.unidentified_bits.ljust(length, b"\0"), np.uint8)
    unidentified = ~(identified | build_mask_array([checksum.field], length))
    return replace(checksum, unidentified_bits=unidentified.tobytes())


def _compute_totals(payloads: Bytes, checksum: Checksum) -> Ints:
    length = payloads.shape[1]
    table = np.array(build_term_table(checksum.scheme, checksum.field, length, checksum.weights))
    terms = table[256 * np.arange(length) + payloads]
    totals: Ints = (np.add if is_sum_scheme(checksum.scheme) else np.bitwise_xor).reduce(terms, 1)
    return totals


def _compute_residuals(payloads: Bytes, checksum: Checksum) -> Ints:
    """Return the constant that each payload implies. Not for a J1939 scheme."""
    received, totals = read_field(payloads, checksum.field), _compute_totals(payloads, checksum)
    residuals = received - totals if is_sum_scheme(checksum.scheme) else received ^ totals
    return residuals & (1 << checksum.field.width) - 1


def _match_constants(payloads: Bytes, checksum: Checksum, constants: Ints) -> Mask:
    """Return which payloads are valid. `constants` is broadcast against them."""
    if checksum.scheme not in J1939_SCHEMES:
        return np.asarray(_compute_residuals(payloads, checksum) == constants)
    compressed = np.array([compress_j1939_sum(total, checksum.field.width) for total in range(256)])
    totals = (_compute_totals(payloads, checksum) + constants) & 0xFF
    return np.asarray(compressed[totals] == read_field(payloads, checksum.field))


def _fit_constants(
    payloads: Bytes, scheme: str, field: Field, key: Field | None
) -> tuple[int, ...]:
    """Return the field minus the scheme's value, per key, or () if that is not constant."""
    checksum = Checksum(scheme, field, ())
    if scheme in J1939_SCHEMES:
        if key or field.shift // 8 != payloads.shape[1] - 1:
            return ()
        ratios = _match_constants(payloads, checksum, np.arange(256)[:, None]).mean(axis=1)
        return (int(ratios.argmax()),) if ratios.max() >= MIN_MATCH_RATIO else ()
    residuals = _compute_residuals(payloads, checksum)
    keys = read_field(payloads, key) if key else np.zeros(len(residuals), np.int64)
    constants = np.zeros(1 << key.width if key else 1, np.int64)
    for value in np.unique(keys):
        constants[value] = np.bincount(residuals[keys == value]).argmax()
    return (
        tuple(constants.tolist())
        if (residuals == constants[keys]).mean() >= MIN_MATCH_RATIO
        else ()
    )


def _is_confirmed(
    payloads: Bytes, checksum_mask: Bytes, counter_mask: Bytes, checksum: Checksum
) -> bool:
    """Reject matches that a single byte explains: two equal bytes also XOR to a constant."""
    distinct = np.unique(payloads, axis=0)
    if len(distinct) < MIN_DISTINCT_PAYLOADS + 2 * len(checksum.constants):
        return False
    if not _fit_constants(distinct, checksum.scheme, checksum.field, checksum.key):
        return False
    received, covered_bytes = read_field(distinct, checksum.field), distinct & ~checksum_mask
    if len(np.unique(covered_bytes & ~counter_mask, axis=0)) < 3:
        return False
    if checksum.scheme.startswith("crc"):
        return True
    if checksum.key:
        return False  # per-key constants can hide part of a wider sum
    values_per_byte_value = (
        len(np.unique(received << 8 | byte)) / len(np.unique(byte)) for byte in covered_bytes.T
    )
    return min(values_per_byte_value) > MIN_VALUES_PER_BYTE_VALUE
