"""SMOTE: oversamples rare classes by interpolating between neighbours of the same class."""

import numpy as np

from gatewayd.methods.nn.arrays import Floats, Indices

NEIGHBOUR_COUNT = 5
MAX_CLASS_ROWS = 25_000  # bounds memory; no class is oversampled beyond it
MAX_SEARCH_ROWS = 3000  # per class, since the neighbour search is quadratic


def oversample_classes(
    rows: Floats, labels: Indices, rng: np.random.Generator, balance: float = 1.0
) -> tuple[Floats, Indices]:
    """Return the rows and labels with synthetic ones appended.

    A `balance` of 1 grows each class to the size of the largest, 0.5 to the geometric mean of that
    size and its own, and 0 not at all.
    """
    sizes = np.bincount(labels)
    target_size = min(int(sizes.max()), MAX_CLASS_ROWS)
    tables, label_lists = [rows], [labels]
    for label in np.flatnonzero(sizes):
        synthetic_count = round(sizes[label] * ((target_size / sizes[label]) ** balance - 1))
        if synthetic_count > 0:
            members = rng.permutation(rows[labels == label])[:MAX_SEARCH_ROWS]
            tables.append(_interpolate_neighbours(members, synthetic_count, rng))
            label_lists.append(np.full(synthetic_count, label))
    return np.concatenate(tables), np.concatenate(label_lists)


def _interpolate_neighbours(rows: Floats, count: int, rng: np.random.Generator) -> Floats:
    distances = np.vecdot(rows, rows) - 2 * rows @ rows.T  # squared, minus a per-row constant
    np.fill_diagonal(distances, np.inf)
    neighbour_count = max(min(NEIGHBOUR_COUNT, len(rows) - 1), 1)
    nearest = np.argpartition(distances, neighbour_count - 1)[:, :neighbour_count]
    starts = rng.integers(len(rows), size=count)
    ends = nearest[starts, rng.integers(neighbour_count, size=count)]
    fractions = rng.random((count, 1), np.float32)
    return rows[starts] + fractions * (rows[ends] - rows[starts])
