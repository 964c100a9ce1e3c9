"""A deep autoencoder with a softmax head, trained jointly to reconstruct and classify."""

from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from gatewayd.methods.nn.jax_training import Architecture, Parameters, apply_dense, init_dense

HIDDEN_SIZES = (520, 256)


def _init_parameters(feature_count: int, class_count: int, rng: np.random.Generator) -> Parameters:
    return {
        "encoder": [init_dense(rng, *sizes) for sizes in pairwise((feature_count, *HIDDEN_SIZES))],
        "decoder": init_dense(rng, HIDDEN_SIZES[-1], feature_count),
        "head": init_dense(rng, HIDDEN_SIZES[-1], class_count),
    }


def _forward(parameters: Parameters, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    latent = rows
    for layer in parameters["encoder"]:
        latent = jax.nn.relu(apply_dense(layer, latent))
    reconstruction_error = jnp.mean(jnp.square(apply_dense(parameters["decoder"], latent) - rows))
    return apply_dense(parameters["head"], latent), reconstruction_error


DEEP_AUTOENCODER = Architecture(
    _init_parameters, _forward, learning_rate=0.003, passes=100, max_steps=4000
)
