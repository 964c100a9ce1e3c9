"""Decodes a signal's value from a frame."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from gatewayd.frames.frame import REMOTE_FLAG, Frame
from gatewayd.model.bit_field import BitField
from gatewayd.model.schema import Signal, SignalDefinition


def format_signal_label(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


@final
@mypyc_attr(acyclic=True)
class SignalDecoder:
    def __init__(self, signal: Signal | SignalDefinition) -> None:
        self.bit_field: Final = BitField(signal.field)
        self.origin: i64 = signal.origin
        self._scale = float(signal.scale)
        self._offset = float(signal.offset)

    def get_unwrapped_value(self, frame: Frame) -> i64:
        """Return the raw value minus `origin`, modulo the field size: signed values never wrap."""
        return (self.bit_field.read(frame) - self.origin) & self.bit_field.mask

    def get_physical_value(self, frame: Frame) -> float:
        return self.to_physical(float(self.get_unwrapped_value(frame)))

    def to_physical(self, unwrapped_value: float) -> float:
        return unwrapped_value * self._scale + self._offset


@final
@mypyc_attr(acyclic=True)
class DefinitionDecoder:
    """Adds what `SignalDecoder` leaves to its caller: whether a frame contains the signal."""

    def __init__(self, definition: SignalDefinition) -> None:
        self._decoder: Final = SignalDecoder(definition)
        self._min_length: i64 = definition.min_length
        self._selector: Final = BitField(definition.selector) if definition.selector else None
        self._selector_values: Final = frozenset(definition.selector_values)

    def is_present(self, frame: Frame) -> bool:
        if frame.length < self._min_length or frame.can_id & REMOTE_FLAG:
            return False
        return self._selector is None or self._selector.read(frame) in self._selector_values

    def get_unwrapped_value(self, frame: Frame) -> i64:
        return self._decoder.get_unwrapped_value(frame)

    def to_physical(self, unwrapped_value: i64) -> float:
        return self._decoder.to_physical(float(unwrapped_value))

    def write_value(self, frame: Frame, unwrapped_value: i64) -> Frame:
        return self._decoder.bit_field.write(frame, unwrapped_value + self._decoder.origin)
