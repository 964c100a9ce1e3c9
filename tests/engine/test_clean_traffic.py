"""Clean traffic passes unchanged, including conditions absent from the training logs."""

import pytest
from support.engine import evaluate_frames
from support.vehicles import HELD_OUT_SEED, get_can_id, learn_from_frames, slice_by_seconds

from gatewayd.logs.reader import open_log
from gatewayd.sim.disturbances import DISTURBANCES, clock_off, stall
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.vehicle import load_car

MAX_SUSPECT_RATIO = 0.005


def test_held_out_drive_passes_with_few_suspect_frames(model, drive):
    run = evaluate_frames(model, drive(10, HELD_OUT_SEED))
    assert (run.stopped, run.suspensions, run.notices) == ([], [], [])
    assert len(run.findings) <= MAX_SUSPECT_RATIO * len(run.frames)


@pytest.mark.parametrize("name", DISTURBANCES)
def test_disturbance_causes_no_drop_or_repair(model, drive, name):
    seconds = 7 if name == "ignition" else 4
    frames = DISTURBANCES[name](
        drive(seconds, HELD_OUT_SEED), 1.5, get_vehicle_protections(load_car(), with_mac_keys=True)
    )
    last_index = max(
        index for index, frame in enumerate(frames) if frame.can_id == get_can_id("Engine")
    )
    run = evaluate_frames(model, frames[:last_index])  # added frames may extend past the drive
    assert (run.stopped, run.suspensions) == ([], [])


@pytest.mark.parametrize("seconds", [0.02, 0.9])
def test_short_or_long_stall_causes_no_drop_or_repair(model, drive, seconds):
    assert evaluate_frames(model, stall(drive(4, HELD_OUT_SEED), 1.5, seconds)).stopped == []


def test_clock_skew_of_one_ecu_causes_no_drop_or_repair(model, drive):
    ids = [message.can_id for message in load_car().messages if message.ecu == "Brakes"]
    assert evaluate_frames(model, clock_off(drive(4, HELD_OUT_SEED), 1, -0.03, ids)).stopped == []


@pytest.mark.parametrize("seed", [HELD_OUT_SEED, HELD_OUT_SEED + 1])
def test_emergency_stop_on_locked_wheels_passes_unchanged(model, drive, seed):
    run = evaluate_frames(model, slice_by_seconds(drive(20, seed, emergency_stop=13), 10.5, 20))
    assert run.findings, "the stop must be outside the training data"
    assert run.stopped == []


def test_gear_absent_from_training_passes_unchanged(model, drive):
    run = evaluate_frames(model, slice_by_seconds(drive(26, HELD_OUT_SEED, reverse=17), 14.5, 26))
    assert run.stopped == []


def read_frames(path):
    with open_log(path) as log:
        return [frame for batch in log for frame in batch]


@pytest.mark.parametrize("vehicle", ["mustang", "subaru", "silverado"])
def test_real_clean_drives_pass_unchanged(real_data, vehicle):
    vehicle_directory = real_data / "vehicles" / vehicle
    model = learn_from_frames(*map(read_frames, sorted(vehicle_directory.glob("learn/*.log.gz"))))
    runs = [
        evaluate_frames(model, read_frames(path))
        for path in vehicle_directory.glob("clean*.log.gz")
    ]
    assert runs
    assert [(run.stopped, run.notices) for run in runs] == [([], [])] * len(runs)
