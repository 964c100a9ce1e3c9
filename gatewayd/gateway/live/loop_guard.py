"""Detects transmitted frames that return to the gateway, and stops them from circulating.

A transmitted frame may be received on its egress bus (an echo), or on its ingress bus (a loop:
another bridge also joins the buses). No frame is suppressed until a `LoopProbe` has confirmed one
of these, and then only frames that reach the egress bus by the other path.

A probe delays frames, so repeats alone do not start one. Either they congest the bus, or the
channel has carried only repeats for some time, and then the first new frame cancels the probe.
"""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u64

from gatewayd.frames.bit_times import DEFAULT_BITRATE, count_bit_times
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame
from gatewayd.gateway.live.loop_probe import NO_KEY, ROUND_TRIP_NS, LoopProbe

ORIGINAL: Final = 0
ECHO: Final = 1  # a copy of a frame just received on the other bus
LOOPED: Final = 2  # a copy that has returned through a loop
BRIDGED: Final = 3  # an original, of an ID that the other bridge forwards

# A loop soon fills every queue on its path, so a copy takes longer than an idle round trip. A
# repeat that follows a newer payload of its ID cannot be periodic, so it gets a longer window.
LOOP_WINDOW_NS: Final[i64] = 8 * MILLISECOND  # less than the usual shortest period
STALE_LOOP_WINDOW_NS: Final[i64] = 16 * MILLISECOND
SLOT_COUNT: Final = 509  # prime, since CAN IDs are often round numbers
REPEATS_ONLY_NS: Final[i64] = 50 * MILLISECOND  # exceeds a burst of repeats, and a busy bus's gaps
CONGESTION_PERCENT: Final = 40  # bus load of repeats: half of a full bus, less its stuff bits
CONGESTION_THRESHOLD_NS: Final[i64] = 24 * MILLISECOND  # reached after 16 ms of repeats only
RECURRENCE_WINDOW_NS: Final[i64] = SECOND  # other traffic masks a suppressed loop of a few IDs
LOOP_THRESHOLD_FRAMES: Final = 8  # low, since a loop multiplies frames
ECHO_THRESHOLD_FRAMES: Final = 256  # an echo cannot multiply, and two buses may carry equal frames


def _hash_frame(frame: Frame) -> i64:
    """The result stays below 2**55, so that no step overflows, compiled or interpreted."""
    key = u64(frame.can_id << 7 | frame.length)
    for index in range((frame.length + 7) >> 3):
        word = frame.get_word(index)
        key = key * 31 + (word >> 32) * 0x1F3D_5B79 + (word & 0xFFFF_FFFF)
        key &= (1 << 55) - 1
    return i64(key)


@final
class FrameRecord:
    """A hash table entry for a recently received frame."""

    def __init__(self) -> None:
        self.key: i64 = NO_KEY
        self.received_ns: i64 = 0
        self.sent_ns: i64 = 0
        self.unmatched_count: i64 = 0  # receptions with no copy on the other bus yet
        self.outstanding_count: i64 = 0  # transmissions that have not returned yet
        self.round_trip_ns: i64 = -1  # negative until the frame has returned
        self.payload_changed = False  # the previous frame of its ID had another payload

    def is_occupied(self, key: i64, timestamp_ns: i64) -> bool:
        """If two frames evicted each other from one slot, both could circulate indefinitely."""
        return (
            self.key != key
            and self.outstanding_count > 0
            and timestamp_ns - self.sent_ns < LOOP_WINDOW_NS
        )

    def reset(self, key: i64) -> None:
        self.key = key
        self.unmatched_count = self.outstanding_count = 0
        self.round_trip_ns = -1


@final
class ChannelHistory:
    """The frames recently received on one channel."""

    def __init__(self) -> None:
        self.records = [FrameRecord() for _ in range(SLOT_COUNT)]
        self.last_key_by_id = vec[i64]([NO_KEY] * SLOT_COUNT)
        self.loop_probe = LoopProbe(LOOP_THRESHOLD_FRAMES)  # for returns on this channel
        self.echo_probe = LoopProbe(ECHO_THRESHOLD_FRAMES)  # for returns on the other channel
        self.is_probe_preemptible = False  # a frame that is not a repeat cancels `loop_probe`
        self.last_new_frame_ns: i64 = 0
        self.last_looped_ns: i64 = -RECURRENCE_WINDOW_NS
        self.congested_until_ns: i64 = 0  # runs ahead of the clock while repeats congest the bus

    def record_new_frame(self, timestamp_ns: i64) -> None:
        self.last_new_frame_ns = timestamp_ns
        if self.is_probe_preemptible and self.loop_probe.is_holding():
            self.loop_probe.reject(timestamp_ns)

    def record_repeat_sent(self, now: i64, duration_ns: i64) -> None:
        until_ns = max(self.congested_until_ns, now) + duration_ns * 100 // CONGESTION_PERCENT
        # The cap is longer than a probe.
        self.congested_until_ns = min(until_ns, now + 3 * CONGESTION_THRESHOLD_NS)


