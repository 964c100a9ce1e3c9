"""Byte-wise differences between payloads, computed eight at a time (SWAR).

Each function treats a word as eight independent bytes and returns one result per byte.
"""

from typing import Final

from mypy_extensions import i64, u64

from gatewayd.frames.swar import BYTE_BROADCAST, WORD_MASK

MAX_SMALL_DELTA: Final = 8  # counts, either way: the upper bytes of a signal stay within it
LARGE_DELTA_CLASS: Final = 3

_HIGH_BITS: Final[u64] = 0x8080_8080_8080_8080
_LOW_BITS: Final[u64] = 0x7F7F_7F7F_7F7F_7F7F


def subtract_bytes(old: u64, new: u64) -> u64:
    """Returns `new - old`, modulo 256."""
    return ((new | _HIGH_BITS) - (old & _LOW_BITS)) ^ ((new ^ ~old) & _HIGH_BITS)


def mark_bytes_above(word: u64, limit: u64) -> u64:
    """Returns 1 where the byte exceeds `limit`, which must be below 128."""
    return (((word & _LOW_BITS) + BYTE_BROADCAST * (0x7F - limit)) | word) >> 7 & BYTE_BROADCAST


def classify_deltas(deltas: u64) -> u64:
    """Returns 0 for unchanged, 1 for a small increase, 2 for a small decrease, else 3."""
    above_small = mark_bytes_above(deltas, MAX_SMALL_DELTA)
    below_small = mark_bytes_above(deltas ^ WORD_MASK, MAX_SMALL_DELTA - 1)
    return mark_bytes_above(deltas, 0) + above_small + (above_small & below_small)


def is_large_delta(delta: i64) -> bool:
    """`delta` is a single byte."""
    return classify_deltas(u64(delta)) == LARGE_DELTA_CLASS
