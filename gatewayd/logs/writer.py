"""Writes frames in candump's log format."""

from collections.abc import Iterable
from pathlib import Path
from typing import Final, final

from librt.strings import BytesWriter, read_u64_le, write_u16_le, write_u32_le, write_u64_le
from mypy_extensions import i64, u8, u16, u32, u64

from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    SECOND,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import encode_decimal, encode_hex
from gatewayd.logs.outputs import open_output

_HEX_DIGITS: Final = b"0123456789ABCDEF"
_FLUSH_BYTES: Final = 1 << 16


@final
class CandumpWriter:
    """Buffers lines in memory. `channels` names each `Frame.channel_index`, and may grow.

    Timestamps have the six decimals that canplayer needs or, if `exact`, nine where necessary.
    """

    def __init__(self, channels: list[str], exact: bool = False) -> None:
        self._channels: Final = channels
        self._exact: Final = exact
        self._channel_fields: Final[list[bytes]] = []  # each name with its delimiters
        self._buffer: Final = BytesWriter()
        self._second_start_ns: i64 = -1 << 62
        self._second_text = b""

    def add_frame(self, frame: Frame) -> None:
        buffer = self._buffer
        self._write_timestamp(frame.timestamp_ns)
        while frame.channel_index >= len(self._channel_fields):
            self._channel_fields.append(f") {self._channels[len(self._channel_fields)]} ".encode())
        buffer.write(self._channel_fields[frame.channel_index])
        write_id(buffer, frame.can_id, ord("#"))
        if frame.can_id & REMOTE_FLAG:
            buffer.write(b"R%d" % frame.length if frame.length else b"R")
        else:
            if frame.flags & FD_FLAG:
                buffer.append(ord("#"))
                buffer.append(_HEX_DIGITS[frame.flags & 0xF & ~FD_FLAG])
            write_payload(buffer, frame)
        if raw_dlc := frame.flags >> RAW_DLC_SHIFT & 0xF:
            buffer.append(ord("_"))
            buffer.append(_HEX_DIGITS[raw_dlc])
        buffer.append(ord("\n"))

    def get_buffer_size(self) -> i64:
        return len(self._buffer)

    def take_bytes(self) -> bytes:
        """Returns and clears the buffer."""
        content = self._buffer.getvalue()
        self._buffer.truncate(0)
        return content

    def _write_timestamp(self, timestamp_ns: i64) -> None:
        if not 0 <= timestamp_ns - self._second_start_ns < SECOND:
            self._second_start_ns = timestamp_ns // SECOND * SECOND
            self._second_text = b"(%010d." % (timestamp_ns // SECOND)
        self._buffer.write(self._second_text)
        write_fraction(self._buffer, u64(timestamp_ns - self._second_start_ns), self._exact)


def write_fraction(buffer: BytesWriter, nanoseconds: u64, exact: bool) -> None:
    """Writes the six decimals of a second or, if `exact`, nine where necessary."""
    digits = encode_decimal(nanoseconds // 10)
    if exact and nanoseconds % 1000:
        write_u64_le(buffer, digits)
        buffer.append(_HEX_DIGITS[i64(nanoseconds % 10)])
    else:
        write_u32_le(buffer, u32(digits & 0xFFFF_FFFF))
        write_u16_le(buffer, u16(digits >> 32 & 0xFFFF))


def write_low_bytes(buffer: BytesWriter, word: u64, count: i64) -> None:
    """Writes the lowest `count` bytes of `word`."""
    end = count + len(buffer)
    write_u64_le(buffer, word)
    buffer.truncate(end)


def write_payload(buffer: BytesWriter, frame: Frame) -> None:
    end = 2 * frame.length + len(buffer)
    _write_word(buffer, frame.head)
    for offset in range(i64(0), frame.length - WORD_BYTES, WORD_BYTES):
        _write_word(buffer, read_u64_le(frame.tail, offset))
    if frame.length != WORD_BYTES:
        buffer.truncate(end)


def _write_word(buffer: BytesWriter, word: u64) -> None:
    write_u64_le(buffer, encode_hex(word))
    write_u64_le(buffer, encode_hex(word >> 32))


def write_id(buffer: BytesWriter, can_id: i64, delimiter: u8) -> None:
    """Writes the ID in hex, followed by `delimiter`."""
    value = u64(can_id & (ERROR_FLAG | ID_MASK))
    digits = encode_hex(value >> 24 | value >> 8 & 0xFF00 | (value & 0xFF00) << 8 | value << 24)
    if can_id & (EXTENDED_FLAG | ERROR_FLAG):
        write_u64_le(buffer, digits)
        buffer.append(delimiter)
    else:
        write_u32_le(buffer, u32(digits >> 40 | u64(delimiter) << 24))


def write_log(path: Path, frames: Iterable[Frame], channels: list[str]) -> None:
    """Writes `frames` to `path`, as `open_output` opens it."""
    writer = CandumpWriter(channels)
    with open_output(path) as output:
        for frame in frames:
            writer.add_frame(frame)
            if writer.get_buffer_size() > _FLUSH_BYTES:
                output.write(writer.take_bytes())
        output.write(writer.take_bytes())
