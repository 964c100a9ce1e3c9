"""Bus arbitration: pending frames are transmitted one at a time, lowest ID first."""

from array import array
from collections import Counter
from collections.abc import Sequence
from heapq import heappop, heappush
from typing import Final

from mypy_extensions import i64

from gatewayd.frames.bit_times import DEFAULT_BITRATE, count_bit_times
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, MICROSECOND, SECOND, Frame

BIT_STUFFING_FACTOR: Final = 1.1  # about midway between no stuffing and the worst case
JAM_PRIORITY: Final = -1  # wins arbitration against every ID


def get_transmission_time(
    can_id: i64, length: i64, flags: i64, bitrate: int = DEFAULT_BITRATE
) -> int:
    """Return a frame's time on the bus in nanoseconds, rounded to a log's microseconds."""
    bits = count_bit_times(can_id, length, flags)
    return round(float(bits) * BIT_STUFFING_FACTOR * SECOND / bitrate / MICROSECOND) * MICROSECOND


def get_busy_time(
    frames: Sequence[Frame], channel_index: int, bitrate: int = DEFAULT_BITRATE
) -> int:
    """Return the total transmission time of the `frames` on one channel, in nanoseconds."""
    header_counts = Counter(
        (frame.can_id, frame.length, frame.flags)
        for frame in frames
        if frame.channel_index == channel_index
    )
    return sum(
        count * get_transmission_time(*header, bitrate) for header, count in header_counts.items()
    )


def get_arbitration_priority(can_id: int) -> int:
    """Return a key that is lower for the winner: by the first 11 bits, then standard first."""
    return (can_id & ID_MASK) << 1 | 1 if can_id & EXTENDED_FLAG else (can_id & ID_MASK) << 19


def arbitrate_frames(
    ready_times: Sequence[int], durations: Sequence[int], priorities: Sequence[int]
) -> Sequence[int]:
    """Return the time at which each transmission ends. `ready_times` must be sorted."""
    count = len(ready_times)
    end_times = array("q", [0]) * count  # a list would take five times the memory
    pending: list[tuple[int, int]] = []
    now_ns, next_index = ready_times[0] if count else 0, 0
    while next_index < count or pending:
        if not pending and ready_times[next_index] > now_ns:
            now_ns = ready_times[next_index]
        while next_index < count and ready_times[next_index] <= now_ns:
            heappush(pending, (priorities[next_index], next_index))
            next_index += 1
        _, winner = heappop(pending)
        now_ns += durations[winner]
        end_times[winner] = now_ns
    return end_times


def merge_traffic(
    recorded: Sequence[Frame],
    added: Sequence[Frame],
    jams: Sequence[tuple[int, int]] = (),
    bitrate: int = DEFAULT_BITRATE,
) -> list[tuple[int, Frame]]:
    """Arbitrate `added` frames against `recorded` ones, so that each delays the others.

    An added frame's timestamp is the time at which it is queued. A jam is a (start, duration) in
    which nothing is transmitted. Returns (index in `recorded + added`, frame) in bus order.
    """
    frames = [*recorded, *added]
    times: list[int] = [frame.timestamp_ns for frame in frames]
    span_ns = max(max(times, default=0) - min(times, default=0), SECOND)
    for channel_index in {frame.channel_index for frame in (frames if jams else added)}:
        # A log does not state its bit rate, but the rate was high enough to carry its traffic.
        channel_bitrate = bitrate
        while get_busy_time(frames, channel_index, channel_bitrate) > span_ns:
            channel_bitrate *= 2
        queue = [(start, len(frames), duration, JAM_PRIORITY) for start, duration in jams]
        queue += _build_queue(frames, len(recorded), channel_index, channel_bitrate)
        ready_times, indices, durations, priorities = zip(*sorted(queue), strict=True)
        end_times = arbitrate_frames(ready_times, durations, priorities)
        for index, end_time in zip(indices, end_times, strict=True):
            if index < len(frames):
                times[index] = end_time
    order = sorted(range(len(frames)), key=times.__getitem__)
    return [(index, _retime_frame(frames[index], times[index])) for index in order]


def _retime_frame(frame: Frame, timestamp_ns: i64) -> Frame:
    return frame if frame.timestamp_ns == timestamp_ns else frame.with_timestamp(timestamp_ns)


def _build_queue(
    frames: list[Frame], recorded_count: int, channel_index: int, bitrate: int
) -> list[tuple[int, int, int, int]]:
    """Return (ready time, index, duration, priority) for each frame on the channel.

    The first `recorded_count` frames keep their timestamps unless another frame delays them.
    """
    queue: list[tuple[int, int, int, int]] = []
    previous_end: int = frames[0].timestamp_ns - SECOND
    for index, frame in enumerate(frames):
        if frame.channel_index == channel_index:
            ready_time: int = frame.timestamp_ns
            duration = get_transmission_time(frame.can_id, frame.length, frame.flags, bitrate)
            if index < recorded_count:
                # A timestamp marks a frame's end, and may be closer to the last than a bus allows.
                end = max(ready_time, previous_end + 1)
                duration = min(duration, end - previous_end)
                previous_end, ready_time = end, end - duration
            queue.append((ready_time, index, duration, get_arbitration_priority(frame.can_id)))
    return queue
