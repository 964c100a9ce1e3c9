"""Tracking the genuine sender's schedule, and delivering its frames during a flood of copies."""

from itertools import pairwise
from random import Random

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
)
from support.engine import replace_fields, run_engine
from support.reference_signals import build_signal
from support.two_senders import (
    CAN_ID,
    END,
    FORGED_PAYLOAD,
    GENUINE_PAYLOAD,
    PROTECTED_MODEL,
    UNPROTECTED_MODEL,
)

from gatewayd.engine.detectors.injection.flood import (
    BURST_FRAMES,
    COPY_PASS_INTERVAL_PERIODS,
    FLOOD_SURPLUS_FRAMES,
)
from gatewayd.engine.state.bus import MIN_ECU_PERIOD_NS
from gatewayd.engine.verdict import OFF_SCHEDULE
from gatewayd.frames.frame import MILLISECOND, make_frame

FLOOD_GAP = MILLISECOND // 3


@pytest.mark.parametrize(("late_frames", "due"), [(1, 8), (4, 10)])
def test_schedule_follows_a_restarted_timer_but_not_one_late_frame(late_frames, due):
    late = build_stream(CAN_ID, ONSET + late_frames * PERIOD, start=ONSET + 2 * MILLISECOND)
    forged = make_frame(late[-1].timestamp_ns + MILLISECOND // 2, CAN_ID, FORGED_PAYLOAD)
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, ONSET), late, [forged])
    [finding] = run.filter_by_reason(OFF_SCHEDULE)
    assert float(finding.explanation.split()[-2]) == pytest.approx(due, abs=0.1)


def test_restarted_timer_is_followed_without_any_suspect_frame():
    engine = create_trusted_engine(UNPROTECTED_MODEL)
    late = build_stream(CAN_ID, END, start=END - 2 * PERIOD + 2 * MILLISECOND)
    assert run_engine(engine, build_stream(CAN_ID, END - 2 * PERIOD) + late).findings == {}
    assert engine.monitors[0].state.wire_track.due_time == pytest.approx(
        late[-1].timestamp_ns + PERIOD, abs=PERIOD / 100
    )


def build_copy_flood(build_payload):
    return build_stream(CAN_ID, END, build_payload, ONSET + 1, FLOOD_GAP)


