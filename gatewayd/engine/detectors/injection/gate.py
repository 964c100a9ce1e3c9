"""Decides whether an ID has a second sender, by a sequential test on its extra frames.

Extra frames alone prove nothing: an ECU may send on an event, or faster in some state. A second
sender conflicts with the genuine stream period after period, with its own values and its own clock.
Each extra frame that fits the genuine stream counts against it.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.injection.conflict import (
    COHERENT,
    MAJOR,
    MINOR,
    UNRELATED,
    ConflictCheck,
)
from gatewayd.engine.state.arrival_rate import ArrivalRate
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.engine.state.clock_tracker import ClockTracker, SenderTrack
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame

# The score of the test, in points.
OPEN_POINTS: Final = 12.0
STREAM_POINTS: Final = 10.0  # a major conflict with its own values and its own clock
MAJOR_POINTS: Final = 2.0  # the first of a streak, or one with its own values only
BLOCK_POINTS: Final = 0.5  # one with neither: a block of unrelated payloads ends in time
MINOR_FACTOR: Final = 0.25  # scales those for a minor conflict
COHERENT_POINTS: Final = 3.0  # subtracted, after halving a positive score
MIN_POINTS: Final = -24.0  # bounds the delay that an attacker gains by sending coherent frames
RECOVERY_POINTS_PER_NS: Final = 1.0 / SECOND  # a negative score returns to 0
SINGLE_SENDER_POINTS: Final = -8.0  # three coherent frames
MIN_COHERENT_NS: Final[i64] = 500 * MILLISECOND  # longer than an attack takes to raise the alarm
ALARM_POINTS: Final = 3.0  # two consecutive conflicts count towards a bus-wide alarm

STREAK_TIMEOUT_NS: Final[i64] = 100 * MILLISECOND  # nobody presses a button faster
STREAK_TIMEOUT_PERIODS: Final = 2.5  # allows for one lost frame
GATE_HOLD_NS: Final[i64] = 5 * SECOND  # bounds the harm of a wrong opening
INTRUDER_TIMEOUT_NS: Final[i64] = 250 * MILLISECOND  # an active intruder conflicts this often
MIN_ISOLATED_CONFLICTS: Final = 3  # a sender may repeat an unanswered request twice
OWN_COUNTER_WEIGHT: Final[i64] = 2  # but not with a counter that is out of sequence

MAX_ADJACENT_GAP_NS: Final = 1.5 * MILLISECOND  # an intruder that reacts to genuine frames
MIN_CLOCK_GAP_NS: Final = 0.7 * MILLISECOND  # shorter gaps are set by the bus, not by a timer
GAP_ERROR_FRACTION: Final = 0.15  # of the shorter of two gaps of one clock
MAX_GAP_RATIO: Final = 3  # allows for two lost frames
MIN_TWO_CLOCK_GAP_RATIO: Final = 1.7  # arbitration and timestamp rounding make gaps alternate less


def _are_gaps_of_one_clock(first: float, second: float) -> bool:
    short, long = min(first, second), max(first, second)
    if short < MIN_CLOCK_GAP_NS:
        return False
    tolerance = GAP_ERROR_FRACTION * short
    return long < MAX_GAP_RATIO * short + tolerance and (long + tolerance) % short < 2 * tolerance


@final
class EvidenceGate:
    def __init__(self, bus: BusState, can_id: i64, clock: ClockTracker, rate: ArrivalRate) -> None:
        self.conflict_frame = NO_FRAME  # the last extra frame that conflicted
        self._bus: Final = bus
        self._can_id = can_id
        self._clock: Final = clock
        self._rate: Final = rate
        self._points = 0.0
        self._update_time: i64 = MIN_TIMESTAMP_NS
        self._conflict_time: i64 = MIN_TIMESTAMP_NS  # when the genuine frame after it came
        self._coherent_since: i64 = MIN_TIMESTAMP_NS  # the score has been negative since then
        self._last_lead = 0.0  # nanoseconds from the last extra frame to the next genuine frame
        self._last_lag = 0.0  # nanoseconds to it from the preceding genuine frame
        self._isolated_count: i64 = 0
        self._open_until: i64 = MIN_TIMESTAMP_NS

    def is_open(self) -> bool:
        """Whether there is structural evidence of a second sender."""
        now = self._bus.now
        if now < self._open_until:
            return True
        if now >= self._bus.alarm_until:
            return False
        # An alarm does not apply to an ID that was sending extra frames before it.
        is_established = self._update_time - self._coherent_since > MIN_COHERENT_NS
        return not (is_established and self.is_single_sender())

    def is_single_sender(self) -> bool:
        """Whether the recent extra frames were coherent."""
        return self._get_points() <= SINGLE_SENDER_POINTS

    def has_recent_conflict(self) -> bool:
        timeout = max(INTRUDER_TIMEOUT_NS, self._get_streak_timeout())
        return self._bus.now - self._conflict_time < timeout

    def has_recent_extra_frame(self) -> bool:
        return self._bus.now - self._update_time < self._get_streak_timeout()

    def has_isolated_conflicts(self) -> bool:
        """Whether single unrelated frames recur, too rarely to form a stream."""
        is_recent = self._bus.now - self._conflict_time < GATE_HOLD_NS
        return is_recent and self._isolated_count >= MIN_ISOLATED_CONFLICTS

    def would_open(self, conflict: ConflictCheck) -> bool:
        """Whether the current frame, once a genuine frame has followed it, opens the gate."""
        gap = float(self._bus.now - self._conflict_time) + self._last_lead
        return (
            conflict.grade >= MAJOR
            and conflict.has_own_values
            and not _are_gaps_of_one_clock(self._last_lead, self._last_lag)
            and self._get_points() + STREAM_POINTS >= OPEN_POINTS
            and abs(gap - float(self._clock.period)) <= self._clock.get_slot_tolerance()
        )

    def force_open(self) -> None:
        self._open_until = self._bus.now + GATE_HOLD_NS

    def record_comparison(
        self, conflict: ConflictCheck, extra: Frame, lag: float, track: SenderTrack
    ) -> None:
        """The current frame continues `track`. `extra` came `lag` ns after the end of `track`."""
        rate, grade = self._rate, conflict.grade
        is_on_schedule = self._clock.is_in_free_slot(track, self._bus.now)
        # The association splits any noisy stream into two smoother ones. A conflict therefore
        # counts only if something other than the payload identifies the genuine frames.
        if not (conflict.has_own_counter or is_on_schedule):
            if grade == MINOR:
                grade = COHERENT
            elif grade != COHERENT and min(rate.gap, lag) > MAX_ADJACENT_GAP_NS:
                return
        self._points = self._get_points()
        has_two_clocks = is_on_schedule and self._has_two_clocks(lag)
        is_spaced = min(rate.gap, lag) > MIN_CLOCK_GAP_NS  # which a logger's batches are not
        is_suspicious = conflict.is_distinct and self._points > SINGLE_SENDER_POINTS
        if has_two_clocks and is_spaced and is_suspicious:
            self._bus.record_injection(self._can_id)
        self._update_time = self._bus.now
        is_open = self.is_open()
        if self._points >= 0.0 or is_open:
            self._coherent_since = self._bus.now
        if grade != COHERENT:
            self._record_conflict(conflict, extra, lag)
        elif not (is_open or has_two_clocks):  # an intruder's values may fit too
            points = min(self._points, 0.5 * self._points) - COHERENT_POINTS
            self._points = max(points, MIN_POINTS)
        self._last_lead, self._last_lag = rate.gap, lag

    def _record_conflict(self, conflict: ConflictCheck, extra: Frame, lag: float) -> None:
        now = self._bus.now
        is_first = now - self._conflict_time > self._get_streak_timeout()
        is_single = self._rate.previous_gap >= lag
        is_isolated = is_first and is_single and conflict.grade == UNRELATED and self._points >= 0.0
        if is_first:
            self._count_isolated_conflict(conflict, extra, is_isolated)
        self._points += self._weigh_conflict(conflict, lag, is_first)
        if self._points >= OPEN_POINTS:
            self._points = OPEN_POINTS
            self.force_open()
        is_stream = conflict.has_own_values and self._points >= ALARM_POINTS
        if is_stream or (is_isolated and conflict.has_own_counter):
            self._bus.record_injection(self._can_id)
        self.conflict_frame, self._conflict_time = extra, now

    def _weigh_conflict(self, conflict: ConflictCheck, lag: float, is_first: bool) -> float:
        rate = self._rate
        has_one_clock = _are_gaps_of_one_clock(rate.gap, rate.previous_gap)
        if conflict.grade == MINOR and has_one_clock:
            return 0.0  # a bit that toggles with each frame of a faster stream
        # Several extra frames, whose own period the genuine frame interrupts.
        is_interrupted = rate.gap <= rate.previous_gap < lag
        if is_first:
            points = BLOCK_POINTS if has_one_clock else MAJOR_POINTS
        elif not conflict.has_own_values:
            points = BLOCK_POINTS
        elif not has_one_clock and (is_interrupted or self._keeps_phase(lag)):
            points = STREAM_POINTS
        else:
            points = MAJOR_POINTS
        if self._points <= SINGLE_SENDER_POINTS:
            points = min(points, COHERENT_POINTS)  # only a majority of conflicts overturns it
        return points * MINOR_FACTOR if conflict.grade == MINOR else points

    def _has_two_clocks(self, lag: float) -> bool:
        """Whether consecutive periods each had one extra frame, at a phase that no timer gives."""
        lead, period = self._rate.gap, self._clock.period
        return (
            self._bus.now - self._update_time < period + (period >> 1)
            and self._rate.previous_gap >= lag
            and max(lead, lag) > MIN_TWO_CLOCK_GAP_RATIO * min(lead, lag)
            and not _are_gaps_of_one_clock(lead, lag)
            and self._keeps_phase(lag)
        )

    def _count_isolated_conflict(
        self, conflict: ConflictCheck, extra: Frame, is_isolated: bool
    ) -> None:
        is_repeated = conflict.has_own_counter or extra.has_same_payload(self.conflict_frame)
        has_expired = self._bus.now - self._conflict_time >= GATE_HOLD_NS
        if has_expired or not (is_repeated or self.has_isolated_conflicts()):
            self._isolated_count = 0
        if is_isolated:
            self._isolated_count += OWN_COUNTER_WEIGHT if conflict.has_own_counter else i64(1)

    def _keeps_phase(self, lag: float) -> bool:
        """Whether the extra frame is as far from a genuine frame as the last extra frame was."""
        error = min(abs(self._rate.gap - self._last_lead), abs(lag - self._last_lag))
        return error <= self._clock.get_slot_tolerance()

    def _get_points(self) -> float:
        now = self._bus.now
        if self._points < 0.0:
            return min(self._points + RECOVERY_POINTS_PER_NS * float(now - self._update_time), 0.0)
        return self._points if now - self._conflict_time <= self._get_streak_timeout() else 0.0

    def _get_streak_timeout(self) -> i64:
        return max(STREAK_TIMEOUT_NS, i64(STREAK_TIMEOUT_PERIODS * float(self._clock.period)))
