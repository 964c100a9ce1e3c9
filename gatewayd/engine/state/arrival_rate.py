"""The arrival rate of one ID, relative to its period."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.frames.frame import SECOND

MIN_REGULAR_GAP_PERIODS: Final = 0.75  # a shorter gap is earlier than jitter explains
SURPLUS_DECAY_FACTOR: Final = 0.85  # per regular frame; a 3 % clock error leaves a surplus of 0.2
MAX_SURPLUS_FRAMES: Final = 8.0  # bounds the recovery time after an attack
MAX_CREDIT_NS: Final = 2.5 * SECOND  # the longest stall or timestamp batch that is compensated


@final
@mypyc_attr(acyclic=True)
class ArrivalRate:
    """Counts frames beyond the ID's schedule.

    A late frame earns credit, because a stalled bus later delivers what was queued. Unused credit
    decays.
    """

    def __init__(self, period_ns: float) -> None:
        self.frame_count: i64 = 0
        self.last_time: i64 = MIN_TIMESTAMP_NS
        self.gap = 0.0  # nanoseconds between the last two frames
        self.previous_gap = 0.0
        self.gap_periods = 1.0
        self.regular_count: i64 = 0  # consecutive frames that were not early
        self.surplus = 0.0  # frames; negative for credit
        self._inverse_period = 1.0 / period_ns
        self._min_surplus = -max(MAX_CREDIT_NS / period_ns, 1.0)

    def record_arrival(self, now: i64) -> None:
        self.frame_count += 1
        self.previous_gap = self.gap
        self.gap = float(max(now - self.last_time, i64(0)))
        self.gap_periods = self.gap * self._inverse_period
        self.last_time = now
        surplus = self.surplus
        if self.gap_periods >= MIN_REGULAR_GAP_PERIODS:
            surplus *= SURPLUS_DECAY_FACTOR
            self.regular_count += 1
        else:
            self.regular_count = 0
        surplus = surplus + 1.0 - self.gap_periods
        self.surplus = min(max(surplus, self._min_surplus), MAX_SURPLUS_FRAMES)

    def is_catching_up(self) -> bool:
        """Whether the last frame was early but covered by credit."""
        return self.regular_count == 0 and self.surplus < 0.0
