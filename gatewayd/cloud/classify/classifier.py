"""The cloud's half of HE-MLP: an incident's class, its probability and an explanation."""

import hashlib
from collections.abc import Sequence
from typing import Final

import msgspec
import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.methods.ensemble import CONFIDENCE_THRESHOLD, UNKNOWN
from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.telemetry.events import Event
from gatewayd.telemetry.features import FEATURES
from gatewayd.telemetry.latent import ENCODER_FILE, SHIPPED_MODEL_DIRECTORY, build_feature_matrix

FORMAT_VERSION: Final = 1
CLASSES: Final = ("flood", "fuzz", "spoof", "replay", "masquerade", "suspension", "benign")
MANIFEST_FILE: Final = "incidents.json"
ENSEMBLE_FILE: Final = "ensemble.onnx"
EXPLAINED_FEATURE_COUNT: Final = 5
PERMUTATION_COUNT: Final = 8  # for each other class; an explanation then takes a few milliseconds


class Manifest(msgspec.Struct):
    format: int
    features: list[str]
    typical: list[list[float]]  # each class's median row


class IncidentClassifier:
    classes = CLASSES

    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        try:
            manifest = msgspec.json.decode(files[MANIFEST_FILE], type=Manifest)
            if (manifest.format, manifest.features) != (FORMAT_VERSION, list(FEATURES)):
                raise ValueError("it is from another release")
            self._encoder = OnnxSession(files[ENCODER_FILE])
            self._ensemble = OnnxSession(files[ENSEMBLE_FILE])
        except (KeyError, ValueError, msgspec.DecodeError) as error:
            raise UserError(
                f"the incident classifier cannot be used ({error}): run `gatewayd cloud train`"
            ) from None
        self._typical = np.array(manifest.typical, np.float32)
        self.digest = hashlib.sha256(files[ENSEMBLE_FILE]).hexdigest()[:12]

    def classify(self, events: Sequence[Event]) -> list[tuple[str, float]]:
        """Returns each event's class or `unknown`, with the highest class probability."""
        probabilities = self.predict_probabilities(build_feature_matrix(events))
        best = zip(probabilities.argmax(axis=1), probabilities.max(axis=1), strict=True)
        return [
            (
                CLASSES[label]
                if probability > CONFIDENCE_THRESHOLD and event.features
                else UNKNOWN,
                float(probability),
            )
            for event, (label, probability) in zip(events, best, strict=True)
        ]

    def explain_event(self, event: Event) -> list[tuple[str, float]]:
        """Returns the features that contributed most to the predicted class, with their weights.

        These are sampled Shapley values: starting from each other class's median row, features
        take this event's values in random order, and each is credited with its probability gain.
        """
        if not event.features:
            return []
        row = build_feature_matrix([event])
        label = self.predict_probabilities(row).argmax()
        baselines = np.delete(self._typical, label, axis=0).repeat(PERMUTATION_COUNT, axis=0)
        ranks = np.random.default_rng(0).random(baselines.shape).argsort(axis=1)
        changed = ranks[:, None, :] < np.arange(len(FEATURES) + 1)[:, None]
        paths = np.where(changed, row, baselines[:, None, :])
        probabilities = self.predict_probabilities(paths.reshape(-1, len(FEATURES)))[:, label]
        gains = np.diff(probabilities.reshape(len(baselines), -1))
        contributions = np.take_along_axis(gains, ranks, axis=1).mean(axis=0)
        descriptions = list(FEATURES.values())
        return [
            (descriptions[i], float(contributions[i]))
            for i in np.argsort(-contributions)[:EXPLAINED_FEATURE_COUNT]
        ]

    def predict_probabilities(self, rows: Floats) -> Floats:
        """Returns one column per class in CLASSES. The remainder to 1 is the outlier class."""
        return self._ensemble.run(append_latent(self._encoder, rows))[0][:, : len(CLASSES)]


def append_latent(encoder: OnnxSession, rows: Floats) -> Floats:
    """Encodes in the cloud, so that events from any release's encoder can be classified."""
    return np.hstack([rows, *encoder.run(rows)])


def load_shipped_classifier() -> IncidentClassifier:
    names = MANIFEST_FILE, ENCODER_FILE, ENSEMBLE_FILE
    return IncidentClassifier(
        {name: (SHIPPED_MODEL_DIRECTORY / name).read_bytes() for name in names}
    )
