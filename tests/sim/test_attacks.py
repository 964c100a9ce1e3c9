"""Attacks change only the frames that their ground truth lists."""

from collections import defaultdict
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.receiver import find_rejections

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    make_frame,
)
from gatewayd.sim.attackers import MASQUERADE_KINDS
from gatewayd.sim.attacks import ATTACK_KINDS, Attack, apply_attacks
from gatewayd.sim.bus import get_busy_time
from gatewayd.sim.disturbances import coarse_times, time_jump
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.traffic_profile import TrafficProfile
from gatewayd.sim.vehicle import load_car, load_truck

SPEED_ID = load_car().get_message("Speed").can_id


def group_by_id(frames):
    groups = defaultdict(list)
    for frame in frames:
        groups[frame.can_id].append(frame)
    return groups


def restore_genuine_frames(attacked):
    """Yield the genuine frames, with their original payloads restored."""
    for index, frame in enumerate(attacked.frames):
        if (truth := attacked.truth.get(index)) is None:
            yield frame
        elif truth.original_payload is not None:
            yield frame.with_data(truth.original_payload)


def assert_only_delayed(frames, attacked):
    after = group_by_id(restore_genuine_frames(attacked))
    for can_id, before in group_by_id(frames).items():
        assert [frame.data for frame in before] == [frame.data for frame in after[can_id]]
        assert all(
            earlier.timestamp_ns <= later.timestamp_ns
            for earlier, later in zip(before, after[can_id], strict=True)
        )


@pytest.fixture(scope="module", params=["car", "truck", "coarse"])
def profile(request, drive):
    frames = drive(6, 1, load_truck() if request.param == "truck" else load_car())
    return TrafficProfile(coarse_times(frames, 0) if request.param == "coarse" else frames)


@pytest.mark.parametrize("kind", sorted(ATTACK_KINDS.keys() - {"suspension"}))
def test_ground_truth_lists_every_changed_frame(profile, kind):
    attacked = apply_attacks(profile, [Attack(kind, 3, 1)])
    assert {(truth.kind, truth.episode) for truth in attacked.truth.values()} == {(kind, 1)}
    assert (len(attacked.frames) == len(profile.frames)) == (kind in MASQUERADE_KINDS)
    assert_only_delayed(profile.frames, attacked)
    assert all(
        earlier.timestamp_ns <= later.timestamp_ns for earlier, later in pairwise(attacked.frames)
    )
    assert all(2.9 < attacked.frames[index].timestamp_ns / SECOND < 4.3 for index in attacked.truth)


def test_flood_saturates_the_bus_and_delays_genuine_frames(drive):
    frames = drive()
    attacked = apply_attacks(frames, [Attack("flood", 3)])
    flood_frames = [frame for frame in attacked.frames if 3 <= frame.timestamp_ns / SECOND < 5]
    assert 0.95 < get_busy_time(flood_frames, 0) / (2 * SECOND) <= 1
    delays = [
        after.timestamp_ns - before.timestamp_ns
        for can_id, id_frames in group_by_id(restore_genuine_frames(attacked)).items()
        for before, after in zip(group_by_id(frames)[can_id], id_frames, strict=True)
    ]
    assert max(delays) > 2 * MILLISECOND


def test_suspension_removes_only_the_target_id(drive):
    frames = drive()
    removed = set(frames) - set(
        apply_attacks(frames, [Attack("suspension", 3, 2, SPEED_ID)]).frames
    )
    assert {frame.can_id for frame in removed} == {SPEED_ID}
    assert len(removed) == pytest.approx(100, abs=1)


@pytest.mark.parametrize("kind", ["plateau", "drift", "noisy-plateau", "masquerade"])
def test_masquerade_with_protections_passes_a_strict_receiver(drive, kind):
    attack = [Attack(kind, 3, 2, SPEED_ID)]
    assert find_rejections(load_car(), apply_attacks(drive(), attack).frames)
    attacked = apply_attacks(drive(), attack, protections=get_vehicle_protections(load_car()))
    assert find_rejections(load_car(), attacked.frames) == []
    last_index, truth = max(attacked.truth.items())
    error = abs(
        truth.field.read(attacked.frames[last_index].data)
        - truth.field.read(truth.original_payload)
    )
    assert error > 0.1 * truth.field.value_range


