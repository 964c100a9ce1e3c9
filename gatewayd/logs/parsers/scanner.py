"""Lexical scanner for text logs: numbers, timestamps and payloads."""

import re
from datetime import datetime
from typing import Final, final

from librt.strings import BytesWriter, read_u64_le, write_u32_le
from mypy_extensions import i64, u8, u32, u64

from gatewayd.frames.frame import (
    FD_FLAG,
    MILLISECOND,
    SECOND,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import (
    BYTE_BROADCAST,
    count_decimal_digits,
    count_hex_digits,
    count_printable,
    decode_hex,
    keep_low_bytes,
    parse_digits,
)
from gatewayd.logs.parsers.token_cache import TokenCache
from gatewayd.logs.validation import (
    BAD_ID,
    BAD_LENGTH,
    BAD_TIMESTAMP,
    DLC_LENGTHS,
    MALFORMED_LINE,
    MAX_TIMESTAMP_SECONDS,
    BadLineError,
)

PADDING: Final = b"\n" * 16  # appended so that a word read never overruns the buffer
_HEX_VALUES: Final = bytes(
    [int(chr(code), 16) if chr(code) in "0123456789abcdefABCDEF" else 0xFF for code in range(256)]
)
_MAX_DECIMAL: Final = 9_000_000_000_000_000_000  # fits 64 bits
_SEPARATOR_MASK: Final[u64] = 0xFF00_00FF_0000  # the separator positions in "AB,CD,"
_DATE_PATTERN: Final = re.compile(
    rb"(\d{4})[-/](\d\d)[-/](\d\d)[ Tt-](\d\d:\d\d:\d\d)(?:[.,]\d+)?([Zz]|[+-]\d\d:?\d\d)?"
)
_EXPONENT_PATTERN: Final = re.compile(rb"[eE]([+-]\d\d?)")


@final
class Scanner:
    """A cursor over complete lines. Methods advance `offset` within the current line."""

    def __init__(self, lines: bytes) -> None:
        self.text: Final = lines + PADDING
        self.offset: i64 = 0
        self.payload_length: i64 = 0  # payload bytes read since `begin_payload`
        self._head: u64 = 0
        self._tail: Final = BytesWriter()
        self._date = b""
        self._utc_offset = b""
        self._date_seconds: i64 = 0
        self._integer_token: Final = TokenCache()
        self._integer_part: i64 = 0
        self._is_negative = False

    def peek_word(self) -> u64:
        return read_u64_le(self.text, self.offset)

    def peek(self) -> i64:
        return i64(self.peek_word() & 0xFF)

    def is_after(self, character: i64) -> bool:
        return self.text[self.offset - 1] == character

    def accept(self, character: i64) -> bool:
        if self.peek() != character:
            return False
        self.offset += 1
        return True

    def expect(self, character: i64) -> None:
        if not self.accept(character):
            raise BadLineError(MALFORMED_LINE)

    def accept_text(self, expected: bytes) -> bool:
        """Consumes `expected`, case-insensitively, if it is next."""
        size: i64 = len(expected)
        for index in range(size):
            if i64(self.text[self.offset + index]) | 0x20 != i64(expected[index]) | 0x20:
                return False
        self.offset += size
        return True

    def accept_cached(self, cache: TokenCache) -> bool:
        if not cache.matches_at(self.text, self.offset):
            return False
        self.offset += cache.size
        return True

    def skip_blanks(self) -> None:
        while self.peek() == ord(" ") or self.peek() == ord("\t"):
            self.offset += 1

    def is_at_line_end(self) -> bool:
        return self.peek() == ord("\n") or self.peek() == ord("\r")

    def skip_to_line_end(self) -> None:
        while not self.is_at_line_end():
            self.offset += max(count_printable(self.peek_word()), 1)

    def read_raw_line(self) -> bytes:
        start = self.offset
        self.skip_to_line_end()
        line = self.text[start : self.offset]
        self.expect_line_end()
        return line

    def expect_line_end(self) -> None:
        if not self.accept(ord("\n")):
            self.skip_blanks()
            if not self.is_at_line_end():
                raise BadLineError(MALFORMED_LINE)
            while self.accept(ord("\r")) and self.peek_word() & 0xFFFF == 0x0A0D:
                pass  # CR CR LF, from a double conversion, is one line ending
            self.accept(ord("\n"))

    def read_decimal(self) -> i64:
        word = self.peek_word()
        digit_count = count_decimal_digits(word)
        if digit_count == 0:
            raise BadLineError(MALFORMED_LINE)
        self.offset += digit_count
        value = parse_digits(word, digit_count, 10)
        while digit_count >= 8 and ord("0") <= self.peek() <= ord("9"):
            if value >= _MAX_DECIMAL // 10:
                raise BadLineError(MALFORMED_LINE)
            value = value * 10 + self.peek() - ord("0")
            self.offset += 1
        return value

    def read_hex_digit(self) -> i64:
        value = i64(_HEX_VALUES[self.peek()])
        if value > 0xF:
            raise BadLineError(MALFORMED_LINE)
        self.offset += 1
        return value

    def read_hex_number(self) -> tuple[i64, i64]:
        """Reads up to eight hex digits. Returns their value and their count."""
        word = self.peek_word()
        digit_count = count_hex_digits(word)
        if digit_count == 0:
            raise BadLineError(BAD_ID)
        self.offset += digit_count
        return parse_digits(word, digit_count, 16), digit_count

    def accept_hex_prefix(self) -> bool:
        if self.peek_word() & 0xDFFF != 0x5830:  # "0X", in either case
            return False
        self.offset += 2
        return True

    def read_id(self, base: i64) -> tuple[i64, i64]:
        """Reads a number in `base`, or in hex after 0x. Returns it, and its width in hex."""
        if self.accept_hex_prefix() or base == 16:
            return self.read_hex_number()
        value = self.read_decimal()
        return value, i64(3) if value <= 0x7FF else i64(8)

    def read_byte_value(self, base: i64, allows_one_digit: bool) -> i64:
        """Reads a byte in `base`, or in hex after 0x. Returns -1 if none is next."""
        start = self.offset
        is_hex = self.accept_hex_prefix() or base == 16
        word = self.peek_word()
        digit_count = count_hex_digits(word) if is_hex else count_decimal_digits(word)
        if is_hex:
            is_valid = digit_count == 2 or (digit_count == 1 and allows_one_digit)
        else:
            is_valid = 0 < digit_count <= 3
        value = parse_digits(word, digit_count, 16 if is_hex else 10) if is_valid else i64(-1)
        if not 0 <= value <= 0xFF:
            self.offset = start
            return -1
        self.offset += digit_count
        return value

    def read_any_timestamp(self, unit_ns: i64, decimal_comma: bool) -> i64:
        """As `read_timestamp`, and also a UTC offset, or a fraction after a colon."""
        timestamp_ns = self.read_timestamp(unit_ns, decimal_comma)
        if self.accept(ord(":")):
            digit_count = count_decimal_digits(self.peek_word())
            if digit_count > 3:
                return timestamp_ns + self._read_fraction()
            return timestamp_ns + self.read_decimal() * MILLISECOND  # SavvyCAN does not pad them
        if self._utc_offset:
            self.accept_text(self._utc_offset)
        return timestamp_ns

    def read_timestamp(self, unit_ns: i64, decimal_comma: bool) -> i64:
        """Reads a multiple of `unit_ns`, a time of day, or a date and time, as nanoseconds."""
        if not self.accept_cached(self._integer_token):
            self._read_integer_part()
        integer_part = self._integer_part
        billionths: i64 = 0
        if self.accept(ord(".")) or (decimal_comma and self.accept(ord(","))):
            billionths = self._read_fraction()
        if self.peek() | 0x20 == ord("e"):
            integer_part, billionths = self._apply_exponent(integer_part, billionths)
        if integer_part > MAX_TIMESTAMP_SECONDS and integer_part > MAX_TIMESTAMP_SECONDS * (
            SECOND // unit_ns
        ):
            raise BadLineError(BAD_TIMESTAMP)
        timestamp_ns = integer_part * unit_ns + (
            billionths if unit_ns == SECOND else billionths * unit_ns // SECOND
        )
        return -timestamp_ns if self._is_negative else timestamp_ns

    def _read_integer_part(self) -> None:
        start = self.offset
        is_negative = self.accept(ord("-"))
        integer_part = self.read_decimal()
        if self.peek() == ord(":"):
            integer_part = self._read_minutes_and_seconds(integer_part)
        elif self.peek() == ord("-") or self.peek() == ord("/"):
            integer_part = self._read_date(start)
        self._integer_part = integer_part
        self._is_negative = is_negative
        self._integer_token.store(self.text, start, self.offset)

    def _read_fraction(self) -> i64:
        word = self.peek_word()
        digit_count = count_decimal_digits(word)
        self.offset += digit_count
        billionths = 10 * parse_digits(keep_low_bytes(word, digit_count), 8, 10)
        if digit_count == 8 and (extra_digits := count_decimal_digits(self.peek_word())):
            billionths += (
                parse_digits(keep_low_bytes(self.peek_word(), extra_digits), 2, 10) + 5
            ) // 10
            while extra_digits := count_decimal_digits(self.peek_word()):
                self.offset += extra_digits
        return billionths

    def _read_minutes_and_seconds(self, hours: i64) -> i64:
        self.expect(ord(":"))
        minutes = self.read_decimal()
        self.expect(ord(":"))
        seconds = self.read_decimal()
        if hours > MAX_TIMESTAMP_SECONDS or minutes > 59 or seconds > 60:
            raise BadLineError(BAD_TIMESTAMP)
        return (hours * 60 + minutes) * 60 + seconds

    def _read_date(self, start: i64) -> i64:
        """A date without a UTC offset is local."""
        end = start + len("2000-01-01 00:00:00")
        date = self.text[start:end]
        if date != self._date:
            fields = _DATE_PATTERN.match(self.text, start)
            if fields is None:
                raise BadLineError(BAD_TIMESTAMP)
            text = (b"%b-%b-%bT%b%b" % fields.groups(b"")).decode().upper()
            try:
                self._date_seconds = int(datetime.fromisoformat(text).timestamp())
            except ValueError, OverflowError:
                raise BadLineError(BAD_TIMESTAMP) from None
            self._date, self._utc_offset = date, fields[5] or b""
        self.offset = end
        return self._date_seconds

    def _apply_exponent(self, integer_part: int, billionths: int) -> tuple[i64, i64]:
        """Applies an exponent, as in 1e-05 and 1.4782E+09."""
        exponent = _EXPONENT_PATTERN.match(self.text, self.offset)
        if exponent is None or integer_part > 9 or int(exponent[1]) > 17:
            raise BadLineError(BAD_TIMESTAMP)
        self.offset = exponent.end()
        power = int(exponent[1])
        scaled: int = (
            (integer_part * SECOND + billionths) * 10 ** max(power, 0) // 10 ** max(-power, 0)
        )
        return i64(scaled // SECOND), i64(scaled % SECOND)

    def begin_payload(self) -> None:
        if self.payload_length > WORD_BYTES:
            self._tail.truncate(0)
        self.payload_length = 0
        self._head = 0

    def add_byte(self, value: i64) -> None:
        if self.payload_length < WORD_BYTES:
            self._head |= u64(value) << u64(8 * self.payload_length)
        else:
            self._tail.append(u8(value))
        self.payload_length += 1

    def read_packed_bytes(self) -> None:
        """Reads a payload without separators, as in DEADBEEF."""
        low, high = self.peek_word(), read_u64_le(self.text, self.offset + 8)
        digit_count = count_hex_digits(low)
        if digit_count == 8:
            digit_count += count_hex_digits(high)
        self.payload_length = digit_count >> 1
        self._head = keep_low_bytes(decode_hex(low) | decode_hex(high) << 32, self.payload_length)
        self.offset += 2 * self.payload_length
        while (
            self.payload_length >= WORD_BYTES and self.peek() > ord(" ") and self.accept_hex_byte()
        ):
            pass

    def accept_hex_byte(self) -> bool:
        """Appends one payload byte if two hex digits are next."""
        word = self.peek_word()
        high, low = i64(_HEX_VALUES[i64(word & 0xFF)]), i64(_HEX_VALUES[i64(word >> 8 & 0xFF)])
        if high | low > 0xF:
            return False
        self.add_byte(high << 4 | low)
        self.offset += 2
        return True

    def accept_four_bytes(self, separator: i64) -> bool:
        """Appends four payload bytes if they are next, each followed by `separator`."""
        low, high = self.peek_word(), read_u64_le(self.text, self.offset + 6)
        expected = BYTE_BROADCAST * u64(separator)
        digits = _remove_separator(low) | _remove_separator(high) << 32
        if (
            self.payload_length & 3
            or (low ^ expected | high ^ expected) & _SEPARATOR_MASK
            or count_hex_digits(digits) < 8
        ):
            return False
        if self.payload_length < WORD_BYTES:
            self._head |= decode_hex(digits) << u64(8 * self.payload_length)
        else:
            write_u32_le(self._tail, u32(decode_hex(digits)))
        self.payload_length += 4
        self.offset += 12
        return True

    def read_spaced_bytes(self) -> None:
        self.skip_blanks()
        while self.accept_four_bytes(ord(" ")) or self.accept_hex_byte():
            self.skip_blanks()

    def drop_padding(self, length: i64) -> bool:
        """Trims a payload padded to 8 or 64 bytes. Returns whether non-zero bytes were lost."""
        if self.payload_length == length:
            return False
        if self.payload_length < length or self.payload_length not in (WORD_BYTES, 64):
            raise BadLineError(BAD_LENGTH)
        head = self._head
        self._head = keep_low_bytes(head, length)
        self._tail.truncate(max(length - WORD_BYTES, 0))
        self.payload_length = length
        return self._head != head

    def build_frame(self, timestamp_ns: i64, can_id: i64, flags: i64, channel_index: i64) -> Frame:
        """Builds a frame from the payload read since `begin_payload`."""
        if self.payload_length <= WORD_BYTES:
            return Frame(
                timestamp_ns, can_id, self.payload_length, self._head, b"", flags, channel_index
            )
        if self.payload_length > 64 or self.payload_length not in DLC_LENGTHS:
            raise BadLineError(BAD_LENGTH)
        tail = self._tail.getvalue() + bytes(-self.payload_length % WORD_BYTES)
        return Frame(
            timestamp_ns,
            can_id,
            self.payload_length,
            self._head,
            tail,
            flags | FD_FLAG,
            channel_index,
        )


def _remove_separator(word: u64) -> u64:
    """Converts "AB,CD" to "ABCD"."""
    return word & 0xFFFF | word >> 8 & 0xFFFF_0000
