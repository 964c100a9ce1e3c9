"""Checks the jumps and drifts of one signal against its reference signals.

An emergency stop, wheelspin or a failed sensor must never be repaired. A suspicion is therefore
confirmed only if a reference contradicts the value, none follows it, and the rest of the vehicle is
steady. A drift, or a value that falls to rest, also needs a copy of the same measurement.
"""

import math
from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.state.signal import NO_VALUE, SignalState
from gatewayd.engine.state.transition_table import TransitionTable
from gatewayd.engine.verdict import DRIFT, JUMP, NO_REASON, Reason
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame
from gatewayd.model.schema import Signal

# Step sizes. Each must exceed a multiple of the largest learned step and a fraction of the range.
TRANSIENT_STEPS: Final = 1.3  # just beyond learning; for a model without `max_change`
TRANSIENT_RANGE_FRACTION: Final = 0.03
JUMP_STEPS: Final = 2.5  # well beyond learning: worth reporting
JUMP_RANGE_FRACTION: Final = 0.1
FORGED_JUMP_STEPS: Final = 4.0  # far enough beyond learning to confirm
FORGED_JUMP_RANGE_FRACTION: Final = 0.15
FORGED_JUMP_COUNTS: Final = 16.0  # a smaller raw step may be a change of an enumeration
EXTREME_JUMP_RANGES: Final = 10.0  # no transient explains such a jump

# Changes within the ramp window, as multiples of the largest learned one.
RAMP_CHANGES: Final = 2.0  # worth reporting, and a transient
FORGED_RAMP_CHANGES: Final = 3.0  # far enough beyond learning to confirm

FOLLOWED_JUMP_FRACTION: Final = 0.3  # a reference that moves this far with a jump explains it
SETTLED_JUMP_FRACTION: Final = 0.1  # wheelspin or a gear change keeps moving by more
CONTRADICTED_JUMP_FRACTION: Final = 0.1  # must lie outside the bands, which lag a real jump
RECOVERED_JUMP_FRACTION: Final = 0.2  # a jump this much towards the bands ends an unseen forgery
REVERTED_JUMP_FRACTION: Final = 0.5  # nearer to the old value than to the new one
FROZEN_RANGE_FRACTION: Final = 0.05  # a real quantity keeps moving by more
DRIFT_MARGINS: Final = 1.0  # further outside a band than held-out data ever was
FORGED_DRIFT_MARGINS: Final = 3.0  # safety factor for confirmation, against every band

CONFIRMATION_DELAY_NS: Final = 60 * MILLISECOND  # for brakes and wheels to follow a pedal
CONFIRMATION_DELAY_HOLDS: Final = 2  # for a sample-and-hold signal to take its next value
MAX_RAMP_NS: Final = 100 * MILLISECOND  # a change that continues for longer may be physical
PERSISTENCE_NS: Final = 400 * MILLISECOND  # longer than the lag between related signals
SUSPICION_TIMEOUT_NS: Final = 2 * SECOND  # then an unconfirmed anomaly is accepted as normal
CONFIRMATION_TIMEOUT_NS: Final = 4 * SECOND  # bounds the harm of a wrong confirmation
FROZEN_TIMEOUT_NS: Final = 30 * SECOND  # a frozen or out-of-range value is rarely genuine
DRIFT_REPORT_BUDGET_NS: Final = 120 * SECOND  # recurring drifts are an unlearned state, so after
DRIFT_REPORT_DUTY_RATIO: Final = 20  # this budget they are reported for 1/20 of the time

# States.
IDLE: Final = 0
SUSPECTED: Final = 1
SETTLED: Final = 2  # the jump has ended at a steady value
EXPLAINED: Final = 3  # by a transient or by further movement; only an extreme jump still confirms
EXCUSED: Final = 4  # by a mode change; nothing confirms
CONFIRMED: Final = 5

# Events.
OPEN: Final = 0
SETTLE: Final = 1
EXPLAIN: Final = 2
EXCUSE: Final = 3
CONFIRM: Final = 4
CLOSE: Final = 5

TRANSITIONS: Final = TransitionTable(
    {
        IDLE: {OPEN: SUSPECTED},
        SUSPECTED: {
            SETTLE: SETTLED,
            EXPLAIN: EXPLAINED,
            EXCUSE: EXCUSED,
            CONFIRM: CONFIRMED,
            CLOSE: IDLE,
        },
        SETTLED: {EXPLAIN: EXPLAINED, CONFIRM: CONFIRMED, CLOSE: IDLE},
        EXPLAINED: {CONFIRM: CONFIRMED, CLOSE: IDLE},
        EXCUSED: {CLOSE: IDLE},
        CONFIRMED: {CLOSE: IDLE},
    }
)


