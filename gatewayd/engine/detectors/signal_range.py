"""Detects a signal outside the range that its DBC declares, if the learning logs respected it."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.verdict import OUT_OF_RANGE
from gatewayd.frames.frame import Frame
from gatewayd.model.schema import SignalDefinition, ValidRange
from gatewayd.model.signal_decoder import DefinitionDecoder


@final
class SignalRangeDetector:
    """Its evidence is only suspected, because many DBC ranges are too narrow."""

    def __init__(self, definition: SignalDefinition, valid_range: ValidRange) -> None:
        self._name: Final = definition.name
        self._decoder: Final = DefinitionDecoder(definition)
        self._low: i64 = valid_range.low
        self._high: i64 = valid_range.high
        self._valid_range: Final = valid_range

    def evaluate_frame(self, frame: Frame, evidence: Evidence) -> None:
        decoder = self._decoder
        value = decoder.get_unwrapped_value(frame)
        if self._low <= value <= self._high or not decoder.is_present(frame):
            return
        if not any(first <= value <= last for first, last in self._valid_range.reserved):
            limit = self._low if value < self._low else self._high
            expected, observed = decoder.to_physical(limit), decoder.to_physical(value)
            evidence.record_suspected(OUT_OF_RANGE, expected, observed)
            evidence.subject = self._name
            evidence.is_corroborated = True  # the DBC is independent of the learning logs
