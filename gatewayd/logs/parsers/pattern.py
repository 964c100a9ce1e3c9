"""The parser for every format of `text_formats`: it runs the row's pattern on each line."""

import re
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import count_decimal_digits
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.base import NO_TIMESTAMP, LineParser
from gatewayd.logs.parsers.pattern_layout import PatternLayout, normalise_line
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.timestamps import DAY, HOUR, MINUTE
from gatewayd.logs.validation import (
    BAD_ID,
    BAD_LENGTH,
    BAD_TIMESTAMP,
    MALFORMED_LINE,
    BadLineError,
    infer_can_id,
    is_fd_length_code,
    make_error_frame,
    make_remote_frame,
)

# The steps of a pattern. A negative step is the index of a literal, from the end of their list.
_DELIMITER: Final = 0
_TIME: Final = 1
_CHANNEL: Final = 2
_ID: Final = 3
_TYPE: Final = 4
_FLAGS: Final = 5
_LENGTH: Final = 6
_DATA: Final = 7
_SKIP: Final = 8
_PACKED: Final = 9
_CLOCK: Final = 10
_BITS: Final = 11
_PGN_ID: Final = 12
_REST: Final = 13
_STEP_BY_TOKEN: Final = {
    " ": _DELIMITER, "{time}": _TIME, "{channel}": _CHANNEL, "{id}": _ID, "{type}": _TYPE,
    "{flags}": _FLAGS, "{length}": _LENGTH, "{data}": _DATA, "{skip}": _SKIP, "{packed}": _PACKED,
    "{clock}": _CLOCK, "{bits}": _BITS, "{pgn_id}": _PGN_ID, "{rest}": _REST,
}  # fmt: skip

_ABSENT: Final = -1
_MAX_PAYLOAD_BYTES: Final = 64
_MAX_CLOCK_DIGITS: Final = 17
_MAX_CHANNEL_NUMBER: Final = 255
_FIRST_BROADCAST_FORMAT: Final = 0xF0  # below it, a PGN's low byte holds the destination
_REASSEMBLED: Final = "it is a reassembled message, not a frame; record raw frames"


