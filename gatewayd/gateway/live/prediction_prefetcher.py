"""Runs a suspect message's AM-DDAE between frames, so that its next repair does not wait for it.

After an idle millisecond the CPU caches are cold, and an inference takes twenty times as long.
"""

from contextlib import suppress
from typing import final

from mypy_extensions import i64

from gatewayd.engine.detectors.masquerade.detector import MasqueradeDetector
from gatewayd.engine.engine import Engine
from gatewayd.model.schema import Model


@final
class PredictionPrefetcher:
    """Changes no verdict: a prediction is used only if its inputs are still the same."""

    def __init__(self, model: Model, engine: Engine) -> None:
        self.engine = engine
        self._detectors_by_input_id: dict[int, list[MasqueradeDetector]] = {}
        for index, message in enumerate(model.messages):
            if message.repair is not None:
                sources = {model.signals[signal].message_index for signal in message.repair.inputs}
                for source in sources | {index}:
                    detectors = self._detectors_by_input_id.setdefault(
                        model.messages[source].can_id, []
                    )
                    detectors.append(engine.monitors[index].masquerade)

    def prefetch(self, can_id: i64, timestamp_ns: i64) -> None:
        detectors = self._detectors_by_input_id.get(can_id)
        if detectors is None:
            return
        for detector in detectors:
            if detector.is_active:
                with suppress(Exception):  # it recurs, and is counted, when a frame needs it
                    detector.predictor.update_prediction(timestamp_ns)
