"""The rules for a frame's ID, length and timestamp, which every format shares."""

from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import ERROR_FLAG, EXTENDED_FLAG, ID_MASK, REMOTE_FLAG, WORD_BYTES, Frame

DLC_LENGTHS: Final = bytes([0, 1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 20, 24, 32, 48, 64])
MAX_TIMESTAMP_SECONDS: Final = 9_000_000_000  # nanoseconds fit 64 bits until the year 2262
BUS_ERROR_ID: Final[i64] = ERROR_FLAG | 0x80  # for formats that have no consistent error class

BAD_TIMESTAMP: Final = "the timestamp is invalid"
BAD_ID: Final = "the ID is invalid"
BAD_LENGTH: Final = "the data does not match its length"
MALFORMED_LINE: Final = "it is truncated, malformed or not a frame"


class BadLineError(ValueError):
    """The line holds no frame; the message is the cause."""


def make_remote_frame(
    timestamp_ns: i64, can_id: i64, length: i64, flags: i64, channel_index: i64
) -> Frame:
    if length > WORD_BYTES:
        raise BadLineError(BAD_LENGTH)
    return Frame(timestamp_ns, can_id | REMOTE_FLAG, length, 0, b"", flags, channel_index)


def make_error_frame(timestamp_ns: i64, channel_index: i64) -> Frame:
    return Frame(timestamp_ns, BUS_ERROR_ID, WORD_BYTES, 0, b"", 0, channel_index)


def is_fd_length_code(length: i64, byte_count: i64) -> bool:
    """Some files store an FD frame's DLC (9 to 15) in place of its length."""
    return WORD_BYTES < length < 16 and DLC_LENGTHS[length] == byte_count


def make_can_id(value: i64, is_extended: bool) -> i64:
    """An ID above 0xFFF is extended regardless: some writers omit the extended marker."""
    if value > ID_MASK:
        raise BadLineError(BAD_ID)
    return value | EXTENDED_FLAG if is_extended or value > 0xFFF else value


def infer_can_id(value: i64, digit_count: i64) -> i64:
    """For formats without an extended marker: an ID wider than 11 bits is extended."""
    return make_can_id(value, value > 0x7FF and digit_count > 3)  # ROAD renames some IDs to FFF
