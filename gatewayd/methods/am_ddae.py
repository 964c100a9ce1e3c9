"""AM-DDAE: a deep denoising autoencoder, trained with adaptive momentum."""

import math
from collections.abc import Callable

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.losses import SQUARED_ERROR, Loss, create_huber_loss
from gatewayd.methods.nn.network import Network
from gatewayd.methods.nn.optimisers import AdaptiveMomentum, Optimiser
from gatewayd.methods.nn.training import LossCurve, TrainingConfig, train_network

HIDDEN_SIZES = (64, 32, 8)
LEARNING_RATES = (0.01,) * 10 + (0.005,) * 10 + (0.001,) * 10
BATCHES_PER_EPOCH = 16
VALIDATION_RATIO = 0.1
LATENT_INIT_SCALE = 0.3  # relative to He initialisation

# Deployed variant. Changes have about unit size, so an error above HUBER_DELTA is an outlier.
HUBER_DELTA = 0.5
EARLY_STOPPING_EPOCHS = 8
DEPLOYED_VALIDATION_RATIO = 0.2  # above the paper's ratio, since it drives early stopping
IRLS_ITERATIONS = 5
RIDGE_PENALTY = 1e-4  # per row; just enough to regularise constant or collinear inputs


def train_published(
    noisy: Floats,
    clean: Floats,
    seed: int = 0,
    optimiser: Callable[[Floats], Optimiser] = AdaptiveMomentum,
) -> tuple[Network, LossCurve]:
    """Train a denoiser for min-max scaled payloads. The last rows are the validation set."""
    rng = np.random.default_rng(seed)
    network = Network((noisy.shape[1], *HIDDEN_SIZES, clean.shape[1]), rng)
    # The paper specifies no initialisation. With He initialisation, half of the eight latent units
    # are dead and the error is four times greater.
    network.weights[-2] *= LATENT_INIT_SCALE
    network.centre_layer(-2, noisy, 1)
    network.weights[-1][:] = np.linalg.qr(network.weights[-1]).Q
    network.centre_layer(-1, noisy, clean.mean(axis=0))
    split_index = _get_split_index(noisy, VALIDATION_RATIO)
    return network, _train_with_split(
        network, noisy, clean, split_index, rng, SQUARED_ERROR, optimiser, None
    )


def train_deployed(input_changes: Floats, output_changes: Floats, seed: int = 0) -> Network:
    """Train a map from input changes to output changes. Zero input produces zero output.

    Rows must be in time order: the last ones drive early stopping. Eight ReLU units cannot
    represent eight signed changes, so a linear shortcut models the linear part and the layers learn
    the residual. Their output starts at zero, and stays so unless it lowers the validation loss.
    """
    rng = np.random.default_rng(seed)
    input_changes, output_changes = (
        input_changes.astype(np.float32),
        output_changes.astype(np.float32),
    )
    network = Network(
        (input_changes.shape[1], *HIDDEN_SIZES, output_changes.shape[1]), rng, biased=False
    )
    network.weights[-1][:] = 0
    network.shortcut = _fit_robust_linear(input_changes, output_changes)
    split_index = _get_split_index(input_changes, DEPLOYED_VALIDATION_RATIO)
    _train_with_split(
        network,
        input_changes,
        output_changes,
        split_index,
        rng,
        create_huber_loss(HUBER_DELTA),
        AdaptiveMomentum,
        EARLY_STOPPING_EPOCHS,
    )
    return network


def _get_split_index(rows: Floats, validation_ratio: float) -> int:
    return len(rows) - math.ceil(validation_ratio * len(rows))


def _train_with_split(
    network: Network,
    inputs: Floats,
    targets: Floats,
    split_index: int,
    rng: np.random.Generator,
    loss: Loss,
    optimiser: Callable[[Floats], Optimiser],
    early_stopping_epochs: int | None,
) -> LossCurve:
    config = TrainingConfig(
        loss,
        optimiser,
        LEARNING_RATES,
        math.ceil(split_index / BATCHES_PER_EPOCH),
        early_stopping_epochs,
    )
    examples, validation = (
        (inputs[:split_index], targets[:split_index]),
        (inputs[split_index:], targets[split_index:]),
    )
    return train_network(network, config, examples, validation, rng)


def _fit_robust_linear(inputs: Floats, targets: Floats) -> Floats:
    """Linear regression under the Huber loss, by reweighted least squares."""
    rows = inputs.astype(float)
    ridge = RIDGE_PENALTY * len(rows) * np.eye(rows.shape[1])
    coefficients = np.zeros((rows.shape[1], targets.shape[1]), np.float32)
    for column, target in enumerate(targets.T):
        weighted = rows.T
        for _ in range(IRLS_ITERATIONS):
            coefficients[:, column] = np.linalg.solve(weighted @ rows + ridge, weighted @ target)
            errors = np.abs(rows @ coefficients[:, column] - target)
            weighted = rows.T * (HUBER_DELTA / np.maximum(errors, HUBER_DELTA))
    return coefficients
