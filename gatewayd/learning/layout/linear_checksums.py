"""Solves for a checksum of no named scheme: any CRC or weighted sum of up to 16 bits."""

from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np

from gatewayd.learning.layout.framing import build_mask_array
from gatewayd.learning.layout.parity import ParityBasis, list_set_bits, solve_weights, unpack_bits
from gatewayd.learning.traffic import Bytes, locate_lowest_bit, read_field
from gatewayd.model.bit_field import create_field
from gatewayd.model.checksum import LINEAR_SUM, LINEAR_XOR
from gatewayd.model.schema import Checksum, Counter, Field

MAX_CANDIDATES = 10  # bounds the search time per ID
MAX_CHECKSUM_BITS = 16
MIN_RELATION_BITS = 3  # two equal bits are a duplicated signal
MIN_PARITY_FLIP_RATIO = 0.3  # of payload changes; a checksum's bits flip in half


def find_linear_checksum(
    previous: Bytes, current: Bytes, counters: list[Counter]
) -> Checksum | None:
    """The result has no constant yet. It may be a signal that is the sum of other signals."""
    length, distinct = current.shape[1], np.unique(current, axis=0)
    parity_mask = find_parity_bits(previous, current)
    if not parity_mask.any():
        return None
    counter_mask = build_mask_array([counter.field for counter in counters], length)
    candidates = [
        (scheme, field)
        for scheme, field in _iter_candidates(length)
        if (build_mask_array([field], length) & parity_mask).any()
        and not (build_mask_array([field], length) & counter_mask).any()
    ]
    # A relation can be solved for any of its fields. The checksum is the least predictable one.
    candidates.sort(key=lambda item: -_compute_delta_entropy(previous, current, item[1]))
    for scheme, field in candidates[:MAX_CANDIDATES]:
        if checksum := _solve_checksum(distinct, scheme, field):
            return _widen_sum(distinct, checksum) if scheme == LINEAR_SUM else checksum
    return None


def _iter_candidates(length: int) -> Iterator[tuple[str, Field]]:
    """The low bits of a sum are a sum too, so a nibble finds a sum of any width."""
    for byte in range(length):
        yield LINEAR_XOR, create_field(byte, 0, 8)
        yield from ((LINEAR_SUM, create_field(byte, bit, 4)) for bit in (0, 4))
        if byte:
            yield LINEAR_XOR, create_field(byte - 1, 0, 16)


def _solve_checksum(payloads: Bytes, scheme: str, field: Field) -> Checksum | None:
    length, values = payloads.shape[1], read_field(payloads, field)
    if np.bitwise_or.reduce(values ^ values[0]) != (1 << field.width) - 1:
        return None
    bits = unpack_bits(payloads & ~build_mask_array([field], length))
    basis = ParityBasis(bits)
    weights = solve_weights(bits, basis, values, field.width, scheme == LINEAR_SUM)
    if weights is None:
        return None
    # Bits that always changed together have no separate weights.
    dependent_bits = reduce(or_, basis.relations, 0).to_bytes(length, "little")
    return Checksum(
        scheme, field, (), unidentified_bits=dependent_bits, weights=tuple(weights.tolist())
    )


def _widen_sum(payloads: Bytes, checksum: Checksum) -> Checksum:
    """Extend the field upwards, in either byte order, while it remains a sum of the other bits."""
    byte, bit = locate_lowest_bit(checksum.field)
    first_width = checksum.field.width + 1
    for big_endian in (True, False):
        available_bits = 8 * (byte + 1 if big_endian else payloads.shape[1] - byte) - bit
        for width in range(first_width, min(available_bits, MAX_CHECKSUM_BITS) + 1):
            field = create_field(byte, bit, width, big_endian)
            if not (wider := _solve_checksum(payloads, LINEAR_SUM, field)):
                break
            checksum = max(checksum, wider, key=lambda item: item.field.width)
    return checksum


def _compute_delta_entropy(previous: Bytes, current: Bytes, field: Field) -> float:
    """Return the entropy of the deltas of each nibble, as a sum in which random nibbles add 1."""
    old, new = read_field(previous, field), read_field(current, field)
    total = 0.0
    for shift in range(0, field.width, 4):
        counts = np.unique(((new >> shift) - (old >> shift)) & 15, return_counts=True)[1]
        total += float(-(counts * np.log2(counts / len(old))).sum()) / len(old) / 2 - 1
    return total


def find_parity_bits(previous: Bytes, current: Bytes) -> Bytes:
    """Return a payload mask of the bits in parity relations that are typical of a checksum."""
    basis = ParityBasis(unpack_bits(np.unique(current, axis=0)))
    flip_ratios = unpack_bits(previous ^ current).mean(axis=0)
    relations = [
        relation
        for relation in basis.relations * basis.is_overdetermined
        if (flip_ratios[list_set_bits(relation)] > 0).sum() >= MIN_RELATION_BITS
        and flip_ratios[list_set_bits(relation)].max() > MIN_PARITY_FLIP_RATIO
    ]
    return np.frombuffer(reduce(or_, relations, 0).to_bytes(current.shape[1], "little"), np.uint8)