@pytest.mark.parametrize("delay", [0, 4 * MILLISECOND])
def test_each_new_payload_is_delivered_although_a_copy_flood_delays_it(delay):
    def build_payload(time_ns):
        return bytes([time_ns // PERIOD % 256]) + bytes(7)

    genuine = [
        replace_fields(
            frame,
            timestamp_ns=frame.timestamp_ns
            + delay * (frame.timestamp_ns > ONSET and frame.head % 2),
        )
        for frame in build_stream(CAN_ID, END, build_payload)
    ]
    flood = build_copy_flood(
        lambda time_ns: [frame for frame in genuine[140:] if frame.timestamp_ns < time_ns][-1].data
    )
    run = evaluate_streams(UNPROTECTED_MODEL, genuine, flood)
    assert {frame.data for frame in run.delivered} == {frame.data for frame in genuine}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("model", [UNPROTECTED_MODEL, PROTECTED_MODEL], ids=["plain", "protected"])
def test_copy_queued_before_a_new_payload_does_not_displace_it(model, seed):
    rng = Random(seed)
    genuine = [
        replace_fields(frame, timestamp_ns=frame.timestamp_ns + rng.randrange(MILLISECOND))
        for frame in build_stream(
            CAN_ID, END, lambda time_ns: build_protected_payload(bytes([rng.randrange(8)]), time_ns)
        )
    ]
    flood = build_copy_flood(
        lambda time_ns: (
            [frame for frame in genuine[140:] if frame.timestamp_ns < time_ns - FLOOD_GAP][-1].data
        )
    )
    assert not set(evaluate_streams(model, genuine, flood).stopped_frames) & set(genuine)


def test_at_most_two_new_payloads_pass_per_period_during_a_flood():
    flood = build_copy_flood(lambda time_ns: bytes([time_ns // MILLISECOND % 256]) + bytes(7))
    passed = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, ONSET), flood).delivered
    assert (
        len([frame for frame in passed if frame.timestamp_ns > ONSET]) < 3 * (END - ONSET) / PERIOD
    )


@pytest.mark.parametrize("early", [0, 1])
def test_second_new_payload_during_a_flood_must_wait_half_a_period(early):
    first = ONSET + 7 * PERIOD
    second = make_frame(first + PERIOD // 2 - early, CAN_ID, b"\xb0" * 8)
    flood = build_stream(CAN_ID, first, GENUINE_PAYLOAD, ONSET, FLOOD_GAP) + build_stream(
        CAN_ID, second.timestamp_ns, FORGED_PAYLOAD, first, FLOOD_GAP
    )
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, ONSET), flood, [second])
    assert (second in run.delivered) != early


def test_payload_is_delivered_every_period_during_a_copy_flood():
    run = evaluate_streams(
        UNPROTECTED_MODEL, build_stream(CAN_ID, END), build_burst(CAN_ID, [GENUINE_PAYLOAD] * 2000)
    )
    passed = [frame.timestamp_ns for frame in run.delivered if frame.timestamp_ns > ONSET + PERIOD]
    assert max(later - time_ns for time_ns, later in pairwise(passed)) <= PERIOD
    assert len(passed) < 60 + BURST_FRAMES


def test_every_counter_value_is_delivered_during_a_copy_flood():
    def build_payload(time_ns):
        return build_protected_payload(bytes([time_ns // PERIOD % 256]), time_ns)

    genuine = build_stream(CAN_ID, END, build_payload)
    run = evaluate_streams(PROTECTED_MODEL, genuine, build_copy_flood(build_payload))
    assert {frame.data for frame in genuine} == {frame.data for frame in run.delivered}
    assert len(run.stopped) > 1300


def test_invalid_checksum_is_not_accepted_as_the_next_frame_during_a_copy_flood():
    def build_payload(time_ns):
        return build_protected_payload(b"", time_ns)

    forged = build_stream(
        CAN_ID,
        END,
        lambda time_ns: build_protected_payload(FORGED_PAYLOAD[:6], time_ns, checksum_error=1),
        ONSET + 7 * PERIOD + PERIOD * 3 // 4,
    )
    run = evaluate_streams(
        PROTECTED_MODEL,
        build_stream(CAN_ID, END, build_payload),
        build_copy_flood(build_payload),
        forged,
    )
    delivered = run.delivered
    assert [frame for frame in forged if frame in delivered] == []


def test_frozen_counter_passes_every_other_period_during_a_copy_flood():
    frozen = build_protected_payload(b"", ONSET)
    genuine = build_stream(CAN_ID, ONSET + 1, lambda time_ns: build_protected_payload(b"", time_ns))
    run = evaluate_streams(PROTECTED_MODEL, genuine, build_burst(CAN_ID, [frozen] * 600, ONSET + 1))
    passed = run.delivered
    assert (
        passed[-1].timestamp_ns - passed[-2].timestamp_ns == 2 * COPY_PASS_INTERVAL_PERIODS * PERIOD
    )


@pytest.mark.parametrize("steps", [1, 1.5])
def test_step_above_the_learned_maximum_is_not_accepted_during_a_copy_flood(steps):
    model = builders.build_model(
        build_message(CAN_ID), signals=[build_signal(0, max_step=0x60 / steps)]
    )
    new = make_frame(ONSET + 7 * PERIOD + PERIOD // 3, CAN_ID, b"\x60" + bytes(7))
    run = evaluate_streams(
        model,
        build_stream(CAN_ID, ONSET + 9 * PERIOD),
        build_burst(CAN_ID, [GENUINE_PAYLOAD] * 320),
        [new],
    )
    assert (new in run.delivered) == (steps == 1)


def test_schedule_follows_a_slightly_slow_clock():
    genuine = build_stream(CAN_ID, 2 * END, period=1.02 * PERIOD)
    forged = make_frame(genuine[-1].timestamp_ns + MILLISECOND, CAN_ID, FORGED_PAYLOAD)
    run = evaluate_streams(UNPROTECTED_MODEL, genuine, [forged])
    [finding] = run.filter_by_reason(OFF_SCHEDULE)
    assert float(finding.explanation.split()[-2]) == pytest.approx(10.2, abs=0.02)


@pytest.mark.parametrize("genuine", [1, 2])
def test_injection_detection_starts_after_two_genuine_frames(genuine):
    engine = create_trusted_engine(UNPROTECTED_MODEL)
    engine.monitors[0].injection.gate.force_open()
    frames = build_stream(CAN_ID, genuine * PERIOD)
    forged = make_frame(frames[-1].timestamp_ns + MILLISECOND, CAN_ID, FORGED_PAYLOAD)
    assert run_engine(engine, [*frames, forged]).stopped_frames == [forged] * (genuine == 2)


def measure_burst_excess(frames, **fields):
    """Return the burst allowance that learning would derive from `frames`."""
    engine = create_trusted_engine(builders.build_model(build_message(CAN_ID, **fields)))
    assert engine.monitors[0].burst_frames == 0
    run_engine(engine, frames)
    return engine.monitors[0].burst_frames


def test_fast_id_floods_only_above_twice_its_rate():
    period = 2 * MILLISECOND

    def measure_at_gap(gap):
        return measure_burst_excess(
            build_stream(CAN_ID, ONSET, period=period)
            + build_burst(CAN_ID, [GENUINE_PAYLOAD] * 21, gap=gap),
            period=period,
        )

    assert (measure_at_gap(MILLISECOND), measure_at_gap(MILLISECOND * 9 // 10)) == pytest.approx(
        (1, 3)
    )


@pytest.mark.parametrize("extra_count", [1, 60, 70])
def test_burst_after_a_stall_may_exceed_the_backlog_by_the_burst_limit(extra_count):
    frames = build_stream(CAN_ID, ONSET + 1) + build_burst(
        CAN_ID, [GENUINE_PAYLOAD] * (20 + extra_count), ONSET + 20 * PERIOD, 1000
    )
    run = evaluate_streams(UNPROTECTED_MODEL, frames)
    assert bool(run.stopped) == (extra_count > BURST_FRAMES)


def test_burst_explained_by_a_stall_is_not_excess():
    stall = 10 * PERIOD
    frames = build_stream(CAN_ID, ONSET + 1) + build_burst(
        CAN_ID, [GENUINE_PAYLOAD] * 10, ONSET + stall, 0
    )
    assert measure_burst_excess(frames) == 0
    assert measure_burst_excess(frames, periodic=False) == 10 - stall / MIN_ECU_PERIOD_NS


@pytest.mark.parametrize("extra_count", [0, 1])
def test_few_frames_beyond_the_schedule_are_not_excess(extra_count):
    extra = build_burst(
        CAN_ID, [GENUINE_PAYLOAD] * (int(FLOOD_SURPLUS_FRAMES) + extra_count), ONSET + 1000, 1000
    )
    assert bool(measure_burst_excess(build_stream(CAN_ID, ONSET + 1) + extra)) == extra_count
