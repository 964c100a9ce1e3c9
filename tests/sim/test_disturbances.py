"""Each disturbance has its stated effect; otherwise the engine's tests would pass trivially."""

from itertools import pairwise

import numpy as np
import pytest
from support.receiver import find_rejections

from gatewayd.frames.frame import MILLISECOND, REMOTE_FLAG, SECOND
from gatewayd.sim.disturbances import DISTURBANCES
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.vehicle import load_car

START_SECONDS = 2
ENGINE = load_car().get_message("Engine")
COUNTER_DISTURBANCES = {"ignition", "sleep", "counter-reset", "skipped-counts", "lost-frames"}


@pytest.fixture(scope="module")
def apply_disturbance(drive):
    return lambda name: DISTURBANCES[name](
        drive(8), START_SECONDS, get_vehicle_protections(load_car(), with_mac_keys=True)
    )


def compute_gaps_ms(frames):
    return np.diff([frame.timestamp_ns for frame in frames]) / MILLISECOND


def filter_unknown_ids(frames):
    known = {message.can_id for message in load_car().messages}
    return [frame for frame in frames if frame.can_id not in known]


@pytest.mark.parametrize("name", DISTURBANCES)
def test_disturbance_changes_the_log_only_after_its_start_and_causes_only_the_expected_rejections(
    drive, apply_disturbance, name
):
    before, after = drive(8), apply_disturbance(name)
    assert list(map(repr, before)) != list(map(repr, after))
    assert [frame.data for frame in before[:2000]] == [frame.data for frame in after[:2000]]
    assert (compute_gaps_ms(after).min() < 0) == (name == "jump-back")
    expected_causes = {"bad-checksums": {"checksum", "counter"}} | {
        key: {"counter"} for key in COUNTER_DISTURBANCES
    }
    assert {
        rejection.cause for rejection in find_rejections(load_car(), after)
    } == expected_causes.get(name, set())


def test_ignition_silences_most_ids_and_restarts_their_counters(apply_disturbance):
    frames = apply_disturbance("ignition")
    active_ids = {frame.can_id for frame in frames if 2.5 < frame.timestamp_ns / SECOND < 5}
    assert 5 < len(active_ids) < 12
    restarted = [
        message
        for message in load_car().messages
        if message.counter and message.can_id not in active_ids
    ]
    assert restarted
    for message in restarted:
        first = next(
            frame
            for frame in frames
            if frame.can_id == message.can_id and frame.timestamp_ns > 5 * SECOND
        )
        assert message.counter.read(np.array([list(first.data)], np.uint8)) == 0


def test_stall_is_followed_by_a_burst(apply_disturbance):
    frames = apply_disturbance("stall")
    assert compute_gaps_ms(frames).max() == pytest.approx(200, abs=5)
    assert compute_gaps_ms(frame for frame in frames if frame.can_id == ENGINE.can_id).min() < 0.3


def test_twelve_ecus_wake_within_30_ms(apply_disturbance):
    first_times = {
        frame.can_id: frame.timestamp_ns
        for frame in reversed(filter_unknown_ids(apply_disturbance("wake-together")))
    }
    assert len(first_times) >= 12
    assert max(first_times.values()) - min(first_times.values()) < 30 * MILLISECOND


@pytest.mark.parametrize(("name", "period"), [("slow-clock", 10.3), ("fast-clock", 9.7)])
def test_clock_skew_changes_the_period_by_three_percent(apply_disturbance, name, period):
    engine_frames = [
        frame
        for frame in apply_disturbance(name)
        if frame.can_id == ENGINE.can_id and frame.timestamp_ns > START_SECONDS * SECOND
    ]
    assert compute_gaps_ms(engine_frames).mean() == pytest.approx(period, abs=0.01)


def test_remote_frames_request_existing_ids(apply_disturbance):
    requested_ids = {
        frame.can_id ^ REMOTE_FLAG
        for frame in filter_unknown_ids(apply_disturbance("remote-frames"))
    }
    assert set() < requested_ids <= {message.can_id for message in load_car().messages}


@pytest.mark.parametrize("name", ["isotp", "isotp-extended"])
def test_isotp_transfers_are_complete_and_in_sequence(apply_disturbance, name):
    frames = filter_unknown_ids(apply_disturbance(name))
    pci_bytes = [frame.get_byte(0) for frame in frames]
    assert pci_bytes == 4 * [0x03, 0x1F, 0x30, *(0x20 | number % 16 for number in range(1, 586))]
    assert all(earlier.can_id != later.can_id for earlier, later in pairwise(frames[:4]))


def test_j1939_packets_are_announced_and_in_sequence(apply_disturbance):
    frames = filter_unknown_ids(apply_disturbance("j1939"))
    for address, count in ((0xF900, 255), (0xFF03, 60)):
        first, *rest = [frame for frame in frames if frame.can_id & 0xFFFF == address]
        assert (first.can_id >> 16 & 0xFF, first.get_byte(3)) == (0xEC, count)
        assert [frame.get_byte(0) for frame in rest] == list(range(1, count + 1))
