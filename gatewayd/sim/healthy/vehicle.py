"""Generates drives of a healthy vehicle: a few ordinary messages, and one sender per behaviour."""

from collections.abc import Callable, Iterable
from itertools import chain
from random import Random

from gatewayd.frames.frame import MICROSECOND, SECOND, Frame
from gatewayd.sim.bus import merge_traffic
from gatewayd.sim.drive import Drive
from gatewayd.sim.healthy import payloads, protocols, timing
from gatewayd.sim.healthy.sender import Sender
from gatewayd.sim.traffic import generate_frame_batches
from gatewayd.sim.vehicle import Vehicle, load_car

ORDINARY_MESSAGES = ("Speed", "Driveline", "FrontAxle", "Dashboard", "Lamps")  # reference signals
SENDER_IDS = range(0x2A0, 0x580, 2)  # above the ordinary messages; a protocol takes two

BEHAVIOURS: dict[str, Callable[[Sender], None]] = {
    "period-change": timing.change_period,
    "dither": timing.dither_on_change,
    "event-repeats": timing.repeat_on_event,
    "button": timing.pulse_button,
    "text": timing.send_text,
    "key-authentication": timing.authenticate_key,
    "second-instance": timing.add_instance,
    "flag-above-signal": payloads.set_flag_above_signal,
    "idle-bytes": payloads.move_idle_bytes,
    "new-pages": payloads.add_pages,
    "container": payloads.shift_container,
    "frozen-signal": payloads.freeze_signal,
    "wheelspin": payloads.spin_wheels,
    "rolling-code": payloads.send_rolling_code,
    "enumeration": protocols.enumerate_devices,
    "sdo-block": protocols.download_sdo_blocks,
    "xcp": protocols.measure_with_xcp,
    "isotp": protocols.read_with_isotp,
}


def assign_sender_ids(vehicle_seed: int) -> dict[str, int]:
    """Return the CAN ID of each behaviour."""
    can_ids = Random(vehicle_seed).sample(SENDER_IDS, len(BEHAVIOURS))
    return dict(zip(BEHAVIOURS, can_ids, strict=True))


def simulate_healthy_drive(
    seconds: float,
    vehicle_seed: int,
    drive_seed: int,
    behaviours: Iterable[str] = BEHAVIOURS,
    episode_probability: float = 1.0,
) -> list[Frame]:
    """Each of `behaviours` shows its rare state in this drive with `episode_probability`."""
    drive, can_ids = Drive(seconds, drive_seed), assign_sender_ids(vehicle_seed)
    added: list[Frame] = []
    for name in behaviours:
        has_episodes = Random(f"{drive_seed} {name}").random() < episode_probability
        sender = Sender(can_ids[name], vehicle_seed, drive, has_episodes)
        BEHAVIOURS[name](sender)
        added += _keep_transmit_order(sender.frames)
    vehicle = Vehicle(tuple(map(load_car().get_message, ORDINARY_MESSAGES)))
    ordinary = list(chain.from_iterable(generate_frame_batches(vehicle, drive, seconds)))
    merged = merge_traffic(ordinary, added)
    return [frame for _, frame in merged if frame.timestamp_ns < round(seconds * SECOND)]


def _keep_transmit_order(frames: list[Frame]) -> list[Frame]:
    """Round to a log's microseconds, and undo any reordering of one ID's frames by jitter."""
    last_times: dict[int, int] = {}
    result = []
    for frame in frames:
        time_ns = max(frame.timestamp_ns, last_times.get(frame.can_id, 0))
        last_times[frame.can_id] = time_ns
        result.append(frame.with_timestamp(time_ns - time_ns % MICROSECOND))
    return result
