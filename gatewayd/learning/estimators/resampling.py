"""Resamples all signals onto a common time grid."""

from dataclasses import dataclass

import numpy as np

from gatewayd.engine.detectors.masquerade.detector import ECU_STARTUP_NS, MAX_STEP_GAP_NS
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.engine.state.signal import STALE_MARGIN_NS, STALE_PERIODS
from gatewayd.frames.frame import MILLISECOND
from gatewayd.learning.traffic import Ints, Reals, Series, Span
from gatewayd.model.schema import Signal

GRID_STEP_NS = 50 * MILLISECOND  # resolves vehicle dynamics
MAX_GRID_POINTS = 24_000  # bounds memory; a longer drive gets a coarser grid


@dataclass(frozen=True)
class SignalTrace:
    """One signal over time."""

    signal: Signal
    page: Series
    period: int

    def sample_at(self, times: Ints) -> Reals:
        """Return the values as the engine sees them: NaN if stale, invalid or just resumed."""
        signal, frame_times = self.signal, self.page.times
        rows = np.searchsorted(frame_times, times, "right") - 1
        values = (self.page[rows].read(signal.field) - signal.origin) % (1 << signal.field.width)
        resume_times = frame_times[
            np.diff(frame_times, prepend=MIN_TIMESTAMP_NS) > MAX_STEP_GAP_NS + 2 * self.period
        ]
        settled = (
            times - resume_times[np.searchsorted(resume_times, times, "right") - 1] > ECU_STARTUP_NS
        )
        fresh = (rows >= 0) & (
            times - frame_times[rows] < STALE_PERIODS * self.period + STALE_MARGIN_NS
        )
        valid = (values >= signal.low) & (values <= signal.high)
        return np.where(fresh & settled & valid, values, np.nan)


@dataclass(frozen=True)
class SignalGrid:
    traces: list[SignalTrace]
    step_ns: int
    times: Ints
    table: Reals  # one row per time, one column per signal

    def compute_changes(self, interval_ns: int) -> Reals:
        lag = max(round(interval_ns / self.step_ns), 1)
        return self.table[lag:] - self.table[:-lag]


def resample_signals(traces: list[SignalTrace], spans: list[Span]) -> SignalGrid:
    step_ns = max(GRID_STEP_NS, sum(end - start for start, end in spans) // MAX_GRID_POINTS)
    times = np.concatenate([np.arange(start, end, step_ns) for start, end in spans])
    table = np.empty((len(times), len(traces)))
    for column, trace in enumerate(traces):
        table[:, column] = trace.sample_at(times)
    return SignalGrid(traces, step_ns, times, table)


def compute_correlations(table: Reals) -> Reals:
    """Return the correlation matrix of the columns, ignoring NaN pairwise."""
    known = (~np.isnan(table)).astype(float)
    values = np.nan_to_num(table)
    values = known * (values - values.sum(axis=0) / np.maximum(known.sum(axis=0), 1))
    energy = (values**2).T @ known
    correlations: Reals = values.T @ values / np.maximum(np.sqrt(energy * energy.T), 1e-9)
    return correlations
