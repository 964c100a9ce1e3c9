"""Recognises a change of a message's state or layout, which may move its signals arbitrarily."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.message import MessageState
from gatewayd.frames.frame import Frame
from gatewayd.model.bit_field import build_field_mask

RARE_DELTA_BITS: Final = 6.0  # surprisal; a more frequent change is not one of state


@final
class ModeChangeCheck:
    """Watches the bytes that hold no signal: status flags, validity bits and container headers.

    A carry into one of them shows that a signal is wider than it was learned, and has wrapped.
    """

    def __init__(self, state: MessageState) -> None:
        self._payload_model: Final = state.payload_model
        self._signals: Final = state.signals

    def has_mode_change(self, page_index: i64, old: Frame, new: Frame) -> bool:
        model = self._payload_model
        page = model.pages[page_index]
        signal_mask = build_field_mask(
            [signal.definition.field for signal in self._signals if signal.page is page]
        )
        for index in range(model.length):
            delta = (new.get_byte(index) - old.get_byte(index)) & 0xFF
            if not delta or signal_mask[index] or model.is_framing_byte(index):
                continue
            is_carry = delta in (1, 0xFF) and any(signal_mask[max(index - 1, i64(0)) : index + 2])
            if is_carry or model.compute_min_surprisal(page_index, index, delta) > RARE_DELTA_BITS:
                return True
        return False
