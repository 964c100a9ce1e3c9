"""The run-time state of one signal, and its relation to its reference signals.

A value is the unwrapped raw value: it counts up from the signal's origin and is never negative.
"""

import math
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, u64

from gatewayd.engine.state.payload import NO_FRAME, PageState
from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.model.bit_field import BitField, count_set_bits
from gatewayd.model.schema import ReferenceSignal, Signal
from gatewayd.model.signal_decoder import format_signal_label

STALE_PERIODS: Final = 3  # tolerates two lost frames
STALE_MARGIN_NS: Final = 50 * MILLISECOND  # for a stall, which delays fast IDs by many periods
EXTRAPOLATION_RANGE_FRACTION: Final = 0.25  # further outside the range, a relation is unreliable
MAX_WRAP_STEPS: Final = 2.0  # of the largest learned step; a longer way round is not a wrap
MAX_FLAG_BITS: Final = 2  # more inactive bits changing at once are a value, not flags
REST_RANGE_FRACTION: Final = 0.02  # sensor noise around a rest value
ERROR_CODE_SHIFT: Final = 7  # the top 1/128 of raw values means "error" or "not available" (J1939)
TOLERATED_MARGINS: Final = 0.5  # a deviation within this many margins of a band is not counted
PHYSICAL_DECIMALS: Final = 6  # hides floating-point error from scaling

NO_VALUE: Final = -1.0
_SEGMENT_STRIDE: Final = 3  # upper edge, lower offset, upper offset


@final
class SignalState:
    def __init__(self, definition: Signal, page: PageState, period_ns: i64) -> None:
        self.definition: Final = definition
        self.label = format_signal_label(definition.name, definition.unit)
        self.page: Final = page
        self.bit_field: Final = BitField(definition.field)
        self.low, self.high = float(definition.low), float(definition.high)
        self.range = self.high - self.low
        self.inverse_max_step: float = 1.0 / definition.max_step
        self.typical_change: float = definition.typical_change
        self.has_drift_reference: bool = any(
            reference.detects_drift for reference in definition.references
        )
        self.references: list[ReferenceBand] = []
        # Those of other IDs if there are any, since an attacker may forge the whole message.
        self.independent_references: list[ReferenceBand] = []
        self._is_suspect = False
        self._active_mask: i64 = (1 << definition.active_bits) - 1
        self._origin: i64 = definition.origin
        self._rest_values: Final = vec[i64](definition.rest_values)
        self._min_value = self.low - EXTRAPOLATION_RANGE_FRACTION * self.range
        self._max_value = self.high + EXTRAPOLATION_RANGE_FRACTION * self.range
        self._stale_after_ns = STALE_PERIODS * period_ns + STALE_MARGIN_NS

    def connect_references(self, signals: list[SignalState]) -> None:
        """`signals` is parallel to `Model.signals`."""
        self.references = [
            ReferenceBand(signals[reference.signal_index], reference)
            for reference in self.definition.references
        ]
        self.independent_references = [
            band for band in self.references if band.signal.page is not self.page
        ] or self.references

    def disconnect_references(self) -> None:
        self.references = self.independent_references = []

    def set_suspect(self, is_suspect: bool) -> None:
        """A suspect signal is neither a reference nor an input of a repair."""
        self._is_suspect = is_suspect

    def get_unwrapped_value(self, frame: Frame) -> float:
        return float((self.bit_field.read(frame) - self._origin) & self.bit_field.mask)

    def write_value(self, frame: Frame, value: float) -> Frame:
        clamped = min(max(value, 0.0), float(self.bit_field.mask))
        return self.bit_field.write(frame, i64(clamped + 0.5) + self._origin)

    def convert_to_physical(self, value: float) -> float:
        physical = round(value) * self.definition.scale + self.definition.offset
        return round(physical, PHYSICAL_DECIMALS)

    def measure_step(self, last: Frame, frame: Frame) -> float:
        """Returns the absolute change, ignoring wrap-around and flags above the active bits."""
        old, new = self.bit_field.read(last), self.bit_field.read(frame)
        if old == new:
            return 0.0
        upper_flips = (old ^ new) & ~self._active_mask
        mask = self._active_mask
        if upper_flips and count_set_bits(u64(upper_flips)) > MAX_FLAG_BITS:
            mask = self.bit_field.mask
        step = abs(float(((new - self._origin) & mask) - ((old - self._origin) & mask)))
        if mask != self.bit_field.mask and not upper_flips:
            return step
        wrapped = float(mask + 1) - step
        return min(wrapped, step) if wrapped * self.inverse_max_step < MAX_WRAP_STEPS else step

    def is_at_rest(self, value: float) -> bool:
        """Whether `value` means stopped, "error" or "not available", which must reach receivers."""
        active = (i64(value) + self._origin) & self._active_mask
        tolerance = REST_RANGE_FRACTION * self.range
        return self.is_error_code(value) or any(
            abs(float(active - rest)) <= tolerance for rest in self._rest_values
        )

    def is_error_code(self, value: float) -> bool:
        mask = self.bit_field.mask
        return mask - ((i64(value) + self._origin) & mask) <= mask >> ERROR_CODE_SHIFT

    def is_in_learned_range(self, value: float) -> bool:
        return self._min_value <= value <= self._max_value

    def is_recent(self, now: i64) -> bool:
        page = self.page
        return page.last_frame is not NO_FRAME and now - page.last_time < self._stale_after_ns

    def is_fresh(self, now: i64) -> bool:
        return not self._is_suspect and self.is_recent(now)

    def get_fresh_value(self, now: i64) -> float:
        """Returns the latest value, or NO_VALUE if it is stale or suspect."""
        return self.get_unwrapped_value(self.page.last_frame) if self.is_fresh(now) else NO_VALUE

    def get_reference_value(self, now: i64) -> float:
        """Returns the latest value if it is fresh and in the learned range, else NO_VALUE."""
        value = self.get_fresh_value(now)
        return value if self.is_in_learned_range(value) else NO_VALUE

    def count_available_references(self, now: i64, since: i64) -> i64:
        """Counts the references that have a usable value from a frame later than `since`."""
        count: i64 = 0
        for band in self.independent_references:
            signal = band.signal
            count += signal.get_reference_value(now) != NO_VALUE and signal.page.last_time > since
        return count

    def measure_deviation(self, value: float, now: i64) -> float:
        """Returns the largest signed distance of `value` beyond a band and its tolerance."""
        largest = 0.0
        for band in self.references:
            distance = band.measure_deviation(value, now)
            largest = distance if abs(distance) > abs(largest) else largest
        return largest

    def measure_departure(self, old: float, new: float, now: i64) -> float:
        """Returns the largest fraction of the jump to `new` that lies outside a band."""
        largest, is_in_range = 0.0, self.is_in_learned_range(new)
        for band in self.references:
            if band.margin < self.range or not is_in_range:  # else the band failed validation
                largest = max(largest, band.measure_deviation(new, now) / (new - old))
        return largest

    def count_deviation_votes(self, value: float, now: i64, margins: float) -> i64:
        """Counts tight bands that `value` is `margins` above, minus those it is that far below."""
        votes: i64 = 0
        for band in self.independent_references:
            if band.is_tight:
                distance, tolerance = band.measure_distance(value, now), margins * band.margin
                votes += i64(distance > tolerance) - i64(-distance > tolerance)
        return votes

    def is_drifting(self, value: float, now: i64, margins: float) -> bool:
        """Whether at least half of the references disagree with `value` in one direction."""
        votes = self.count_deviation_votes(value, now, margins)
        return 2 * max(votes, -votes) >= len(self.independent_references)

    def is_contradicted(self, value: float, now: i64, by_copy: bool) -> bool:
        """Whether `value` is beyond the tolerance of a band; with `by_copy`, of a copy's band."""
        for band in self.references:
            if (band.is_copy or not by_copy) and band.is_violated(value, now):
                return True
        return False

    def clamp_to_references(self, value: float, now: i64) -> float:
        """Returns the nearest value in the tightest available band that has a tolerance."""
        for band in self.independent_references:
            if band.tolerance and band.signal.get_reference_value(now) != NO_VALUE:
                return value - band.measure_distance(value, now)
        return value

    def estimate_from_references(self, now: i64) -> float:
        """Returns the centre of the tightest available band. One must be available."""
        bands = self.independent_references
        band = next(b for b in bands if b.signal.get_reference_value(now) != NO_VALUE)
        low, high = band.get_bounds(band.signal.get_reference_value(now))
        return max((low + high) / 2.0, 0.0)


