"""HE-MLP's on-vehicle tier: an autoencoder that detects anomalies by reconstruction error."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.graph import INPUT_NAME, OnnxGraph
from gatewayd.methods.nn.losses import ERROR_FLOOR, LOG_MEAN_SQUARE, Loss
from gatewayd.methods.nn.network import Network
from gatewayd.methods.nn.optimisers import Adam
from gatewayd.methods.nn.training import (
    EpochCallback,
    LossCurve,
    TrainingConfig,
    build_linear_decay,
    ignore_epoch,
    train_network,
)
from gatewayd.methods.scaling import Scaler, fit_min_max_scaler

LATENT_SIZE = 512
LEARNING_RATE = 0.001
BATCH_SIZE = 64
FALSE_POSITIVE_RATE = 0.055  # the paper's operating point

# The paper specifies no epoch count. A fixed step count suits both small and large tables.
TRAINING_STEPS = 20_000
MAX_EPOCHS = 1000
VALIDATION_RATIO = 0.2
OUTPUT_INIT_SCALE = 0.1  # large initial errors would kill many units of a small latent layer


@dataclass(frozen=True)
class Autoencoder:
    scaler: Scaler
    network: Network
    threshold: float  # a greater loss is an anomaly
    curve: LossCurve

    def encode(self, rows: Floats) -> tuple[Floats, Floats]:
        """Return each row's latent vector and its loss, the log of its mean squared error."""
        layers = self.network.compute_activations(self.scaler(rows))
        return layers[len(layers) // 2], LOG_MEAN_SQUARE.per_row(layers[-1], layers[0])

    def encode_with_loss(self, rows: Floats) -> Floats:
        """Return the ensemble's input: the latent vector, followed by the loss."""
        return np.column_stack(self.encode(rows))

    def to_onnx(self, *, with_errors: bool = False) -> bytes:
        """Export a graph from unscaled rows to `latent` and `loss` (one column).

        `with_errors` adds `errors`: each scaled feature minus its reconstruction.
        """
        sizes = self.network.sizes
        graph = OnnxGraph(sizes[0])
        layers = self.network.add_to_graph(graph, self.scaler.add_to_graph(graph, INPUT_NAME))
        errors = graph.add_node("Sub", layers[0], layers[-1])
        mean_square = graph.add_node("ReduceMean", graph.add_node("Mul", errors, errors), axes=[1])
        loss = graph.add_node(
            "Log", graph.add_node("Add", mean_square, np.array([ERROR_FLOOR], np.float32))
        )
        middle = len(sizes) // 2
        extra = {"errors": (errors, sizes[0])} if with_errors else {}
        return graph.export(latent=(layers[middle], sizes[middle]), loss=(loss, 1), **extra)


def train_autoencoder(
    normal: Floats,
    latent_size: int = LATENT_SIZE,
    seed: int = 0,
    *,
    hidden_sizes: Sequence[int] = (),
    loss: Loss = LOG_MEAN_SQUARE,
    scaler: Scaler | None = None,
    false_positive_rate: float = FALSE_POSITIVE_RATE,
    on_epoch: EpochCallback = ignore_epoch,
) -> Autoencoder:
    """Train on `normal`, with a threshold that flags `false_positive_rate` of the validation rows.

    `hidden_sizes` adds layers on both sides of the latent layer; the paper has none.
    """
    rng = np.random.default_rng(seed)
    scaler = scaler or fit_min_max_scaler(normal)
    rows = scaler(rng.permutation(normal))
    validation_rows, rows = np.split(rows, [math.ceil(VALIDATION_RATIO * len(rows))])
    network = Network(
        (rows.shape[1], *hidden_sizes, latent_size, *reversed(hidden_sizes), rows.shape[1]), rng
    )
    network.weights[-1] *= OUTPUT_INIT_SCALE
    network.centre_layer(len(hidden_sizes), rows, 1)
    network.centre_layer(-1, rows, rows.mean(axis=0))
    epochs = min(math.ceil(TRAINING_STEPS * BATCH_SIZE / len(rows)), MAX_EPOCHS)
    config = TrainingConfig(loss, Adam, build_linear_decay(LEARNING_RATE, epochs), BATCH_SIZE)
    curve = train_network(
        network, config, (rows, rows), (validation_rows, validation_rows), rng, on_epoch
    )
    losses = LOG_MEAN_SQUARE.per_row(network.predict(validation_rows), validation_rows)
    return Autoencoder(scaler, network, float(np.quantile(losses, 1 - false_positive_rate)), curve)
