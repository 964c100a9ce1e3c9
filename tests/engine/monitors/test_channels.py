"""Channel mapping, model mismatch, and IDs that appear on the wrong channel."""

import pytest
from support import builders
from support.builders import ONSET, PERIOD, build_burst, build_message, build_stream, get_timestamps
from support.engine import evaluate_frames, merge_by_time, replace_fields
from support.vehicles import HELD_OUT_SEED, apply_attack

from gatewayd.engine.detectors.wrong_channel import CHANNEL_MOVE_IDLE_NS, MAX_FORWARDING_DELAY_NS
from gatewayd.engine.monitors.channel import MIN_MATCHING_PER_FOREIGN_ID, MISMATCH_TIMEOUT_NS
from gatewayd.engine.verdict import FLOOD, WRONG_SIDE
from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.sim.vehicle import load_truck

FRONT_IDS, REAR_IDS = range(0x100, 0x104), range(0x200, 0x204)
ONE_BUS = builders.build_model(*map(build_message, FRONT_IDS))
TWO_BUSES = builders.build_model(
    *map(build_message, FRONT_IDS),
    *(build_message(can_id, channel=1) for can_id in REAR_IDS),
    channels=["front", "rear"],
)
FORGED_PAYLOAD = b"\x77" * 8
END = 2 * SECOND


def build_traffic(ids, channel_index=0, end=END, **options):
    return merge_by_time(
        *(build_stream(can_id, end, channel_index=channel_index, **options) for can_id in ids)
    )


def build_injected_stream(can_id, channel_index=0, start=ONSET, end=END):
    """Return a second sender's frames, which only a learned check detects."""
    return build_stream(
        can_id, end, FORGED_PAYLOAD, start + MILLISECOND, channel_index=channel_index
    )


@pytest.mark.parametrize(
    ("channels", "front", "mapping"),
    [
        (["rear", "front"], 1, ["rear is the model's rear", "front is the model's front"]),
        (["can0", "can1"], 0, ["can0 is the model's front", "can1 is the model's rear"]),
        (["can7", "front"], 1, ["can7 is the model's rear", "front is the model's front"]),
    ],
)
def test_channels_map_by_name_or_else_by_order(channels, front, mapping):
    forged = build_injected_stream(FRONT_IDS[0], front)
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(build_traffic(FRONT_IDS, front), build_traffic(REAR_IDS, 1 - front), forged),
        channels,
    )
    assert run.notices == mapping
    assert run.stopped_frames == forged[1:]


def test_extra_channel_is_reported_as_not_in_the_model():
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(
            build_traffic(FRONT_IDS), build_traffic(REAR_IDS, 1), build_traffic([0x300], 2)
        ),
        ["front", "rear"],
    )
    assert run.notices[-1] == "side 2 is not in the model"
    assert run.stopped == []


def test_swapped_ports_are_reported_and_only_floods_are_stopped():
    end = MISMATCH_TIMEOUT_NS + SECOND
    flood = build_burst(REAR_IDS[1], [FORGED_PAYLOAD] * 200)
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(
            build_traffic(REAR_IDS, 0, end),
            build_traffic(FRONT_IDS, 1, end),
            build_injected_stream(REAR_IDS[0]),
            flood,
        ),
    )
    assert "can0 does not match the model (it carries the IDs of rear: swapped" in run.notices[2]
    assert "can1 does not match the model (it carries the IDs of front: swapped" in run.notices[3]
    assert {(finding.frame.can_id, finding.reason) for finding in run.stopped} == {
        (REAR_IDS[1], FLOOD)
    }


def test_another_vehicle_passes_and_the_mismatch_is_reported_once(model, drive):
    run = evaluate_frames(model, drive(5, HELD_OUT_SEED, load_truck()))
    assert (run.stopped, run.suspensions) == ([], [])
    [notice] = run.notices
    assert notice.startswith("can0 does not match the model (another vehicle")


def test_flood_is_stopped_on_a_mismatched_vehicle(model, drive):
    attacked = apply_attack(drive(2, HELD_OUT_SEED, load_truck()), "flood", seconds=0.2)
    tally = evaluate_frames(model, attacked.frames).compute_tally(attacked.truth)
    assert (tally.stopped_ratio > 0.98, tally.harmed) == (True, 0)


@pytest.mark.parametrize("overrides", [{"data": bytes(4)}, {"period": 5 * PERIOD}], ids=str)
def test_known_ids_with_other_lengths_or_periods_do_not_match(overrides):
    run = evaluate_frames(
        ONE_BUS,
        merge_by_time(build_traffic(FRONT_IDS, **overrides), build_injected_stream(FRONT_IDS[0])),
    )
    assert run.stopped == []


