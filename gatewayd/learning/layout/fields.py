"""Partitions a payload into fields by minimum description length of its frame-to-frame deltas.

A carry between bits is cheap to encode within a field and expensive across two, while two unrelated
signals are expensive in one field.
"""

import numpy as np

from gatewayd.learning.traffic import (
    Bytes,
    Ints,
    Series,
    locate_lowest_bit,
    sample_evenly,
)
from gatewayd.model.bit_field import create_field
from gatewayd.model.schema import Field

MAX_FIELD_BITS = 16  # higher bits of wider signals rarely change
SAMPLE_FRAMES = 1200  # bounds the search time per page
MIN_FLIPS_PER_BIT = 12  # sampled separately, since high bits rarely change
FIELD_COST_BITS = 10.0  # description cost of a field
SIZE_CLASS_COST_BITS = 3.0  # description cost of each delta size class that a field uses
MIN_CARRY_TEST_BITS = 4  # in a narrower field, a carry and a flag look alike
MAX_FLAG_STEP_RATIO = 0.25  # of a bit's weight; at a carry, the lower bits change by nearly all

_WIDTHS = np.arange(1, MAX_FIELD_BITS + 1)[:, None]
_BIT_LENGTHS = np.frexp(np.arange(1 << MAX_FIELD_BITS))[1].astype(np.int32)
_SIZE_CLASS_COUNT = 2 * (MAX_FIELD_BITS + 1)


def find_fields(series: Series, reserved: Bytes) -> list[Field]:
    """Return all fields that change, excluding the bits set in `reserved`."""
    content = series.payloads & ~reserved
    flips = (content[1:] ^ content[:-1]) * series.contiguous[:, None]
    samples = [sample_evenly(np.flatnonzero(flips.any(axis=1)), SAMPLE_FRAMES)]
    if not len(samples[0]):
        return []
    for column in flips.T:
        changed = np.flatnonzero(column)
        samples += [
            sample_evenly(changed[column[changed] >> bit & 1 > 0], MIN_FLIPS_PER_BIT)
            for bit in range(8)
        ]
    rows = np.unique(np.concatenate(samples))
    previous, current, length = content[rows], content[rows + 1], content.shape[1]
    little_cost, little = _find_best_partition(previous, current, reserved)
    big_cost, big = _find_best_partition(previous[:, ::-1], current[:, ::-1], reserved[::-1])
    if little_cost < big_cost:
        fields = [create_field(index // 8, index % 8, width) for index, width in little]
    else:
        fields = [
            create_field(length - 1 - index // 8, index % 8, width, True)
            for index, width in reversed(big)
        ]
    return [_remove_flag_bits(series, field) for field in fields]


def _remove_flag_bits(series: Series, field: Field) -> Field:
    """The carry test: a top bit of a value flips by a carry, so that the value changes little.

    A sign bit flips with all bits below it. A flag flips while they continue as before.
    """
    values, width = series.read(field), field.width
    old, new = values[:-1][series.contiguous], values[1:][series.contiguous]
    while width > MIN_CARRY_TEST_BITS:
        weight = 1 << width - 1
        is_flip = (old ^ new) & weight > 0
        lower_steps = np.abs(new[is_flip] % weight - old[is_flip] % weight)
        if is_flip.any() and (lower_steps < MAX_FLAG_STEP_RATIO * weight).mean() <= 0.5:
            break
        width -= 1
    return create_field(*locate_lowest_bit(field), width, field.big_endian)


def _find_best_partition(
    previous: Bytes, current: Bytes, reserved: Bytes
) -> tuple[float, list[tuple[int, int]]]:
    """Return the minimum cost and its (bit index, width) pairs, which cover all changing bits."""
    varies = np.unpackbits(np.bitwise_or.reduce(previous ^ current), bitorder="little")
    blocked = np.unpackbits(reserved, bitorder="little")
    previous_windows, current_windows = _build_windows(previous), _build_windows(current)
    best: list[tuple[float, list[tuple[int, int]]]] = [(0.0, [])] * (len(varies) + 1)
    for bit_index in reversed(range(len(varies))):
        best[bit_index] = best[bit_index + 1]
        if varies[bit_index]:
            costs = _compute_code_lengths(
                previous_windows[bit_index // 8] >> bit_index % 8,
                current_windows[bit_index // 8] >> bit_index % 8,
            )
            best[bit_index] = min(
                (
                    costs[width - 1] + best[bit_index + width][0],
                    [(bit_index, width), *best[bit_index + width][1]],
                )
                for width in range(1, min(MAX_FIELD_BITS, len(varies) - bit_index) + 1)
                if varies[bit_index + width - 1]
                and not blocked[bit_index : bit_index + width].any()
            )
    return best[0]


def _build_windows(payloads: Bytes) -> Ints:
    """Return, per byte index, the 24-bit little-endian value that starts there."""
    padded = np.pad(payloads, ((0, 0), (0, 2))).T.astype(np.int64)
    return padded[:-2] | padded[1:-1] << 8 | padded[2:] << 16


def _compute_code_lengths(previous: Ints, current: Ints) -> list[float]:
    """Return the cost per width. A delta is encoded as sign and bit length, then magnitude."""
    changes, repeats = np.unique(
        (current - previous) & (1 << MAX_FIELD_BITS) - 1, return_counts=True
    )
    half = 1 << _WIDTHS - 1
    signed = (changes + half) % (2 * half) - half
    sizes = _BIT_LENGTHS[np.abs(signed)]
    cells = (_WIDTHS - 1) * _SIZE_CLASS_COUNT + 2 * sizes + (signed < 0)
    flat_counts = np.bincount(
        cells.ravel(), np.tile(repeats, MAX_FIELD_BITS), MAX_FIELD_BITS * _SIZE_CLASS_COUNT
    )
    counts = flat_counts.reshape(MAX_FIELD_BITS, _SIZE_CLASS_COUNT)
    entropy = -(counts * np.log2(np.maximum(counts, 1) / len(previous))).sum(axis=1)
    # The largest size class of a width has a single value, so it needs no magnitude bits.
    magnitude_bits = np.where(sizes == _WIDTHS, 0, np.maximum(sizes - 1, 0)) @ repeats
    lengths: list[float] = (
        entropy + magnitude_bits + FIELD_COST_BITS + SIZE_CLASS_COST_BITS * (counts > 0).sum(1)
    ).tolist()
    return lengths
