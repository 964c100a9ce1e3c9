"""An LSTM that reads a row's features as a short sequence."""

import jax
import jax.numpy as jnp
import numpy as np

from gatewayd.methods.nn.jax_training import Architecture, Parameters, apply_dense, init_dense

# The paper specifies neither size.
HIDDEN_SIZE = 64
SEQUENCE_LENGTH = 5
GATE_COUNT = 4


def _init_parameters(feature_count: int, class_count: int, rng: np.random.Generator) -> Parameters:
    features_per_step = -(-feature_count // SEQUENCE_LENGTH)
    return {
        "gates": init_dense(rng, features_per_step + HIDDEN_SIZE, GATE_COUNT * HIDDEN_SIZE),
        "head": init_dense(rng, HIDDEN_SIZE, class_count),
    }


def _forward(parameters: Parameters, rows: jax.Array) -> tuple[jax.Array, float]:
    padded = jnp.pad(rows, ((0, 0), (0, -rows.shape[1] % SEQUENCE_LENGTH)))
    cell = hidden = jnp.zeros((len(rows), HIDDEN_SIZE))
    for features in jnp.split(padded, SEQUENCE_LENGTH, axis=1):
        gates = apply_dense(parameters["gates"], jnp.hstack([features, hidden]))
        forget_gate, input_gate, output_gate, candidate = jnp.split(gates, GATE_COUNT, axis=1)
        # A forget gate bias of 1 makes an untrained network retain its cell state.
        cell = jax.nn.sigmoid(forget_gate + 1) * cell + jax.nn.sigmoid(input_gate) * jnp.tanh(
            candidate
        )
        hidden = jax.nn.sigmoid(output_gate) * jnp.tanh(cell)
    return apply_dense(parameters["head"], hidden), 0.0


LSTM = Architecture(_init_parameters, _forward, learning_rate=0.01, passes=100, max_steps=4000)
