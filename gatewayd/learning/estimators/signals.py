"""Estimates the range and rate of change of a smoothly varying field."""

import math

import numpy as np

from gatewayd.engine.detectors.masquerade.detector import ECU_STARTUP_NS, MAX_STEP_GAP_NS
from gatewayd.engine.state.checkpoints import RAMP_WINDOW_NS
from gatewayd.frames.frame import SECOND
from gatewayd.learning.traffic import (
    Bytes,
    Ints,
    Reals,
    Series,
    locate_lowest_bit,
    sample_evenly,
)
from gatewayd.model.bit_field import create_field
from gatewayd.model.schema import Field, Signal

MIN_DISTINCT_VALUES = 12  # fewer indicate a state, such as a gear, which may change arbitrarily
MAX_MEAN_STEP_RATIO = 0.06  # of the range; uniform noise has 0.25
SENTINEL_GAP_RATIO = 0.25  # of the range: minimum distance of "not available" from valid values
OUTLIER_STEP_FACTOR = 5.0  # relative to the next largest step
MAX_OUTLIER_RATIO = 0.003  # of steps; more frequent ones are normal
MAX_SPAN_BITS = 16  # the usual maximum width of a physical signal
SAMPLE_FRAMES = 20_000  # bounds the time per signal


def learn_signal(series: Series, field: Field, span: Field, name: str) -> Signal | None:
    """Return None unless `field` varies smoothly. `series` holds the frames of one page."""
    raw, modulus = series.read(field), 1 << field.width
    counts = np.bincount(raw, minlength=modulus)
    observed = np.flatnonzero(counts)
    if len(observed) < MIN_DISTINCT_VALUES:
        return None
    rest_values = {0, modulus - 1}
    if (
        observed[-1] == modulus - 1
        and observed[-1] - observed[-2] > SENTINEL_GAP_RATIO * (observed[-2] - observed[0]) + 1
    ):
        observed = observed[:-1]
    valid = raw <= observed[-1]
    consecutive = series.contiguous & valid[1:] & valid[:-1]
    changes = np.diff(raw)[consecutive]
    if not changes.any():
        return None
    origin = _estimate_origin(observed, changes, modulus)
    values = (raw - origin) % modulus
    if (np.abs(changes) > modulus // 2).any():
        span = field  # a wrapping or signed value already fills its field
    else:
        values = series.read(span)
    low, high = int(values[valid].min()), int(values[valid].max())
    steps = np.minimum(changes % modulus, -changes % modulus)
    max_mean_step = MAX_MEAN_STEP_RATIO * (high - low)
    max_mean_nonzero_step = 3 * MAX_MEAN_STEP_RATIO * (high - low)
    if steps.mean() > max_mean_step or steps[steps > 0].mean() > max_mean_nonzero_step:
        return None
    if counts.max() > len(raw) / 10:
        rest_values.add(int(counts.argmax()))
    gaps = np.diff(series.times)[consecutive]
    period_counts = np.maximum(gaps / max(float(np.median(gaps)), 1.0), 1)
    return Signal(
        name=name,
        message_index=0,
        page_index=0,
        field=span,
        active_bits=field.width,
        origin=origin,
        low=low,
        high=high,
        rest_values=sorted(rest_values),
        max_step=_estimate_max_step((steps / period_counts)[steps > 0]),
        max_change=_estimate_max_change(series[valid], raw[valid], modulus, int(np.median(gaps))),
        hold_ns=int(np.median(np.diff(series.times[1:][consecutive][steps > 0], prepend=0))),
        typical_change=_estimate_typical_change(series.times[valid], values[valid]),
    )


def _estimate_max_step(steps: Reals) -> float:
    """Ignore rare steps from an initial value, which would mask every jump."""
    top = np.sort(steps)[-1 - math.ceil(MAX_OUTLIER_RATIO * len(steps)) :]
    outliers = np.flatnonzero(top[1:] > OUTLIER_STEP_FACTOR * top[:-1])
    return max(float(top[outliers[0]] if len(outliers) else top[-1]), 1.0)


def _estimate_max_change(series: Series, raw: Ints, modulus: int, period_ns: int) -> float:
    """Return the largest change over a ramp window, once the sender has started up."""
    times = series.times
    is_resumed = np.diff(times, prepend=times[0] - 10 * SECOND) > MAX_STEP_GAP_NS + 2 * period_ns
    resume_times = np.maximum.accumulate(np.where(is_resumed, times, 0))
    rows = np.searchsorted(times, times - RAMP_WINDOW_NS, "right") - 1
    is_measured = (rows >= 0) & (times[rows] - resume_times >= ECU_STARTUP_NS)
    changes = (raw - raw[rows])[is_measured]
    if not changes.any():
        return 0.0
    return float(np.minimum(changes % modulus, -changes % modulus).max())


def _estimate_origin(observed: Ints, changes: Ints, modulus: int) -> int:
    """Return 0 for an unsigned field, otherwise the middle of its unused value range."""
    if (np.abs(changes) <= modulus // 2).all():
        return 0
    gaps = np.diff(observed, append=observed[0] + modulus)
    widest = int(gaps.argmax())
    if widest == len(observed) - 1 or len(observed) == modulus:  # the latter is a wrapping counter
        return 0
    return int(observed[widest] + (gaps[widest] + 1) // 2) % modulus


def _estimate_typical_change(times: Ints, values: Ints) -> float:
    rows = sample_evenly(np.arange(len(times)), SAMPLE_FRAMES)
    later = np.searchsorted(times, times[rows] + SECOND, "right") - 1
    return max(float((values[later] - values[rows]).std()), 1.0)


def widen_field(field: Field, used_mask: Bytes) -> Field:
    """Extend `field` over the constant bits above it."""
    byte, bit = locate_lowest_bit(field)
    width = field.width
    while width < MAX_SPAN_BITS:
        extra_bytes, bit_index = divmod(bit + width, 8)
        byte_index = byte - extra_bytes if field.big_endian else byte + extra_bytes
        # A single-byte field has no byte order, so it cannot grow into a neighbour.
        if (
            not 0 <= byte_index < len(used_mask)
            or used_mask[byte_index] >> bit_index & 1
            or (extra_bytes and bit + field.width <= 8)
        ):
            break
        width += 1
    return create_field(byte, bit, width, field.big_endian)


def generate_signal_name(field: Field) -> str:
    """Name a signal that has no DBC name after its byte position."""
    byte, bit = locate_lowest_bit(field)
    extra_bytes = (bit + field.width - 1) // 8
    if not extra_bytes:
        return f"byte{byte}" + (f"_bit{bit}" if bit else "")
    first = byte - extra_bytes if field.big_endian else byte
    return f"bytes{first}_{first + extra_bytes}"
