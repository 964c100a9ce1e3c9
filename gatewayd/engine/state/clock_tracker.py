"""Tracks the phase, period and jitter of an ID's genuine sender, and prices arrival times.

A cost is -log2 of a probability density per millisecond, so it adds to a payload's surprisal.
"""

import math
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.model.schema import Message

BITS_PER_NAT: Final = 1.4426950408889634
# Student's t distribution: frames that lose arbitration give arrival times a long tail.
T_DEGREES_OF_FREEDOM: Final = 3.0
T_INVERSE_PEAK_DENSITY: Final = 2.72  # pi * sqrt(3) / 2

# Loop gains: the fraction of one frame's residual that is applied.
PHASE_GAIN: Final = 0.15  # low, because a stable phase is what separates two senders
CONTESTED_PHASE_GAIN: Final = 0.02  # keeps an intruder from pulling the phase towards its own
PHASE_WANDER_PERIODS: Final = 0.002  # clock drift per frame, followed even when contested
PERIOD_GAIN: Final = 0.004  # a clock's rate changes only with temperature
JITTER_GAIN: Final = 0.02  # follows bus load over about 50 frames

MAX_CLOCK_ERROR_FRACTION: Final = 0.06  # ECU and logger clocks differ by a few per cent
OUTLIER_JITTERS: Final = 3.0  # residuals are clipped here, so that one outlier has little effect
MIN_JITTER_NS: Final = 0.1 * MILLISECOND  # under half the transmission time of a frame
MAX_JITTER_PERIODS: Final = 0.3  # equivalent to no schedule
MIN_SLOT_TOLERANCE_NS: Final = 1.0 * MILLISECOND  # timestamp resolution, or a few frame times
MAX_SLOT_TOLERANCE_PERIODS: Final = 0.125
MIN_FRAME_GAP_NS: Final = 0.25 * MILLISECOND  # the transmission time of a frame
MAX_BACKLOG_FRAMES: Final = 100  # bounds the burst that a long gap makes cheap

RELOCK_PERIODS: Final = 12.0  # after this long out of phase, even a contested track restarts
OUTAGE_BITS: Final = 12.0  # a run of lost frames this improbable is an outage
NEW_PHASE_BITS: Final = 7.0  # the sender restarted its timer at its last frame, which is rare
CATCH_UP_BITS: Final = 2.0  # a delayed frame usually follows the previous one at once
SINGLE_CATCH_UP_BITS: Final = 5.0  # a single missed frame is as often lost as late
EVENT_GAP_BITS: Final = 3.0  # event gaps are log-uniform, from milliseconds to seconds
MIN_EVENT_GAP_NS: Final = 4.0 * MILLISECOND  # a shorter gap is no more likely than this one


def convert_to_bits(ratio: float) -> float:
    return math.log(ratio) * BITS_PER_NAT


def compute_residual_cost(residual: float, jitter: float) -> float:
    ratio = residual / jitter
    tail = 1.0 + ratio * ratio / T_DEGREES_OF_FREEDOM
    return convert_to_bits(T_INVERSE_PEAK_DENSITY * jitter / MILLISECOND * tail * tail)


def compute_event_gap_cost(gap: float) -> float:
    return EVENT_GAP_BITS + convert_to_bits(max(gap, MIN_EVENT_GAP_NS) / MILLISECOND)


@final
@mypyc_attr(acyclic=True)
class SenderTrack:
    """The last two frames and the phase of one sender. `ClockTracker` advances it."""

    def __init__(
        self, previous_frame: Frame, last_frame: Frame, last_time: i64, due_time: i64
    ) -> None:
        self.previous_frame = previous_frame
        self.last_frame = last_frame
        self.last_time = last_time
        self.due_time = due_time
        self.locked_time = last_time  # of the last frame that confirmed the phase
        self.backlog: i64 = 0  # missed frames that may still arrive in a burst

    def copy(self) -> SenderTrack:
        track = SenderTrack(self.previous_frame, self.last_frame, self.last_time, self.due_time)
        track.locked_time, track.backlog = self.locked_time, self.backlog
        return track

    def copy_from(self, other: SenderTrack) -> None:
        self.previous_frame = other.previous_frame
        self.last_frame = other.last_frame
        self.last_time = other.last_time
        self.due_time = other.due_time
        self.locked_time = other.locked_time
        self.backlog = other.backlog


def create_empty_track() -> SenderTrack:
    return SenderTrack(NO_FRAME, NO_FRAME, 0, 0)


