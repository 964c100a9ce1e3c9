"""The cost, in bits, of attributing a frame to the genuine sender or to an intruder."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.injection.hypothesis import (
    METHOD_EDIT,
    METHOD_REPEAT,
    METHOD_REPLAY,
    NO_INTRUDER,
    Hypothesis,
)
from gatewayd.engine.state.byte_deltas import mark_bytes_above
from gatewayd.engine.state.clock_tracker import (
    BITS_PER_NAT,
    MIN_JITTER_NS,
    ClockTracker,
    SenderTrack,
    compute_event_gap_cost,
    compute_residual_cost,
    convert_to_bits,
)
from gatewayd.engine.state.payload import NO_FRAME, PayloadModel
from gatewayd.engine.state.signal import SignalState, measure_largest_step
from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.frames.swar import keep_low_bytes, sum_bytes
from gatewayd.model.bit_field import count_bytes_in_word, count_words

# Intruder timing. The onset cost ignores the alarm, or the later of two frames would be blamed.
ONSET_BITS: Final = 11.0  # one frame in two seconds
TIMING_PATTERN_BITS: Final = 1.5  # selects one of three patterns
FIRST_TIMING_PATTERN_BITS: Final = 3.5  # for the second frame: many intruders never send one
RANDOM_TIMING_BITS: Final = 3.0  # Poisson timing is less common than a pattern
GAP_JITTER_FACTOR: Final = 1.5  # about sqrt(2): both frames of a gap have jitter
INTRUDER_JITTER_FRACTION: Final = 0.15  # of its own period: software timers are imprecise
MAX_LAG_PATTERN_PERIODS: Final = 2.0  # an intruder that follows genuine frames skips none

# Intruder payloads.
METHOD_CHANGE_BITS: Final = 8.0  # an intruder rarely changes its method
FIRST_COUNTER_BITS: Final = 3.0  # per counter: in a first frame it may have any value
EDITED_COUNTER_BITS: Final = 1.0  # per counter: copied or incremented
COPIED_BYTE_BITS: Final = 0.3  # most bytes of an edited frame are unchanged
REPEATED_BYTE_BITS: Final = 1.5  # an edited byte usually keeps its forged value
NEW_BYTE_BITS: Final = 8.0  # any of 256 values

# A sender may do what it never did in learning. That costs an edit, plus these.
NOVELTY_BITS: Final = 6.0  # for the first novel frame only: novelty comes in runs
NOVELTY_SURPRISAL_FRACTION: Final = 0.15  # of the surprisal beyond the edit: learned deltas win
LARGE_STEP_BITS: Final = 8.0  # reached at twice the largest learned step


@final
class AssociationCosts:
    def __init__(
        self, clock: ClockTracker, payload_model: PayloadModel, signals: list[SignalState]
    ) -> None:
        self._clock: Final = clock
        self._payload_model: Final = payload_model
        self._signals: Final = signals

    def compute_counter_cost(self, track: SenderTrack, frame: Frame, now: i64) -> float:
        gap_periods = float(self._clock.count_missed_slots(track, now) + 1)
        return self._payload_model.compute_counter_surprisal(track.last_frame, frame, gap_periods)

    def compute_genuine_payload_cost(self, parent: Hypothesis, frame: Frame, now: i64) -> float:
        track = parent.genuine
        content_cost, is_novel = self._compute_stream_cost(
            track.previous_frame, track.last_frame, frame, parent.is_novel, now - track.last_time
        )
        parent.next_is_novel = is_novel
        return self.compute_counter_cost(track, frame, now) + content_cost

    def compute_intruder_timing_cost(self, parent: Hypothesis, now: i64) -> float:
        """An intruder sends at the ID's period, just after genuine frames, or at its own rate."""
        intruder, clock = parent.intruder, self._clock
        if intruder is NO_INTRUDER:
            return ONSET_BITS
        gap, period = float(now - intruder.last_time), float(clock.period)
        residual = abs(gap - period)
        genuine_time = parent.genuine.last_time
        if intruder.last_time < genuine_time and gap < MAX_LAG_PATTERN_PERIODS * period:
            residual = min(residual, abs(float(now - genuine_time - intruder.lag)))
        pattern = compute_residual_cost(residual, GAP_JITTER_FACTOR * clock.jitter)
        if gap > 1.5 * period:  # a recording has the losses of the genuine sender
            lost_count = i64(gap / period - 0.5)
            residual = gap - float(lost_count + 1) * period
            after_loss = compute_residual_cost(residual, GAP_JITTER_FACTOR * clock.jitter)
            pattern = min(pattern, after_loss + clock.compute_loss_cost(lost_count))
        own_period = max(intruder.period or gap, MIN_JITTER_NS)
        if intruder.period:
            own_jitter = INTRUDER_JITTER_FRACTION * own_period
            pattern = min(pattern, compute_residual_cost(gap - own_period, own_jitter))
        pattern += TIMING_PATTERN_BITS if intruder.period else FIRST_TIMING_PATTERN_BITS
        poisson = RANDOM_TIMING_BITS + convert_to_bits(own_period / MILLISECOND)
        poisson += BITS_PER_NAT * gap / own_period
        cost = min(min(pattern, poisson), ONSET_BITS)
        if clock.is_periodic:
            return cost
        # Without this floor an intruder would explain an aperiodic ID better than its sender.
        return max(cost, min(compute_event_gap_cost(gap), ONSET_BITS))

    def compute_intruder_payload_cost(self, parent: Hypothesis, frame: Frame, now: i64) -> float:
        """Returns the cost of the cheapest method."""
        intruder, payload_model = parent.intruder, self._payload_model
        last = intruder.last_frame
        counter_count = float(len(payload_model.counters))
        edit_cost = self._compute_edit_cost(parent.genuine.last_frame, last, frame)
        if intruder is NO_INTRUDER:
            return edit_cost + FIRST_COUNTER_BITS * counter_count
        # The second frame is the first that reveals the method.
        change_cost = METHOD_CHANGE_BITS if intruder.period else 0.0
        cost = edit_cost + EDITED_COUNTER_BITS * counter_count
        cost += 0.0 if intruder.method == METHOD_EDIT else change_cost
        parent.next_method = METHOD_EDIT
        counter_cost = payload_model.compute_counter_surprisal(last, frame, 1.0)
        if payload_model.has_same_content(frame, last):
            is_identical = frame.has_same_payload(last)
            repeat_cost = 0.0 if is_identical else min(counter_cost, FIRST_COUNTER_BITS)
            repeat_cost += 0.0 if intruder.method == METHOD_REPEAT else change_cost
            if repeat_cost < cost:
                cost, parent.next_method = repeat_cost, METHOD_REPEAT
        if cost > 0.0:
            stream_cost, is_novel = self._compute_stream_cost(
                intruder.previous_frame, last, frame, intruder.is_novel, now - intruder.last_time
            )
            replay_cost = counter_cost + stream_cost
            replay_cost += 0.0 if intruder.method == METHOD_REPLAY else change_cost
            if replay_cost < cost:
                cost, parent.next_method = replay_cost, METHOD_REPLAY
                parent.next_intruder_is_novel = is_novel
        return cost

    def _compute_stream_cost(
        self, previous: Frame, last: Frame, frame: Frame, was_novel: bool, gap: i64
    ) -> tuple[float, bool]:
        """Returns the cost of `frame` continuing a stream of vehicle data, and if it is novel."""
        surprisal = self._payload_model.compute_content_surprisal(previous, last, frame)
        if surprisal < NEW_BYTE_BITS:
            return surprisal, False
        edit_cost = self._compute_edit_cost(last, NO_FRAME, frame)
        novelty_cost = edit_cost + NOVELTY_SURPRISAL_FRACTION * (surprisal - edit_cost)
        novelty_cost += 0.0 if was_novel else NOVELTY_BITS
        cost = min(surprisal, novelty_cost) + self._compute_step_cost(last, frame, gap)
        return cost, novelty_cost < surprisal

    def _compute_step_cost(self, last: Frame, frame: Frame, gap: i64) -> float:
        """Byte deltas cannot distinguish signal noise from a step to the other sender's value."""
        payload_model = self._payload_model
        page_index = max(payload_model.find_page_index(frame), i64(0))
        last = payload_model.get_comparable_frame(last, page_index)
        step = measure_largest_step(self._signals, payload_model.pages[page_index], last, frame)
        step /= max(float(gap) / float(self._clock.period), 1.0)
        return LARGE_STEP_BITS * min(max(step - 1.0, 0.0), 1.0)

    def _compute_edit_cost(self, original: Frame, own_last: Frame, frame: Frame) -> float:
        """Prices each byte of `frame` as copied from `original`, from `own_last`, or new."""
        payload_model, cost = self._payload_model, 0.0
        page_index = max(payload_model.find_page_index(frame), i64(0))
        original = payload_model.get_comparable_frame(original, page_index)
        for index in range(count_words(payload_model.length)):
            word = payload_model.get_content_word(frame, index)
            byte_count = count_bytes_in_word(index, payload_model.length)
            difference = word ^ payload_model.get_content_word(original, index)
            edited = mark_bytes_above(keep_low_bytes(difference, byte_count), 0)
            new = edited
            if own_last is not NO_FRAME:
                new &= mark_bytes_above(word ^ payload_model.get_content_word(own_last, index), 0)
            cost += COPIED_BYTE_BITS * float(byte_count - sum_bytes(edited))
            cost += REPEATED_BYTE_BITS * float(sum_bytes(edited ^ new))
            cost += NEW_BYTE_BITS * float(sum_bytes(new))
        return cost
