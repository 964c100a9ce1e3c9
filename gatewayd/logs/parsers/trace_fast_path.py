"""Fast path for ASC and TRC data frames, which make up nearly all of a typical trace.

python-can takes ten times as long to parse a frame as the engine takes to evaluate it. Any other
line returns None or raises BadLineError, and falls back to python-can.
"""

from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import (
    BRS_FLAG,
    ESI_FLAG,
    FD_FLAG,
    MILLISECOND,
    RAW_DLC_SHIFT,
    SECOND,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import count_decimal_digits
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.validation import (
    BAD_LENGTH,
    DLC_LENGTHS,
    MALFORMED_LINE,
    BadLineError,
    is_fd_length_code,
    make_can_id,
)

# Bits of the flags field that Vector logs on a CAN FD channel, in ASC and BLF.
VECTOR_REMOTE_FLAG: Final = 0x10
VECTOR_FD_FLAG: Final = 0x1000


def parse_asc_data_frame(
    scanner: Scanner, is_decimal: bool, diagnostics: ReadDiagnostics
) -> Frame | None:
    """0.019968 1  64x  Rx  d 4 64 00 00 00  Length = 0"""
    scanner.skip_blanks()
    timestamp_ns = scanner.read_timestamp(SECOND, False)
    _expect_blanks(scanner)
    if not count_decimal_digits(scanner.peek_word()):
        return (
            _parse_asc_fd_frame(scanner, timestamp_ns, is_decimal, diagnostics)
            if scanner.accept_text(b"canfd")
            else None
        )
    channel = scanner.read_decimal()
    _expect_blanks(scanner)
    id_offset = scanner.offset
    _skip_field(scanner)
    _expect_direction(scanner)
    _expect_blanks(scanner)
    if not scanner.accept_text(b"d "):
        return None
    flags = _read_asc_payload(scanner, is_decimal)
    trailer_offset = scanner.offset
    if scanner.peek() == ord("L"):  # Length = ...
        scanner.skip_to_line_end()
    end = scanner.offset
    scanner.offset = id_offset
    # A database's name may be valid hex, but cannot begin with a digit.
    is_name = False
    if scanner.peek() > ord("9") and trailer_offset < end:
        trailer_offset = scanner.text.find(b"ID = ", trailer_offset, end)
        is_name = trailer_offset >= 0
    if is_name:
        scanner.offset = trailer_offset + len("ID = ")
    can_id = _read_asc_id(scanner, is_decimal or is_name)
    scanner.offset = end
    return _finish_frame(scanner, timestamp_ns, can_id, flags, channel, diagnostics)


def _read_asc_payload(scanner: Scanner, is_decimal: bool) -> i64:
    """Returns the flags. Above 8, writers put a DLC or a length here, in either radix."""
    scanner.skip_blanks()
    start = scanner.offset
    hex_value, digit_count = scanner.read_hex_number()
    if hex_value <= WORD_BYTES:
        _read_payload(scanner, hex_value, is_decimal)
        return 0
    digits = scanner.text[start : start + digit_count]
    values = [int(hex_value), int(digits)] if digits.isdigit() else [int(hex_value)]
    scanner.begin_payload()
    while True:
        scanner.skip_blanks()
        byte = scanner.read_byte_value(10 if is_decimal else 16, False)
        if byte < 0:
            break
        scanner.add_byte(byte)
    for value in values:
        if scanner.payload_length == WORD_BYTES and value < 16:
            return value << RAW_DLC_SHIFT
        if scanner.payload_length == value or is_fd_length_code(value, scanner.payload_length):
            return FD_FLAG
    raise BadLineError(BAD_LENGTH)


def _parse_asc_fd_frame(
    scanner: Scanner, timestamp_ns: i64, is_decimal: bool, diagnostics: ReadDiagnostics
) -> Frame | None:
    """Continues: 30.005021 CANFD 1 Rx 300 Name 1 0 2 2 11 22 102203 133 303000 e0006659 ..."""
    _expect_blanks(scanner)
    channel = scanner.read_decimal()
    _expect_blanks(scanner)
    _expect_direction(scanner)
    _expect_blanks(scanner)
    can_id = _read_asc_id(scanner, is_decimal)
    if not count_decimal_digits(scanner.peek_word()):  # symbolic name
        _skip_field(scanner)
    flags = FD_FLAG | _read_flag(scanner, BRS_FLAG)
    flags |= _read_flag(scanner, ESI_FLAG)
    scanner.read_hex_number()  # the DLC
    _expect_blanks(scanner)
    _read_payload(scanner, scanner.read_decimal(), is_decimal)
    if not scanner.is_at_line_end():
        _skip_field(scanner)  # duration
        _skip_field(scanner)  # bit count
        vector_flags, _ = scanner.read_hex_number()
        _expect_blanks(scanner)
        if vector_flags & VECTOR_REMOTE_FLAG or scanner.is_at_line_end():
            return None
        if not vector_flags & VECTOR_FD_FLAG:
            flags = 0
        scanner.skip_to_line_end()
    return _finish_frame(scanner, timestamp_ns, can_id, flags, channel, diagnostics)


def _read_asc_id(scanner: Scanner, is_decimal: bool) -> i64:
    value = scanner.read_decimal() if is_decimal else scanner.read_hex_number()[0]
    can_id = make_can_id(value, scanner.accept_text(b"x"))
    if not scanner.is_at_line_end():
        _expect_blanks(scanner)
    return can_id


def _read_flag(scanner: Scanner, flag: i64) -> i64:
    if not scanner.accept(ord("1")):
        scanner.expect(ord("0"))
        flag = 0
    _expect_blanks(scanner)
    return flag


def parse_trc_data_frame(
    scanner: Scanner, columns: bytes, start_ns: i64, diagnostics: ReadDiagnostics
) -> Frame | None:
    """`columns` has PEAK's letter for each column before the data."""
    timestamp_ns, can_id, flags, length, channel = i64(0), i64(0), i64(0), i64(0), i64(1)
    for index in range(i64(len(columns))):
        column = i64(columns[index])
        scanner.skip_blanks()
        if column == ord("N"):
            scanner.read_decimal()
            scanner.accept(ord(")"))
        elif column == ord("O"):
            timestamp_ns = start_ns + scanner.read_timestamp(MILLISECOND, False)
        elif column == ord("T"):
            flags = _read_trc_type(scanner)
        elif column == ord("B"):
            channel = scanner.read_decimal()
        elif column == ord("I"):
            value, digit_count = scanner.read_hex_number()
            can_id = make_can_id(value, digit_count > 4)
        elif column == ord("d"):
            _expect_direction(scanner)
        elif column == ord("L") or column == ord("l"):
            length = scanner.read_decimal()
            if column == ord("L") and length < 16:  # the DLC
                length = i64(DLC_LENGTHS[length])
        else:
            scanner.expect(ord("-"))
        if scanner.peek() > ord(" "):
            return None
    _read_payload(scanner, length, False)
    return _finish_frame(scanner, timestamp_ns, can_id, flags, channel, diagnostics)


def _read_trc_type(scanner: Scanner) -> i64:
    if scanner.accept_text(b"dt"):
        return 0
    if scanner.accept_text(b"fb"):
        return FD_FLAG | BRS_FLAG
    if scanner.accept_text(b"fd"):
        return FD_FLAG
    raise BadLineError(MALFORMED_LINE)


def _expect_blanks(scanner: Scanner) -> None:
    start = scanner.offset
    scanner.skip_blanks()
    if scanner.offset == start:
        raise BadLineError(MALFORMED_LINE)


def _skip_field(scanner: Scanner) -> None:
    while scanner.peek() > ord(" "):
        scanner.offset += 1
    _expect_blanks(scanner)


def _expect_direction(scanner: Scanner) -> None:
    if not (scanner.accept_text(b"rx") or scanner.accept_text(b"tx")):
        raise BadLineError(MALFORMED_LINE)


def _read_payload(scanner: Scanner, length: i64, is_decimal: bool) -> None:
    """Reads exactly `length` bytes, because other numeric fields may follow."""
    scanner.begin_payload()
    while True:
        if not scanner.is_at_line_end():
            _expect_blanks(scanner)
        if not is_decimal:
            while scanner.payload_length + 4 <= length and scanner.accept_four_bytes(ord(" ")):
                scanner.skip_blanks()
        if scanner.payload_length == length:
            return
        if is_decimal and (value := scanner.read_decimal()) <= 0xFF:
            scanner.add_byte(value)
        elif is_decimal or not scanner.accept_hex_byte():
            raise BadLineError(MALFORMED_LINE)


def _finish_frame(
    scanner: Scanner,
    timestamp_ns: i64,
    can_id: i64,
    flags: i64,
    channel: i64,
    diagnostics: ReadDiagnostics,
) -> Frame | None:
    if scanner.payload_length > WORD_BYTES and not flags:
        return None
    scanner.expect_line_end()
    frame = scanner.build_frame(timestamp_ns, can_id, flags, 0)
    # Only a valid line registers a channel.
    frame.channel_index = diagnostics.register_channel_number(channel - 1)
    return frame
