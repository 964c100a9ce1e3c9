"""Array types and helpers shared by the methods."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
"""A table has one row per example and one column per feature."""

Indices = NDArray[np.intp]
"""Row indices, or zero-based class labels."""

Integers = NDArray[np.int64]


def softmax(scores: Floats) -> Floats:
    exponentials: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    exponentials /= exponentials.sum(axis=-1, keepdims=True)
    return exponentials


def split_stratified(
    labels: Indices, ratio: float, rng: np.random.Generator
) -> tuple[Indices, Indices]:
    """Split row indices in two. The second part has `ratio` of each class, but never all of it."""
    in_second = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        in_second[rows[: min(round(ratio * len(rows)), len(rows) - 1)]] = True
    return np.flatnonzero(~in_second), np.flatnonzero(in_second)
