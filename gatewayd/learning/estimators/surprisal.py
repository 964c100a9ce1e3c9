"""Estimates the surprisal of each delta of each payload byte."""

import numpy as np

from gatewayd.engine.state.byte_deltas import classify_deltas
from gatewayd.learning.traffic import Bytes, Mask, Reals
from gatewayd.model.schema import CONTEXT_COUNT, STEPS_PER_BIT

_CHANGE_CLASSES = np.array([classify_deltas(change) for change in range(256)], np.uint8)
_MAGNITUDES = np.minimum(np.arange(256), 256 - np.arange(256))

# Among unseen deltas, small ones are more probable.
_PRIOR = 1 / (1.0 + _MAGNITUDES) ** 1.3
_PRIOR /= _PRIOR.sum()
# Kernel smoothing: an observed delta lends probability to deltas of similar magnitude.
_KERNEL = np.exp(-4 * np.subtract.outer(np.log1p(_MAGNITUDES), np.log1p(_MAGNITUDES)) ** 2)
_KERNEL[0, 1:] = _KERNEL[1:, 0] = 0
_KERNEL /= _KERNEL.sum(axis=1, keepdims=True)
KERNEL_WEIGHT = 0.1

PRIOR_WEIGHT_FRAMES = 2.0  # pseudo-count of the prior in a byte's distribution
BACKOFF_WEIGHT_FRAMES = 8.0  # pseudo-count of a byte's distribution in each context
MIN_PRIOR_WEIGHT = 2.0**-10  # unseen deltas occur however long the logs are


def learn_surprisal_tables(content: Bytes, contiguous: Mask, has_context: bool) -> bytes:
    """`content` holds one page's payloads in order, with counters and checksum cleared."""
    changes = np.diff(content, axis=0)
    contexts = np.zeros_like(changes)
    if has_context:
        contexts[1:] = _CHANGE_CLASSES[changes[:-1]] * contiguous[:-1, None]
    contexts[:, 1:] |= (changes[:, :-1] != 0).astype(np.uint8) << 2
    tables = []
    for context, change in zip(contexts.T, changes.T, strict=True):
        cells = (context.astype(np.uint16) << 8 | change)[contiguous]
        counts = (
            np.bincount(cells, minlength=CONTEXT_COUNT * 256)
            .reshape(CONTEXT_COUNT, 256)
            .astype(float)
        )
        overall = _smooth_counts(counts.sum(axis=0, keepdims=True), _PRIOR, PRIOR_WEIGHT_FRAMES)
        # An unseen context indicates new behaviour, so back off partly to the prior.
        backoff = np.where(np.arange(CONTEXT_COUNT)[:, None] & 3, (overall + _PRIOR) / 2, overall)
        smoothed = _smooth_counts(counts, backoff, BACKOFF_WEIGHT_FRAMES)
        probabilities = (1 - MIN_PRIOR_WEIGHT) * smoothed + MIN_PRIOR_WEIGHT * _PRIOR
        tables.append(np.minimum(np.round(-np.log2(probabilities) * STEPS_PER_BIT), 255))
    return np.array(tables, np.uint8).tobytes()


def _smooth_counts(counts: Reals, backoff: Reals, weight: float) -> Reals:
    smoothed = (1 - KERNEL_WEIGHT) * counts + KERNEL_WEIGHT * counts @ _KERNEL + weight * backoff
    probabilities: Reals = smoothed / smoothed.sum(axis=1, keepdims=True)
    return probabilities