@final
@mypyc_attr(acyclic=True)
class ClockTracker:
    """Times are in nanoseconds, and costs in bits."""

    def __init__(self, message: Message) -> None:
        self.is_periodic: bool = message.periodic
        self.period: i64 = message.period
        self.jitter = max(float(message.jitter), MIN_JITTER_NS)
        self._min_period = float(self.period) * (1.0 - MAX_CLOCK_ERROR_FRACTION)
        self._max_period = float(self.period) * (1.0 + MAX_CLOCK_ERROR_FRACTION)
        self._loss_bits = -convert_to_bits(message.loss_rate)
        self._off_schedule_bits = (
            -convert_to_bits(message.off_schedule_rate) if message.periodic else 0.0
        )

    def count_missed_slots(self, track: SenderTrack, now: i64) -> i64:
        """Returns how many slots of `track` passed before the one nearest to `now`."""
        lateness = now - track.due_time + (self.period >> 1)
        return i64(0) if lateness < self.period else lateness // self.period

    def get_slot_tolerance(self) -> float:
        """Returns how far from its slot a frame is still on schedule."""
        tolerance = max(MIN_SLOT_TOLERANCE_NS, OUTLIER_JITTERS * self.jitter)
        return min(tolerance, MAX_SLOT_TOLERANCE_PERIODS * float(self.period))

    def is_in_free_slot(self, track: SenderTrack, now: i64) -> bool:
        residual = now - track.due_time - self.count_missed_slots(track, now) * self.period
        return self.is_periodic and abs(float(residual)) <= self.get_slot_tolerance()

    def compute_longest_outage(self) -> i64:
        """Returns the longest gap that frame loss plausibly explains."""
        return i64(float(self.period) * OUTAGE_BITS / self._loss_bits)

    def advance_track(
        self, track: SenderTrack, frame: Frame, now: i64, is_contested: bool
    ) -> float:
        """Appends `frame` to `track`. Returns its clipped residual from the nearest slot."""
        missed_slots = self.count_missed_slots(track, now)
        if (missed_slots or track.backlog) and track.last_frame is not NO_FRAME:
            is_catch_up = now - track.last_time < self.period >> 1
            backlog = track.backlog - 1 if is_catch_up else missed_slots + (track.backlog >> 1)
            track.backlog = min(max(backlog, i64(0)), i64(MAX_BACKLOG_FRAMES))
        slot_time = track.due_time + missed_slots * self.period
        residual, limit = float(now - slot_time), OUTLIER_JITTERS * self.jitter
        clipped = min(max(residual, -limit), limit)
        correction = PHASE_GAIN * clipped
        if is_contested:
            bound = max(CONTESTED_PHASE_GAIN * limit, PHASE_WANDER_PERIODS * float(self.period))
            correction = min(max(correction, -bound), bound)
        has_new_phase = False
        if clipped == residual:
            track.locked_time = now
        elif now - track.locked_time < self.compute_longest_outage():
            correction = 0.0  # the frame may be an intruder's, and the genuine one lost
        elif not is_contested or float(now - track.locked_time) > RELOCK_PERIODS * float(
            self.period
        ):
            has_new_phase = abs(float(now - track.last_time - self.period)) <= limit
        if not self.is_periodic or track.last_frame is NO_FRAME or has_new_phase:
            track.due_time, track.locked_time = now + self.period, now
        elif now > slot_time - (self.period >> 1):
            track.due_time = slot_time + self.period + i64(correction)
        track.previous_frame = frame if track.last_frame is NO_FRAME else track.last_frame
        track.last_frame = frame
        track.last_time = now
        return clipped

    def update_estimates(self, residual: float) -> None:
        """Adapts `period` and `jitter`, which depend on bus load and timestamp resolution."""
        period = float(self.period) + PERIOD_GAIN * residual
        self.period = i64(min(max(period, self._min_period), self._max_period) + 0.5)
        jitter = self.jitter + JITTER_GAIN * (abs(residual) - self.jitter)
        self.jitter = max(min(jitter, MAX_JITTER_PERIODS * float(self.period)), MIN_JITTER_NS)

    def compute_arrival_cost(self, track: SenderTrack, now: i64) -> float:
        """Returns the cost of the next frame of `track` arriving at `now`."""
        gap = float(now - track.last_time)
        off_schedule = self._off_schedule_bits + compute_event_gap_cost(gap)
        missed_slots = self.count_missed_slots(track, now)
        loss = self.compute_loss_cost(missed_slots)
        if not self.is_periodic:
            return off_schedule + loss
        if track.backlog and gap < 0.5 * float(self.period):
            catch_up = CATCH_UP_BITS if track.backlog > 1 else SINGLE_CATCH_UP_BITS
            off_schedule = catch_up + convert_to_bits(max(gap, MIN_FRAME_GAP_NS) / MILLISECOND)
        residual = float(now - track.due_time - missed_slots * self.period)
        on_schedule = compute_residual_cost(residual, self.jitter)
        new_phase = NEW_PHASE_BITS + compute_residual_cost(gap - float(self.period), self.jitter)
        return min(min(on_schedule + loss, new_phase), off_schedule + loss)

    def compute_overdue_cost(self, track: SenderTrack, now: i64) -> float:
        """Returns the cost of the next frame of `track` not having arrived by `now`."""
        lateness = now - track.due_time
        if not self.is_periodic:
            return self.compute_loss_cost(self.count_missed_slots(track, now))
        if lateness <= 0:
            return 0.0
        delay = compute_residual_cost(float(lateness), self.jitter)
        delay -= compute_residual_cost(0.0, self.jitter)
        return self.compute_loss_cost(lateness // self.period) + min(delay, self._loss_bits)

    def compute_loss_cost(self, slot_count: i64) -> float:
        return self._loss_bits * float(slot_count)
