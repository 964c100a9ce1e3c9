"""xNN: an additive index model, f(x) = s + the sum over k of g_k h_k(b_k . x).

Each ridge function h_k is a small network of one input, so the whole model can be plotted.
"""

import warnings
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import homogeneity_score

from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.jax_training import (
    Architecture,
    Classifier,
    Parameters,
    apply_dense,
    init_dense,
)

# The paper specifies none of these.
RIDGE_COUNT = 32
HIDDEN_SIZE = 16
L1_PENALTY = 1e-5  # on the projections: sparse ones are interpretable
RANKING_ROWS = 5000
CURVE_POINTS = 100


@dataclass(frozen=True)
class Ridge:
    variance_ratio: float  # of the variance that all ridges add to the class scores
    projection: Floats  # b_k
    inputs: Floats  # the range of b_k . x in the data
    outputs: Floats  # h_k at `inputs`
    class_weights: Floats  # g_k


def _init_parameters(feature_count: int, class_count: int, rng: np.random.Generator) -> Parameters:
    return {
        "projections": init_dense(rng, feature_count, RIDGE_COUNT)["weights"],
        "slopes": rng.normal(size=(RIDGE_COUNT, HIDDEN_SIZE)).astype(np.float32),
        "knots": rng.normal(size=(RIDGE_COUNT, HIDDEN_SIZE)).astype(np.float32),
        "heights": init_dense(rng, HIDDEN_SIZE, RIDGE_COUNT)["weights"].T,
        "combination": init_dense(rng, RIDGE_COUNT, class_count),
    }


def _apply_ridge_functions(parameters: Parameters, projected: jax.Array) -> jax.Array:
    hidden = jax.nn.relu(projected[..., None] * parameters["slopes"] + parameters["knots"])
    return jnp.sum(hidden * parameters["heights"], axis=-1)


def _forward(parameters: Parameters, rows: jax.Array) -> tuple[jax.Array, jax.Array]:
    ridges = _apply_ridge_functions(parameters, rows @ parameters["projections"])
    penalty = L1_PENALTY * jnp.abs(parameters["projections"]).sum()
    return apply_dense(parameters["combination"], ridges), penalty


XNN = Architecture(_init_parameters, _forward, learning_rate=0.02, passes=200, max_steps=20_000)


def extract_ridges(model: Classifier, rows: Floats) -> list[Ridge]:
    """Return the ridge functions over `rows`, by descending variance ratio."""
    projections = np.asarray(model.parameters["projections"])
    weights = np.asarray(model.parameters["combination"]["weights"])
    weights = weights - weights.mean(axis=1, keepdims=True)  # softmax is shift-invariant
    projected = rows @ projections
    variances = np.var(np.asarray(_apply_ridge_functions(model.parameters, projected)), axis=0)
    variances *= np.vecdot(weights, weights)
    low, high = np.quantile(projected, [0.005, 0.995], axis=0)
    inputs = np.linspace(low, high, CURVE_POINTS, dtype=np.float32)
    outputs = np.asarray(_apply_ridge_functions(model.parameters, jnp.asarray(inputs)))
    variance_ratios = variances / (variances.sum() or 1)
    return [
        Ridge(float(variance_ratios[k]), projections[:, k], inputs[:, k], outputs[:, k], weights[k])
        for k in np.argsort(-variance_ratios)
    ]


def compute_homogeneities(rows: Floats, labels: Indices, seed: int = 0) -> list[float]:
    """Return, per feature, the class homogeneity of a k-means clustering of that feature."""
    sample = np.random.default_rng(seed).permutation(len(rows))[:RANKING_ROWS]
    k_means = KMeans(len(set(labels[sample])), n_init=1, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # too few values
        return [
            float(homogeneity_score(labels[sample], k_means.fit_predict(feature[:, None])))
            for feature in rows[sample].T
        ]
