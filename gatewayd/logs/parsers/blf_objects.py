"""Splits a BLF container into objects, and parses those that are data frames.

python-can takes ten times as long to parse a frame as the engine takes to evaluate it, so it
receives only the other objects.
"""

from typing import Final

from librt.strings import read_u16_le, read_u32_le, read_u64_le
from mypy_extensions import i64

from gatewayd.frames.frame import (
    BRS_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    MICROSECOND,
    WORD_BYTES,
    Frame,
    make_frame,
)
from gatewayd.frames.swar import keep_low_bytes
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.trace_fast_path import VECTOR_REMOTE_FLAG
from gatewayd.logs.validation import DLC_LENGTHS, make_can_id

MAX_BLF_BYTES: Final = 32 << 20  # of a container or an object; Vector's tools write 128 KiB

_OBJECT_SIGNATURE: Final = 0x4A42_4F4C  # LOBJ
_HEADER_V1: Final = 0x0001_0020  # header version 1 and header size 32
_HEADER_BYTES: Final = 32
_TIME_UNIT_10_US: Final = 1
_REMOTE_BIT: Final = 0x80

_CAN_MESSAGE: Final = 1
_CAN_MESSAGE_2: Final = 86
_CAN_FD_MESSAGE: Final = 100
_CAN_FD_MESSAGE_64: Final = 101


def split_objects(
    data: bytes, start_ns: i64, diagnostics: ReadDiagnostics
) -> tuple[list[tuple[list[Frame], bytes]], bytes]:
    """Returns runs of (data frames, the other objects after them), and the unparsed remainder."""
    runs: list[tuple[list[Frame], bytes]] = []
    frames: list[Frame] = []
    offset: i64 = 0
    others_offset: i64 = 0  # start of the current run of other objects
    while offset + 24 <= len(data):
        if read_u32_le(data, offset) != _OBJECT_SIGNATURE:
            signature_offset: i64 = data.find(b"LOBJ", offset, offset + 8)  # after padding
            if signature_offset < 0:
                raise ValueError("invalid object signature")
            if others_offset == offset:
                others_offset = signature_offset
            offset = signature_offset
        size = i64(read_u32_le(data, offset + 8))
        if not 16 <= size <= MAX_BLF_BYTES:
            raise ValueError(f"invalid object size {size:,}")
        if offset + size > len(data):
            break
        frame = _parse_data_frame(data, offset, offset + size, start_ns, diagnostics)
        if frame is not None:
            if others_offset < offset:
                runs.append((frames, data[others_offset:offset]))
                frames = []
            frames.append(frame)
            others_offset = offset + size
        offset += size
    runs.append((frames, data[others_offset:offset]))
    return runs, data[offset:]


def _parse_data_frame(
    data: bytes, offset: i64, end: i64, start_ns: i64, diagnostics: ReadDiagnostics
) -> Frame | None:
    body_offset = offset + _HEADER_BYTES
    if end < body_offset + 16 or read_u32_le(data, offset + 4) != _HEADER_V1:
        return None
    object_type, channel = i64(read_u32_le(data, offset + 12)), i64(read_u16_le(data, body_offset))
    remote, flags = i64(data[body_offset + 2]) & _REMOTE_BIT, i64(0)
    if object_type == _CAN_MESSAGE or object_type == _CAN_MESSAGE_2:  # noqa: SIM109 - `in` would box it
        payload_offset, length = body_offset + 8, i64(data[body_offset + 3])
    elif object_type == _CAN_FD_MESSAGE:
        payload_offset, length = body_offset + 20, i64(data[body_offset + 14])
        flags = _convert_fd_flags(i64(data[body_offset + 13]))
    elif object_type == _CAN_FD_MESSAGE_64 and end >= body_offset + 40:
        payload_offset, length = body_offset + 40, i64(data[body_offset + 2])
        vector_flags, extension = (
            i64(read_u32_le(data, body_offset + 12)),
            i64(data[body_offset + 35]),
        )
        channel, remote, flags = (
            channel & 0xFF,
            vector_flags & VECTOR_REMOTE_FLAG,
            _convert_fd_flags(vector_flags >> 12),
        )
        if extension and offset + extension < end:
            end = offset + extension
    else:
        return None
    ticks = read_u64_le(data, offset + 24)
    if remote or ticks >> 48 or payload_offset + length > end:
        return None
    if length > WORD_BYTES and not (flags and length in DLC_LENGTHS):
        return None
    timestamp_ns = start_ns + (i64(ticks) + MICROSECOND // 2) // MICROSECOND * MICROSECOND
    if read_u32_le(data, offset + 16) == _TIME_UNIT_10_US:
        timestamp_ns = start_ns + 10 * MICROSECOND * i64(ticks)
    raw_id = i64(read_u32_le(data, body_offset + 4))
    can_id = make_can_id(raw_id & ID_MASK, raw_id & EXTENDED_FLAG != 0)
    channel_index = diagnostics.register_channel_number(channel - 1)
    if length > WORD_BYTES or payload_offset + WORD_BYTES > end:
        return make_frame(
            timestamp_ns,
            can_id,
            data[payload_offset : payload_offset + length],
            flags,
            channel_index,
        )
    return Frame(
        timestamp_ns,
        can_id,
        length,
        keep_low_bytes(read_u64_le(data, payload_offset), length),
        b"",
        flags,
        channel_index,
    )


def _convert_fd_flags(bits: i64) -> i64:
    """Vector's bit order, from the lowest, is FD, BRS, ESI."""
    return FD_FLAG | bits >> 1 & (BRS_FLAG | ESI_FLAG) if bits & 1 else i64(0)
