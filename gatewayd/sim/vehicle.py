"""A simulated vehicle: its messages, their timing and their bit layout.

A DBC file defines it. A signal carries the drive quantity of the same name. The signals `Counter`
and `Checksum` protect their message, as set by its `ChecksumScheme` and `DataId` attributes.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from gatewayd.frames.frame import BRS_FLAG, EXTENDED_FLAG, FD_FLAG, MILLISECOND, WORD_BYTES
from gatewayd.methods.nn.arrays import Integers
from gatewayd.shipped import DBC_DIR
from gatewayd.sim.checksums import CHECKSUM_SCHEMES, ChecksumContext, PayloadMatrix

if TYPE_CHECKING:
    from cantools.database import can as dbc


@dataclass(frozen=True)
class Signal:
    name: str
    bits: tuple[int, ...]  # payload positions (8 * byte + bit), least significant first
    scale: float
    offset: float
    min_raw: int
    max_raw: int
    page: int | None  # the multiplexer value that selects it; None if always present

    @property
    def mask(self) -> int:
        return sum(1 << position for position in self.bits)

    def read(self, rows: PayloadMatrix) -> Integers:
        raw = np.zeros(len(rows), np.int64)
        for bit_index, position in enumerate(self.bits):
            raw |= (rows[:, position >> 3] >> (position & 7) & 1).astype(np.int64) << bit_index
        return raw

    def write(self, rows: PayloadMatrix, raw: Integers) -> None:
        for byte_index in {position >> 3 for position in self.bits}:
            positions = [position for position in self.bits if position >> 3 == byte_index]
            mask = self.mask >> 8 * byte_index & 0xFF
            byte_value = raw >> self.bits.index(positions[0]) << (positions[0] & 7) & mask
            rows[:, byte_index] = rows[:, byte_index] & (mask ^ 0xFF) | byte_value


@dataclass(frozen=True)
class Message:
    name: str
    can_id: int
    length: int
    flags: int
    ecu: str
    period: int  # nanoseconds; 0 for an event-driven message
    on_change: bool
    signals: tuple[Signal, ...]
    multiplexer: Signal | None
    counter: Signal | None
    checksum: Signal | None
    scheme: str
    data_id: int
    channel_index: int = 0

    def write_checksums(self, rows: PayloadMatrix) -> None:
        """Set the checksum of each payload in `rows`, in place."""
        if self.checksum:
            self.checksum.write(rows, np.zeros(len(rows), np.int64))
            context = ChecksumContext(self.can_id, self.data_id)
            self.checksum.write(rows, CHECKSUM_SCHEMES[self.scheme](rows, context))

    def with_checksum(self, data: bytes) -> bytes:
        rows = np.array([list(data)], np.uint8)
        self.write_checksums(rows)
        return rows.tobytes()


@dataclass(frozen=True)
class Vehicle:
    messages: tuple[Message, ...]

    @property
    def channels(self) -> list[str]:
        return [
            f"can{index}"
            for index in range(1 + max(message.channel_index for message in self.messages))
        ]

    @property
    def ecus(self) -> list[str]:
        return list(dict.fromkeys(message.ecu for message in self.messages))

    def get_message(self, name: str) -> Message:
        return {message.name: message for message in self.messages}[name]

    def split_across_two_buses(self) -> Vehicle:
        """Return this vehicle with every second ECU moved to channel 1."""
        return Vehicle(
            tuple(
                replace(message, channel_index=self.ecus.index(message.ecu) % 2)
                for message in self.messages
            )
        )


def load_car() -> Vehicle:
    return _load_shipped_vehicle("car")


def load_truck() -> Vehicle:
    """Return the shipped truck: J1939 IDs, and FD messages of up to 64 bytes."""
    return _load_shipped_vehicle("truck")


def generate_vehicle(seed: int) -> Vehicle:
    """Return a random subset of the car's and truck's messages, with new IDs and periods."""
    rng = np.random.default_rng(seed)
    is_extended = rng.random() < 0.25
    classic = [
        message for message in load_car().messages + load_truck().messages if not message.flags
    ]
    keep_probability = rng.uniform(0.25, 0.95)
    selected = classic[:3] + [message for message in classic[3:] if rng.random() < keep_probability]
    periods = [
        int(message.period * rng.choice([0.8, 1, 1, 1.25, 2, 2.5, 5])) for message in selected
    ]
    # Lengthen all periods until the bus load is at most about two thirds.
    frames_per_second = sum(1000 * MILLISECOND / period for period in periods if period)
    period_multiplier = 1 + int(frames_per_second / (2100 if is_extended else 2600))
    ids = np.sort(rng.choice(np.arange(0x010, 0x6A0), len(selected), replace=False))
    if is_extended:
        ids = EXTENDED_FLAG | 0x18F0_0000 | ids << 8 | rng.integers(0x40, size=len(ids))
    # As on real buses, faster messages tend to have the IDs that win arbitration.
    sort_keys = [(period or 1000 * MILLISECOND) * rng.lognormal() for period in periods]
    return Vehicle(
        tuple(
            replace(selected[index], can_id=int(can_id), period=periods[index] * period_multiplier)
            for can_id, index in zip(ids, np.argsort(sort_keys), strict=True)
        )
    )


@cache
def _load_shipped_vehicle(name: str) -> Vehicle:
    from cantools.database import Database

    database = Database()
    database.add_dbc_file(DBC_DIR / f"{name}.dbc")
    return Vehicle(tuple(_convert_message(message) for message in database.messages))


def _convert_message(message: dbc.Message) -> Message:
    signals = {signal.name: _convert_signal(signal) for signal in message.signals}
    multiplexer = next(
        (signals.pop(signal.name) for signal in message.signals if signal.is_multiplexer), None
    )
    counter, checksum = signals.pop("Counter", None), signals.pop("Checksum", None)
    attributes = (
        {key: attribute.value for key, attribute in message.dbc.attributes.items()}
        if message.dbc
        else {}
    )
    return Message(
        name=message.name,
        can_id=message.frame_id | (EXTENDED_FLAG if message.is_extended_frame else 0),
        length=message.length,
        flags=FD_FLAG | BRS_FLAG if message.length > WORD_BYTES else 0,
        ecu=message.senders[0],
        period=(message.cycle_time or 0) * MILLISECOND,
        on_change=message.send_type != "Cyclic",
        signals=tuple(signals.values()),
        multiplexer=multiplexer,
        counter=counter,
        checksum=checksum,
        scheme=str(attributes.get("ChecksumScheme", "")),
        data_id=int(attributes.get("DataId", 0)),
    )


def _convert_signal(signal: dbc.Signal) -> Signal:
    if signal.byte_order == "little_endian":
        bits = [signal.start + step for step in range(signal.length)]
    else:  # XOR with 7 numbers the bits in the order of the wire, where this signal is contiguous
        bits = [((signal.start ^ 7) + step) ^ 7 for step in reversed(range(signal.length))]
    min_raw, max_raw = (
        round(((limit or 0) - signal.offset) / signal.scale)
        for limit in (signal.minimum, signal.maximum)
    )
    page = signal.multiplexer_ids[0] if signal.multiplexer_ids else None
    return Signal(signal.name, tuple(bits), signal.scale, signal.offset, min_raw, max_raw, page)
