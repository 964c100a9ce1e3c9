"""When a channel's traffic is accepted as matching the model, and the notice when it is not."""

import pytest
from support import builders
from support.builders import PERIOD, build_message, build_stream
from support.engine import merge_by_time

from gatewayd.engine.engine import Engine, build_engine_in_steps
from gatewayd.engine.monitors.channel import (
    MATCH_WINDOW_PERIODS,
    MIN_MATCH_WINDOW_NS,
    MISMATCH_TIMEOUT_NS,
)
from gatewayd.engine.monitors.table import MONITORS_PER_BUILD_STEP
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame

FRONT_ID, REAR_ID, UNKNOWN_ID = 0x100, 0x200, 0x400
SLOW_PERIOD_NS = MIN_MATCH_WINDOW_NS // MATCH_WINDOW_PERIODS


def build_two_channel_model(front, rear=()):
    """`front` and `rear` list the periods of each channel's IDs."""
    messages = [
        build_message(FRONT_ID + index, period=period) for index, period in enumerate(front)
    ]
    messages += [
        build_message(REAR_ID + index, period=period, channel=1)
        for index, period in enumerate(rear)
    ]
    return builders.build_model(*messages, channels=["front", "rear"] if rear else ["front"])


def build_traffic(ids, end=SECOND, period=SLOW_PERIOD_NS):
    return merge_by_time(*(build_stream(can_id, end, period=period) for can_id in ids))


def matches_model(model, frames):
    """Probe with a frame of invalid length, which is scored only if the model is applied."""
    engine = Engine(model, ["front"])
    for frame in frames:
        engine.evaluate_frame(frame)
    return engine.evaluate_frame(make_frame(frames[-1].timestamp_ns, FRONT_ID, b"")).score > 0


def test_single_id_model_matches_after_one_window():
    model = build_two_channel_model([SLOW_PERIOD_NS])
    assert not matches_model(model, build_traffic([FRONT_ID], MIN_MATCH_WINDOW_NS))
    assert matches_model(model, build_traffic([FRONT_ID], MIN_MATCH_WINDOW_NS + 1))


@pytest.mark.parametrize("frames", [1, 2])
def test_id_must_appear_twice_in_a_window(frames):
    front = build_traffic([FRONT_ID], frames * SLOW_PERIOD_NS)
    clock = make_frame(MIN_MATCH_WINDOW_NS, UNKNOWN_ID, b"")
    assert matches_model(build_two_channel_model([SLOW_PERIOD_NS]), [*front, clock]) == (
        frames == 2
    )


def test_window_covers_the_fastest_quarter_of_the_ids():
    periods = [SLOW_PERIOD_NS * index for index in range(1, 21)]
    model, window_ns = build_two_channel_model(periods), MATCH_WINDOW_PERIODS * periods[5]
    frames = merge_by_time(
        *(
            build_traffic([FRONT_ID + index], window_ns + 1, period)
            for index, period in enumerate(periods)
        )
    )
    assert matches_model(model, frames)
    assert not matches_model(model, [frame for frame in frames if frame.timestamp_ns < window_ns])


@pytest.mark.parametrize("excess", [0, 1])
def test_absent_id_is_ignored_only_if_over_a_tenth_too_slow_for_the_window(excess):
    model = build_two_channel_model(
        [SLOW_PERIOD_NS, SLOW_PERIOD_NS, SLOW_PERIOD_NS * 11 // 10 + excess]
    )
    assert matches_model(model, build_traffic([FRONT_ID, FRONT_ID + 1])) == excess


@pytest.mark.parametrize("rear", [2, 3])
def test_most_known_ids_must_belong_to_the_channel(rear):
    frames = build_traffic([*range(FRONT_ID, FRONT_ID + 3), *range(REAR_ID, REAR_ID + rear)])
    assert matches_model(
        build_two_channel_model([SLOW_PERIOD_NS] * 3, [SLOW_PERIOD_NS] * 3), frames
    ) == (rear < 3)


def collect_mismatch_notices(model, frames):
    engine = Engine(model, ["front"])
    for frame in frames:
        engine.evaluate_frame(frame)
    return [notice for notice in engine.notices if "does not match" in notice]


@pytest.mark.parametrize(
    ("period", "timeout_ns"), [(SLOW_PERIOD_NS, MISMATCH_TIMEOUT_NS), (SECOND, 9 * SECOND)]
)
def test_mismatch_is_reported_after_the_timeout_and_at_least_three_windows(period, timeout_ns):
    assert not collect_mismatch_notices(
        build_two_channel_model([period]), build_traffic([UNKNOWN_ID], timeout_ns)
    )
    assert collect_mismatch_notices(
        build_two_channel_model([period]), build_traffic([UNKNOWN_ID], timeout_ns + MILLISECOND)
    )


@pytest.mark.parametrize(
    ("front", "rear", "swapped"), [(0, 1, True), (1, 2, True), (1, 1, False), (2, 2, False)]
)
def test_swapped_ports_are_suggested_if_most_known_ids_belong_to_another_channel(
    front, rear, swapped
):
    frames = build_traffic(
        [*range(FRONT_ID, FRONT_ID + front), *range(REAR_ID, REAR_ID + rear)],
        2 * MISMATCH_TIMEOUT_NS,
    )
    [notice] = collect_mismatch_notices(
        build_two_channel_model([SLOW_PERIOD_NS] * 3, [SLOW_PERIOD_NS] * 3), frames
    )
    assert ("IDs of rear: swapped ports?" in notice) == swapped


def test_engine_construction_yields_to_other_threads_periodically():
    model = build_two_channel_model([PERIOD] * (2 * MONITORS_PER_BUILD_STEP + 1))
    steps = build_engine_in_steps(model, ["front"])
    for _ in range(3):
        next(steps)
    with pytest.raises(StopIteration) as stop:
        next(steps)
    assert len(stop.value.value.monitors) == len(model.messages)


@pytest.mark.parametrize(
    ("known_count", "foreign_count", "is_mismatch"),
    [
        (1, 0, False),
        (1, 2, False),
        (4, 4, False),
        (20, 0, False),
        (20, 5, False),
        (0, 3, True),
        (4, 5, True),
        (20, 6, True),
    ],
)
def test_mismatch_needs_foreign_ids_and_not_only_missing_ones(
    known_count, foreign_count, is_mismatch
):
    """The known IDs are too slow to match, as on a parked vehicle or with a lossy logger."""
    ids = [*range(FRONT_ID, FRONT_ID + known_count), *range(UNKNOWN_ID, UNKNOWN_ID + foreign_count)]
    frames = build_traffic(ids, 2 * MISMATCH_TIMEOUT_NS)
    model = build_two_channel_model([PERIOD] * 30)
    assert bool(collect_mismatch_notices(model, frames)) == is_mismatch