@pytest.mark.parametrize("kind", ["just-before", "just-after"])
def test_strict_receiver_accepts_the_forgery_with_the_next_counter_and_rejects_the_genuine_frame(
    drive, kind
):
    attacked = apply_attacks(
        drive(), [Attack(kind, 3, 2, SPEED_ID)], protections=get_vehicle_protections(load_car())
    )
    rejected = {rejection.frame_index for rejection in find_rejections(load_car(), attacked.frames)}
    assert len(rejected) == len(attacked.truth) > 90
    assert len(rejected & attacked.truth.keys()) < 10  # these lost arbitration


def test_attacker_cannot_forge_a_mac(drive):
    attack = Attack("plateau", 3, 2, load_car().get_message("LaneKeeping").can_id)
    attacked = apply_attacks(drive(), [attack], protections=get_vehicle_protections(load_car()))
    assert attacked.truth.keys() <= {
        rejection.frame_index for rejection in find_rejections(load_car(), attacked.frames)
    }


def test_selected_field_is_a_real_signal(drive):
    profile = TrafficProfile(drive(30))
    fields = [
        profile.select_field(load_car().get_message(name).can_id) for name in ("Speed", "Brake")
    ]
    assert [(field.byte_order, field.offset, field.size) for field in fields] == [
        ("big", 0, 2),
        ("little", 5, 2),
    ]


def test_wrong_side_attack_adds_a_channel(drive):
    attacked = apply_attacks(drive(), [Attack("wrong-side", 3)])
    assert {attacked.frames[index].channel_index for index in attacked.truth} == {1}
    assert attacked.get_channels(["can0"]) == ["can0", "can1"]
    assert attacked.get_channels(["a", "b"]) == ["a", "b"]


def test_overlapping_attacks_keep_separate_episodes(drive):
    attacked = apply_attacks(
        drive(), [Attack("garble", 4, 2, SPEED_ID), Attack("fuzz", 3), Attack("flam", 8)]
    )
    kinds = {truth.episode: truth.kind for truth in attacked.truth.values()}
    assert kinds == {1: "fuzz", 2: "garble", 3: "flam"}
    assert_only_delayed(drive(), attacked)


@pytest.mark.parametrize("jump", [-3600, 3600])
@pytest.mark.parametrize("start", [3.5, 6])
def test_attack_start_is_in_elapsed_time_across_clock_jumps(drive, jump, start):
    frames = time_jump(drive(), 4, jump)
    attacked = apply_attacks(frames, [Attack("spoof", start, 1, SPEED_ID)])
    assert min(attacked.truth) == pytest.approx(start * len(frames) / 10, rel=0.01)
    assert_only_delayed(frames, attacked)


@pytest.mark.parametrize(
    ("attack", "message"),
    [(Attack("flood", 11), "10.0 s long"), (Attack("spoof", 1, 2, 0x7AB), "7AB does not send")],
)
def test_impossible_attack_raises_a_user_error(drive, attack, message):
    with pytest.raises(UserError, match=message):
        apply_attacks(drive(), [attack])


ARBITRARY_FRAMES = st.builds(
    make_frame,
    st.integers(0, 3 * SECOND) | st.integers(0, 10**12),
    st.sampled_from([0, 0x100, EXTENDED_FLAG | 0x100, REMOTE_FLAG | 0x100, ERROR_FLAG | 4]),
    st.binary(max_size=12),
    st.just(0),
    st.integers(0, 1),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(ARBITRARY_FRAMES, min_size=1, max_size=12),
    st.sampled_from(list(ATTACK_KINDS)),
    st.floats(0, 1),
)
def test_arbitrary_log_is_attacked_or_rejected_without_losing_frames(frames, kind, start):
    try:
        attacked = apply_attacks(frames, [Attack(kind, start, 0.05)])
    except UserError:
        return
    before, after = (
        sorted(frame.data for frame in sequence)
        for sequence in (frames, restore_genuine_frames(attacked))
    )
    assert before == after or kind == "suspension"
