"""The rate limiter behind every flood check."""

from typing import Final, final

from mypy_extensions import mypyc_attr

from gatewayd.frames.frame import MILLISECOND

# No ECU sustains a shorter gap, although it may send a burst.
APERIODIC_FLOOD_GAP_NS: Final = 2 * MILLISECOND
MAX_OVERFLOW_FRAMES: Final = 40.0  # bounds the recovery after a flood to this many leak intervals


@final
@mypyc_attr(acyclic=True)
class LeakyBucket:
    """`level` counts the frames that arrived faster than one per `leak_interval_ns`."""

    def __init__(self, leak_interval_ns: float, limit: float) -> None:
        self.level = 0.0
        self.limit = limit
        self._leak_per_ns = 1.0 / leak_interval_ns

    def add(self, gap_ns: float, allowance: float) -> bool:
        """Adds one frame. Returns whether `level` exceeds `limit` plus `allowance`."""
        level = max(self.level - gap_ns * self._leak_per_ns, 0.0) + 1.0
        self.level = min(level, self.limit + allowance + MAX_OVERFLOW_FRAMES)
        return level > self.limit + allowance

    def clear(self) -> None:
        self.level = 0.0
