"""The AM-DDAE paper's baseline: a GAN that generates a payload from a forged one and noise."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.jax_training import BATCH_SIZE, Parameters, apply_dense, init_dense

# The paper specifies no hyperparameters, so these are DCGAN's, at AM-DDAE's layer sizes.
NOISE_SIZE = 8
HIDDEN_SIZES = (64, 32)
LEARNING_RATE, ADAM_BETA1, LEAKY_RELU_SLOPE = 2e-4, 0.5, 0.2
TRAINING_STEPS = 4000


def train_gan(forged: Floats, genuine: Floats, seed: int = 0) -> Callable[[Floats], Floats]:
    """Train on payloads scaled to 0..1, and return the generator."""
    rng = np.random.default_rng(seed)
    width = genuine.shape[1]
    shapes = (width + NOISE_SIZE, *HIDDEN_SIZES, width), (width, *HIDDEN_SIZES, 1)
    networks = [[init_dense(rng, *sizes) for sizes in pairwise(shape)] for shape in shapes]
    optimiser = optax.adam(LEARNING_RATE, ADAM_BETA1)

    def append_noise(rows: Floats) -> Floats:
        noise = rng.standard_normal((*rows.shape[:-1], NOISE_SIZE), np.float32)
        return np.concatenate([rows, noise], axis=-1)

    def run_step(state: Any, batch: Any) -> tuple[Any, None]:
        networks, optimiser_state = state
        gradients = [
            jax.grad(_compute_generator_loss, 0)(*networks, batch[0]),
            jax.grad(_compute_discriminator_loss, 1)(*networks, *batch),
        ]
        updates, optimiser_state = optimiser.update(gradients, optimiser_state)
        return (optax.apply_updates(networks, updates), optimiser_state), None

    batch_indices = rng.integers(len(forged), size=(TRAINING_STEPS, BATCH_SIZE))
    batches = append_noise(forged[batch_indices]), genuine[batch_indices]
    ((generator, _), _), _ = jax.lax.scan(run_step, (networks, optimiser.init(networks)), batches)
    return lambda rows: np.asarray(_generate(generator, jnp.asarray(append_noise(rows))))


def _apply_layers(layers: Parameters, values: jax.Array) -> jax.Array:
    for layer in layers[:-1]:
        values = jax.nn.leaky_relu(apply_dense(layer, values), LEAKY_RELU_SLOPE)
    return apply_dense(layers[-1], values)


def _generate(generator: Parameters, inputs: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(_apply_layers(generator, inputs))


def _compute_generator_loss(
    generator: Parameters, discriminator: Parameters, inputs: jax.Array
) -> jax.Array:
    return jnp.mean(jax.nn.softplus(-_apply_layers(discriminator, _generate(generator, inputs))))


def _compute_discriminator_loss(
    generator: Parameters, discriminator: Parameters, inputs: jax.Array, genuine: jax.Array
) -> jax.Array:
    generated_scores = _apply_layers(discriminator, _generate(generator, inputs))
    return jnp.mean(
        jax.nn.softplus(generated_scores) + jax.nn.softplus(-_apply_layers(discriminator, genuine))
    )
