"""Runs the engine over traffic to collect a model's features and findings."""

from dataclasses import dataclass

import numpy as np

from gatewayd.engine.engine import Engine
from gatewayd.engine.verdict import Reason
from gatewayd.frames.frame import UNTIMED_FLAG, WORD_BYTES
from gatewayd.learning.player import FrameCursor, replay_frames
from gatewayd.learning.traffic import Series, Traffic
from gatewayd.methods.nn.arrays import Floats
from gatewayd.model.schema import FEATURES, Model

type Attack = tuple[int, Reason, bool]  # an `attack` verdict: (time, reason, is_structural)


@dataclass(frozen=True)
class ValidationResult:
    """The result for one ID."""

    features: Floats  # one row per frame
    max_burst: float
    attacks: list[Attack]

    def __add__(self, other: ValidationResult) -> ValidationResult:
        features = np.vstack([self.features, other.features])
        return ValidationResult(
            features, max(self.max_burst, other.max_burst), self.attacks + other.attacks
        )


def validate_model(
    model: Model, traffic: Traffic, waits_for_match: bool = False
) -> list[ValidationResult]:
    """Return one result per series. The first series must be those of `model.messages`.

    With `waits_for_match`, learned checks start once the traffic matches the model, as in a replay.
    """
    engine = Engine(model, traffic.channels)
    for channel_index in range(0 if waits_for_match else len(model.channels)):
        engine.enable_checks(channel_index)
    cursors = [_create_cursor(series) for series in traffic.series]
    for cursor, monitor in zip(cursors, engine.monitors, strict=False):
        cursor.monitor = monitor
    order = np.argsort(np.concatenate([series.times for series in traffic.series]), kind="stable")
    sources = np.repeat(np.arange(len(cursors), dtype="<i4"), list(map(len, traffic.series)))
    replay_frames(engine, cursors, sources[order].tobytes(), 0 if traffic.timed else UNTIMED_FLAG)
    return [
        ValidationResult(
            np.frombuffer(cursor.features.getvalue(), np.float32).reshape(-1, len(FEATURES)),
            cursor.max_burst,
            cursor.attacks,
        )
        for cursor in cursors
    ]


def _create_cursor(series: Series) -> FrameCursor:
    size = series.payloads.shape[1]
    padding = -size % WORD_BYTES if size else WORD_BYTES
    words = np.pad(series.payloads, ((0, 0), (0, padding))).tobytes()
    times, lengths = series.times.tobytes(), series.lengths.tobytes()
    return FrameCursor(series.can_id, series.channel, times, lengths, words, size + padding)