def compute_forged_jump_limit(signal: Signal) -> float:
    """Returns the smallest jump that can be confirmed by any evidence."""
    return max(FORGED_JUMP_RANGE_FRACTION * (signal.high - signal.low), FORGED_JUMP_COUNTS)


def compute_confirmation_delay(signal: Signal) -> int:
    return max(CONFIRMATION_DELAY_NS, CONFIRMATION_DELAY_HOLDS * signal.hold_ns)


def _is_reversal(start: float, old: float, new: float) -> bool:
    """Whether the step from `old` to `new` goes most of the way back to `start`."""
    return abs(new - start) < REVERTED_JUMP_FRACTION * abs(old - start)


def _get_earlier_value(signal: SignalState, time: i64) -> float:
    checkpoints = signal.page.checkpoints
    frame = checkpoints.get_frame(checkpoints.find_index(time))
    return NO_VALUE if frame is NO_FRAME else signal.get_unwrapped_value(frame)


@final
class PlausibilityCheck:
    def __init__(
        self,
        signal: SignalState,
        bus: BusState,
        can_id: i64,
        confirms_jumps: bool,
        confirms_drifts: bool,
    ) -> None:
        self.signal: Final = signal
        self.reason: Reason = NO_REASON  # JUMP or DRIFT, except in state IDLE
        self.trusted_value = 0.0  # the value that was expected when the check opened
        self._is_outside_bands = False  # of an open jump
        inverse_step, value_range = signal.inverse_max_step, signal.range
        self.jump_limit = max(JUMP_STEPS / inverse_step, JUMP_RANGE_FRACTION * value_range)
        self.forged_jump_limit = compute_forged_jump_limit(signal.definition)
        self._max_change: float = signal.definition.max_change or math.inf
        self._transient_limit = max(
            RAMP_CHANGES * signal.definition.max_change or TRANSIENT_STEPS / inverse_step,
            TRANSIENT_RANGE_FRACTION * value_range,
        )
        self._bus: Final = bus
        self._can_id = can_id
        self._confirms_jumps = confirms_jumps
        self._confirms_drifts = confirms_drifts and signal.definition.drift_enforced
        self._confirmation_delay: i64 = compute_confirmation_delay(signal.definition)
        self._state: i64 = IDLE
        self._open_time: i64 = 0
        self._initial_value = 0.0  # the value that opened the check, or that ended its ramp
        self._settle_time: i64 = 0  # of `_initial_value`
        self._abrupt_limit = 0.0  # a larger jump is far beyond what the signal did in learning
        self._reference_origins: list[float] = []  # of `independent_references`, before the jump
        self._agreement_time: i64 = 0  # the last time at which no reference contradicted the value
        self._close_time: i64 = MIN_TIMESTAMP_NS
        self._jump_origin = 0.0  # of the last jump, even if that did not open the check
        self._jump_time: i64 = MIN_TIMESTAMP_NS
        self._drift_budget_time: i64 = 0  # when the report budget will be full again
        self._is_drift_suppressed = False  # after a timeout, until the signal is back in its bands

    def is_open(self) -> bool:
        return self._state != IDLE

    def is_confirmed(self) -> bool:
        return self._state == CONFIRMED

    def is_suspect(self) -> bool:
        """An unconfirmed drift does not show which side of the relation is wrong."""
        return self.reason is JUMP or self._state == CONFIRMED

    def is_corroborated(self) -> bool:
        """Whether the references contradict the value in a way that is rare on clean traffic."""
        return self._is_persistent() or (self.reason is JUMP and self._is_outside_bands)

    def is_reportable(self) -> bool:
        """Whether to report the open check while it is unconfirmed."""
        used_budget = self._drift_budget_time - self._open_time
        return self.reason is not DRIFT or used_budget < DRIFT_REPORT_BUDGET_NS

    def is_transient(self, step: float, change: float) -> bool:
        """`step` is since the last frame, and `change` over the ramp window."""
        limit = self._transient_limit
        return step > limit or (change > limit and change > self._max_change)

    def record_jump(self, last: Frame, frame: Frame) -> bool:
        """For a large step between consecutive frames. Returns whether it opened the check."""
        signal, now = self.signal, self._bus.now
        old, new = signal.get_unwrapped_value(last), signal.get_unwrapped_value(frame)
        if self.is_open():
            is_reversal = _is_reversal(self.trusted_value, old, new)
            if self.is_confirmed() and not (is_reversal or self._is_recovery(old, new)):
                return False
            if self._is_ramping() and (new - old) * (old - self.trusted_value) > 0.0:
                return False
            was_jump = self.reason is JUMP
            self.close()
            if is_reversal and was_jump:
                self._jump_time = MIN_TIMESTAMP_NS
                return False
        # An intruder's first frames pass, and the jump back from them is the genuine sender's.
        is_recent = now - self._jump_time < CONFIRMATION_DELAY_NS
        if is_recent and _is_reversal(self._jump_origin, old, new):
            self._jump_time = MIN_TIMESTAMP_NS
            return False
        self._jump_origin, self._jump_time = old, now
        if not signal.is_in_learned_range(old) or self._is_recovery(old, new):
            return False
        step_limit = FORGED_JUMP_STEPS / signal.inverse_max_step
        self._open_jump(old, new, signal.page.last_time, step_limit)
        return True

    def record_ramp(self, baseline: Frame, baseline_time: i64, frame: Frame) -> bool:
        """For a large change since `baseline`. Returns whether it opened the check."""
        signal, now = self.signal, self._bus.now
        old, new = signal.get_unwrapped_value(baseline), signal.get_unwrapped_value(frame)
        if self.reason is JUMP:
            if baseline_time >= self._settle_time and self._is_recovery(old, new):
                self.close()
            return False
        if (
            self.is_confirmed()
            or baseline_time < self._close_time
            or not (signal.is_in_learned_range(old) and signal.is_in_learned_range(new))
            or self._is_recovery(old, new)
        ):
            return False
        is_unusual = abs(new - old) > RAMP_CHANGES * self._max_change
        if not (is_unusual or signal.is_contradicted(new, now, False)):
            return False
        self.close()
        self._open_jump(old, new, baseline_time, math.inf)
        return True

    def excuse_jump(self) -> None:
        self._handle_event(EXCUSE)

    def check_drift(self, frame: Frame) -> None:
        """Call only while the check is not open."""
        signal, now = self.signal, self._bus.now
        value = signal.get_unwrapped_value(frame)
        if not (
            signal.is_in_learned_range(value) and signal.is_drifting(value, now, DRIFT_MARGINS)
        ):
            self._is_drift_suppressed = False
        elif not self._is_drift_suppressed:
            self._open(DRIFT, signal.estimate_from_references(now), value)

    def update_state(self, frame: Frame, is_message_confirmed: bool) -> None:
        """Confirms or closes an open check, or leaves it as it is."""
        signal = self.signal
        value = signal.get_unwrapped_value(frame)
        if not self._bus.is_steady_except(self._can_id):
            self._handle_event(EXPLAIN)
        if not signal.is_contradicted(value, self._bus.now, False):
            self._agreement_time = self._bus.now
        is_frozen = abs(value - self._initial_value) <= FROZEN_RANGE_FRACTION * signal.range
        timeout: i64 = CONFIRMATION_TIMEOUT_NS if is_message_confirmed else SUSPICION_TIMEOUT_NS
        if not signal.is_in_learned_range(value) or (is_message_confirmed and is_frozen):
            timeout = FROZEN_TIMEOUT_NS
        if self._bus.now - self._open_time > timeout:
            self._is_drift_suppressed = True
            self.close()
        elif self.reason is JUMP:
            self._update_jump(value, is_frozen)
        else:
            self._update_drift(value)

    def close(self) -> None:
        if self.reason is DRIFT and self.is_reportable():
            charge = DRIFT_REPORT_DUTY_RATIO * (self._bus.now - self._open_time)
            self._drift_budget_time = max(self._drift_budget_time, self._open_time) + charge
        elif self.reason is JUMP:
            self._close_time = self._bus.now
        self.reason = NO_REASON
        self._handle_event(CLOSE)

    def _is_recovery(self, old: float, new: float) -> bool:
        """Whether the step from `old` to `new` goes towards the references' bands."""
        signal, now = self.signal, self._bus.now
        recovery = abs(signal.measure_deviation(old, now)) - abs(signal.measure_deviation(new, now))
        return recovery >= RECOVERED_JUMP_FRACTION * abs(new - old)

    def _is_persistent(self) -> bool:
        """Whether a band's tolerance has been exceeded for longer than any lag."""
        return self._bus.now - self._agreement_time >= PERSISTENCE_NS

    def _is_ramping(self) -> bool:
        is_unsettled_jump = self.reason is JUMP and self._state == SUSPECTED
        return is_unsettled_jump and self._bus.now - self._open_time <= MAX_RAMP_NS

    def _update_jump(self, value: float, is_frozen: bool) -> None:
        signal, now = self.signal, self._bus.now
        jump = self._initial_value - self.trusted_value
        progress = (value - self.trusted_value) / jump
        is_reverted = progress < REVERTED_JUMP_FRACTION
        if self.is_confirmed():
            has_reference = signal.count_available_references(now, self._open_time) > 0
            is_in_bands = signal.measure_deviation(value, now) / jump <= 0.0
            if is_in_bands and (has_reference or is_reverted):
                self.close()
        elif is_reverted:
            self.close()
        else:
            departure = signal.measure_departure(self.trusted_value, value, now)
            self._is_outside_bands = departure > CONTRADICTED_JUMP_FRACTION
            self._track_settling(value, progress)
            if self._is_followed(value - self.trusted_value):
                self._handle_event(EXPLAIN)
            if self._is_outside_bands:
                if self._confirms_jumps and self._is_forged_jump(value, is_frozen):
                    self._handle_event(CONFIRM)
            elif self._state == EXPLAINED and not is_frozen and signal.is_in_learned_range(value):
                self.close()

    def _track_settling(self, value: float, progress: float) -> None:
        now = self._bus.now
        if abs(progress - 1.0) <= SETTLED_JUMP_FRACTION:
            if now - self._settle_time >= self._confirmation_delay:
                self._handle_event(SETTLE)
        elif progress > 1.0 and self._is_ramping():
            self._initial_value, self._settle_time = value, now
        elif self._state == SUSPECTED:
            self._handle_event(EXPLAIN)

    def _is_followed(self, jump: float) -> bool:
        """Whether a reference moved with `jump`, or is outside the range of its relation."""
        now = self._bus.now
        for index, band in enumerate(self.signal.independent_references):
            reference, origin = band.signal, self._reference_origins[index]
            if reference.is_recent(now) and origin != NO_VALUE:
                value = reference.get_unwrapped_value(reference.page.last_frame)
                if band.slope * (value - origin) / jump > FOLLOWED_JUMP_FRACTION:
                    return True
                if band.is_tight and not reference.is_in_learned_range(value):
                    return True
        return False

    def _is_forged_jump(self, value: float, is_frozen: bool) -> bool:
        signal, now = self.signal, self._bus.now
        jump = value - self.trusted_value
        if abs(jump) <= self.forged_jump_limit or signal.is_error_code(value):
            return False
        if signal.is_at_rest(value) and not signal.is_contradicted(value, now, True):
            return False
        reference_count = signal.count_available_references(now, self._open_time)
        is_extreme = abs(jump) > EXTREME_JUMP_RANGES * signal.range and reference_count > 1
        if is_extreme and is_frozen and now - self._settle_time >= self._confirmation_delay:
            return True
        if self._state != SETTLED or 2 * reference_count < len(signal.independent_references):
            return False
        if abs(jump) > self._abrupt_limit:
            return True
        # The signal can move this fast, so only a persistently violated relation is evidence.
        return self._is_persistent() and signal.is_in_learned_range(value)

    def _update_drift(self, value: float) -> None:
        signal, now = self.signal, self._bus.now
        if not signal.is_drifting(value, now, DRIFT_MARGINS):
            self.close()
        elif not self.is_confirmed():
            self.trusted_value = signal.estimate_from_references(now)
            if self._confirms_drifts and self._state == SUSPECTED and self._is_forged_drift(value):
                self._handle_event(CONFIRM)

    def _is_forged_drift(self, value: float) -> bool:
        """The value must itself move away from all references: a stuck sensor does not."""
        signal, now = self.signal, self._bus.now
        votes = signal.count_deviation_votes(value, now, FORGED_DRIFT_MARGINS)
        return (
            max(votes, -votes) == len(signal.independent_references)
            and (value - self._initial_value) * float(votes) > 0.0
            and now - self._open_time >= self._confirmation_delay
            and signal.is_contradicted(value, now, True)
        )

    def _open_jump(self, old: float, new: float, old_time: i64, step_limit: float) -> None:
        self._open(JUMP, old, new)
        self._abrupt_limit = FORGED_RAMP_CHANGES * self._max_change
        if abs(new - old) > step_limit:
            self._abrupt_limit = 0.0
        self._reference_origins = [
            _get_earlier_value(band.signal, old_time) for band in self.signal.independent_references
        ]

    def _open(self, reason: Reason, trusted_value: float, value: float) -> None:
        self.reason = reason
        self.trusted_value = trusted_value
        self._initial_value = value
        self._open_time = self._settle_time = self._agreement_time = self._bus.now
        self._handle_event(OPEN)

    def _handle_event(self, event: i64) -> None:
        self._state = TRANSITIONS.get_next_state(self._state, event)
