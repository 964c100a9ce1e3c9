"""Converts the kernel's receive timestamps, which follow the wall clock, to monotonic time.

A Pi without an RTC battery steps its wall clock at its first time synchronisation.
"""

from time import monotonic_ns, time_ns
from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import MILLISECOND, SECOND

MIN_STEP_NS: Final[i64] = MILLISECOND  # a smaller change is within the scheduling jitter


def _read_epoch() -> i64:
    """Preemption between the two clock reads can only make a sample too large."""
    return min([-monotonic_ns() + time_ns() for _ in range(3)])


@final
class ReceiveClock:
    def __init__(self) -> None:
        self.epoch_ns = _read_epoch()  # the Unix time at which the monotonic clock read 0
        self.step_count: i64 = 0
        self._previous_epoch_ns = self.epoch_ns
        # Until this time, a socket may still hold frames that were timestamped before the step.
        self._previous_epoch_expiry_ns: i64 = 0

    def to_monotonic(self, timestamp_ns: i64, now: i64) -> i64:
        arrival_ns = timestamp_ns - self.epoch_ns
        if 0 <= now - arrival_ns < MIN_STEP_NS:
            return arrival_ns
        self.detect_step()
        arrival_ns = timestamp_ns - self.epoch_ns
        if now < self._previous_epoch_expiry_ns:
            pre_step_ns = timestamp_ns - self._previous_epoch_ns
            if pre_step_ns <= now and (arrival_ns > now or pre_step_ns > arrival_ns):
                return pre_step_ns
        return min(arrival_ns, now)

    def detect_step(self) -> None:
        now: i64 = monotonic_ns()
        wall_time_ns: i64 = time_ns()
        if -MIN_STEP_NS < wall_time_ns - now - self.epoch_ns < MIN_STEP_NS:
            return
        epoch_ns = _read_epoch()
        if not -MIN_STEP_NS < epoch_ns - self.epoch_ns < MIN_STEP_NS:
            self._previous_epoch_ns = self.epoch_ns
            self._previous_epoch_expiry_ns = now + SECOND
            self.epoch_ns = epoch_ns
            self.step_count += 1