def measure_largest_step(
    signals: list[SignalState], page: PageState, last: Frame, frame: Frame
) -> float:
    """Returns the largest step among the signals of `page`, where 1 is the largest learned."""
    largest = 0.0
    if last is not NO_FRAME and not frame.has_same_payload(last):
        for signal in signals:
            if signal.page is page:
                largest = max(largest, signal.measure_step(last, frame) * signal.inverse_max_step)
    return largest


@final
class ReferenceBand:
    """The values that a signal may have, given the value of the reference `signal`."""

    def __init__(self, signal: SignalState, reference: ReferenceSignal) -> None:
        self.signal: Final = signal
        self.margin: float = reference.margin
        self.is_tight: bool = reference.detects_drift
        self.tolerance: float = reference.tolerance
        self.is_copy: bool = reference.is_copy
        self.slope: float = reference.slope
        self._intercept: float = reference.intercept
        rows = zip([*reference.edges, math.inf], reference.below, reference.above, strict=True)
        self._segments: Final = vec[float]([value for row in rows for value in row])

    def measure_distance(self, value: float, now: i64) -> float:
        """Returns the signed distance of `value` from the band; 0 if there is no reference."""
        reference_value = self.signal.get_reference_value(now)
        if reference_value == NO_VALUE:
            return 0.0
        low, high = self.get_bounds(reference_value)
        return value - min(max(value, low), high)

    def measure_deviation(self, value: float, now: i64) -> float:
        distance, slack = self.measure_distance(value, now), TOLERATED_MARGINS * self.margin
        return distance - min(max(distance, -slack), slack)

    def is_violated(self, value: float, now: i64) -> bool:
        return 0.0 < self.tolerance < abs(self.measure_distance(value, now))

    def get_bounds(self, reference_value: float) -> tuple[float, float]:
        offset: i64 = 0
        while self._segments[offset] <= reference_value:
            offset += _SEGMENT_STRIDE
        centre = self.slope * reference_value + self._intercept
        return centre + self._segments[offset + 1], centre + self._segments[offset + 2]
