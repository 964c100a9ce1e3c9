"""Converts the forgery that a user requests, in physical units, to the attacker's options."""

from dataclasses import dataclass
from math import isfinite

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MILLISECOND, format_can_id
from gatewayd.model.schema import Model, Signal
from gatewayd.sim.attack_context import ForgeryOptions
from gatewayd.sim.traffic_profile import create_signal_field


@dataclass(frozen=True)
class ForgeryRequest:
    signal_name: str | None = None
    value: float | None = None
    offset: float | None = None
    ramp_ms: float = 0.0

    def __post_init__(self) -> None:
        if not isfinite((self.value or 0) + (self.offset or 0) + self.ramp_ms):
            raise UserError("--value, --offset and --ramp-ms take a finite number")
        if self.value is not None and self.offset is not None:
            raise UserError("--value and --offset both set the forged value: give only one")

    def resolve_target(
        self, model: Model | None, can_id: int | None
    ) -> tuple[int | None, ForgeryOptions]:
        """Returns the ID to attack, and the options in raw counts."""
        ramp_ns = round(self.ramp_ms * MILLISECOND)
        if self.signal_name is None:
            return can_id, ForgeryOptions(None, self.value, self.offset, ramp_ns=ramp_ns)
        if model is None:
            raise UserError("--signal names a signal of a model, so it needs --model")
        signal = _find_signal(model, self.signal_name, can_id)
        return model.messages[signal.message_index].can_id, ForgeryOptions(
            create_signal_field(signal.field, signal.origin, signal.low, signal.high),
            None if self.value is None else (self.value - signal.offset) / signal.scale,
            None if self.offset is None else self.offset / signal.scale,
            zero=-signal.offset / signal.scale,
            ramp_ns=ramp_ns,
        )


def _find_signal(model: Model, name: str, can_id: int | None) -> Signal:
    signals_by_id = {
        model.messages[signal.message_index].can_id: signal
        for signal in model.signals
        if signal.name.casefold() == name.casefold()
        and can_id in (None, model.messages[signal.message_index].can_id)
    }
    if not signals_by_id:
        scope = "the model" if can_id is None else f"ID {format_can_id(can_id)}"
        raise UserError(f"{scope} has no signal {name}; `gatewayd inspect` lists the signals")
    if len(signals_by_id) > 1:
        id_list = ", ".join(map(format_can_id, signals_by_id))
        raise UserError(f"signal {name} is in IDs {id_list}: select one with --id")
    [signal] = signals_by_id.values()
    if model.messages[signal.message_index].selector:
        raise UserError(f"signal {name} is multiplexed, which --signal does not support")
    return signal
