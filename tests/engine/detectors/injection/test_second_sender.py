"""A second sender on a learned ID, and single-sender behaviour that resembles one."""

from itertools import accumulate

import pytest
from support import builders
from support.builders import (
    ONSET,
    PERIOD,
    build_burst,
    build_message,
    build_protected_payload,
    build_stream,
    create_trusted_engine,
    evaluate_streams,
    get_timestamps,
)
from support.engine import merge_by_time, replace_fields
from support.two_senders import (
    CAN_ID,
    END,
    FORGED_PAYLOAD,
    GENUINE_PAYLOAD,
    PROTECTED_MODEL,
    UNPROTECTED_MODEL,
)

from gatewayd.engine.detectors.injection.detector import MAX_STARVATION_PERIODS
from gatewayd.engine.detectors.injection.flood import (
    BURST_FRAMES,
    EVENT_REPEAT_FRAMES,
    PERIODIC_REPEAT_FRAMES,
)
from gatewayd.engine.detectors.injection.gate import (
    GATE_HOLD_NS,
)
from gatewayd.engine.state.bus import ALARM_DURATION_NS, ALARM_ID_COUNT
from gatewayd.engine.verdict import FLOOD, OFF_SCHEDULE, PASS, RIVAL_PAYLOAD
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND, make_frame
from gatewayd.model.schema import Field

OFF_SCHEDULE_NS = ONSET + 3 * MILLISECOND
UNRELATED_PAYLOAD = b"\x70" * 8


def build_extra_frames(*timestamps, can_id=CAN_ID, data=FORGED_PAYLOAD):
    return [make_frame(time_ns, can_id, data) for time_ns in timestamps]


def build_injected_stream(data=FORGED_PAYLOAD, start=OFF_SCHEDULE_NS, end=END, period=PERIOD):
    return build_stream(CAN_ID, end, data, start, period)


def test_first_two_extra_frames_are_suspect_and_the_third_is_dropped():
    forged = build_extra_frames(
        OFF_SCHEDULE_NS, OFF_SCHEDULE_NS + 10 * PERIOD, OFF_SCHEDULE_NS + 20 * PERIOD
    )
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, END), forged)
    assert run.stopped_frames == forged[2:]
    assert [finding.frame for finding in run.filter_by_reason(OFF_SCHEDULE)] == forged
    assert (
        run.stopped[0].explanation == "came 3.00 ms after the last genuine frame; due at 10.00 ms"
    )


@pytest.mark.parametrize(
    ("gaps", "dropped"),
    [
        ([SECOND, GATE_HOLD_NS - PERIOD, GATE_HOLD_NS - PERIOD], True),
        ([SECOND, GATE_HOLD_NS + PERIOD, SECOND], False),
        ([SECOND, SECOND, GATE_HOLD_NS + PERIOD], False),
    ],
)
def test_isolated_frame_is_dropped_after_three_recent_equal_ones(gaps, dropped):
    forged = build_extra_frames(*accumulate(gaps, initial=OFF_SCHEDULE_NS), data=UNRELATED_PAYLOAD)
    genuine = build_stream(CAN_ID, forged[-1].timestamp_ns + PERIOD)
    run = evaluate_streams(UNPROTECTED_MODEL, genuine, forged)
    assert run.stopped_frames == forged[3:] * dropped


@pytest.mark.parametrize(
    ("other_id_count", "delay_ns", "dropped"),
    [
        (ALARM_ID_COUNT - 1, 5 * PERIOD, False),
        (ALARM_ID_COUNT, ALARM_DURATION_NS - PERIOD, True),
        (ALARM_ID_COUNT, ALARM_DURATION_NS + PERIOD, False),
    ],
)
def test_injection_on_several_ids_opens_the_gate_for_all_ids(other_id_count, delay_ns, dropped):
    ids = range(CAN_ID, CAN_ID + 1 + other_id_count)
    other_injections = [
        build_extra_frames(OFF_SCHEDULE_NS - PERIOD, OFF_SCHEDULE_NS, can_id=can_id)
        for can_id in ids[1:]
    ]
    forged = build_extra_frames(OFF_SCHEDULE_NS + delay_ns)
    genuine = [build_stream(can_id, OFF_SCHEDULE_NS + delay_ns + PERIOD) for can_id in ids]
    run = evaluate_streams(
        builders.build_model(*map(build_message, ids)), *genuine, *other_injections, forged
    )
    assert (forged[0] in run.stopped_frames) == dropped