@pytest.mark.parametrize(
    ("sending", "foreign", "matches"),
    [
        (2, 0, False),
        (3, 0, True),
        (MIN_MATCHING_PER_FOREIGN_ID, 1, True),
        (MIN_MATCHING_PER_FOREIGN_ID, 2, False),
        (8, 12, False),
        (9, 12, True),  # an attacker cannot disable the checks by adding IDs
    ],
)
def test_match_requires_enough_fitting_ids_relative_to_unknown_ids(sending, foreign, matches):
    ids, period_ns = range(0x100, 0x10A), 5 * PERIOD
    model = builders.build_model(*(build_message(can_id, period=period_ns) for can_id in ids))
    traffic = build_traffic([*ids[:sending], *range(0x400, 0x400 + foreign)], period=period_ns)
    forged = build_stream(ids[0], END, FORGED_PAYLOAD, ONSET + MILLISECOND, period_ns)
    assert bool(evaluate_frames(model, merge_by_time(traffic, forged)).stopped) == matches


def test_checks_are_enabled_when_the_traffic_starts_to_match():
    wake = MISMATCH_TIMEOUT_NS + SECOND
    matching = build_traffic(FRONT_IDS, end=wake + END, start=wake)
    forged = build_injected_stream(FRONT_IDS[0], 0, wake + ONSET, wake + END)
    run = evaluate_frames(
        ONE_BUS, merge_by_time(build_traffic(range(0x400, 0x403), end=wake), matching, forged)
    )
    assert run.notices[1:] == ["can0 matches the model now: its checks are on"]
    assert run.stopped_frames == forged[1:]


def test_checks_stay_enabled_after_a_match():
    end = MISMATCH_TIMEOUT_NS + END
    foreign = build_traffic(range(0x400, 0x404), 0, end, start=SECOND)
    forged = build_injected_stream(FRONT_IDS[0], 0, end - SECOND, end)
    run = evaluate_frames(
        ONE_BUS,
        merge_by_time(
            build_traffic(FRONT_IDS, end=SECOND),
            build_traffic(FRONT_IDS[:1], 0, end, start=SECOND),
            foreign,
            forged,
        ),
    )
    assert (run.stopped_frames, run.notices) == (forged[1:], [])


def test_empty_model_reports_no_mismatch():
    run = evaluate_frames(
        builders.build_model(channels=[]), build_traffic([0x400], end=MISMATCH_TIMEOUT_NS + SECOND)
    )
    assert run.notices == []


@pytest.mark.parametrize("model", [ONE_BUS, TWO_BUSES], ids=["one bus", "two buses"])
def test_id_on_the_wrong_channel_is_dropped_from_its_first_frame(model):
    forged = build_injected_stream(FRONT_IDS[0], channel_index=1)
    run = evaluate_frames(model, merge_by_time(build_traffic(FRONT_IDS), forged))
    assert run.stopped_frames == forged
    assert run.stopped == run.filter_by_reason(WRONG_SIDE)


def test_learned_channel_of_an_id_holds_while_its_ecu_is_silent():
    forged = build_injected_stream(FRONT_IDS[0], channel_index=1)
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(
            build_traffic(FRONT_IDS[1:]), build_traffic(FRONT_IDS[:1], end=SECOND // 3), forged
        ),
    )
    assert run.stopped_frames == forged


def test_attacker_sending_first_does_not_take_an_id_from_its_learned_channel():
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(
            build_injected_stream(FRONT_IDS[0], 1, start=0), build_traffic(FRONT_IDS, start=PERIOD)
        ),
    )
    assert {frame.channel_index for frame in run.stopped_frames} == {1}
    assert get_timestamps(run.stopped)[0] < SECOND // 2


@pytest.mark.parametrize(
    ("pause", "moves"),
    [(CHANNEL_MOVE_IDLE_NS + 4 * PERIOD, False), (CHANNEL_MOVE_IDLE_NS + 5 * PERIOD, True)],
)
def test_id_may_move_to_another_channel_after_a_silence(pause, moves):
    moved = build_stream(
        FRONT_IDS[0], SECOND + pause + PERIOD, FORGED_PAYLOAD, SECOND + pause, channel_index=1
    )
    run = evaluate_frames(
        ONE_BUS,
        merge_by_time(
            build_traffic(FRONT_IDS[:1], end=SECOND + 1),
            build_traffic(FRONT_IDS[1:], end=3 * SECOND),
            moved,
        ),
    )
    assert run.stopped_frames == ([] if moves else moved)


