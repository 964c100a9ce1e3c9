"""Trains the incident classifier: from examples, and again with an operator's corrections."""

from collections.abc import Iterable
from typing import Final

import msgspec
import numpy as np

from gatewayd.cloud.classify.classifier import (
    CLASSES,
    ENSEMBLE_FILE,
    FORMAT_VERSION,
    MANIFEST_FILE,
    IncidentClassifier,
    Manifest,
    append_latent,
)
from gatewayd.common.errors import UserError
from gatewayd.methods.autoencoder import train_autoencoder
from gatewayd.methods.ensemble import train_ensemble
from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.methods.scaling import Scaler
from gatewayd.telemetry.events import Event
from gatewayd.telemetry.features import FEATURES
from gatewayd.telemetry.latent import ENCODER_FILE, SHIPPED_MODEL_DIRECTORY, build_feature_matrix

EXAMPLES_FILE: Final = "examples.npz"
LATENT_SIZE: Final = 8
TRAINING_STEPS: Final = 80_000
OUTLIER_CLASS: Final = len(CLASSES)
NOISE_STD: Final = 0.1  # real incidents are noisier than simulated ones
MIN_OUTLIER_DISTANCE: Final = 0.6  # from every example: well beyond the noise
DISTANCE_CHUNK_ROWS: Final = 200  # bounds the distance matrix
CORRECTION_COPIES: Final = 100  # so that one correction has weight among thousands of examples
MAX_CORRECTION_ROWS: Final = 20_000
CORRECTION_RADIUS: Final = (
    0.25  # examples this close to a correction are removed if their label differs
)


def train_classifier(
    rows: Floats, labels: Indices, encoder: bytes | None = None
) -> IncidentClassifier:
    """The autoencoder learns every example, so its loss measures an incident's novelty."""
    random = np.random.default_rng(0)
    typical = [
        np.median(rows[labels == label] if label in labels else rows, axis=0).tolist()
        for label in range(len(CLASSES))
    ]
    examples, rows = rows, np.vstack([rows, _add_noise(rows, random)])
    labels = np.tile(labels, 2)
    if encoder is None:
        unscaled = Scaler(np.zeros_like(rows[0]), np.ones_like(rows[0]))
        encoder = train_autoencoder(rows, LATENT_SIZE, scaler=unscaled).to_onnx()
    outliers = _select_outliers(random.permuted(rows, axis=0), examples)
    inputs = append_latent(OnnxSession(encoder), np.vstack([rows, outliers]))
    targets = np.concatenate([labels, np.full(len(outliers), OUTLIER_CLASS)])
    ensemble = train_ensemble(
        inputs, targets, OUTLIER_CLASS + 1, balance=0.25, steps=TRAINING_STEPS
    )
    manifest = msgspec.json.encode(Manifest(FORMAT_VERSION, list(FEATURES), typical))
    return IncidentClassifier(
        {MANIFEST_FILE: manifest, ENCODER_FILE: encoder, ENSEMBLE_FILE: ensemble.to_onnx()}
    )


def train_with_corrections(corrections: Iterable[tuple[Event, str]]) -> IncidentClassifier:
    """Starts from the shipped examples each time, so it needs every correction so far."""
    usable = [
        (event, CLASSES.index(label))
        for event, label in corrections
        if event.source == "can" and event.features and label in CLASSES
    ]
    if not usable:
        raise UserError("no CAN incident has been corrected yet: correct one in the console first")
    corrected = build_feature_matrix([event for event, _ in usable])
    corrected_labels = np.array([label for _, label in usable])
    rows, labels = load_shipped_examples()
    keep_mask = np.ones(len(rows), bool)
    for row, label in zip(corrected, corrected_labels, strict=True):
        keep_mask &= (labels == label) | (np.linalg.norm(rows - row, axis=1) > CORRECTION_RADIUS)
    copies = min(CORRECTION_COPIES, max(MAX_CORRECTION_ROWS // len(usable), 1))
    return train_classifier(
        np.vstack([rows[keep_mask], corrected.repeat(copies, axis=0)]),
        np.concatenate([labels[keep_mask], corrected_labels.repeat(copies)]),
        (SHIPPED_MODEL_DIRECTORY / ENCODER_FILE).read_bytes(),
    )


def load_shipped_examples() -> tuple[Floats, Indices]:
    with np.load(SHIPPED_MODEL_DIRECTORY / EXAMPLES_FILE) as stored:
        return stored["rows"].astype(np.float32), stored["labels"].astype(np.int64)


def _add_noise(rows: Floats, random: np.random.Generator) -> Floats:
    return (rows + random.normal(0, NOISE_STD, rows.shape)).clip(0, 1).astype(np.float32)


def _select_outliers(candidates: Floats, examples: Floats) -> Floats:
    """Returns the rows far from every example. Without them, the network is overconfident there."""
    squares = (examples**2).sum(axis=1)
    chunks = np.array_split(candidates, len(candidates) // DISTANCE_CHUNK_ROWS + 1)
    nearest = np.concatenate([(squares - 2 * chunk @ examples.T).min(axis=1) for chunk in chunks])
    return candidates.compress(
        nearest + (candidates**2).sum(axis=1) > MIN_OUTLIER_DISTANCE**2, axis=0
    )
