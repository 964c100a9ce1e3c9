"""The training loop for JAX networks, which need the `lab` extra."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gatewayd.methods.nn.arrays import Floats, Indices, softmax, split_stratified
from gatewayd.methods.nn.training import EpochCallback, LossCurve, ignore_epoch

Parameters = Any
"""Nested lists and dicts of arrays."""

Forward = Callable[[Parameters, jax.Array], tuple[jax.Array, jax.Array | float]]
"""Returns each row's class scores, and a penalty to add to the loss."""

BATCH_SIZE = 128
EPOCHS = 20  # points on the loss curve; each may pass over a small table several times
MIN_STEPS = 200
VALIDATION_RATIO = 0.05
PREDICTION_BLOCK_ROWS = 1024  # a fixed shape needs only one compilation


@dataclass(frozen=True)
class Architecture:
    # Takes the feature count and the class count.
    init_parameters: Callable[[int, int, np.random.Generator], Parameters]
    forward: Forward
    learning_rate: float
    passes: int  # over the training rows
    max_steps: int


@dataclass(frozen=True)
class Classifier:
    parameters: Parameters
    forward: Forward
    curve: LossCurve

    @property
    def size_bytes(self) -> int:
        return sum(leaf.nbytes for leaf in jax.tree.leaves(self.parameters))

    def predict_probabilities(self, rows: Floats) -> Floats:
        blocks = np.pad(rows, ((0, -len(rows) % PREDICTION_BLOCK_ROWS), (0, 0))).reshape(
            -1, PREDICTION_BLOCK_ROWS, rows.shape[1]
        )
        scores = [self.forward(self.parameters, jnp.asarray(block))[0] for block in blocks]
        return softmax(np.concatenate(scores)[: len(rows)])


def init_dense(rng: np.random.Generator, *shape: int) -> dict[str, Floats]:
    """Return a layer with `shape[-2]` inputs and `shape[-1]` outputs, or a stack of them."""
    weights = rng.normal(0, shape[-2] ** -0.5, shape).astype(np.float32)
    return {"weights": weights, "biases": np.zeros((*shape[:-2], 1, shape[-1]), np.float32)}


def apply_dense(layer: Parameters, values: jax.Array) -> jax.Array:
    result: jax.Array = values @ layer["weights"] + layer["biases"]
    return result


def train_classifier(
    architecture: Architecture,
    rows: Floats,
    labels: Indices,
    class_count: int,
    seed: int = 0,
    on_epoch: EpochCallback = ignore_epoch,
) -> Classifier:
    """Minimise cross-entropy with Adam, sampling each class by the square root of its size."""
    rng = np.random.default_rng(seed)
    parameters, forward = (
        architecture.init_parameters(rows.shape[1], class_count, rng),
        architecture.forward,
    )
    steps = min(
        max(architecture.passes * len(rows) // BATCH_SIZE, MIN_STEPS), architecture.max_steps
    )
    training_indices, validation_indices = split_stratified(labels, VALIDATION_RATIO, rng)
    validation_indices = validation_indices if len(validation_indices) else training_indices
    sampling_weights = np.bincount(labels)[labels[training_indices]] ** -0.5
    optimiser = optax.adam(optax.cosine_decay_schedule(architecture.learning_rate, steps))

    def compute_loss(parameters: Parameters, rows: jax.Array, labels: jax.Array) -> jax.Array:
        scores, penalty = forward(parameters, rows)
        return jnp.mean(optax.softmax_cross_entropy_with_integer_labels(scores, labels)) + penalty

    def run_step(state: Any, batch: tuple[jax.Array, jax.Array]) -> tuple[Any, jax.Array]:
        parameters, optimiser_state = state
        value, gradient = jax.value_and_grad(compute_loss)(parameters, *batch)
        updates, optimiser_state = optimiser.update(gradient, optimiser_state)
        return (optax.apply_updates(parameters, updates), optimiser_state), value

    run_epoch = jax.jit(lambda state, batches: jax.lax.scan(run_step, state, batches))
    validate = jax.jit(compute_loss)
    state, curve = (parameters, optimiser.init(parameters)), LossCurve()
    for epoch in range(1, EPOCHS + 1):
        batch_indices = rng.choice(
            training_indices,
            (math.ceil(steps / EPOCHS), BATCH_SIZE),
            p=sampling_weights / sampling_weights.sum(),
        )
        state, losses = run_epoch(state, (rows[batch_indices], labels[batch_indices]))
        curve.training.append(float(np.mean(np.asarray(losses))))
        curve.validation.append(
            float(validate(state[0], rows[validation_indices], labels[validation_indices]))
        )
        on_epoch(epoch / EPOCHS)
    return Classifier(state[0], jax.jit(forward), curve)
