"""SWAR (SIMD within a register) conversion between text and integers, eight bytes at a time.

A word is eight characters read as a little-endian integer, so the first is its lowest byte.
Results are masked, because interpreted integers do not wrap at 64 bits as compiled ones do.
"""

from typing import Final

from mypy_extensions import i64, u64

WORD_MASK: Final[u64] = 0xFFFF_FFFF_FFFF_FFFF
BYTE_BROADCAST: Final[u64] = 0x0101_0101_0101_0101  # multiplying by a byte repeats it eight times
EVEN_BYTES_MASK: Final[u64] = 0x00FF_00FF_00FF_00FF
EVEN_PAIRS_MASK: Final[u64] = 0x0000_FFFF_0000_FFFF
LOW_HALF_MASK: Final[u64] = 0xFFFF_FFFF


def keep_low_bytes(word: u64, count: i64) -> u64:
    """Zeroes all but the lowest `count` bytes."""
    return word if count >= 8 else word & ~(WORD_MASK << u64(8 * count))


def sum_bytes(word: u64) -> i64:
    """Returns the sum of the eight bytes, which must be below 256."""
    return i64(word * BYTE_BROADCAST >> 56 & 0xFF)


def count_decimal_digits(word: u64) -> i64:
    """Returns the number of leading decimal digits."""
    return _count_leading_matches(_match_range(word, 0x30, 0x39) & ~word)


def count_hex_digits(word: u64) -> i64:
    """Returns the number of leading hex digits, of either case."""
    return _count_leading_matches(
        (_match_range(word, 0x30, 0x39) | _match_range(word | BYTE_BROADCAST * 0x20, 0x61, 0x66))
        & ~word
    )


def count_printable(word: u64) -> i64:
    return _count_leading_matches(_match_range(word, 0x20, 0x7E) & ~word)


def _match_range(word: u64, low: u64, high: u64) -> u64:
    """Sets the top bit of each ASCII byte from `low` to `high`, inclusive."""
    return (word + BYTE_BROADCAST * (0x80 - low)) & ~(word + BYTE_BROADCAST * (0x7F - high))


def _count_leading_matches(matches: u64) -> i64:
    mismatches = ~matches & BYTE_BROADCAST * 0x80
    if mismatches == 0:
        return 8
    leading_matches = ((mismatches - 1) & ~mismatches) >> 7 & BYTE_BROADCAST
    return sum_bytes(leading_matches)


def parse_digits(word: u64, digit_count: i64, base: u64) -> i64:
    """Parses the first `digit_count` (1 to 8) characters. A zero byte counts as the digit 0."""
    value = _get_digit_values(word << u64(64 - 8 * digit_count), base)
    value = (value * base + (value >> 8)) & EVEN_BYTES_MASK
    value = (value * (base * base) + (value >> 16)) & EVEN_PAIRS_MASK
    return i64((value * (base * base * base * base) + (value >> 32)) & LOW_HALF_MASK)


def decode_hex(word: u64) -> u64:
    """Decodes eight hex digits to four bytes."""
    value = _get_digit_values(word, 16)
    value = (value << 4 | value >> 8) & EVEN_BYTES_MASK
    value = (value | value >> 8) & EVEN_PAIRS_MASK
    return (value | value >> 16) & LOW_HALF_MASK


def _get_digit_values(word: u64, base: u64) -> u64:
    values = word & BYTE_BROADCAST * 0x0F
    return values + (word >> 6 & BYTE_BROADCAST) * 9 if base > 10 else values


def encode_hex(data: u64) -> u64:
    """Encodes the lowest four bytes as eight hex digits."""
    value = data & LOW_HALF_MASK
    value = (value | value << 16) & EVEN_PAIRS_MASK
    value = (value | value << 8) & EVEN_BYTES_MASK
    value = (value >> 4 | value << 8) & BYTE_BROADCAST * 0x0F
    letters = (value + BYTE_BROADCAST * 6) >> 4 & BYTE_BROADCAST
    return value + BYTE_BROADCAST * 0x30 + letters * 7


def encode_decimal(value: u64) -> u64:
    """Encodes a `value` below 100,000,000 as eight decimal digits."""
    high = value // 10_000
    value = high | (value - high * 10_000) << 32
    high = value * 5243 >> 19 & 0x7F_0000_007F  # each half divided by 100
    value = high | (value - high * 100) << 16
    high = value * 103 >> 10 & 0x000F_000F_000F_000F  # each quarter divided by 10
    return (high | (value - high * 10) << 8) + BYTE_BROADCAST * 0x30
