"""Reads and writes a field of a payload."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr, u64

from gatewayd.frames.frame import WORD_BYTES, Frame, make_frame
from gatewayd.frames.swar import (
    EVEN_BYTES_MASK,
    EVEN_PAIRS_MASK,
    LOW_HALF_MASK,
    WORD_MASK,
    sum_bytes,
)
from gatewayd.model.schema import Field

MAX_PAYLOAD_BYTES: Final = 64


def _reverse_bytes(word: u64) -> u64:
    word = (word & EVEN_BYTES_MASK) << 8 | (word >> 8) & EVEN_BYTES_MASK
    word = (word & EVEN_PAIRS_MASK) << 16 | (word >> 16) & EVEN_PAIRS_MASK
    return (word & LOW_HALF_MASK) << 32 | word >> 32


@final
@mypyc_attr(acyclic=True)
class BitField:
    def __init__(self, field: Field) -> None:
        self._start: i64 = field.start
        self._shift: u64 = field.shift
        self._big_endian: bool = field.big_endian
        self.mask: i64 = (1 << field.width) - 1

    def read(self, frame: Frame) -> i64:
        window = frame.head if self._start == 0 else self._read_window(frame)
        if self._big_endian:
            window = _reverse_bytes(window)
        return i64(window >> self._shift & u64(self.mask))

    def _read_window(self, frame: Frame) -> u64:
        low = frame.get_word(self._start >> 3)
        bit_offset = u64(self._start & 7) << 3
        if bit_offset == 0:
            return low
        high = frame.get_word((self._start >> 3) + 1) & ((u64(1) << bit_offset) - 1)
        return low >> bit_offset | high << (64 - bit_offset)

    def write(self, frame: Frame, value: i64) -> Frame:
        """Return `frame` with the field set to `value` and all other bits unchanged."""
        flipped_bits = u64((self.read(frame) ^ value) & self.mask) << self._shift
        if self._big_endian:
            flipped_bits = _reverse_bytes(flipped_bits)
        index, bit_offset = self._start >> 3, u64(self._start & 7) << 3
        frame = frame.with_word(
            index, frame.get_word(index) ^ (flipped_bits << bit_offset & WORD_MASK)
        )
        if bit_offset and (overflow := flipped_bits >> (64 - bit_offset)):
            frame = frame.with_word(index + 1, frame.get_word(index + 1) ^ overflow)
        return frame


def create_field(byte: int, bit: int, width: int, big_endian: bool = False) -> Field:
    """Return the field whose least significant bit is bit `bit` of byte `byte`."""
    extra_bytes = (bit + width - 1) // 8
    if big_endian and extra_bytes:
        start = 0 if byte < WORD_BYTES else byte - extra_bytes
        return Field(start, 8 * (WORD_BYTES - 1 - byte + start) + bit, width, True)
    start = 0 if byte + extra_bytes < WORD_BYTES else byte
    return Field(start, 8 * (byte - start) + bit, width)


def build_field_mask(fields: list[Field], length: int = MAX_PAYLOAD_BYTES) -> bytes:
    """Return a payload of `length` bytes in which only the bits of `fields` are set."""
    frame = make_frame(0, 0, bytes(length))
    for field in fields:
        frame = BitField(field).write(frame, -1)
    return frame.data


def count_set_bits(bits: u64) -> i64:
    bits -= (bits >> 1) & 0x5555_5555_5555_5555
    bits = (bits & 0x3333_3333_3333_3333) + ((bits >> 2) & 0x3333_3333_3333_3333)
    return sum_bytes((bits + (bits >> 4)) & 0x0F0F_0F0F_0F0F_0F0F)


def count_words(length: i64) -> i64:
    return (length + WORD_BYTES - 1) >> 3


def count_bytes_in_word(word_index: i64, length: i64) -> i64:
    remaining = length - word_index * WORD_BYTES
    if remaining > WORD_BYTES:
        return WORD_BYTES
    return remaining
