"""Simulated traffic is deterministic, physically consistent and valid on the bus."""

from collections import defaultdict
from itertools import pairwise

import cantools
import numpy as np
import pytest
from support.cli import run_gatewayd
from support.receiver import find_rejections

from gatewayd.frames.frame import EXTENDED_FLAG, FD_FLAG, ID_MASK, MICROSECOND, SECOND
from gatewayd.logs.reader import open_log
from gatewayd.shipped import DBC_DIR
from gatewayd.sim.bus import (
    arbitrate_frames,
    get_arbitration_priority,
    get_busy_time,
    get_transmission_time,
)
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.vehicle import generate_vehicle, load_car, load_truck


def to_tuples(frames):
    return [
        (frame.timestamp_ns, frame.can_id, frame.data, frame.flags, frame.channel_index)
        for frame in frames
    ]


def decode_message(frames, message_name, dbc="car"):
    """Decode with cantools, which shares no code with the simulator's encoder."""
    message = cantools.database.load_file(DBC_DIR / f"{dbc}.dbc").get_message_by_name(message_name)
    columns = defaultdict(list)
    for frame in frames:
        if frame.can_id & ID_MASK == message.frame_id:
            for name, value in {
                "time": frame.timestamp_ns / SECOND,
                **message.decode(frame.data),
            }.items():
                columns[name].append(value)
    return {name: np.array(values) for name, values in columns.items()}


def test_seed_determines_the_drive():
    assert (
        to_tuples(simulate_traffic(2, 5))
        == to_tuples(simulate_traffic(2, 5))
        != to_tuples(simulate_traffic(2, 6))
    )


@pytest.mark.parametrize(
    "create_vehicle",
    [
        load_car,
        load_truck,
        lambda: generate_vehicle(3),
        lambda: load_car().split_across_two_buses(),
    ],
)
def test_frames_are_valid_and_never_overlap_on_a_bus(create_vehicle):
    vehicle = create_vehicle()
    frames = simulate_traffic(5, 1, vehicle)
    assert find_rejections(vehicle, frames) == []
    assert all(earlier.timestamp_ns <= later.timestamp_ns for earlier, later in pairwise(frames))
    for channel_index in range(len(vehicle.channels)):
        channel_frames = [frame for frame in frames if frame.channel_index == channel_index]
        idle_times = [
            later.timestamp_ns
            - earlier.timestamp_ns
            - get_transmission_time(later.can_id, later.length, later.flags)
            for earlier, later in pairwise(channel_frames)
        ]
        assert min(idle_times) == 0


def test_strict_receiver_rejects_wrong_checksums_lengths_and_counters(drive):
    frames = [
        frame for frame in drive() if frame.can_id == load_car().get_message("Engine").can_id
    ][:20]
    frames[3] = frames[3].with_data(bytes(8))
    frames[8] = frames[8].with_data(b"\0")
    frames.insert(15, frames[14])
    expected = [(3, "checksum"), (4, "counter"), (8, "length"), (9, "counter"), (15, "counter")]
    assert find_rejections(load_car(), frames) == expected


def test_periods_have_clock_error_and_jitter(drive):
    errors = set()
    for message in load_car().messages[:6]:
        gaps = np.diff([frame.timestamp_ns for frame in drive() if frame.can_id == message.can_id])
        assert gaps.mean() == pytest.approx(message.period, rel=1e-3)
        assert 10 * MICROSECOND < gaps.std() < 500 * MICROSECOND
        errors.add(round(gaps.mean() / message.period, 4))
    assert len(errors) > 2


@pytest.mark.parametrize(
    ("create_vehicle", "dbc", "wheel_message", "speed_message"),
    [(load_car, "car", "WheelSpeeds", "Brake"), (load_truck, "truck", "Motion", "Objects")],
)
def test_signals_agree_across_ids_and_byte_orders(
    drive, create_vehicle, dbc, wheel_message, speed_message
):
    wheels, body = (
        decode_message(drive(30, 1, create_vehicle()), name, dbc)
        for name in (wheel_message, speed_message)
    )
    assert np.ptp(body["VehicleSpeed"]) > 10
    speed = np.interp(wheels["time"], body["time"], body["VehicleSpeed"])
    assert np.abs(wheels["WheelSpeedFL"] - speed).max() < 2


def test_multiplexed_message_cycles_through_its_pages(drive):
    detail = decode_message(drive(), "EngineDetail")
    assert set(np.diff(detail["Page"]) % 4) == {1}
    assert set(detail["Variant"]) == {4711}
    assert detail["EngineSpeed"].min() > 700


def test_event_driven_message_is_sent_when_its_signal_changes(drive):
    gears = decode_message(drive(30), "GearChange")["Gear"]
    assert len(gears) > 1
    assert np.diff(gears).all()


def test_emergency_stop_locks_the_wheels_at_speed():
    frames = simulate_traffic(18, 4, emergency_stop=14)
    wheels, brake = decode_message(frames, "WheelSpeeds"), decode_message(frames, "Brake")
    assert np.interp([13.9, 14.3], wheels["time"], wheels["WheelSpeedFL"]) == pytest.approx(
        [90, 0], abs=2
    )
    skid = (brake["time"] > 14.2) & (brake["time"] < 16)
    assert set(brake["BrakePedal"][skid]) == {100}
    assert brake["VehicleSpeed"][skid].min() > 20


def test_reverse_gear_appears_only_on_request(drive):
    assert 7 not in decode_message(drive(30), "Selector")["Gear"]
    assert 7 in decode_message(simulate_traffic(20, 1, reverse=17), "Selector")["Gear"]


def test_truck_has_j1939_ids_and_fd_payloads(drive):
    assert {(EXTENDED_FLAG, 64, FD_FLAG), (EXTENDED_FLAG, 8, 0), (0, 32, FD_FLAG)} == {
        (frame.can_id & EXTENDED_FLAG, frame.length, frame.flags & FD_FLAG)
        for frame in drive(30, 1, load_truck())
    }


def test_generated_vehicles_differ_and_fit_the_bus():
    vehicles = [generate_vehicle(seed) for seed in range(20)]
    loads = [get_busy_time(simulate_traffic(1, 0, vehicle), 0) / SECOND for vehicle in vehicles]
    assert 2 * min(loads) < max(loads) < 0.75
    assert (
        len({frozenset(message.can_id for message in vehicle.messages) for vehicle in vehicles})
        == 20
    )


def test_lowest_id_wins_arbitration_when_the_bus_is_idle():
    priorities = [
        get_arbitration_priority(can_id)
        for can_id in (0x700, 0x101, EXTENDED_FLAG | 0x100 << 18, 0x100, 0)
    ]
    assert list(arbitrate_frames([0, 1, 2, 3, 99], [10] * 5, priorities)) == [10, 40, 30, 20, 109]


def test_simulate_command_writes_the_same_drive_as_the_library(tmp_path):
    run_gatewayd(
        "simulate", "--seconds", 2, "--seed", 3, "--vehicle", "truck", "-o", tmp_path / "t.gz"
    )
    with open_log(tmp_path / "t.gz") as log:
        assert to_tuples(frame for batch in log for frame in batch) == to_tuples(
            simulate_traffic(2, 3, load_truck())
        )
