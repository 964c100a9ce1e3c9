"""Loss functions. Training averages over rows, so learning rates do not depend on batch size."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gatewayd.methods.nn.arrays import Floats, softmax

# Keeps the logarithm of a perfect reconstruction finite.
ERROR_FLOOR = 1e-6


class Loss(NamedTuple):
    """Both functions take (outputs, targets), and return each row's loss or its gradient."""

    per_row: Callable[[Floats, Floats], Floats]
    gradient: Callable[[Floats, Floats], Floats]


def _compute_mean_square(outputs: Floats, targets: Floats) -> Floats:
    errors: Floats = np.square(outputs - targets).mean(axis=1)
    return errors


def _compute_log_mean_square_gradient(outputs: Floats, targets: Floats) -> Floats:
    errors: Floats = outputs - targets
    errors *= 2 / (np.vecdot(errors, errors) + ERROR_FLOOR * errors.shape[1])[:, None]
    return errors


def _compute_cross_entropy(scores: Floats, one_hot: Floats) -> Floats:
    likelihood: Floats = np.vecdot(softmax(scores), one_hot)
    losses: Floats = -np.log(likelihood + np.finfo(np.float32).tiny)
    return losses


def create_huber_loss(delta: float) -> Loss:
    """Quadratic up to `delta` and linear beyond it, so that outliers do not dominate the fit."""

    def compute_gradient(outputs: Floats, targets: Floats) -> Floats:
        clipped: Floats = np.clip(outputs - targets, -delta, delta)
        return clipped

    def compute_per_row(outputs: Floats, targets: Floats) -> Floats:
        clipped = compute_gradient(outputs, targets)
        losses: Floats = np.vecdot(clipped, outputs - targets - clipped / 2)
        return losses

    return Loss(compute_per_row, compute_gradient)


SQUARED_ERROR = Loss(
    lambda outputs, targets: _compute_mean_square(outputs, targets) * outputs.shape[1] / 2,
    np.subtract,
)
LOG_MEAN_SQUARE = Loss(
    lambda outputs, targets: np.log(_compute_mean_square(outputs, targets) + ERROR_FLOOR),
    _compute_log_mean_square_gradient,
)
CROSS_ENTROPY = Loss(_compute_cross_entropy, lambda scores, one_hot: softmax(scores) - one_hot)
