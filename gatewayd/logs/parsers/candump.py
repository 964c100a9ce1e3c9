"""Parser for candump's two output formats, with any of its options.

(1700000000.900000) can0 123#DEADBEEF                          log format
(1700000000.900000)  can0  RX - -  123   [4]  DE AD BE EF      column format
"""

import re
from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    BRS_FLAG,
    ERROR_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    LABELLED_FLAG,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    SECOND,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import count_decimal_digits, parse_digits
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.base import CHANNEL_NAME_PATTERN, NO_TIMESTAMP, LineParser
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.parsers.token_cache import TokenCache
from gatewayd.logs.validation import (
    BAD_ID,
    BAD_LENGTH,
    MALFORMED_LINE,
    BadLineError,
    make_remote_frame,
)

LINE_PATTERN: Final = re.compile(rb"[0-9a-f]{3}(#|\s+[\[{][0-9a-f]{1,2}[\]}])", re.IGNORECASE)

_TIMESTAMP_PATTERN: Final = re.compile(rb"\(-?(\d+)(?:[.,]\d+\)|\)|-\d\d-)")
_DROPCOUNT_PATTERN: Final = re.compile(rb"DROPCOUNT: dropped (\d{1,10}) ", re.IGNORECASE)
_ERROR_DETAIL_PATTERN: Final = re.compile(
    rb"\s+[a-z]+(-[a-z]+)+(\{.*\})?\s*$", re.IGNORECASE
)  # from -e


@final
class CandumpParser(LineParser):
    def __init__(self, diagnostics: ReadDiagnostics, sample: list[bytes]) -> None:
        """`sample` holds lines that match LINE_PATTERN."""
        super().__init__(diagnostics)
        seconds = _TIMESTAMP_PATTERN.findall(b"\n".join(sample))
        self.has_timestamps = 2 * len(seconds) > len(sample)
        self.may_be_deltas = all(len(digits) == 3 for digits in seconds)  # -t d and -t z
        self._channel_indices: dict[bytes, int] = {}
        self._channel_token: Final = TokenCache()  # the text between timestamp and ID
        self._channel_index: i64 = 0

    def read_line(self, scanner: Scanner) -> Frame:
        timestamp_ns: i64 = NO_TIMESTAMP
        if self.has_timestamps:
            if not scanner.accept(ord("(")):
                scanner.skip_blanks()
                scanner.expect(ord("("))
            timestamp_ns = scanner.read_timestamp(SECOND, True)
        if not scanner.accept_cached(self._channel_token):
            self._read_channel(scanner)
        scanner.offset += 1
        return _read_frame(scanner, timestamp_ns, self._channel_index)

    def _read_channel(self, scanner: Scanner) -> None:
        start = scanner.offset
        if self.has_timestamps:
            scanner.expect(ord(")"))
        scanner.skip_blanks()
        name_start = scanner.offset
        while scanner.peek() > ord(" "):
            scanner.offset += 1
        end = scanner.offset
        if scanner.peek() != ord(" ") and scanner.peek() != ord("\t"):
            raise BadLineError(MALFORMED_LINE)
        name = scanner.text[name_start:end]
        if name not in self._channel_indices:
            if not CHANNEL_NAME_PATTERN.fullmatch(name):
                raise BadLineError(MALFORMED_LINE)
            _read_frame(scanner, NO_TIMESTAMP, 0)  # validate before registering a channel
            self._channel_indices[name], scanner.offset = (
                self.diagnostics.register_channel(name.decode()),
                end,
            )
        self._channel_index = self._channel_indices[name]
        self._channel_token.store(scanner.text, start, end)

    def is_metadata(self, line: bytes) -> bool:
        if drop_match := _DROPCOUNT_PATTERN.match(line):
            self.diagnostics.dropped_count += int(drop_match[1])
        return bool(drop_match or _ERROR_DETAIL_PATTERN.match(line))

    def may_be_truncated(self, line: bytes, frame: Frame) -> bool:
        max_length = 64 if frame.flags & FD_FLAG else WORD_BYTES
        ends_in_payload = b"#" in line.split()[-1] and not line.endswith(b" ")
        return ends_in_payload and frame.length < max_length and not _is_sized_remote(frame)


def _is_sized_remote(frame: Frame) -> bool:
    return frame.can_id & REMOTE_FLAG != 0 and frame.length > 0


def _read_frame(scanner: Scanner, timestamp_ns: i64, channel_index: i64) -> Frame:
    flags: i64 = 0
    if not ord("0") <= scanner.peek() <= ord("F"):
        scanner.skip_blanks()
        if scanner.peek() | 0x20 > ord("f"):
            flags = _read_extra_info(scanner)
    can_id, digit_count = scanner.read_hex_number()
    if digit_count != 3:
        if digit_count != 8 or can_id > ERROR_FLAG | ID_MASK:
            raise BadLineError(BAD_ID)
        if not can_id & ERROR_FLAG:
            can_id |= EXTENDED_FLAG
    if scanner.accept(ord("#")):
        return _read_compact(scanner, timestamp_ns, can_id, channel_index)
    return _read_columns(scanner, timestamp_ns, can_id, flags, channel_index)


