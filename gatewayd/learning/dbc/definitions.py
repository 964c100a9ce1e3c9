"""Stores every signal that a DBC declares for a message, for rules and for the range check."""

import math

import numpy as np
from cantools.database.can import Message, Signal

from gatewayd.learning.traffic import Series
from gatewayd.model.definitions import define_signal
from gatewayd.model.schema import SignalDefinition, ValidRange

# J1939 reserves top bytes from here for indicators, errors and "not available".
FIRST_RESERVED_TOP_BYTE = 0xFB
RESERVED_CODE_COUNT = 2  # the two highest values often mean "error" and "not available"


def build_definitions(message: Message, series: Series) -> list[SignalDefinition]:
    """Omits floating-point signals, and those under a nested multiplexer."""
    definitions = []
    for signal in message.signals:
        definition = define_dbc_signal(signal)
        if definition is None or definition.min_length > series.payloads.shape[1]:
            continue
        is_present = series.lengths >= definition.min_length
        if signal.multiplexer_ids is not None and signal.multiplexer_signal is not None:
            multiplexer = message.get_signal_by_name(signal.multiplexer_signal)
            selector = define_dbc_signal(multiplexer)
            if selector is None or multiplexer.multiplexer_ids is not None:
                continue
            definition.selector = selector.field
            definition.selector_values = list(signal.multiplexer_ids)
            is_present &= np.isin(series.read(selector.field), signal.multiplexer_ids)
        values = np.unique(series.read(definition.field)[is_present]) ^ definition.origin
        definition.valid_range = _find_valid_range(signal, definition, values.tolist())
        definitions.append(definition)
    return definitions


def define_dbc_signal(signal: Signal) -> SignalDefinition | None:
    layout = signal.start, signal.length, signal.byte_order == "big_endian", signal.is_signed
    definition = define_signal(signal.name, *layout, signal.scale, signal.offset)
    if definition is None or signal.is_float:
        return None
    definition.unit = signal.unit or ""
    return definition


def _find_valid_range(
    signal: Signal, definition: SignalDefinition, values: list[int]
) -> ValidRange | None:
    """Returns None if the range excludes nothing, or excludes one of the learned `values`."""
    if signal.minimum is None or signal.maximum is None or not values:
        return None
    max_value = (1 << signal.length) - 1
    limits = (signal.minimum, signal.maximum)
    steps = [(limit - definition.offset) / definition.scale for limit in limits]
    # Rounds outwards, since a DBC's limits are rounded.
    low, high = math.floor(max(min(steps), 0)), math.ceil(min(max(steps), max_value))
    if low > high or (low, high) == (0, max_value):
        return None
    reserved = _list_reserved_values(signal, definition.origin)
    for value in values:
        if not any(first <= value <= last for first, last in [(low, high), *reserved]):
            return None
    return ValidRange(low, high, reserved)


def _list_reserved_values(signal: Signal, origin: int) -> list[tuple[int, int]]:
    """Returns inclusive ranges of the unwrapped values that are codes and not measurements."""
    max_value = (1 << signal.length) - 1
    first_code = max_value + 1 - RESERVED_CODE_COUNT
    if signal.length >= 8:
        first_code = FIRST_RESERVED_TOP_BYTE << signal.length - 8
    named_values = [int(raw) + origin for raw in signal.choices or ()]
    # A signed signal uses its most negative value too, or all ones.
    codes = named_values + ([0, origin - 1] if signal.is_signed else [])
    return [(first_code, max_value), *((code, code) for code in codes)]
