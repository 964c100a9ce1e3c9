"""Groups frames by ID into packed buffers, on one monotonic timeline."""

from typing import Final, final

from librt.strings import BytesWriter, write_i64_le, write_u64_le
from mypy_extensions import i64

from gatewayd.engine.detectors.wrong_channel import MAX_FORWARDING_DELAY_NS
from gatewayd.engine.state.bus import MAX_REORDERING_NS, MAX_STALL_NS, MIN_TIMESTAMP_NS
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.transport.identifiers import is_transport_id
from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    ERROR_FLAG,
    MILLISECOND,
    SECOND,
    UNTIMED_FLAG,
    Frame,
)

SEGMENT_GAP_NS: Final = 10 * SECOND  # inserted between recordings and at time discontinuities
UNTIMED_GAP_NS: Final = MILLISECOND  # synthetic spacing of frames without usable timestamps
MAX_COLLECTED_IDS: Final = 200_000  # bounds memory under fuzzing; further IDs are ignored


@final
class FrameBuffer:
    """The frames of one ID on one channel."""

    def __init__(self, can_id: i64, channel: i64) -> None:
        self.can_id = can_id
        self.channel = channel
        self.times = BytesWriter()
        self.lengths = BytesWriter()
        self.heads = BytesWriter()
        self.tails: list[bytes] = []  # bytes after the eighth, from the first frame that has any
        self.last_frame = NO_FRAME
        self.previous_frame = NO_FRAME
        self.time: i64 = MIN_TIMESTAMP_NS
        self.next_channel: FrameBuffer | None = None  # the same ID on another channel

    def add_frame(self, frame: Frame, time: i64) -> None:
        self.time = max(time, self.time)
        write_i64_le(self.times, self.time)
        self.lengths.append(frame.length)
        write_u64_le(self.heads, frame.head)
        if frame.tail or self.tails:
            self.tails.append(frame.tail)
        self.previous_frame = self.last_frame
        self.last_frame = frame


@final
class Segment:
    """A part of a recording with continuous timestamps."""

    def __init__(self, name: str, recording_index: i64, start: i64, log_time: i64) -> None:
        self.name = name
        self.recording_index = recording_index
        self.start = start
        self.end = start
        self.log_time = log_time  # original timestamp of the first frame


@final
class FrameCollector:
    def __init__(self) -> None:
        self.channels: list[str] = []
        self.segments: list[Segment] = []
        self.buffers: list[FrameBuffer] = []
        self.labelled_count: i64 = 0
        self.untimed = False
        self._primary_buffers: dict[int, FrameBuffer] = {}
        self._segment = Segment("", 0, 0, 0)
        self._recording_index: i64 = -1
        self._name = ""
        self._frame_count: i64 = 0  # in the current recording
        self._segment_started = False

    def begin_recording(self, name: str) -> None:
        self._name = name
        self._recording_index += 1
        self._frame_count = 0
        self._segment_started = False

    def add_frames(self, frames: list[Frame], names: list[str]) -> None:
        channels = self._map_channels(names)
        for frame in frames:
            untimed = frame.flags & UNTIMED_FLAG != 0
            time = self._map_to_timeline(
                self._frame_count * UNTIMED_GAP_NS if untimed else frame.timestamp_ns
            )
            self._frame_count += 1
            if frame.flags & ATTACK_LABEL_FLAG:
                self.labelled_count += 1
            elif not frame.can_id & ERROR_FLAG:
                self.untimed = self.untimed or untimed
                self._store_frame(frame, time, channels[frame.channel_index])

    def _map_channels(self, names: list[str]) -> list[int]:
        """Return an index per name. Single-channel logs share one, whatever their names."""
        if len(names) == 1 and len(self.channels) == 1:
            return [0]
        self.channels += [name for name in names if name not in self.channels]
        return [self.channels.index(name) for name in names]

    def _map_to_timeline(self, log_time: i64) -> i64:
        segment = self._segment
        time = segment.start + log_time - segment.log_time
        if (
            not self._segment_started
            or not -MAX_REORDERING_NS <= time - segment.end <= MAX_STALL_NS
        ):
            time = segment.end + SEGMENT_GAP_NS
            segment = self._segment = Segment(self._name, self._recording_index, time, log_time)
            self.segments.append(segment)
            self._segment_started = True
        segment.end = max(segment.end, time)
        return time

    def _store_frame(self, frame: Frame, time: i64, channel: i64) -> None:
        primary = self._primary_buffers.get(frame.can_id)
        if primary is None:
            if is_transport_id(frame.can_id) or len(self.buffers) >= MAX_COLLECTED_IDS:
                return
            primary = self._primary_buffers[frame.can_id] = FrameBuffer(frame.can_id, channel)
            self.buffers.append(primary)
        buffer = primary
        if channel != primary.channel:
            recent = time - primary.time <= MAX_FORWARDING_DELAY_NS
            if recent and (
                frame.has_same_payload(primary.last_frame)
                or frame.has_same_payload(primary.previous_frame)
            ):
                return
            while buffer.channel != channel:
                if buffer.next_channel is None:
                    buffer.next_channel = FrameBuffer(frame.can_id, channel)
                    self.buffers.append(buffer.next_channel)
                buffer = buffer.next_channel
        buffer.add_frame(frame, time)