def _read_extra_info(scanner: Scanner) -> i64:
    """Reads the fields that -x adds: the direction, then B and E or a dash for each."""
    if not (scanner.accept_text(b"rx ") or scanner.accept_text(b"tx ")):
        raise BadLineError(BAD_ID)
    flags: i64 = 0
    if not scanner.accept_text(b"- ") and scanner.accept_text(b"b "):
        flags |= BRS_FLAG
    if not scanner.accept_text(b"- ") and scanner.accept_text(b"e "):
        flags |= ESI_FLAG
    scanner.skip_blanks()
    return flags


def _read_compact(scanner: Scanner, timestamp_ns: i64, can_id: i64, channel_index: i64) -> Frame:
    if scanner.peek() | 0x20 == ord("r"):
        scanner.offset += 1
        length = scanner.read_decimal() if count_decimal_digits(scanner.peek_word()) else 0
        return make_remote_frame(
            timestamp_ns,
            can_id,
            length,
            _read_suffixes(scanner, length == WORD_BYTES),
            channel_index,
        )
    flags: i64 = 0
    if scanner.accept(ord("#")):
        flags = FD_FLAG | scanner.read_hex_digit()
    scanner.begin_payload()
    scanner.read_packed_bytes()
    if not scanner.accept(ord("\n")):
        while scanner.accept(ord(".")):  # cansend allows dots between bytes
            while scanner.accept_hex_byte():
                pass
        flags |= _read_suffixes(scanner, scanner.payload_length == WORD_BYTES and not flags)
    if scanner.payload_length > WORD_BYTES and not flags & FD_FLAG:
        raise BadLineError(BAD_LENGTH)
    return scanner.build_frame(timestamp_ns, can_id, flags, channel_index)


def _read_suffixes(scanner: Scanner, may_have_dlc: bool) -> i64:
    """Reads a raw DLC, then the direction or the 0 or 1 label that some data sets append."""
    flags: i64 = 0
    if may_have_dlc and scanner.accept(ord("_")):
        flags = _encode_raw_dlc(scanner.read_hex_digit())
    if scanner.accept(ord(" ")):
        if scanner.accept(ord("0")):
            flags |= LABELLED_FLAG
        elif scanner.accept(ord("1")):
            flags |= LABELLED_FLAG | ATTACK_LABEL_FLAG
        elif not scanner.accept_text(b"r"):
            scanner.accept_text(b"t")
    scanner.expect_line_end()
    return flags


def _encode_raw_dlc(dlc: i64) -> i64:
    return dlc << RAW_DLC_SHIFT if dlc > WORD_BYTES else 0


def _read_columns(
    scanner: Scanner, timestamp_ns: i64, can_id: i64, flags: i64, channel_index: i64
) -> Frame:
    scanner.skip_blanks()
    if scanner.accept(ord("{")):  # from -8
        dlc = scanner.read_hex_digit()
        length = min(dlc, WORD_BYTES)
        flags |= _encode_raw_dlc(dlc)
        scanner.expect(ord("}"))
    else:
        scanner.expect(ord("["))
        flags |= FD_FLAG if count_decimal_digits(scanner.peek_word()) == 2 else 0
        length = scanner.read_decimal()
        scanner.expect(ord("]"))
    scanner.skip_blanks()
    if scanner.accept_text(b"remote request"):
        scanner.expect_line_end()
        return make_remote_frame(timestamp_ns, can_id, length, flags, channel_index)
    is_swapped = _read_column_bytes(scanner)
    if scanner.payload_length != length:
        raise BadLineError(BAD_LENGTH)
    if scanner.peek() == ord("'") or scanner.peek() == ord("`"):  # from -a
        scanner.skip_to_line_end()
    elif can_id & ERROR_FLAG:
        scanner.accept_text(b"errorframe")
    scanner.expect_line_end()
    frame = scanner.build_frame(timestamp_ns, can_id, flags, channel_index)
    return frame.with_data(frame.data[::-1]) if is_swapped else frame


def _read_column_bytes(scanner: Scanner) -> bool:
    """Reads hex bytes, or binary ones (-i). Returns whether their order is swapped (-S)."""
    scanner.begin_payload()
    is_binary = _is_at_binary_byte(scanner)
    is_swapped = False
    if scanner.accept_four_bytes(ord(" ")):
        scanner.read_spaced_bytes()
    while _read_binary_byte(scanner) if is_binary else scanner.accept_hex_byte():
        if scanner.accept(ord("`")):
            is_swapped = True
        else:
            scanner.skip_blanks()
    return is_swapped


def _is_at_binary_byte(scanner: Scanner) -> bool:
    return scanner.peek_word() | 0x0101_0101_0101_0101 == 0x3131_3131_3131_3131


def _read_binary_byte(scanner: Scanner) -> bool:
    if not _is_at_binary_byte(scanner):
        return False
    scanner.add_byte(parse_digits(scanner.peek_word(), 8, 2))
    scanner.offset += 8
    return True
