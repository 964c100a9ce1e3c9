"""Trains each ID's AM-DDAE to predict its signals' changes from those of correlated signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatewayd.engine.policy import MAX_REPAIR_DURATION_NS
from gatewayd.learning.estimators.resampling import SignalGrid, compute_correlations
from gatewayd.learning.traffic import Reals
from gatewayd.methods import am_ddae
from gatewayd.model.schema import RepairSpec

SAMPLE_PAIRS = 4000  # bounds the training time
MIN_PAIRS = 400  # fewer leave too little to validate on
VALIDATION_RATIO = 0.25  # the last part of the drive
MAX_INPUTS = 8  # the width of the latent layer
MAX_OUTPUTS = 8
CANDIDATES_PER_OUTPUT = 4  # bounds the input search
MIN_CORRELATION = 0.4  # weaker inputs add mostly noise
MAX_ERROR_RATIO_PER_INPUT = 0.95  # an input must reduce the error by at least 5 %
MAX_ERROR_VS_HOLD = 0.9  # a network must beat holding the last value by 10 %
INPUT_DROPOUT_RATIO = 0.05  # simulates inputs from a silent or suspect ID


@dataclass(frozen=True)
class ChangeSamples:
    """Changes of all signals between two times, in units of `typical_change`, in time order."""

    changes: Reals
    correlations: Reals

    @classmethod
    def from_grid(cls, grid: SignalGrid, rng: np.random.Generator) -> ChangeSamples:
        row_count = len(grid.table)
        start_rows = np.sort(rng.integers(row_count, size=SAMPLE_PAIRS))
        lags = rng.integers(1, max(MAX_REPAIR_DURATION_NS // grid.step_ns, 1) + 1, SAMPLE_PAIRS)
        end_rows = np.minimum(start_rows + lags, row_count - 1)
        contiguous = grid.times[end_rows] - grid.times[start_rows] <= MAX_REPAIR_DURATION_NS
        changes = (grid.table[end_rows] - grid.table[start_rows])[contiguous]
        changes /= [trace.signal.typical_change for trace in grid.traces]
        # Reverse half in time, so that a mostly accelerating drive also teaches deceleration.
        changes *= rng.choice([-1.0, 1.0], (len(changes), 1))
        return cls(changes, np.abs(compute_correlations(changes)))


def train_repair_network(
    samples: ChangeSamples, signal_indices: Sequence[int], rng: np.random.Generator
) -> tuple[RepairSpec, bytes] | None:
    """Train a network for one message. Return None if holding the last value is as good."""
    correlations = samples.correlations[list(signal_indices)]
    correlations[:, list(signal_indices)] = 0
    best = correlations.max(axis=1)
    ranked = [row for row in np.argsort(-best)[:MAX_OUTPUTS] if best[row] > MIN_CORRELATION]
    outputs = [signal_indices[row] for row in ranked]
    known = ~np.isnan(samples.changes[:, outputs]).any(axis=1)
    if not outputs or known.sum() < MIN_PAIRS:
        return None
    changes = np.nan_to_num(samples.changes[known])
    split_index = round(len(changes) * (1 - VALIDATION_RATIO))
    inputs = _select_inputs(changes, split_index, outputs, correlations[ranked])
    if not inputs:
        return None
    unmasked = rng.random((len(changes), len(inputs))) > INPUT_DROPOUT_RATIO
    masked_inputs = (changes[:, inputs] * unmasked).astype(np.float32)
    targets = changes[:, outputs].astype(np.float32)
    candidate_network = am_ddae.train_deployed(masked_inputs[:split_index], targets[:split_index])
    predictions = candidate_network.predict(changes[split_index:, inputs].astype(np.float32))
    errors = np.abs(predictions - targets[split_index:]).sum(axis=0)
    hold_errors = np.abs(targets[split_index:]).sum(axis=0)
    kept = errors < MAX_ERROR_VS_HOLD * hold_errors
    if not kept.any():
        return None
    network = am_ddae.train_deployed(masked_inputs, targets[:, kept])
    outputs = np.array(outputs)[kept].tolist()
    ratio = float(errors[kept].sum() / hold_errors[kept].sum())
    return RepairSpec(inputs=inputs, outputs=outputs, error_vs_hold=ratio), network.to_onnx()


def _select_inputs(
    changes: Reals, split_index: int, outputs: list[int], correlations: Reals
) -> list[int]:
    """Greedy forward selection, by the validation error of a linear fit to each output."""
    inputs: list[int] = []
    for rank in range(CANDIDATES_PER_OUTPUT):
        for output, correlation in zip(outputs, correlations, strict=True):
            candidate = int(np.argsort(-correlation)[min(rank, len(correlation) - 1)])
            if (
                candidate in inputs
                or correlation[candidate] < MIN_CORRELATION
                or len(inputs) == MAX_INPUTS
            ):
                continue
            error = _compute_linear_error(changes, split_index, [*inputs, candidate], output)
            previous_error = _compute_linear_error(changes, split_index, inputs, output)
            if error < MAX_ERROR_RATIO_PER_INPUT * previous_error:
                inputs.append(candidate)
    return inputs


def _compute_linear_error(
    changes: Reals, split_index: int, inputs: list[int], output: int
) -> float:
    coefficients = np.linalg.lstsq(changes[:split_index, inputs], changes[:split_index, output])[0]
    return float(
        np.abs(changes[split_index:, inputs] @ coefficients - changes[split_index:, output]).sum()
    )
