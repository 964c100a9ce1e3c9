"""Classifies flow incidents in the cloud, from the latent vector and loss in their events."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gatewayd.flows.model import (
    ModelFiles,
    deserialise_flow_model,
    load_flow_model,
    serialise_flow_model,
)
from gatewayd.methods.ensemble import CONFIDENCE_THRESHOLD, UNKNOWN
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.telemetry.events import Event


class FlowClassifier:
    """Classifies the events whose `encoder` equals its `digest`."""

    def __init__(self, files: ModelFiles) -> None:
        model = deserialise_flow_model(files)
        self.files = files
        self.digest = model.digest
        self.classes = model.classes
        self._session = OnnxSession(model.classifier)

    def classify(self, events: Sequence[Event]) -> list[tuple[str, float]]:
        """Returns each event's class and probability; unknown if its latent size is wrong."""
        rows = np.full((len(events), self._session.feature_count), np.nan, np.float32)
        for row, event in zip(rows, events, strict=True):
            if event.loss is not None and len(event.latent) + 1 == len(row):
                row[:] = [*event.latent, event.loss]
        (probabilities,) = self._session.run(rows)
        probabilities[~np.isfinite(probabilities) | np.isnan(rows[:, :1])] = 0
        return [
            (
                self.classes[row.argmax()] if row.max() > CONFIDENCE_THRESHOLD else UNKNOWN,
                float(row.max()),
            )
            for row in probabilities
        ]

    def explain_event(self, event: Event) -> list[tuple[str, float]]:
        """Returns the features with the largest reconstruction error, and their loss fractions."""
        return sorted(event.features.items(), key=lambda feature: -feature[1])


def load_flow_classifier(directory: Path) -> FlowClassifier | None:
    """Returns None if the model was trained without labels."""
    model = load_flow_model(directory)
    return FlowClassifier(serialise_flow_model(model)) if model.classes else None
