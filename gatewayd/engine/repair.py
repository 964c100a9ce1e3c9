"""Builds the frame that the genuine sender would have sent. `policy` decides whether to use it."""

from typing import Final, final

from mypy_extensions import mypyc_attr

from gatewayd.engine.evidence import Forgery
from gatewayd.engine.state.payload import NO_FRAME, PayloadModel
from gatewayd.engine.state.predictor import SignalPredictor
from gatewayd.engine.state.signal import SignalState
from gatewayd.frames.frame import Frame


@final
@mypyc_attr(acyclic=True)
class FrameRepairer:
    """Owns the outgoing rolling counters of one ID, so that the receiver sees no gap."""

    def __init__(
        self, payload_model: PayloadModel, signals: list[SignalState], predictor: SignalPredictor
    ) -> None:
        self._payload_model: Final = payload_model
        self._signals: Final = signals
        self._predictor: Final = predictor
        self._counter_frame = NO_FRAME  # holds the counter values that the receiver last expected

    def record_forwarded_frame(self, frame: Frame, is_corrupt: bool) -> None:
        """A corrupt frame has meaningless counters, but still occupies one slot."""
        self._counter_frame = self._advance_counters(self._counter_frame) if is_corrupt else frame

    def build_repair(self, frame: Frame, forgery: Forgery) -> Frame | None:
        """Returns None if there is no payload to start from, or its checksum is not known."""
        source = forgery.page.trusted_frame if forgery.is_corrupt else frame
        if source is NO_FRAME:
            return None
        repaired = self._rebuild_payload(frame, forgery) if forgery.is_corrupt else frame
        if forgery.is_localized:
            for signal, trusted_value in forgery.suspect_signals:
                expected = self._predictor.get_expected_value(signal, trusted_value)
                repaired = signal.write_value(repaired, expected)
        verifier = self._payload_model.checksum_verifier
        if verifier is None or verifier.is_identified(repaired) or verifier.is_valid(source):
            return self.finalize_frame(repaired)
        return None

    def finalize_frame(self, frame: Frame) -> Frame:
        """Sets the next counter values and the checksum."""
        frame, verifier = self._advance_counters(frame), self._payload_model.checksum_verifier
        self._counter_frame = frame if verifier is None else verifier.update_checksum(frame)
        return self._counter_frame

    def _rebuild_payload(self, frame: Frame, forgery: Forgery) -> Frame:
        """Bits outside signals come from the trusted frame: a new checksum would validate them."""
        trusted = forgery.page.trusted_frame
        repaired = frame.with_payload_of(trusted)
        for signal in self._signals:
            if signal.page is not forgery.page:
                continue
            if forgery.is_localized:
                value = signal.get_unwrapped_value(frame)
            else:
                trusted_value = signal.get_unwrapped_value(trusted)
                value = self._predictor.get_expected_value(signal, trusted_value)
            repaired = signal.write_value(repaired, value)
        return repaired

    def _advance_counters(self, frame: Frame) -> Frame:
        for counter in self._payload_model.counters:
            value = counter.get_next_value(counter.bit_field.read(self._counter_frame))
            frame = counter.bit_field.write(frame, value)
        return frame
