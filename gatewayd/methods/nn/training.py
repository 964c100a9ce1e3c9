"""The training loop for NumPy networks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.losses import Loss
from gatewayd.methods.nn.network import Network
from gatewayd.methods.nn.optimisers import Optimiser

Examples = tuple[Floats, Floats]
"""Inputs and their target outputs."""

EpochCallback = Callable[[float], None]
"""Receives the completed fraction of the training."""

# Enough rows to draw a curve of the training loss, without a second pass over all of them.
CURVE_ROWS = 1000


@dataclass(frozen=True)
class TrainingConfig:
    loss: Loss
    optimiser: Callable[[Floats], Optimiser]
    learning_rates: Sequence[float]  # one per epoch
    batch_size: int
    # Stop after this many epochs without improvement, and keep the best parameters.
    early_stopping_epochs: int | None = None


@dataclass
class LossCurve:
    """The loss after each epoch."""

    training: list[float] = field(default_factory=list)
    validation: list[float] = field(default_factory=list)


def build_linear_decay(learning_rate: float, epochs: int) -> list[float]:
    """Return per-epoch learning rates that decay linearly towards zero."""
    return [learning_rate * (1 - epoch / epochs) for epoch in range(epochs)]


def ignore_epoch(fraction: float) -> None:
    """The default EpochCallback."""


def train_network(
    network: Network,
    config: TrainingConfig,
    examples: Examples,
    validation: Examples,
    rng: np.random.Generator,
    on_epoch: EpochCallback = ignore_epoch,
) -> LossCurve:
    """Trains `network` in place."""

    def compute_loss(inputs: Floats, targets: Floats) -> float:
        return float(config.loss.per_row(network.predict(inputs), targets).mean())

    optimiser = config.optimiser(network.parameters)
    curve = LossCurve()
    best_parameters, best_loss, best_epoch = network.parameters.copy(), compute_loss(*validation), 0
    for epoch, learning_rate in enumerate(config.learning_rates, 1):
        order = rng.permutation(len(examples[0]))
        inputs, targets = (table[order] for table in examples)
        for start in range(0, len(order), config.batch_size):
            batch = slice(start, start + config.batch_size)
            activations = network.compute_activations(inputs[batch])
            output_gradient = config.loss.gradient(activations[-1], targets[batch])
            output_gradient /= min(config.batch_size, len(order))
            optimiser.step(network.compute_gradient(activations, output_gradient), learning_rate)
        loss = compute_loss(*validation)
        curve.validation.append(loss)
        curve.training.append(compute_loss(inputs[:CURVE_ROWS], targets[:CURVE_ROWS]))
        optimiser.end_epoch(loss)
        on_epoch(epoch / len(config.learning_rates))
        if loss < best_loss:
            best_parameters, best_loss, best_epoch = network.parameters.copy(), loss, epoch
        elif config.early_stopping_epochs and epoch - best_epoch >= config.early_stopping_epochs:
            break
    if config.early_stopping_epochs:
        network.parameters[:] = best_parameters
    return curve
