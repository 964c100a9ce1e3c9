"""The counters and checksum that make a forged payload acceptable to a receiver."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from gatewayd.frames.frame import make_frame
from gatewayd.model.bit_field import BitField
from gatewayd.model.checksum import update_checksum
from gatewayd.model.schema import Counter, Field, Model
from gatewayd.sim.checksums import MAC_SCHEME
from gatewayd.sim.vehicle import Signal, Vehicle


@dataclass(frozen=True)
class MessageProtection:
    length: int = 0
    counters: Sequence[Counter] = ()
    write_checksum: Callable[[bytes], bytes] = bytes

    def protect_payload(self, data: bytes, counter_steps: int = 0) -> bytes:
        """Return `data` with its counters advanced by `counter_steps` and a valid checksum."""
        if len(data) != self.length:
            return data
        frame = make_frame(0, 0, data)
        for counter in self.counters:
            value = counter.low + _advance_counter(counter, data, counter_steps)
            frame = BitField(counter.field).write(frame, value)
        return self.write_checksum(frame.data)

    def count_steps_to_wrap(self, data: bytes) -> int:
        """Return the number of steps until the first counter in `data` is at its minimum."""
        if not self.counters:
            return 0
        counter = self.counters[0]
        return min(range(counter.modulus), key=partial(_advance_counter, counter, data))

    def corrupt_checksum(self, data: bytes) -> bytes:
        """Flip one checksum bit, identified as a bit that `protect_payload` restores."""
        value = int.from_bytes(data)
        variants = ((value ^ 1 << bit).to_bytes(len(data)) for bit in range(8 * len(data)))
        return next(
            (variant for variant in variants if self.protect_payload(variant) == data), data
        )


type Protections = dict[int, MessageProtection]  # by CAN ID


def get_model_protections(model: Model) -> Protections:
    """Return the protections in `model`: an attacker can learn them from the same traffic."""
    return {
        message.can_id: MessageProtection(
            message.lengths[0], message.counters, partial(update_checksum, message)
        )
        for message in model.messages
    }


def get_vehicle_protections(vehicle: Vehicle, *, with_mac_keys: bool = False) -> Protections:
    """Return `vehicle`'s protections. Only its own ECUs, not an attacker, have the MAC keys."""
    return {
        message.can_id: MessageProtection(
            message.length,
            [_convert_to_counter(message.counter)] if message.counter else [],
            message.with_checksum if with_mac_keys or message.scheme != MAC_SCHEME else bytes,
        )
        for message in vehicle.messages
    }


def _convert_to_counter(signal: Signal) -> Counter:
    byte_index, shift = divmod(signal.bits[0], 8)
    field = Field(byte_index, shift, len(signal.bits))
    return Counter(field, step=1, low=0, modulus=signal.max_raw + 1, error_rate=0)


def _advance_counter(counter: Counter, data: bytes, steps: int) -> int:
    """Return the counter's value `steps` frames after `data`, relative to `counter.low`."""
    current = BitField(counter.field).read(make_frame(0, 0, data)) - counter.low
    return (current + steps * counter.step) % counter.modulus
