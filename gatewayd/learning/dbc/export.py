"""Exports a model's layout as a DBC."""

import re
from collections import Counter

from cantools.database import Database, can
from cantools.database.conversion import BaseConversion

from gatewayd.engine.monitors.channel import STANDARD_ID_COUNT
from gatewayd.frames.frame import (
    EXTENDED_FLAG,
    ID_MASK,
    MILLISECOND,
    REMOTE_FLAG,
    WORD_BYTES,
    format_can_id,
)
from gatewayd.learning.traffic import locate_lowest_bit
from gatewayd.model.bit_field import build_field_mask
from gatewayd.model.schema import Field, Message, Model, Signal


def export_dbc(model: Model) -> str:
    messages: dict[int, can.Message] = {}
    for index, message in enumerate(model.messages):
        # Some public logs have standard IDs above 0x7FF, which a DBC cannot represent.
        if (
            not message.can_id & REMOTE_FLAG
            and not STANDARD_ID_COUNT <= message.can_id < EXTENDED_FLAG
        ):
            message_signals = [signal for signal in model.signals if signal.message_index == index]
            messages.setdefault(message.can_id, _convert_message(message, message_signals))
    name_counts = Counter(item.name for item in messages.values())
    for can_id, dbc_message in messages.items():
        if name_counts[dbc_message.name] > 1:  # as when several sources send one PGN
            dbc_message.name += f"_{format_can_id(can_id)}"
    return Database(list(messages.values())).as_dbc_string()


def _convert_message(message: Message, message_signals: list[Signal]) -> can.Message:
    fields = {"page": message.selector, "checksum": message.checksum and message.checksum.field}
    fields |= {f"counter{index or ''}": item.field for index, item in enumerate(message.counters)}
    signals, framing_mask = [], 0
    for name, field in fields.items():
        if field and not framing_mask & _get_bit_mask(field):
            signals.append(_convert_field(name, field))
            signals[-1].is_multiplexer = field is message.selector
            framing_mask |= _get_bit_mask(field)
    used_masks = [framing_mask] * len(message.pages)
    for signal in message_signals:
        if not used_masks[signal.page_index] & _get_bit_mask(signal.field):
            used_masks[signal.page_index] |= _get_bit_mask(signal.field)
            signals.append(_convert_signal(message, signal, {item.name for item in signals}))
    return can.Message(
        message.can_id & ID_MASK,
        _to_identifier(message.name or f"ID_{format_can_id(message.can_id)}"),
        message.max_length,
        signals,
        is_extended_frame=bool(message.can_id & EXTENDED_FLAG),
        is_fd=message.max_length > WORD_BYTES,
        cycle_time=round(message.period / MILLISECOND) if message.periodic else None,
    )


def _convert_signal(message: Message, signal: Signal, names: set[str]) -> can.Signal:
    name = _to_identifier(signal.name)
    dbc_signal = _convert_field(f"{name}_{len(names)}" if name in names else name, signal.field)
    # Unwrapped values count from `origin`; DBC values count from zero, signed if they wrap.
    dbc_signal.is_signed = signal.origin > 0
    zero_offset = (1 << signal.field.width) - signal.origin if signal.origin else 0
    dbc_signal.conversion = BaseConversion.factory(
        signal.scale, signal.offset + zero_offset * signal.scale
    )
    dbc_signal.minimum, dbc_signal.maximum = signal.limits
    dbc_signal.unit = signal.unit or None
    if message.selector:
        dbc_signal.multiplexer_signal = "page"
        dbc_signal.multiplexer_ids = [message.pages[signal.page_index].selector]
    return dbc_signal


def _convert_field(name: str, field: Field) -> can.Signal:
    if field.big_endian:
        byte, bit = locate_lowest_bit(Field(field.start, field.shift + field.width - 1, 1, True))
        return can.Signal(name, 8 * byte + bit, field.width, "big_endian")
    byte, bit = locate_lowest_bit(field)
    return can.Signal(name, 8 * byte + bit, field.width, "little_endian")


def _get_bit_mask(field: Field) -> int:
    return int.from_bytes(build_field_mask([field]))


def _to_identifier(name: str) -> str:
    return re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