@pytest.mark.parametrize(("level", "passed_count"), [("enforce", 1), ("report", 2), ("off", 2)])
def test_second_stream_is_dropped_at_every_level(level, passed_count):
    model = builders.build_model(build_message(CAN_ID, levels={"rivals": level}))
    forged = build_injected_stream()
    run = evaluate_streams(model, build_stream(CAN_ID, END), forged)
    assert run.stopped_frames == forged[passed_count:]


def test_flood_is_dropped_at_report_level_once_it_starves_the_bus():
    model = builders.build_model(build_message(CAN_ID, levels={"flood": "report"}))
    copies = build_burst(CAN_ID, [GENUINE_PAYLOAD] * 400)
    run = evaluate_streams(model, build_stream(CAN_ID, END), copies)
    assert copies.index(run.stopped_frames[0]) > BURST_FRAMES
    assert len(run.filter_by_reason(FLOOD)) > 300


def test_ecu_may_send_changes_immediately_as_well_as_on_schedule():
    def build_switch_payload(time_ns):
        return (
            FORGED_PAYLOAD
            if (time_ns - OFF_SCHEDULE_NS) // (7 * PERIOD) % 2 == 0 and time_ns >= OFF_SCHEDULE_NS
            else GENUINE_PAYLOAD
        )

    run = evaluate_streams(
        UNPROTECTED_MODEL,
        build_stream(CAN_ID, END, build_switch_payload),
        build_injected_stream(build_switch_payload, period=7 * PERIOD),
    )
    assert run.stopped == []


def test_ecu_may_repeat_its_payload_off_schedule():
    run = evaluate_streams(
        UNPROTECTED_MODEL, build_stream(CAN_ID, END), build_injected_stream(GENUINE_PAYLOAD)
    )
    assert run.stopped == []


