"""An ECU that stops sending while the rest of the bus stays active."""

import pytest
from support import builders
from support.builders import ONSET, PERIOD, build_message, build_stream, create_trusted_engine
from support.engine import evaluate_frames, merge_by_time, run_engine

from gatewayd.engine.detectors import suspension as thresholds
from gatewayd.engine.verdict import PASS, SILENCE, SUSPECT
from gatewayd.frames.frame import SECOND

CAN_ID = 0x100


def create_silenced_engine(
    silence_ns,
    silent_count=1,
    active_count=thresholds.MIN_ACTIVE_PER_OVERDUE_ID,
    period=PERIOD,
    frame_count=20,
    learned_count=1000,
    **fields,
):
    """Return an engine and the time at which `silent_count` IDs have been absent `silence_ns`."""
    others = range(CAN_ID + silent_count, CAN_ID + silent_count + active_count)
    silent_messages = [
        build_message(CAN_ID + index, period=period, frame_count=learned_count, **fields)
        for index in range(silent_count)
    ]
    engine = create_trusted_engine(
        builders.build_model(
            *silent_messages,
            *(build_message(index, period=10 * PERIOD, frame_count=100) for index in others),
        )
    )
    last = ONSET + frame_count * period
    now_ns = round(last + silence_ns)
    streams = [
        build_stream(message.can_id, last + 1, start=ONSET + period, period=period)
        for message in silent_messages
    ]
    for frame in merge_by_time(
        *streams, *(build_stream(index, now_ns, period=10 * PERIOD) for index in others)
    ):
        engine.evaluate_frame(frame)
    return engine, now_ns


def get_reported_ids(*arguments, **options):
    engine, now_ns = create_silenced_engine(*arguments, **options)
    return [frame.can_id for frame, _ in engine.tick(now_ns)]


def test_suspension_is_suspect_and_states_its_duration():
    engine, now_ns = create_silenced_engine(SECOND)
    [(frame, verdict)] = engine.tick(now_ns)
    assert (frame.can_id, verdict.level, verdict.action, verdict.reason) == (
        CAN_ID,
        SUSPECT,
        PASS,
        SILENCE,
    )
    assert verdict.format_explanation() == "silent for 1000 ms; its period is 10 ms"


@pytest.mark.parametrize(
    ("limit", "fields"),
    [
        (thresholds.MIN_SUSPENSION_NS, {}),
        (thresholds.SUSPENSION_PERIODS * SECOND // 2, {"period": SECOND // 2}),
        (2 * SECOND, {"max_gap": SECOND}),
    ],
)
def test_silence_must_exceed_the_longest_learned_gap(limit, fields):
    assert get_reported_ids(limit, **fields) == []
    assert get_reported_ids(limit + 1, **fields) == [CAN_ID]


def test_suspension_is_no_longer_reported_after_its_time_limit():
    assert get_reported_ids(thresholds.MAX_REPORT_DURATION_NS) == [CAN_ID]
    assert get_reported_ids(thresholds.MAX_REPORT_DURATION_NS + 1) == []


def test_rare_or_event_driven_id_is_not_reported():
    assert get_reported_ids(SECOND, frame_count=thresholds.MIN_OBSERVED_FRAMES) == [CAN_ID]
    assert get_reported_ids(SECOND, frame_count=thresholds.MIN_OBSERVED_FRAMES - 1) == []
    assert get_reported_ids(SECOND, periodic=False) == []


def test_id_that_was_absent_for_part_of_the_learning_time_is_not_reported():
    assert get_reported_ids(SECOND, learned_count=900) == [CAN_ID]
    assert get_reported_ids(SECOND, learned_count=890) == []


def test_many_silent_ids_are_treated_as_ignition_off():
    assert get_reported_ids(SECOND, 2, 2 * thresholds.MIN_ACTIVE_PER_OVERDUE_ID) == [
        CAN_ID,
        CAN_ID + 1,
    ]
    assert get_reported_ids(SECOND, 2, 2 * thresholds.MIN_ACTIVE_PER_OVERDUE_ID - 1) == []


def test_no_suspension_is_reported_after_the_bus_wakes():
    engine, now_ns = create_silenced_engine(SECOND)
    wake_ns = now_ns + thresholds.MIN_SUSPENSION_NS // 2 + PERIOD
    assert engine.tick(wake_ns) == []
    others = (build_stream(CAN_ID + index, wake_ns + SECOND, start=wake_ns) for index in (1, 2))
    assert run_engine(engine, merge_by_time(*others)).suspensions == []


def test_frames_lost_by_the_gateway_raise_no_suspension():
    engine, now_ns = create_silenced_engine(SECOND)
    engine.report_frame_loss(now_ns)
    assert engine.tick(now_ns) == []


def test_mismatched_channel_raises_no_suspension():
    ids = range(CAN_ID, CAN_ID + 4)
    streams = (
        build_stream(can_id, SECOND if can_id == CAN_ID else 2 * SECOND, b"ab") for can_id in ids
    )
    run = evaluate_frames(builders.build_model(*map(build_message, ids)), merge_by_time(*streams))
    assert run.suspensions == []


def test_id_with_long_pauses_in_training_is_not_reported():
    for period, pause in ((PERIOD, thresholds.MAX_LEARNED_GAP_NS), (SECOND // 2, 5 * SECOND)):
        assert get_reported_ids(3 * pause, period=period, max_gap=pause - 1) == [CAN_ID]
        assert get_reported_ids(3 * pause, period=period, max_gap=pause) == []


@pytest.mark.parametrize("excess", [0, 1])
def test_bus_is_asleep_after_half_the_minimum_silence_without_frames(excess):
    ids = range(CAN_ID, CAN_ID + 3)
    engine = create_trusted_engine(builders.build_model(*map(build_message, ids)))
    run_engine(engine, merge_by_time(*(build_stream(can_id, ONSET + 1) for can_id in ids)))
    wake_ns = ONSET + thresholds.MIN_SUSPENSION_NS // 2 + excess
    assert engine.tick(wake_ns) == []
    others = (build_stream(can_id, wake_ns + SECOND, start=wake_ns) for can_id in ids[1:])
    assert bool(run_engine(engine, merge_by_time(*others)).suspensions) != excess
