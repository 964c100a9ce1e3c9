"""Conditions on the value of a signal. All values are raw and unwrapped, not physical."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import UNTIMED_FLAG, Frame
from gatewayd.model.signal_decoder import DefinitionDecoder

UNKNOWN: Final = -1  # raw values are never negative


@final
class ValueTest:
    """Holds if `low <= value & mask <= high`, or if not when `is_inverted`."""

    def __init__(self, low: i64, high: i64, mask: i64, flip: i64, is_inverted: bool) -> None:
        self._low = low
        self._high = high
        self._mask = mask
        self._flip = flip  # restores the sign bit, for a test on a signed signal's bits
        self._is_inverted = is_inverted

    def holds_for(self, value: i64) -> bool:
        return (self._low <= (value ^ self._flip) & self._mask <= self._high) != self._is_inverted

    def is_satisfiable(self) -> bool:
        if self._is_inverted:
            return self._low > 0 or self._high < self._mask
        return self._low <= self._high and self._low & self._mask == self._low

    def clamp_value(self, value: i64) -> i64:
        """For an inverted test, returns the nearest value for which it does not hold."""
        return min(max(value, self._low), self._high)


@final
class SlewLimit:
    """Limits the change per second. `tolerance_ns` allows for frames that arrive bunched."""

    def __init__(self, ns_per_step: float, tolerance_ns: i64) -> None:
        self._ns_per_step = ns_per_step
        self._tolerance_ns = tolerance_ns
        self._value: i64 = UNKNOWN
        self._time: i64 = 0
        self._debt_ns = 0.0  # how much of the tolerance the earlier changes have used

    def clamp_value(self, value: i64, frame: Frame) -> i64:
        if self._value == UNKNOWN or frame.flags & UNTIMED_FLAG:
            return value
        available_ns = self._get_elapsed_ns(frame) + float(self._tolerance_ns) - self._debt_ns
        if float(abs(value - self._value)) * self._ns_per_step <= available_ns:
            return value
        max_step = i64(available_ns / self._ns_per_step)
        return min(max(value, self._value - max_step), self._value + max_step)

    def record_value(self, value: i64, frame: Frame) -> None:
        if self._value != UNKNOWN:
            required_ns = float(abs(value - self._value)) * self._ns_per_step
            debt_ns = self._debt_ns + required_ns - self._get_elapsed_ns(frame)
            self._debt_ns = min(max(debt_ns, 0.0), float(self._tolerance_ns))
        self._value, self._time = value, frame.timestamp_ns

    def _get_elapsed_ns(self, frame: Frame) -> float:
        return float(abs(frame.timestamp_ns - self._time))  # a log's clock may step back


@final
class FrameCondition:
    """An `if` condition, on the frame under evaluation. It has either a test or a slew limit."""

    def __init__(
        self, decoder: DefinitionDecoder, test: ValueTest | None, slew_limit: SlewLimit | None
    ) -> None:
        self.decoder: Final = decoder
        self.slew_limit: Final = slew_limit
        self.accepted_value: i64 = UNKNOWN  # of the last forwarded frame that did not match
        self.test: Final = test

    def holds_for(self, frame: Frame) -> bool:
        if not self.decoder.is_present(frame):
            return False
        value = self.decoder.get_unwrapped_value(frame)
        if self.test is not None:
            return self.test.holds_for(value)
        return self.clamp_value(frame) != value

    def clamp_value(self, frame: Frame) -> i64:
        value = self.decoder.get_unwrapped_value(frame)
        if self.slew_limit is not None:
            return self.slew_limit.clamp_value(value, frame)
        assert self.test is not None
        return self.test.clamp_value(value)

    def record_forwarded_frame(self, frame: Frame) -> None:
        if self.decoder.is_present(frame):
            value = self.decoder.get_unwrapped_value(frame)
            if self.test is None or not self.test.holds_for(value):
                self.accepted_value = value
            if self.slew_limit is not None:
                self.slew_limit.record_value(value, frame)


@final
class StateCondition:
    """A `while` condition, on the latest value of a signal of any message.

    The state is unknown for `timeout_ns` after a distrusted frame, and once it is older than that.
    The condition then has the value `holds_if_unknown`.
    """

    def __init__(
        self,
        can_id: i64,
        decoder: DefinitionDecoder,
        test: ValueTest,
        timeout_ns: i64,
        holds_if_unknown: bool,
    ) -> None:
        self.can_id: Final = can_id
        self._decoder: Final = decoder
        self.test: Final = test
        self._timeout_ns: Final = timeout_ns
        self._holds_if_unknown: Final = holds_if_unknown
        self._result = False
        self._update_time: i64 = 0
        self._distrust_time: i64 = 0
        self._is_distrusted = False

    def start(self, now: i64) -> None:
        """The condition is false until its first value or timeout, so start-up harms nothing."""
        self._update_time = now

    def record_frame(self, frame: Frame, is_trusted: bool) -> None:
        if not self._decoder.is_present(frame):
            return
        now = frame.timestamp_ns
        if not is_trusted:
            self._distrust_time, self._is_distrusted = now, True
            return
        self._result = self.test.holds_for(self._decoder.get_unwrapped_value(frame))
        self._update_time = now
        if abs(now - self._distrust_time) > self._timeout_ns:
            self._is_distrusted = False

    def holds_at(self, now: i64) -> bool:
        if self._is_distrusted or abs(now - self._update_time) > self._timeout_ns:
            return self._holds_if_unknown
        return self._result
