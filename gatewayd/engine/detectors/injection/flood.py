"""Detects a flood on a known ID, and selects the frames that still represent its sender."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.scoring import Features
from gatewayd.engine.state.bus import BusState
from gatewayd.engine.state.leaky_bucket import APERIODIC_FLOOD_GAP_NS, LeakyBucket
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.verdict import FLOOD
from gatewayd.frames.frame import UNTIMED_FLAG, Frame

BURST_FRAMES: Final = 64.0  # a text, a table or a key is shorter, and does not starve the bus
# Repetitions of a new payload within a burst. They carry no data, and only override the sender.
PERIODIC_REPEAT_FRAMES: Final = 4.0  # an event is sent up to five times
EVENT_REPEAT_FRAMES: Final = 12.0  # an aperiodic ID may send a list of equal values
MIN_BURST_LEVEL_FRAMES: Final = 1.25  # the bucket holds 1 after a normal gap
LEARNED_BURST_FACTOR: Final = 2.0  # safety margin on the largest learned burst, added to those
FLOOD_SURPLUS_FRAMES: Final = 3.0  # with a lower surplus, a burst is only catching up
COPY_PASS_INTERVAL_PERIODS: Final = 0.95  # just under 1, so that receivers see the normal rate
COUNTER_PASS_INTERVAL_FACTOR: Final = 2.0  # a copy has a stale counter, so it is a last resort
QUEUED_COPY_GAP_PERIODS: Final = 0.25  # a copy this soon after a new payload was already queued


@final
class FloodDetector:
    def __init__(self, state: MessageState, features: Features, bus: BusState) -> None:
        message = state.message
        flood_gap = max(min(APERIODIC_FLOOD_GAP_NS, message.period // 2), 1)
        learned_frames = LEARNED_BURST_FACTOR * message.max_burst
        repeat_frames = PERIODIC_REPEAT_FRAMES if message.periodic else EVENT_REPEAT_FRAMES
        self.burst_frames = 0.0  # the part of the current burst that no stall explains
        self._bucket: Final = LeakyBucket(float(flood_gap), BURST_FRAMES + learned_frames)
        self._is_periodic: Final = message.periodic
        self._is_overloaded = False
        self._burst_end_gap = float(flood_gap)
        self._repeat_limit: float = repeat_frames + learned_frames
        self._repeat_count = 0.0
        self._frame_before_burst = NO_FRAME
        self._state: Final = state
        self._rate: Final = state.arrival_rate
        self._features: Final = features
        self._bus: Final = bus
        self._new_payload_time: i64 = 0

    def measure_frame(self, frame: Frame, now: i64) -> bool:
        """Returns whether the ID is flooding."""
        if frame.flags & UNTIMED_FLAG or self._state.is_in_transfer:
            return False
        queued = 0.0 if self._is_periodic else self._bus.estimate_queued_frames()
        self._is_overloaded = self._bucket.add(self._rate.gap, queued)
        if self._is_periodic and self._rate.is_catching_up():
            self._bucket.clear()  # or the burst would count against the next off-schedule frame
        is_explained = self._is_periodic and self._rate.surplus <= FLOOD_SURPLUS_FRAMES
        self.burst_frames = 0.0 if is_explained else self._bucket.level - queued
        last = self._state.wire_track.last_frame
        if self._bucket.level < MIN_BURST_LEVEL_FRAMES:
            self._repeat_count = 0.0
            if self._rate.gap >= self._burst_end_gap:
                self._frame_before_burst = last
            return False
        is_new = not frame.has_same_payload(self._frame_before_burst)
        self._repeat_count += is_new and frame.has_same_payload(last)
        has_repeats = self._repeat_count > self._repeat_limit + queued
        return (self._is_overloaded or has_repeats) and not is_explained

    def evaluate_frame(
        self,
        frame: Frame,
        now: i64,
        is_genuine: bool,
        last_genuine_frame: Frame,
        last_genuine_time: i64,
        evidence: Evidence,
    ) -> bool:
        """Overrides `is_genuine` and `evidence` from injection detection while the ID floods.

        Returns whether `frame` has the genuine sender's slot.
        """
        state = self._state
        last, previous = state.wire_track.last_frame, state.wire_track.previous_frame
        is_copy_flood = last.has_same_payload(last_genuine_frame)
        is_prompt = self._rate.gap_periods < QUEUED_COPY_GAP_PERIODS
        if is_copy_flood and frame.has_same_payload(last):
            # Any copy can represent the genuine frame, unless a counter should have advanced.
            factor = COUNTER_PASS_INTERVAL_FACTOR if len(state.payload_model.counters) else 1.0
            interval = COPY_PASS_INTERVAL_PERIODS * factor * float(state.clock.period)
            is_genuine = float(now - last_genuine_time) >= interval
        elif is_copy_flood and frame.has_same_payload(previous) and is_prompt:
            is_genuine = False
        elif is_copy_flood and last.has_same_payload(previous) and self._is_plausible_update(now):
            is_genuine, self._new_payload_time = True, now
        elif not evidence.is_confirmed:
            return is_genuine
        if is_genuine:
            evidence.clear()
        elif self._is_overloaded:
            evidence.record_structural(FLOOD, self._bucket.limit, self._bucket.level)
        else:
            is_structural = evidence.is_structural
            evidence.record_confirmed(FLOOD, self._repeat_limit, self._repeat_count)
            evidence.is_structural = is_structural
        return is_genuine

    def _is_plausible_update(self, now: i64) -> bool:
        """Among copies, a new and plausible payload is genuine, at most twice per period."""
        is_plausible = self._features.structure == 0.0 and self._features.step <= 1.0
        return is_plausible and now - self._new_payload_time >= self._state.clock.period >> 1