@final
class PatternParser(LineParser):
    def __init__(self, diagnostics: ReadDiagnostics, layout: PatternLayout) -> None:
        super().__init__(diagnostics)
        text_format = layout.text_format
        self.period_ns = layout.period_ns
        self.may_be_deltas = text_format.may_be_deltas
        self._layout: Final = layout
        self._literals: Final[list[bytes]] = []
        steps: list[int] = []
        for token in re.findall(r"\{\w+\}| |[^ {]+", layout.pattern):
            if token not in _STEP_BY_TOKEN:
                self._literals.insert(0, token.encode())
            steps.append(_STEP_BY_TOKEN.get(token, -len(self._literals)))
        self._steps: Final = vec[i64](steps)
        self._has_length: Final = _LENGTH in steps
        self._has_rest: Final = _REST in steps
        self._flags_by_word: Final = {
            word.encode(): flags for word, flags in text_format.flags.items()
        }
        self._separator: Final[i64] = layout.separator
        self._zeros_stripped: Final = layout.zeros_stripped
        self._integer_unit_ns: Final[i64] = layout.integer_unit_ns
        self._default_channel: Final[i64] = text_format.default_channel
        self._extended_digit_count: Final[i64] = text_format.extended_digit_count
        self._max_length: Final[i64] = text_format.max_length
        self._base: i64 = layout.base
        self._is_relative = False
        self._elapsed_ns: i64 = 0

    def read_line(self, scanner: Scanner) -> Frame:
        timestamp_ns: i64 = NO_TIMESTAMP
        can_id: i64 = 0
        flags: i64 = 0  # of both `can_id` and `Frame.flags`, whose bits are distinct
        length: i64 = _ABSENT
        channel = self._default_channel
        scanner.begin_payload()
        self._skip_delimiters(scanner)
        for step in self._steps:
            if step == _DELIMITER:
                self._expect_delimiter(scanner)
            elif step == _TIME:
                timestamp_ns = self._read_time(scanner)
            elif step == _CHANNEL:
                if count_decimal_digits(scanner.peek_word()):
                    channel = scanner.read_decimal()
            elif step == _ID:
                can_id = self._read_id(scanner)
            elif step == _TYPE:
                flags |= self._read_type(scanner)
            elif step == _FLAGS:
                flags |= self._read_flags(scanner)
            elif step == _SKIP:
                self._skip_word(scanner)
            elif step == _PACKED:
                scanner.read_packed_bytes()
            elif step == _CLOCK:
                timestamp_ns = self._read_clock(scanner)
            elif step == _BITS:
                bits = scanner.read_hex_number()[0]
                flags |= (bits & 1) * EXTENDED_FLAG | (bits >> 1 & 1) * REMOTE_FLAG
            elif step == _PGN_ID:
                can_id = self._read_pgn_id(scanner)
            elif step == _REST:
                scanner.skip_to_line_end()
            elif step < 0:
                self._expect_literal(scanner, self._literals[step])
            elif flags & ERROR_FLAG:  # an error frame has neither of the remaining fields
                continue
            elif step == _LENGTH:
                length = scanner.read_decimal()
                if length > self._max_length:
                    raise BadLineError(
                        BAD_LENGTH if self._max_length > WORD_BYTES else _REASSEMBLED
                    )
            else:
                self._read_data(scanner, length)
        if flags & ERROR_FLAG:
            scanner.skip_to_line_end()
        self._skip_delimiters(scanner)
        scanner.expect_line_end()
        if channel > _MAX_CHANNEL_NUMBER:
            raise BadLineError(MALFORMED_LINE)
        frame = self._build_frame(scanner, timestamp_ns, can_id, flags, length)
        # Only a valid line registers a channel, or advances a relative time.
        frame.channel_index = self.diagnostics.register_channel_number(channel)
        if self._is_relative:
            frame.timestamp_ns = self._elapsed_ns = self._elapsed_ns + timestamp_ns
        return frame

    def is_metadata(self, line: bytes) -> bool:
        text_format = self._layout.text_format
        text = normalise_line(line, self._separator)
        self._base = text_format.base_by_line.get(text, self._base)
        self._is_relative = text_format.is_relative_by_line.get(text, self._is_relative)
        return text in self._layout.preamble or re.match(text_format.metadata, text) is not None

    def may_be_truncated(self, line: bytes, frame: Frame) -> bool:
        return not self._has_length and frame.length < WORD_BYTES

    def _build_frame(
        self, scanner: Scanner, timestamp_ns: i64, can_id: i64, flags: i64, length: i64
    ) -> Frame:
        if flags & ERROR_FLAG:
            return make_error_frame(timestamp_ns, 0)
        can_id |= flags & EXTENDED_FLAG
        if flags & REMOTE_FLAG:
            return make_remote_frame(timestamp_ns, can_id, max(length, i64(0)), 0, 0)
        if length != _ABSENT and not is_fd_length_code(length, scanner.payload_length):
            scanner.drop_padding(length)
        if scanner.payload_length > self._max_length:
            raise BadLineError(BAD_LENGTH)
        return scanner.build_frame(timestamp_ns, can_id, flags & 0xFF if flags & FD_FLAG else 0, 0)

    def _is_delimiter(self, character: i64) -> bool:
        if character == ord(" ") or character == self._separator:
            return True
        return character == ord("\t") or character == ord('"')

    def _skip_delimiters(self, scanner: Scanner) -> None:
        while self._is_delimiter(scanner.peek()):
            scanner.offset += 1

    def _is_at_field_end(self, scanner: Scanner) -> bool:
        return self._is_delimiter(scanner.peek()) or scanner.is_at_line_end()

    def _expect_delimiter(self, scanner: Scanner) -> None:
        """An absent field leaves the scanner after the previous delimiter."""
        if self._is_at_field_end(scanner):
            self._skip_delimiters(scanner)
        elif not self._is_delimiter(i64(scanner.text[scanner.offset - 1])):
            raise BadLineError(MALFORMED_LINE)

    def _expect_literal(self, scanner: Scanner, literal: bytes) -> None:
        if not scanner.accept_text(literal):
            raise BadLineError(MALFORMED_LINE)

    def _skip_word(self, scanner: Scanner) -> None:
        if scanner.is_at_line_end():
            raise BadLineError(MALFORMED_LINE)
        while not self._is_at_field_end(scanner):
            scanner.offset += 1

    def _read_word(self, scanner: Scanner) -> bytes:
        start = scanner.offset
        self._skip_word(scanner)
        return scanner.text[start : scanner.offset].lower()

    def _read_type(self, scanner: Scanner) -> i64:
        flags = self._flags_by_word.get(self._read_word(scanner))
        if flags is None:
            raise BadLineError(MALFORMED_LINE)
        return flags

    def _read_flags(self, scanner: Scanner) -> i64:
        flags: i64 = 0
        while True:
            start = scanner.offset
            word_flags = self._get_word_flags(self._read_word(scanner))
            if word_flags == _ABSENT:
                scanner.offset = start
                return flags
            flags |= word_flags
            self._skip_delimiters(scanner)

    def _get_word_flags(self, word: bytes) -> i64:
        flags: i64 = self._flags_by_word.get(word, _ABSENT)
        if flags != _ABSENT or not word.isalpha():
            return flags
        flags = 0
        for index in range(len(word)):
            flags |= self._flags_by_word.get(word[index : index + 1], _ABSENT)  # sets every bit
        return flags

    def _read_time(self, scanner: Scanner) -> i64:
        decimal_comma = self._separator != ord(",")
        if self._integer_unit_ns != SECOND:
            start = scanner.offset
            scanner.read_decimal()
            is_integer = self._is_at_field_end(scanner)
            scanner.offset = start
            if is_integer:
                return scanner.read_timestamp(self._integer_unit_ns, decimal_comma)
        return scanner.read_any_timestamp(SECOND, decimal_comma)

    def _read_clock(self, scanner: Scanner) -> i64:
        """Ignores the date, so that every width of the field is a time that wraps."""
        digits: i64 = 0
        digit_count: i64 = 0
        while scanner.peek() != self._separator and not scanner.is_at_line_end():
            if ord("0") <= scanner.peek() <= ord("9"):
                digit_count += 1
                if digit_count > _MAX_CLOCK_DIGITS:
                    raise BadLineError(BAD_TIMESTAMP)
                digits = 10 * digits + scanner.peek() - ord("0")
            scanner.offset += 1
        seconds, minutes = digits // 1_000 % 100, digits // 100_000 % 100
        if digit_count == 0 or seconds > 59 or minutes > 59:
            raise BadLineError(BAD_TIMESTAMP)
        if self.period_ns != DAY:
            period_ns = (SECOND, MINUTE, HOUR, DAY)[min(max(digit_count - 2, 0) // 2, 3)]
            self.period_ns = max(self.period_ns, period_ns)
        hours = digits // 10_000_000 % 100
        return ((hours * 60 + minutes) * 60 + seconds) * SECOND + digits % 1_000 * MILLISECOND

    def _read_id(self, scanner: Scanner) -> i64:
        value, digit_count = scanner.read_id(self._base)
        can_id = infer_can_id(value, digit_count)
        if scanner.accept_text(b"x") or digit_count == self._extended_digit_count:
            return can_id | EXTENDED_FLAG
        return can_id

    def _read_pgn_id(self, scanner: Scanner) -> i64:
        priority = scanner.read_decimal()
        self._expect_delimiter(scanner)
        pgn = scanner.read_decimal()
        self._expect_delimiter(scanner)
        source = scanner.read_decimal()
        self._expect_delimiter(scanner)
        destination = scanner.read_decimal()
        if priority >> 3 or pgn >> 18 or (source | destination) >> 8:
            raise BadLineError(BAD_ID)
        if pgn >> 8 & 0xFF < _FIRST_BROADCAST_FORMAT:
            pgn = pgn & ~0xFF | destination
        return EXTENDED_FLAG | priority << 26 | pgn << 8 | source

    def _read_data(self, scanner: Scanner, length: i64) -> None:
        """Stops at the first field that is not a byte. Free text may look like more bytes."""
        limit = length if self._has_rest and length <= WORD_BYTES else i64(_MAX_PAYLOAD_BYTES)
        while (
            self._base == 16
            and scanner.payload_length + 4 <= limit
            and (scanner.accept_four_bytes(ord(" ")) or scanner.accept_four_bytes(self._separator))
        ):
            self._skip_delimiters(scanner)
        while scanner.payload_length < limit:
            start = scanner.offset
            value = scanner.read_byte_value(self._base, self._zeros_stripped)
            if value < 0 or not self._is_at_field_end(scanner):
                scanner.offset = start
                return
            scanner.add_byte(value)
            self._skip_delimiters(scanner)