@pytest.mark.parametrize("period", [PERIOD // 2, 3 * PERIOD])
def test_ecu_may_change_its_period(period):
    def build_ramp_payload(time_ns):
        return bytes([time_ns // PERIOD % 256]) + bytes(7)

    run = evaluate_streams(
        UNPROTECTED_MODEL,
        build_stream(CAN_ID, ONSET, build_ramp_payload),
        build_injected_stream(build_ramp_payload, ONSET, period=period),
    )
    assert run.stopped == []


@pytest.mark.parametrize("can_id", [CAN_ID, EXTENDED_FLAG | CAN_ID])
@pytest.mark.parametrize("byte_index", [0, 2])
def test_forged_flag_is_detected_when_it_persists(can_id, byte_index):
    def build_payload(time_ns, flag=0):
        return bytes([0] * byte_index + [flag, time_ns // PERIOD % 256]).ljust(8, b"\0")

    forged = build_stream(can_id, END, lambda time_ns: build_payload(time_ns, 1), OFF_SCHEDULE_NS)
    model = builders.build_model(build_message(can_id))
    run = evaluate_streams(model, build_stream(can_id, END, build_payload), forged)
    assert run.stopped_frames == forged[7:]


@pytest.mark.parametrize("offset_ns", [PERIOD // 2, PERIOD // 3])
def test_second_stream_that_imitates_a_faster_clock_is_detected_later(offset_ns):
    forged = build_injected_stream(start=ONSET + offset_ns)
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, END), forged)
    assert run.stopped_frames == forged[7:]


def test_forged_frame_on_schedule_is_detected_by_its_payload():
    forged = build_injected_stream(b"\x70" * 8, ONSET - MILLISECOND // 10)
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, END), forged)
    assert run.stopped_frames[-40:] == forged[-40:]
    assert run.stopped[-1].reason is RIVAL_PAYLOAD
    assert run.stopped[-1].explanation.startswith(
        "two senders; this payload has 128 bits of surprisal"
    )


def test_injected_stream_passes_soon_after_the_genuine_sender_stops():
    """Otherwise a wrong association would block the ID indefinitely."""
    run = evaluate_streams(
        UNPROTECTED_MODEL, build_stream(CAN_ID, END), build_injected_stream(end=END + SECOND)
    )
    stopped = run.stopped
    assert (
        END - PERIOD <= get_timestamps(stopped)[-1] <= END + (MAX_STARVATION_PERIODS + 1) * PERIOD
    )


def test_sender_restarting_on_another_phase_after_an_attack_is_not_blocked():
    restarted = build_stream(CAN_ID, END + SECOND, b"\x20" * 8, END + 3 * MILLISECOND)
    run = evaluate_streams(
        UNPROTECTED_MODEL, build_stream(CAN_ID, END), build_injected_stream(), restarted
    )
    stopped = run.stopped_frames
    assert len([frame for frame in stopped if frame in restarted]) <= MAX_STARVATION_PERIODS


@pytest.mark.parametrize("learned", [0.0, 10.0])
def test_learned_id_may_burst_twice_as_long_as_in_training(learned):
    model = builders.build_model(build_message(CAN_ID, max_burst=learned))
    forged = build_burst(CAN_ID, [FORGED_PAYLOAD] * 40, ONSET + 1, 0)
    run = evaluate_streams(model, build_stream(CAN_ID, END), forged)
    assert run.stopped_frames == forged[int(PERIODIC_REPEAT_FRAMES + 2 * learned) + 1 :]


def test_event_driven_id_has_a_higher_burst_limit():
    model = builders.build_model(build_message(CAN_ID, periodic=False))
    filler = build_stream(0x555, END, period=PERIOD // 3)
    events = build_stream(CAN_ID, ONSET, period=SECOND // 3)
    run = evaluate_streams(
        model, filler, events, build_burst(CAN_ID, [FORGED_PAYLOAD] * int(EVENT_REPEAT_FRAMES))
    )
    assert run.stopped == []
    run = evaluate_streams(model, filler, events, build_burst(CAN_ID, [FORGED_PAYLOAD] * 200))
    assert len(run.stopped) > 180


def test_event_driven_id_may_send_any_payload_at_any_time():
    model = builders.build_model(build_message(CAN_ID, periodic=False))
    timestamps = [ONSET + index * index * 7 * MILLISECOND for index in range(30)]
    assert (
        evaluate_streams(
            model,
            [
                make_frame(time_ns, CAN_ID, bytes([time_ns % 251]) + bytes(7))
                for time_ns in timestamps
            ],
        ).stopped
        == []
    )


def test_frames_delayed_by_a_stall_pass_and_forged_frames_among_them_are_dropped():
    def genuine(time_ns):
        return build_protected_payload(b"", time_ns)

    resumed = ONSET + 20 * PERIOD
    late = [
        replace_fields(
            frame,
            timestamp_ns=max(frame.timestamp_ns, resumed + (frame.timestamp_ns - ONSET) // 20),
        )
        if frame.timestamp_ns >= ONSET
        else frame
        for frame in build_stream(CAN_ID, END, genuine)
    ]
    assert evaluate_streams(PROTECTED_MODEL, late).stopped == []
    delayed = [frame for frame in late if resumed <= frame.timestamp_ns < resumed + PERIOD]
    forged = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns + 1000).with_data(
            build_protected_payload(FORGED_PAYLOAD[:6], 0)
        )
        for frame in delayed
    ]
    run = evaluate_streams(PROTECTED_MODEL, merge_by_time(late, forged))
    assert sum(frame in forged for frame in run.stopped_frames) >= len(forged) - 5
    assert all(
        finding.action == PASS
        for finding in run.findings.values()
        if finding.frame.timestamp_ns > resumed + 5 * PERIOD
    )


def test_counter_skipping_lost_frames_is_not_anomalous():
    def build_lossy_payload(time_ns):
        return None if time_ns // PERIOD % 10 in (3, 4) else build_protected_payload(b"", time_ns)

    engine = create_trusted_engine(PROTECTED_MODEL)
    assert (
        max(
            engine.evaluate_frame(frame).score
            for frame in build_stream(CAN_ID, END, build_lossy_payload)
        )
        < 0.2
    )


def test_second_sender_on_a_multiplexed_id_is_detected_per_page():
    def make_page_source(offset):
        return lambda time_ns: (
            bytes([page := time_ns // PERIOD % 3, 0x30 * page + offset, offset]) + bytes(5)
        )

    model = builders.build_model(build_message(CAN_ID, 3, selector=Field(0, 0, 2)))
    forged = build_injected_stream(make_page_source(0x70))
    run = evaluate_streams(model, build_stream(CAN_ID, END, make_page_source(0)), forged)
    assert run.stopped_frames[-40:] == forged[-40:]


def test_trailing_attacker_cannot_capture_the_schedule():
    """The attacker starts within the genuine sender's jitter and then shifts its phase."""
    forged = build_injected_stream(
        start=ONSET + MILLISECOND // 4, end=2 * END, period=PERIOD + 10_000
    )
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, 2 * END), forged)
    assert run.stopped_frames == forged[1:]


def test_slightly_anomalous_genuine_frame_passes_with_the_gate_open():
    late = ONSET + 40 * PERIOD
    genuine = [
        replace_fields(frame, timestamp_ns=late - 4 * MILLISECOND, head=1)
        if frame.timestamp_ns == late
        else frame
        for frame in build_stream(CAN_ID, END)
    ]
    run = evaluate_streams(
        UNPROTECTED_MODEL, genuine, build_injected_stream(end=ONSET + 5 * PERIOD)
    )
    stopped = run.stopped_frames
    assert stopped
    assert not set(stopped) & set(genuine)