def test_single_channel_model_serves_both_channels_and_detects_injection_across_them():
    model = builders.build_model(*map(build_message, [*FRONT_IDS, *REAR_IDS]))
    forged = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns + 3 * MILLISECOND)
        for frame in build_injected_stream(FRONT_IDS[0], channel_index=1)
    ]
    run = evaluate_frames(
        model, merge_by_time(build_traffic(FRONT_IDS), build_traffic(REAR_IDS, 1), forged)
    )
    assert run.stopped_frames == forged
    assert run.filter_by_reason(WRONG_SIDE) == []


def test_matching_channel_wins_an_id_over_a_mismatched_channel():
    forged = build_injected_stream(FRONT_IDS[0], channel_index=1, start=0)
    run = evaluate_frames(ONE_BUS, merge_by_time(forged, build_traffic(FRONT_IDS, start=PERIOD)))
    assert {frame.channel_index for frame in run.stopped_frames} == {1}
    assert run.stopped_frames[-100:] == forged[-100:]


def test_two_channels_may_have_different_messages_with_the_same_id():
    same_id_message = build_message(FRONT_IDS[0], channel=1, lengths=[2], max_length=2)
    model = builders.build_model(*TWO_BUSES.messages, same_id_message, channels=TWO_BUSES.channels)
    genuine = merge_by_time(
        build_traffic(FRONT_IDS),
        build_traffic(REAR_IDS, 1),
        build_traffic(FRONT_IDS[:1], 1, data=b"ab"),
    )
    forged = build_injected_stream(FRONT_IDS[0])
    assert evaluate_frames(model, genuine).findings == {}
    assert evaluate_frames(model, merge_by_time(genuine, forged)).stopped_frames == forged[1:]


@pytest.mark.parametrize("delay", [MILLISECOND // 5, 15 * MILLISECOND])
def test_forwarded_copies_in_a_two_channel_log_pass(model, drive, delay):
    frames = drive(2, HELD_OUT_SEED)
    copies = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns + delay, channel_index=1)
        for frame in frames
    ]
    assert evaluate_frames(model, merge_by_time(frames, copies)).stopped == []


@pytest.mark.parametrize("late", [False, True])
def test_copy_after_the_forwarding_delay_is_dropped(late):
    delay = MAX_FORWARDING_DELAY_NS + (1 if late else -1) * MILLISECOND
    copy = build_stream(FRONT_IDS[0], SECOND + delay + 1, start=SECOND + delay, channel_index=1)
    run = evaluate_frames(
        ONE_BUS,
        merge_by_time(
            build_traffic(FRONT_IDS[:1], end=SECOND + 1), build_traffic(FRONT_IDS[1:]), copy
        ),
    )
    assert run.stopped_frames == copy * late


def test_flood_of_copies_from_the_other_channel_is_stopped():
    flood = [
        replace_fields(frame, channel_index=1)
        for frame in build_burst(FRONT_IDS[0], [bytes(8)] * 400)
    ]
    run = evaluate_frames(ONE_BUS, merge_by_time(build_traffic(FRONT_IDS), flood))
    stopped = run.stopped_frames
    assert stopped == flood[-len(stopped) :]
    assert len(stopped) > 300


def test_id_returns_to_its_learned_channel_although_another_matching_channel_sent_it_first():
    forged = build_injected_stream(FRONT_IDS[0], channel_index=1, start=0, end=SECOND)
    run = evaluate_frames(
        TWO_BUSES,
        merge_by_time(
            build_traffic(REAR_IDS, 1, SECOND),
            forged,
            build_traffic(FRONT_IDS, 0, SECOND, start=SECOND // 2),
        ),
    )
    assert {finding.frame.channel_index for finding in run.filter_by_reason(WRONG_SIDE)} == {1}


def test_flood_is_stopped_before_either_channel_owns_the_id():
    flood = [
        replace_fields(frame, channel_index=1)
        for frame in build_burst(FRONT_IDS[0], [FORGED_PAYLOAD] * 100, 2 * PERIOD)
    ]
    run = evaluate_frames(ONE_BUS, merge_by_time(build_traffic(FRONT_IDS, end=5 * PERIOD), flood))
    assert [finding.frame for finding in run.filter_by_reason(FLOOD)][-30:] == flood[-30:]
