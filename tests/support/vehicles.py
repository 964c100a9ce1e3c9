"""Helpers for simulated vehicles: learning a model, applying attacks and decoding signals."""

from functools import cache

import numpy as np

from gatewayd.frames.frame import SECOND
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.traffic_profile import TrafficProfile
from gatewayd.sim.vehicle import Vehicle, load_car

HELD_OUT_SEED = 7  # no model in the tests is learned from a drive with this seed


def select_messages(vehicle, *names):
    """Return a vehicle with only the messages in `names`, to make a test faster."""
    return Vehicle(tuple(vehicle.get_message(name) for name in names))


def get_can_id(name):
    return load_car().get_message(name).can_id


def learn_from_frames(*recordings, channels=("can0",), dbc=None, is_trusted=False):
    named_recordings = [
        InMemoryRecording(f"drive {number}", list(channels), frames)
        for number, frames in enumerate(recordings, 1)
    ]
    return learn_model(named_recordings, dbcs=[dbc] if dbc else [], is_trusted=is_trusted)


@cache
def learn_vehicle_model(vehicle, seconds):
    return learn_from_frames(simulate_traffic(seconds, 1, vehicle), channels=vehicle.channels)


def apply_attack(frames, kind, name=None, start=1.5, seconds=1.0, vehicle=None, first_second=0):
    """Attack message `name`, with valid counters and checksums; keep frames from `first_second`."""
    vehicle, profile = vehicle or load_car(), TrafficProfile(frames)
    attack = Attack(kind, start, seconds, vehicle.get_message(name).can_id if name else None)
    return apply_attacks(
        profile,
        [attack],
        protections=get_vehicle_protections(vehicle),
        index_range=range(profile.find_index(first_second), len(frames)),
    )


def slice_by_seconds(frames, start, end):
    return [frame for frame in frames if start * SECOND <= frame.timestamp_ns < end * SECOND]


def decode_signal(frames, name, signal_name, vehicle=None):
    """Return the physical values of `signal_name` in the frames of message `name`."""
    message, signal = _find_signal(name, signal_name, vehicle)
    rows = _stack_payloads(frame for frame in frames if frame.can_id == message.can_id)
    raw = (signal.read(rows) - signal.min_raw) % (1 << len(signal.bits)) + signal.min_raw
    return raw * signal.scale + signal.offset


def forge_signal(
    frames, name, signal_name, transform, start, end, vehicle=None, update_checksum=True
):
    """Overwrite one signal with `transform(genuine_values, seconds_since_start)`."""
    message, signal = _find_signal(name, signal_name, vehicle)
    window = slice_by_seconds(frames, start, end)
    targets = [frame for frame in window if frame.can_id == message.can_id]
    seconds = np.array([frame.timestamp_ns / SECOND - start for frame in targets])
    genuine_values = decode_signal(targets, name, signal_name, vehicle)
    forged_values = transform(genuine_values, seconds) + np.zeros(len(targets))
    rows = _stack_payloads(targets)
    signal.write(rows, np.rint((forged_values - signal.offset) / signal.scale).astype(np.int64))
    if update_checksum:
        message.write_checksums(rows)
    forged = {
        id(frame): frame.with_data(row.tobytes()) for frame, row in zip(targets, rows, strict=True)
    }
    return [forged.get(id(frame), frame) for frame in frames]


def _find_signal(message_name, signal_name, vehicle):
    message = (vehicle or load_car()).get_message(message_name)
    return message, next(signal for signal in message.signals if signal.name == signal_name)


def _stack_payloads(frames):
    return np.array([list(frame.data) for frame in frames], np.uint8)