@final
class LoopGuard:
    def __init__(self) -> None:
        self.bitrate: i64 = DEFAULT_BITRATE  # of the slower bus
        self._first_history = ChannelHistory()
        self._second_history = ChannelHistory()
        self._bridged_ids = vec[i64]([-1] * SLOT_COUNT)  # last forwarded by the other bridge

    def classify_frame(self, frame: Frame) -> i64:
        """Returns ORIGINAL, or the reason not to forward `frame`."""
        ingress = self._get_history(frame.channel_index)
        egress = self._get_history(1 - frame.channel_index)
        key, id_slot = _hash_frame(frame), frame.can_id % SLOT_COUNT
        timestamp_ns = frame.timestamp_ns
        ingress.loop_probe.record_received(key, timestamp_ns)
        egress.echo_probe.record_received(key, timestamp_ns)
        counterpart = egress.records[key % SLOT_COUNT]
        if _consume_match(counterpart, key, timestamp_ns):
            # An unchanged payload is no evidence: both buses may carry the same constant.
            egress.echo_probe.record_returned(counterpart.payload_changed)
            has_loop = egress.loop_probe.is_confirmed or ingress.loop_probe.is_confirmed
            if has_loop or egress.echo_probe.is_confirmed:
                self._bridged_ids[id_slot] = frame.can_id
                return i64(LOOPED) if has_loop else i64(ECHO)
        record = ingress.records[key % SLOT_COUNT]
        if record.is_occupied(key, timestamp_ns):
            ingress.record_new_frame(timestamp_ns)
            return ORIGINAL
        record.payload_changed = ingress.last_key_by_id[id_slot] != key
        window_ns = STALE_LOOP_WINDOW_NS if record.payload_changed else LOOP_WINDOW_NS
        if record.key != key or timestamp_ns - max(record.received_ns, record.sent_ns) >= window_ns:
            record.reset(key)
            ingress.record_new_frame(timestamp_ns)
        elif record.outstanding_count:
            record.outstanding_count -= 1
            record.round_trip_ns = max(timestamp_ns - record.sent_ns, 0)
            ingress.loop_probe.record_returned(True)
            if ingress.loop_probe.is_confirmed:
                ingress.last_looped_ns = timestamp_ns
                return LOOPED
        ingress.last_key_by_id[id_slot] = key
        record.received_ns = timestamp_ns
        record.unmatched_count += 1
        if ingress.loop_probe.is_confirmed and self._bridged_ids[id_slot] == frame.can_id:
            self._bridged_ids[id_slot] = -1
            return BRIDGED
        return ORIGINAL

    def get_hold_duration(self, frame: Frame, now: i64) -> i64:
        """Nanoseconds for which a probe holds `frame` and the queue behind it; usually 0."""
        history = self._get_history(frame.channel_index)
        if history.loop_probe.is_due(now):
            key = _hash_frame(frame)
            record = history.records[key % SLOT_COUNT]
            # On a slow machine, a loop saturates the gateway before the bus.
            is_congested = (
                history.congested_until_ns - now > CONGESTION_THRESHOLD_NS
                or now - frame.timestamp_ns > CONGESTION_THRESHOLD_NS
            )
            is_urgent = is_congested or now - history.last_looped_ns < RECURRENCE_WINDOW_NS
            if (
                record.key == key
                and record.round_trip_ns >= 0
                and (is_urgent or now - history.last_new_frame_ns > REPEATS_ONLY_NS)
            ):
                history.is_probe_preemptible = not is_urgent
                queueing_ns = ROUND_TRIP_NS * i64(is_congested)  # for the copies in flight
                round_trip_ns = max(record.round_trip_ns, queueing_ns)
                return history.loop_probe.start_round(key, now, round_trip_ns)
        if history.echo_probe.is_due(now):
            return history.echo_probe.start_round(_hash_frame(frame), now, 0)
        return 0

    def is_holding(self, channel_index: i64) -> bool:
        """Any received frame may end a hold early."""
        history = self._get_history(channel_index)
        return history.loop_probe.is_holding() or history.echo_probe.is_holding()

    def record_sent(self, frame: Frame, now: i64) -> None:
        history = self._get_history(frame.channel_index)
        key = _hash_frame(frame)
        history.loop_probe.record_sent(key, now)
        history.echo_probe.record_sent(key, now)
        record = history.records[key % SLOT_COUNT]
        if record.is_occupied(key, now):
            return
        if record.key != key:  # evicted while the frame was queued
            record.reset(key)
            record.received_ns = frame.timestamp_ns
        if record.round_trip_ns >= 0:
            bit_count = count_bit_times(frame.can_id, frame.length, frame.flags)
            history.record_repeat_sent(now, bit_count * SECOND // self.bitrate)
        record.outstanding_count += 1
        record.unmatched_count = max(record.unmatched_count, 1)
        record.sent_ns = now

    def _get_history(self, channel_index: i64) -> ChannelHistory:
        return self._second_history if channel_index else self._first_history


def _consume_match(record: FrameRecord, key: i64, timestamp_ns: i64) -> bool:
    if record.key != key or not record.unmatched_count:
        return False
    latest_ns = max(record.received_ns, record.sent_ns)
    if not record.received_ns - ROUND_TRIP_NS < timestamp_ns < latest_ns + ROUND_TRIP_NS:
        return False
    record.unmatched_count -= 1
    return True
