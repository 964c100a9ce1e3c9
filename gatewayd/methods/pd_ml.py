"""PD-ML: a row is an attack if it lies too far from the centroid of the training rows."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.scaling import Scaler, fit_min_max_scaler

MINKOWSKI_ORDER = 3  # 1 and 2 would repeat Manhattan and Euclidean
NORM_ORDERS = {
    "euclidean": 2,
    "manhattan": 1,
    "minkowski": MINKOWSKI_ORDER,
    "mahalanobis": 2,  # after whitening
    "chebyshev": np.inf,
}
MIN_VARIANCE = 1e-6  # keeps whitening finite for a constant feature


@dataclass(frozen=True)
class Detector:
    """A row's distance is the norm of `(row - centroid) / spread`, whitened for Mahalanobis."""

    centroid: Floats
    spread: Floats
    whitening: Floats | None
    order: float
    threshold: float

    def compute_distances(self, rows: Floats) -> Floats:
        terms = (rows - self.centroid) / self.spread
        if self.whitening is not None:
            terms = terms @ self.whitening
        distances: Floats = np.linalg.norm(terms, self.order, axis=1)
        return distances

    def calibrate_threshold(
        self, clean: Floats, quantile: float = 1.0, margin: float = 1.0
    ) -> Detector:
        """Deployed variant: set the threshold to `margin` times a quantile of `clean` distances."""
        return replace(
            self, threshold=margin * float(np.quantile(self.compute_distances(clean), quantile))
        )


def fit_detector(
    rows: Floats,
    distance: str = "euclidean",
    scaling: Callable[[Floats], Scaler] = fit_min_max_scaler,
) -> Detector:
    """As published: the threshold is the mean distance, which about half of `rows` exceed."""
    scaler = scaling(rows)
    whitening = None
    if distance == "mahalanobis":
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(scaler(rows).T, bias=True)))
        whitening = (axes / np.sqrt(np.maximum(variances, MIN_VARIANCE))).astype(np.float32)
    centroid = rows.mean(axis=0, dtype=float).astype(np.float32)
    detector = Detector(centroid, scaler.spread, whitening, NORM_ORDERS[distance], 0.0)
    return replace(detector, threshold=float(detector.compute_distances(rows).mean()))
