"""Selects, for each signal, the reference signals that predict its value."""

import numpy as np
from msgspec.structs import replace
from numpy.lib.stride_tricks import sliding_window_view

from gatewayd.engine.detectors.masquerade.plausibility import PERSISTENCE_NS
from gatewayd.frames.frame import SECOND
from gatewayd.learning.estimators.resampling import SignalGrid, compute_correlations
from gatewayd.learning.traffic import Reals
from gatewayd.model.schema import ReferenceSignal, Signal

MAX_REFERENCES = 4  # one per other ID; enough for a majority vote
MAX_SAME_MESSAGE_REFERENCES = 2
MIN_VALUE_CORRELATION = 0.6  # weaker references give bands too wide to use
MIN_CHANGE_CORRELATION = 0.4  # any two monotonic signals correlate in value alone
CHANGE_INTERVAL_NS = SECOND // 2  # long enough for changes to exceed sensor noise
MIN_GRID_POINTS = 100  # fewer correlate by chance
BIN_COUNT = 16  # half at quantiles, half evenly spaced
MIN_BIN_POINTS = 20  # a bin with fewer uses the band of all residuals
BAND_TAIL_RATIO = 0.01  # of points on each side of the band; allows for lag between signals

# Shorter drives have chance correlations, so a reference rejects only values far out of range.
MIN_VALIDATION_SECONDS = 30
UNVALIDATED_MARGIN_RANGES = 6.0  # in multiples of the signal's range

# Drift is reported only if the bands hold in cross-validation.
DRIFT_QUANTILE = 0.995
DRIFT_MARGIN_FACTOR = 1.5
MIN_MARGIN_RANGES = 0.05
MAX_DRIFT_MARGIN_RANGES = 0.4

# A relation gets a tolerance only if it is this strong, in values and in changes.
TOLERANCE_MIN_VALUE_CORRELATION = 0.9
TOLERANCE_MIN_CHANGE_CORRELATION = 0.7
TOLERANCE_FACTOR = 2.0  # times the largest distance from the band that persisted in validation
MIN_TOLERANCE_RANGES = 0.1

# A copy equals the signal except for timing and rounding. Separate sensors differ by their noise.
COPY_MIN_MATCH_RATIO = 0.99
COPY_ROUNDING_COUNTS = 1.5
COPY_MIN_RANGE_COUNTS = 200  # in a coarser signal, rounding hides the noise

# Drift is enforced only with a copy, two strong references and this many sweeps of the signal's
# range. It never is for one of several like sensors in a message, such as wheel speeds.
ENFORCEMENT_MAX_MARGIN_RANGES = 0.1
ENFORCEMENT_MIN_CORRELATION = 0.98
ENFORCEMENT_MIN_SWEEPS = 3.0


def assign_references(grid: SignalGrid) -> None:
    if len(grid.table) < MIN_GRID_POINTS:
        return
    changes = grid.compute_changes(CHANGE_INTERVAL_NS)
    value_correlations = compute_correlations(grid.table)
    strengths = np.abs(value_correlations)
    np.fill_diagonal(strengths, 0)
    change_strengths = compute_correlations(changes) * np.sign(value_correlations)
    related = (strengths > MIN_VALUE_CORRELATION) & (change_strengths > MIN_CHANGE_CORRELATION)
    is_strong = (strengths > TOLERANCE_MIN_VALUE_CORRELATION) & (
        change_strengths > TOLERANCE_MIN_CHANGE_CORRELATION
    )
    signals = [trace.signal for trace in grid.traces]
    for index, signal in enumerate(signals):
        ranked = np.argsort(-strengths[index])
        candidates = _select_candidates(signal, ranked[related[index, ranked]].tolist(), signals)
        signal.references = [
            reference
            for other in candidates
            if (reference := _learn_reference(grid, index, other, is_strong[index, other]))
        ]
        total_change = np.nansum(np.abs(changes[:, index])) * grid.step_ns / CHANGE_INTERVAL_NS
        is_well_swept = total_change > ENFORCEMENT_MIN_SWEEPS * (signal.high - signal.low)
        signal.drift_enforced = bool(is_well_swept) and _can_blame_drift(
            signal, signals, strengths[index]
        )


def _select_candidates(signal: Signal, ranked: list[int], signals: list[Signal]) -> list[int]:
    """Return the best signal of each other message, then the best of the signal's own page."""
    best: dict[int, int] = {}
    for index in ranked:
        best.setdefault(signals[index].message_index, index)
    best.pop(signal.message_index, None)
    own_page = signal.message_index, signal.page_index
    siblings = [i for i in ranked if (signals[i].message_index, signals[i].page_index) == own_page]
    return list(best.values())[:MAX_REFERENCES] + siblings[:MAX_SAME_MESSAGE_REFERENCES]


