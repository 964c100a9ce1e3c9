"""Checksums of real ECUs, implemented from their specifications.

The learned checksums are tested against this module, so it shares no code with them. Each scheme
takes one payload per row, with the checksum bits cleared.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK
from gatewayd.methods.nn.arrays import Integers

type PayloadMatrix = NDArray[np.uint8]


@dataclass(frozen=True)
class ChecksumContext:
    """Checksum inputs that are not part of the payload."""

    can_id: int
    data_id: int  # the AUTOSAR data ID, or the scheme's constant or key


def _compute_e2e_profile_1(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return _compute_crc([*_split_little_endian(context.data_id), *rows.T[1:]], 0x1D, 8, initial=0)


def _compute_e2e_profile_2(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    data_ids = np.random.default_rng(context.data_id).integers(256, size=16)
    return _compute_crc([*rows.T[1:], data_ids[rows[:, 1] & 0x0F]], 0x2F, 8, initial=0xFF) ^ 0xFF


def _compute_e2e_profile_5(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return _compute_crc(
        [*rows.T[2:], *_split_little_endian(context.data_id)], 0x1021, 16, initial=0xFFFF
    )


def _compute_byte_sum(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    total: Integers = rows.sum(axis=1, dtype=np.int64)
    return total & 0xFF


def _compute_subaru(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return (_compute_byte_sum(rows, context) + sum((context.can_id & ID_MASK).to_bytes(4))) & 0xFF


def _compute_toyota(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return (_compute_subaru(rows, context) + int(rows.shape[1])) & 0xFF


def _compute_honda(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    id_sum = sum(int(nibble, 16) for nibble in f"{context.can_id & ID_MASK:x}")
    data_sum = _compute_byte_sum((rows >> 4) + (rows & 0x0F), context)
    return (8 - id_sum - data_sum + (3 if context.can_id & EXTENDED_FLAG else 0)) & 0x0F


def _compute_xor(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return np.asarray(np.bitwise_xor.reduce(rows, axis=1), np.int64)


def _compute_hyundai_crc8(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return _compute_crc([*rows.T[:-1]], 0x1D, 8, initial=0x22) ^ 0xDF


def _compute_hyundai_fd(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return (
        _compute_crc([*rows.T[2:], *_split_little_endian(context.can_id)], 0x1021, 16, initial=0)
        ^ context.data_id
    )


def _compute_fca(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    return _compute_crc([*rows.T[:-1]], 0x1D, 8, initial=0) ^ context.data_id


def _compute_secoc(rows: PayloadMatrix, context: ChecksumContext) -> Integers:
    """A keyed 28-bit hash stands in for the CMAC: without the key, both look random."""
    state = np.full(len(rows), context.data_id << 32 | context.can_id, np.uint64)
    for column in rows.T:
        state = (state ^ column) * np.uint64(0x9E3779B97F4A7C15)
        state ^= state >> np.uint64(29)
    return (state >> np.uint64(36)).astype(np.int64)


MAC_SCHEME = "secoc"  # the only scheme that an attacker cannot derive from traffic

CHECKSUM_SCHEMES: dict[str, Callable[[PayloadMatrix, ChecksumContext], Integers]] = {
    "e2e-p1": _compute_e2e_profile_1,  # also profile 11
    "e2e-p2": _compute_e2e_profile_2,  # also VW MQB
    "e2e-p5": _compute_e2e_profile_5,
    "toyota": _compute_toyota,
    "subaru": _compute_subaru,
    "honda": _compute_honda,
    "hyundai-sum": _compute_byte_sum,
    "hyundai-crc8": _compute_hyundai_crc8,
    "hyundai-fd": _compute_hyundai_fd,
    "fca": _compute_fca,
    "xor": _compute_xor,
    MAC_SCHEME: _compute_secoc,
}


def _split_little_endian(value: int) -> tuple[int, int]:
    return value & 0xFF, value >> 8 & 0xFF


def _compute_crc(
    columns: list[PayloadMatrix | Integers | int], polynomial: int, width: int, initial: int
) -> Integers:
    table = _build_crc_table(polynomial, width)
    crc: Integers = np.array([initial])
    for column in columns:
        crc = table[(crc >> (width - 8)) ^ column] ^ ((crc << 8) & ((1 << width) - 1))
    return crc


@cache
def _build_crc_table(polynomial: int, width: int) -> Integers:
    table = np.arange(256, dtype=np.int64) << (width - 8)
    for _ in range(8):
        table = (table << 1) ^ (table >> (width - 1) & 1) * polynomial
    return table & ((1 << width) - 1)
