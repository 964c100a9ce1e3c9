"""The flood check of one ID that has no learned rate."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.engine.state.leaky_bucket import APERIODIC_FLOOD_GAP_NS, LeakyBucket
from gatewayd.engine.state.random_payload import are_payloads_similar
from gatewayd.engine.transport.budget import RateLimit
from gatewayd.engine.transport.identifiers import MIN_TRANSFER_ID, is_transport_id
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, MILLISECOND, SECOND, Frame

BURST_FRAMES: Final = 32.0  # a text or a table is sent as one burst
HIGH_PRIORITY_BURST_FRAMES: Final = 4.0  # but not copies, at a priority that starves the bus
HIGH_PRIORITY_ID_LIMIT: Final = 0x080  # lower IDs win arbitration against nearly all traffic
ID_EXTENSION_BITS: Final = 18  # an extended ID arbitrates first with the 11 bits above these

SIGNAL_STREAM_GAP_NS: Final = 0.8 * MILLISECOND  # control loops run at up to 1 kHz
SIGNAL_TIMEOUT_NS: Final = SECOND  # for this long after a change, copies belong to the stream


def _is_high_priority(can_id: i64) -> bool:
    shift = ID_EXTENSION_BITS if can_id & EXTENDED_FLAG else 0
    return (can_id & ID_MASK) >> shift < HIGH_PRIORITY_ID_LIMIT


@final
class UnknownFloodCheck:
    """Two kinds of stream may exceed the normal rate, while `shared_limit` admits their frames.

    A stream of smoothly changing signals may reach 1 kHz. Numbered packets, as in a proprietary
    transfer or a measurement whose start was missed, may have any rate.
    """

    def __init__(self, can_id: i64, shared_limit: RateLimit) -> None:
        self.bucket = LeakyBucket(APERIODIC_FLOOD_GAP_NS, BURST_FRAMES)  # the last to overflow
        self._frame_bucket: Final = self.bucket
        self._copy_bucket: LeakyBucket | None = None
        if _is_high_priority(can_id):
            self._copy_bucket = LeakyBucket(APERIODIC_FLOOD_GAP_NS, HIGH_PRIORITY_BURST_FRAMES)
        self._shared_limit: Final = shared_limit
        self._allows_packets: Final = (
            can_id & ID_MASK >= MIN_TRANSFER_ID
            and not _is_high_priority(can_id)
            and not is_transport_id(can_id)
        )
        self._last_time: i64 = MIN_TIMESTAMP_NS  # of the last frame that was counted
        self._change_time: i64 = MIN_TIMESTAMP_NS

    def add_frame(self, frame: Frame, last_frame: Frame, now: i64, queued_frames: float) -> bool:
        """Returns whether the ID is flooding. `queued_frames` raises the burst limit."""
        gap = float(max(now - self._last_time, i64(0)))
        is_copy = frame.has_same_payload(last_frame)
        leak_time = gap
        if gap < APERIODIC_FLOOD_GAP_NS or self._frame_bucket.level > 1.0:
            if self._is_next_packet(frame, last_frame) and self._shared_limit.admit_frame(now):
                return False
            if self._is_signal_stream(frame, last_frame, is_copy, now):
                leak_time *= APERIODIC_FLOOD_GAP_NS / SIGNAL_STREAM_GAP_NS
        self._last_time = now
        is_flooding = self._frame_bucket.add(leak_time, queued_frames)
        copy_bucket = self._copy_bucket
        if copy_bucket is not None:
            if not is_copy:
                copy_bucket.clear()
            if copy_bucket.add(leak_time, queued_frames):
                self.bucket = copy_bucket
                return True
        if is_flooding:
            self.bucket = self._frame_bucket
        return is_flooding

    def _is_next_packet(self, frame: Frame, last_frame: Frame) -> bool:
        return self._allows_packets and (frame.get_byte(0) - last_frame.get_byte(0)) & 0xF == 1

    def _is_signal_stream(self, frame: Frame, last_frame: Frame, is_copy: bool, now: i64) -> bool:
        if not is_copy:
            if not are_payloads_similar(last_frame, frame):
                return False
            self._change_time = now
        return now - self._change_time < SIGNAL_TIMEOUT_NS and self._shared_limit.admit_frame(now)