def _can_blame_drift(signal: Signal, signals: list[Signal], strengths: Reals) -> bool:
    max_margin = ENFORCEMENT_MAX_MARGIN_RANGES * (signal.high - signal.low)
    strong = [
        reference
        for reference in signal.references
        if strengths[reference.signal_index] > ENFORCEMENT_MIN_CORRELATION
    ]
    return (
        any(reference.is_copy for reference in strong)
        and sum(reference.margin < max_margin for reference in strong) > 1
        and all(signals[item.signal_index].message_index != signal.message_index for item in strong)
    )


def _learn_reference(
    grid: SignalGrid, signal_index: int, reference_index: int, is_strong: bool
) -> ReferenceSignal | None:
    signal, other = grid.traces[signal_index].signal, grid.traces[reference_index].signal
    reference_values, values = grid.table[:, reference_index], grid.table[:, signal_index]
    reference = _fit_reference(reference_index, reference_values, values)
    if reference is None:
        return None
    value_range = signal.high - signal.low
    if len(values) * grid.step_ns < MIN_VALIDATION_SECONDS * SECOND:
        return replace(reference, margin=UNVALIDATED_MARGIN_RANGES * value_range)
    distances = _cross_validate_band(reference_values, values)
    if distances is None:
        return replace(reference, margin=value_range)
    margin = DRIFT_MARGIN_FACTOR * float(np.quantile(distances, DRIFT_QUANTILE))
    margin = min(max(margin, MIN_MARGIN_RANGES * value_range), value_range)
    windows = sliding_window_view(distances, max(PERSISTENCE_NS // grid.step_ns, 1))
    tolerance = TOLERANCE_FACTOR * float(windows.min(axis=1).max())
    return replace(
        reference,
        margin=round(margin, 1),
        detects_drift=margin < MAX_DRIFT_MARGIN_RANGES * value_range,
        tolerance=round(max(tolerance, MIN_TOLERANCE_RANGES * value_range), 1)
        if is_strong
        else 0.0,
        is_copy=bool(is_strong)
        and other.message_index != signal.message_index
        and min(value_range, other.high - other.low) >= COPY_MIN_RANGE_COUNTS
        and _is_copy(reference.slope * reference_values + reference.intercept, values),
    )


def _is_copy(predictions: Reals, values: Reals) -> bool:
    """Return whether each value lies between the predictions one grid step before and after."""
    windows, values = sliding_window_view(predictions, 3), values[1:-1]
    distances = np.abs(values - np.clip(values, windows.min(axis=1), windows.max(axis=1)))
    distances = distances[~np.isnan(distances)]
    return bool((distances <= COPY_ROUNDING_COUNTS).sum() > COPY_MIN_MATCH_RATIO * len(distances))


def _fit_reference(
    reference_index: int, reference_values: Reals, values: Reals
) -> ReferenceSignal | None:
    known = ~np.isnan(reference_values + values)
    reference_values, values = reference_values[known], values[known]
    if len(reference_values) < MIN_GRID_POINTS // 2 or not reference_values.std():
        return None
    slope, intercept = np.polyfit(reference_values, values, 1).tolist()
    residuals = values - slope * reference_values - intercept
    # Bins are narrow where the reference is dense, and never wide.
    quantiles = np.linspace(0, 1, BIN_COUNT // 2 + 1)[1:-1]
    even = reference_values.min() + quantiles * np.ptp(reference_values)
    edges = np.unique(
        np.concatenate([np.quantile(reference_values, [0.02, *quantiles]), even]).round() + 0.5
    )
    bins = np.searchsorted(edges, reference_values, "right")
    parts = [residuals[bins == bin_index] for bin_index in range(len(edges) + 1)]
    bands = [
        np.quantile(
            part if len(part) >= MIN_BIN_POINTS else residuals,
            [BAND_TAIL_RATIO, 1 - BAND_TAIL_RATIO],
        )
        for part in parts
    ]
    below, above = np.round(bands, 1).T.tolist()
    return ReferenceSignal(reference_index, slope, intercept, edges.tolist(), below, above)


def _cross_validate_band(reference_values: Reals, values: Reals) -> Reals | None:
    """Return each half's distances from the band that was fitted to the other half."""
    first, second = np.array_split(np.array([reference_values, values]), 2, axis=1)
    distances = [
        _compute_band_distance(reference, *held_out)
        for fitted, held_out in ((second, first), (first, second))
        if (reference := _fit_reference(0, *fitted))
    ]
    return np.concatenate(distances) if distances else None


def _compute_band_distance(
    reference: ReferenceSignal, reference_values: Reals, values: Reals
) -> Reals:
    bins = np.searchsorted(reference.edges, reference_values, "right")
    residuals = values - reference.slope * reference_values - reference.intercept
    band = np.array(reference.below)[bins], np.array(reference.above)[bins]
    distances: Reals = np.nan_to_num(np.abs(residuals - np.clip(residuals, *band)))
    return distances
