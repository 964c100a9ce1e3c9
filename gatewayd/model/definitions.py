"""Signal definitions: the position, scale and valid range of a signal, as a DBC declares them."""

from collections.abc import Iterator

from gatewayd.model.bit_field import MAX_PAYLOAD_BYTES, create_field
from gatewayd.model.schema import Message, Model, SignalDefinition

MAX_SIGNAL_BITS = 32  # wider signals are identifiers or raw data


def define_signal(
    name: str,
    start_bit: int,
    width: int,
    big_endian: bool,
    is_signed: bool,
    scale: float = 1.0,
    offset: float = 0.0,
) -> SignalDefinition | None:
    """Takes a DBC's bit numbering. Returns None if the signal is too wide or outside a payload."""
    byte, bit = divmod(start_bit, 8)
    if big_endian:  # the start bit is the most significant
        byte, bits_from_top = divmod(8 * byte + 7 - bit + width - 1, 8)
        bit, last_byte = 7 - bits_from_top, byte
    else:
        last_byte = (start_bit + width - 1) // 8
    if not 0 < width <= MAX_SIGNAL_BITS or last_byte >= MAX_PAYLOAD_BYTES or not scale:
        return None
    origin = 1 << width - 1 if is_signed else 0
    return SignalDefinition(
        name=name,
        field=create_field(byte, bit, width, big_endian),
        min_length=last_byte + 1,
        origin=origin,
        scale=float(scale),
        offset=float(offset - origin * scale),
    )


def list_definitions(model: Model) -> Iterator[tuple[Message, SignalDefinition]]:
    """Yields each message's declared signals or, if it has none, those that learning inferred."""
    for message, signals in zip(model.messages, model.group_signals_by_message(), strict=True):
        for definition in message.definitions:
            yield message, definition
        for signal in () if message.definitions else signals:
            inferred = SignalDefinition(
                name=signal.name,
                field=signal.field,
                min_length=min(message.lengths),
                origin=signal.origin,
                scale=signal.scale,
                offset=signal.offset,
                unit=signal.unit,
                selector=message.selector,
                selector_values=[message.pages[signal.page_index].selector],
            )
            yield message, inferred
