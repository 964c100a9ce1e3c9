"""Estimates an ID's period, jitter and loss rate."""

from dataclasses import dataclass

import numpy as np

from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.learning.traffic import Reals, Series

MIN_GAP_COUNT = 4  # fewer cannot establish a period
TOLERANCE_PERIODS = 0.25  # a frame within this distance of its slot is on schedule
MIN_PERIODIC_RATIO = 0.6  # of gaps, allowing for lost frames
MIN_MEAN_GAP_PERIODS = 0.7  # a shorter mean gap implies many event-driven frames
LOSS_DISCOUNT = 0.8  # score factor per lost frame that a candidate period implies
BATCH_WINDOW_FRAMES = 16  # batched timestamps average out over this many frames
# Lower bounds: frames can be lost or late even if none was in the training logs.
MIN_LOSS_RATE = 0.01
MIN_OFF_SCHEDULE_RATE = 0.002
MAX_LOSS_RATE = 0.5  # also used for aperiodic IDs


@dataclass(frozen=True)
class Timing:
    periodic: bool
    period: int
    jitter: int
    max_gap: int
    loss_rate: float
    off_schedule_rate: float


def learn_timing(series: Series, timed: bool) -> Timing:
    gaps = np.diff(series.times)[series.contiguous].astype(float)
    if len(gaps) < MIN_GAP_COUNT or not timed or not gaps.any():
        return Timing(False, SECOND, SECOND, SECOND, MAX_LOSS_RATE, 1.0)
    period = _estimate_period(gaps)
    period_counts = np.round(gaps / period)
    residuals = np.abs(gaps - period_counts * period)
    on_schedule = (period_counts > 0) & (residuals < TOLERANCE_PERIODS * period)
    max_gap = int(gaps.max())
    periodic_ratio = (on_schedule & (period_counts <= 3)).mean()
    if periodic_ratio < MIN_PERIODIC_RATIO or gaps.mean() < MIN_MEAN_GAP_PERIODS * period:
        return _estimate_irregular_timing(gaps, max_gap)
    # Timestamp errors cancel along a run of gaps, if those that span lost frames are included.
    period = float(gaps[on_schedule].sum() / period_counts[on_schedule].sum())
    loss_rate = float((period_counts > 1).mean())
    off_schedule_rate = float((~on_schedule).mean()) + 1 / len(gaps)
    jitter = int(residuals[on_schedule].mean())
    loss_rate = min(max(loss_rate, MIN_LOSS_RATE), MAX_LOSS_RATE)
    off_schedule_rate = min(max(off_schedule_rate, MIN_OFF_SCHEDULE_RATE), 1.0)
    return Timing(True, round(period), jitter, max_gap, loss_rate, off_schedule_rate)


def _estimate_period(gaps: Reals) -> float:
    """Return the gap of which most others are near-integer multiples, since frames get lost."""
    best_period, best_score = 1.0, -np.inf
    for period in np.maximum(np.quantile(gaps, [0.5, 0.75, 0.25, 0.1]), 1.0).tolist():
        for _ in range(2):
            is_single_period = np.abs(gaps - period) < TOLERANCE_PERIODS * period
            period = max(gaps[is_single_period].mean(), 1.0) if is_single_period.any() else period
        period_counts = np.round(gaps / period)
        residuals = np.abs(gaps - period_counts * period)
        fits = (period_counts > 0) & (residuals < TOLERANCE_PERIODS * period)
        # A short period fits any gap, so penalise the lost frames that it implies.
        score = (fits * LOSS_DISCOUNT ** np.maximum(period_counts - 1, 0)).mean()
        if score > best_score:
            best_period, best_score = float(period), score
    is_single_period = np.abs(gaps - best_period) < best_period / 2
    return float(gaps[is_single_period].mean()) if is_single_period.any() else best_period


def _estimate_irregular_timing(gaps: Reals, max_gap: int) -> Timing:
    """The rate may still be steady, if the logger timestamps frames in batches."""
    mean = max(float(gaps.mean()), MILLISECOND / 10)
    if len(gaps) >= 4 * BATCH_WINDOW_FRAMES:
        window_means = (
            gaps[: len(gaps) // BATCH_WINDOW_FRAMES * BATCH_WINDOW_FRAMES]
            .reshape(-1, BATCH_WINDOW_FRAMES)
            .mean(axis=1)
        )
        if (
            np.quantile(np.abs(window_means / mean - 1), 0.95) < TOLERANCE_PERIODS / 2
            and max_gap < 5 * mean
        ):
            return Timing(True, round(mean), round(float(gaps.std())), max_gap, MIN_LOSS_RATE, 0.5)
    return Timing(False, round(mean), round(mean), max_gap, MAX_LOSS_RATE, 1.0)
