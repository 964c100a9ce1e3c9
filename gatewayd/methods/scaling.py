"""Feature scaling. A scaler is fitted to training rows only."""

from dataclasses import dataclass

import numpy as np

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.graph import OnnxGraph

# A smaller spread, relative to the feature's magnitude, is float32 rounding error.
MIN_RELATIVE_SPREAD = 1e-6


@dataclass(frozen=True)
class Scaler:
    offset: Floats
    spread: Floats

    def __call__(self, rows: Floats) -> Floats:
        return (np.asarray(rows, np.float32) - self.offset) / self.spread

    def add_to_graph(self, graph: OnnxGraph, rows: str) -> str:
        return graph.add_node("Div", graph.add_node("Sub", rows, self.offset), self.spread)


def fit_min_max_scaler(rows: Floats) -> Scaler:
    return _create_scaler(rows.min(axis=0), np.ptp(rows, axis=0))


def fit_standard_scaler(rows: Floats) -> Scaler:
    return _create_scaler(rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float))


def _create_scaler(offset: Floats, spread: Floats) -> Scaler:
    varies = spread > MIN_RELATIVE_SPREAD * np.abs(offset)
    return Scaler(offset.astype(np.float32), np.where(varies, spread, 1).astype(np.float32))
