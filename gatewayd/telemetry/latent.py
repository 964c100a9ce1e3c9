"""The vehicle's part of HE-MLP: encodes an incident's features as a latent vector and a loss."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Final

import numpy as np
from msgspec.structs import replace

from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.shipped import MODELS_DIR
from gatewayd.telemetry.events import MODEL_MISMATCH_FINDING, Event, round_significant
from gatewayd.telemetry.features import FEATURES

SHIPPED_MODEL_DIRECTORY: Final = MODELS_DIR / "incidents"
ENCODER_FILE: Final = "encoder.onnx"


def build_feature_matrix(events: Sequence[Event]) -> Floats:
    rows = [[event.features.get(name, 0.0) for name in FEATURES] for event in events]
    return np.array(rows, np.float32).reshape(len(events), len(FEATURES)).clip(0, 1)


def finalize_event(event: Event, vehicle: str) -> Event:
    """Add the vehicle name and the latent vector. A flow event already has its vector."""
    if event.source != "can" or event.finding == MODEL_MISMATCH_FINDING:
        return replace(event, vehicle=vehicle)
    digest, encoder = _load_shipped_encoder()
    latent, loss = encoder.run(build_feature_matrix([event]))
    return replace(
        event,
        vehicle=vehicle,
        encoder=digest,
        latent=[round_significant(value) for value in latent[0].tolist()],
        loss=round_significant(loss.item()),
    )


@functools.cache
def _load_shipped_encoder() -> tuple[str, OnnxSession]:
    model = (SHIPPED_MODEL_DIRECTORY / ENCODER_FILE).read_bytes()
    return hashlib.sha256(model).hexdigest()[:12], OnnxSession(model)
