"""A linear axis of an SVG plot."""

import math
from collections.abc import Collection
from typing import Final, NamedTuple

MARGIN_FRACTION: Final = 0.05  # keeps the extreme points off the plot's border
MAX_TICK_COUNT: Final = 6


class Tick(NamedTuple):
    coordinate: float
    value: float


class Axis:
    """Maps the range of `values`, with a margin, onto the SVG coordinates `start` to `end`."""

    def __init__(self, values: Collection[float], start: float, end: float) -> None:
        low, high = min(values), max(values)
        if high > low:
            # The lower bounds keep the range above the rounding error of its ends.
            margin = max((high - low) * MARGIN_FRACTION, abs(high) * 1e-6, 1e-9)
        else:
            margin = abs(high) + 1
        self._low, self._high = low - margin, high + margin
        self._start, self._end = start, end

    def get_coordinate(self, value: float) -> float:
        fraction = (value - self._low) / (self._high - self._low)
        return round(self._start + fraction * (self._end - self._start), 1)

    def get_ticks(self, max_count: int = MAX_TICK_COUNT) -> list[Tick]:
        """Ticks at multiples of 1, 2 or 5 times a power of ten."""
        min_step = (self._high - self._low) / max_count
        power = 10.0 ** math.floor(math.log10(min_step))
        step = next((n * power for n in (1, 2, 5) if n * power >= min_step), 10 * power)
        multiples = range(math.ceil(self._low / step), math.floor(self._high / step) + 1)
        return [Tick(self.get_coordinate(n * step), n * step) for n in multiples]
