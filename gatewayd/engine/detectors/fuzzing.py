"""Detects fuzzing: many new IDs that do not recur, mostly with random payloads."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.frames.frame import MILLISECOND, SECOND

FUZZ_LIMIT_IDS: Final = 24.0  # a dozen ECUs that wake together stay below it, whatever they send
MAX_FUZZ_LEVEL_IDS: Final = 36.0  # bounds the recovery to one second
FUZZ_LEAK_IDS_PER_NS: Final = 12.0 / SECOND  # above any sustained rate of genuine new IDs
FUZZ_HOLD_NS: Final = 100 * MILLISECOND  # bridges the gaps between a fuzzer's frames
# A fuzzer is likely to resume, so for this long the level stays at or above the floor.
FUZZ_MEMORY_NS: Final = 60 * SECOND
FUZZ_MEMORY_FLOOR_IDS: Final = 16.0
# ECUs start in waves, so each new sender that proves real makes room for more.
SENDER_CREDIT_IDS: Final = 1.0
MAX_CREDIT_IDS: Final = 48.0
CREDIT_TIMEOUT_NS: Final = 2 * SECOND  # after the last such sender
WAKE_UP_WEIGHT_FACTOR: Final = 0.25  # while the bus settles after sleep, every ID is new


@final
class FuzzingDetector:
    """A weighted leaky bucket of new IDs on one channel."""

    def __init__(self, bus: BusState) -> None:
        self.level = 0.0
        self._bus: Final = bus
        self._update_time: i64 = 0
        self._overflow_time: i64 = MIN_TIMESTAMP_NS
        self._credit = 0.0
        self._credit_time: i64 = 0

    def is_active(self, now: i64) -> bool:
        return now - self._overflow_time < FUZZ_HOLD_NS

    def add_weight(self, weight: float, now: i64) -> float:
        """Returns the part of `weight` that was added to `level`."""
        floor = 0.0
        if self._was_recently_active(now):
            floor = FUZZ_MEMORY_FLOOR_IDS
        else:
            weight = self._discount_weight(weight, now)
        leaked = float(max(now - self._update_time, i64(0))) * FUZZ_LEAK_IDS_PER_NS
        self.level = min(max(self.level - leaked, floor) + weight, MAX_FUZZ_LEVEL_IDS)
        self._update_time = now
        if self.level > FUZZ_LIMIT_IDS:
            self._overflow_time = now
            self._bus.raise_alarm()
        return weight

    def refund_weight(self, weight: float, now: i64) -> None:
        """For an ID that turned out to have a real sender."""
        self.level -= weight
        self._credit = min(self._get_credit(now) + SENDER_CREDIT_IDS, MAX_CREDIT_IDS)
        self._credit_time = now

    def _was_recently_active(self, now: i64) -> bool:
        return now - self._overflow_time < FUZZ_MEMORY_NS

    def _get_credit(self, now: i64) -> float:
        return self._credit if now - self._credit_time < CREDIT_TIMEOUT_NS else 0.0

    def _discount_weight(self, weight: float, now: i64) -> float:
        if now < self._bus.settled_time:
            weight *= WAKE_UP_WEIGHT_FACTOR
        credit = min(self._get_credit(now), weight)
        self._credit -= credit
        return weight - credit
