"""Conversion between python-can messages and frames."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from librt.strings import read_u64_le
from mypy_extensions import i64

from gatewayd.frames.frame import (
    BRS_FLAG,
    ERROR_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    MICROSECOND,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    SECOND,
    WORD_BYTES,
    Frame,
    make_frame,
)
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.validation import (
    BAD_ID,
    BAD_LENGTH,
    BAD_TIMESTAMP,
    DLC_LENGTHS,
    MAX_TIMESTAMP_SECONDS,
    make_can_id,
    make_error_frame,
)

if TYPE_CHECKING:
    from can import Message


def to_nanoseconds(seconds: float) -> i64:
    """Rounds to microseconds: a float resolves a current Unix time to only 0.25 µs."""
    if not -MAX_TIMESTAMP_SECONDS < seconds < MAX_TIMESTAMP_SECONDS:
        raise ValueError(BAD_TIMESTAMP)
    return i64(int(seconds * 1e6 + (0.5 if seconds >= 0 else -0.5))) * MICROSECOND


def from_message(can_message: Message, channel_index: i64) -> Frame:
    """Raises ValueError if the ID, length or timestamp is invalid."""
    message: Any = can_message  # adapters store integers in flags, which compiled `bool` rejects
    timestamp_ns = to_nanoseconds(message.timestamp)
    if message.is_error_frame:
        return make_error_frame(timestamp_ns, channel_index)
    arbitration_id = int(message.arbitration_id)
    if not 0 <= arbitration_id <= ID_MASK:
        raise ValueError(BAD_ID)
    can_id = make_can_id(arbitration_id, bool(message.is_extended_id))
    if message.is_remote_frame:
        return Frame(
            timestamp_ns,
            can_id | REMOTE_FLAG,
            min(max(int(message.dlc), 0), WORD_BYTES),
            0,
            b"",
            0,
            channel_index,
        )
    data = bytes(message.data)
    length: i64 = len(data)
    flags: i64 = 0
    if message.is_fd or length > WORD_BYTES:
        if length > 64 or length not in DLC_LENGTHS:
            raise ValueError(BAD_LENGTH)
        flags = FD_FLAG | (BRS_FLAG if message.bitrate_switch else 0)
        flags |= ESI_FLAG if message.error_state_indicator else 0
    elif length == WORD_BYTES:
        dlc: i64 = message.dlc
        flags = dlc << RAW_DLC_SHIFT if WORD_BYTES < dlc < 16 else 0
        return Frame(timestamp_ns, can_id, length, read_u64_le(data, 0), b"", flags, channel_index)
    return make_frame(timestamp_ns, can_id, data, flags, channel_index)


def from_messages(
    messages: Iterable[Message], frames_read: i64, diagnostics: ReadDiagnostics
) -> list[Frame]:
    """Converts a binary log's messages. `frames_read` counts the frames before them."""
    frames: list[Frame] = []
    for message in messages:
        channel: Any = message.channel
        try:
            frames.append(from_message(message, diagnostics.register_channel_number(channel or 0)))
        except ValueError as error:
            diagnostics.record_skipped(
                str(error), frames_read + len(frames) + diagnostics.skipped_count + 1, "", "message"
            )
    return frames


def to_message(frame: Frame, channel: int | str | None = None) -> Message:
    import can

    return can.Message(
        timestamp=frame.timestamp_ns / SECOND,
        arbitration_id=frame.can_id & ID_MASK,
        is_extended_id=bool(frame.can_id & EXTENDED_FLAG),
        is_remote_frame=bool(frame.can_id & REMOTE_FLAG),
        is_error_frame=bool(frame.can_id & ERROR_FLAG),
        is_fd=bool(frame.flags & FD_FLAG),
        bitrate_switch=bool(frame.flags & BRS_FLAG),
        error_state_indicator=bool(frame.flags & ESI_FLAG),
        dlc=frame.length,
        data=frame.data,
        channel=channel,
    )
