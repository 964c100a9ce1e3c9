"""Packs and unpacks the kernel's `can_frame` and `canfd_frame`, on a little-endian machine."""

from typing import Final

from librt.strings import BytesWriter, read_u32_le, read_u64_le, write_u32_le, write_u64_le
from mypy_extensions import i64, u32, u64

from gatewayd.frames.frame import (
    BRS_FLAG,
    ESI_FLAG,
    FD_FLAG,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    WORD_BYTES,
    Frame,
)

CAN_MTU: Final = 16
CANFD_MTU: Final = 72
DATA_OFFSET: Final = 8


def unpack_frame(message: bytes, timestamp_ns: i64, channel_index: i64) -> Frame | None:
    """Returns None if `message` is not a valid frame."""
    size: i64 = len(message)
    if size != CAN_MTU and size != CANFD_MTU:
        return None
    can_id = i64(read_u32_le(message, 0))
    length_and_flags = i64(read_u32_le(message, 4))
    length = length_and_flags & 0xFF
    if length > size - DATA_OFFSET:
        return None
    head = read_u64_le(message, DATA_OFFSET)
    if can_id & REMOTE_FLAG:
        head = 0
    elif length < WORD_BYTES:  # bytes beyond `length` are not payload
        head &= (u64(1) << u64(length * 8)) - 1
    if size == CAN_MTU:
        raw_dlc = length_and_flags >> 24 & 0xF if length == WORD_BYTES else 0
        return Frame(
            timestamp_ns, can_id, length, head, b"", raw_dlc << RAW_DLC_SHIFT, channel_index
        )
    tail = message[CAN_MTU : DATA_OFFSET + length]
    flags = length_and_flags >> 8 & (BRS_FLAG | ESI_FLAG) | FD_FLAG
    return Frame(
        timestamp_ns,
        can_id,
        length,
        head,
        tail + bytes(-len(tail) % WORD_BYTES),
        flags,
        channel_index,
    )


def pack_frame(frame: Frame) -> bytes:
    message = BytesWriter()
    write_u32_le(message, u32(frame.can_id))
    raw_dlc = frame.flags >> RAW_DLC_SHIFT & 0xF
    write_u32_le(message, u32(frame.length | (frame.flags & 0xFF) << 8 | raw_dlc << 24))
    for index in range(8 if frame.flags & FD_FLAG else 1):
        write_u64_le(message, frame.get_word(index))
    return message.getvalue()
