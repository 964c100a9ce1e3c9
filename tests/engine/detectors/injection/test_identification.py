"""Which of two senders' frames are dropped, and when both pass."""

from random import Random

import pytest
from support import builders
from support.builders import (
    COUNTER,
    ONSET,
    PERIOD,
    build_message,
    build_protected_payload,
    build_stream,
    evaluate_streams,
)
from support.two_senders import CAN_ID, END, FORGED_PAYLOAD, PROTECTED_MODEL, UNPROTECTED_MODEL

from gatewayd.engine.verdict import RIVAL_PAYLOAD
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame

JUST_BEFORE_NS, JUST_AFTER_NS = ONSET - MILLISECOND // 3, ONSET + MILLISECOND // 3


@pytest.mark.parametrize("start", [JUST_BEFORE_NS, JUST_AFTER_NS])
def test_genuine_frame_with_a_surprising_payload_passes_during_an_attack(start):
    def build_payload(time_ns, forged=bytes(2)):
        return forged + bytes([0x50 * (time_ns // (7 * PERIOD) % 3)] * 3) + bytes(3)

    forged = build_stream(CAN_ID, END, lambda time_ns: build_payload(time_ns, b"\x70\x70"), start)
    run = evaluate_streams(UNPROTECTED_MODEL, build_stream(CAN_ID, END, build_payload), forged)
    assert set(run.stopped_frames) <= set(forged)
    assert len(run.stopped) >= len(forged) - 3


@pytest.mark.parametrize(("counter_offset", "checksum_error"), [(8, 0), (1, 1)])
def test_frame_in_the_genuine_slot_is_identified_by_its_framing(counter_offset, checksum_error):
    def build_forged(time_ns):
        content = FORGED_PAYLOAD[:6] * checksum_error
        return build_protected_payload(content, time_ns + counter_offset * PERIOD, checksum_error)

    genuine = build_stream(CAN_ID, END, lambda time_ns: build_protected_payload(b"", time_ns))
    forged = build_stream(CAN_ID, END, build_forged, JUST_BEFORE_NS)
    assert evaluate_streams(PROTECTED_MODEL, genuine, forged).stopped_frames[-45:] == forged[-45:]


def test_second_payload_for_one_counter_value_is_a_major_conflict():
    genuine = build_stream(CAN_ID, END, lambda time_ns: build_protected_payload(b"", time_ns))
    forged = build_stream(
        CAN_ID, END, lambda time_ns: build_protected_payload(b"\0\0\1", time_ns), JUST_AFTER_NS
    )
    assert evaluate_streams(PROTECTED_MODEL, genuine, forged).stopped_frames == forged[2:]


@pytest.mark.parametrize("seed", range(4))
def test_replay_is_not_mistaken_for_a_sender_that_loses_frames(seed):
    rng = Random(seed)

    def make_source(offset):
        return lambda time_ns: (
            None
            if rng.random() < 0.3
            else bytes([0, 0, offset + time_ns // PERIOD % 64]) + bytes(5)
        )

    model = builders.build_model(build_message(CAN_ID, loss_rate=0.3))
    genuine = build_stream(CAN_ID, 2 * END, make_source(0))
    replayed = build_stream(CAN_ID, 2 * END, make_source(128), ONSET + 2 * MILLISECOND)
    stopped = evaluate_streams(model, genuine, replayed).stopped_frames
    assert set(stopped) <= set(replayed)
    assert len(stopped) > 0.9 * len(replayed)


def test_two_clocks_on_several_ids_are_a_replay_even_with_similar_values():
    rng, ids = Random(0), range(CAN_ID, CAN_ID + 5)

    def build_payload(_):
        return bytes([0, 0, rng.randrange(4), rng.randrange(4)]) + bytes(4)

    genuine = [build_stream(can_id, END, build_payload) for can_id in ids]
    start = ONSET + 2 * MILLISECOND
    replayed = [
        frame for can_id in ids for frame in build_stream(can_id, END, build_payload, start)
    ]
    model = builders.build_model(*map(build_message, ids))
    stopped = evaluate_streams(model, *genuine, replayed).stopped_frames
    assert set(stopped) <= set(replayed)
    assert len(stopped) > 0.8 * len(replayed)


def build_aperiodic_streams(build_genuine, build_forged, **fields):
    model = builders.build_model(build_message(CAN_ID, periodic=False, period=PERIOD, **fields))
    forged = build_stream(CAN_ID, 2 * END, build_forged, JUST_AFTER_NS)
    return evaluate_streams(model, build_stream(CAN_ID, 2 * END, build_genuine), forged), forged


def test_aperiodic_streams_both_pass_and_are_reported_once_their_values_have_met():
    meeting_ns = ONSET + SECOND

    def build_forged(time_ns):
        return bytes([0, 0, (meeting_ns - time_ns) // PERIOD % 256]) + bytes(5)

    def build_genuine(time_ns):
        return bytes([0, 0, time_ns // PERIOD % 2 * 2]) + bytes(5)

    run, forged = build_aperiodic_streams(build_genuine, build_forged)
    assert set(forged[10:80]) <= set(run.stopped_frames)
    assert run.stopped_frames[-1].timestamp_ns < meeting_ns + 10 * PERIOD
    assert run.filter_by_reason(RIVAL_PAYLOAD)[-1].frame in run.frames[-2:]


def test_aperiodic_streams_are_told_apart_by_their_counters():
    def make_source(offset):
        return lambda time_ns: bytes(6) + bytes([(time_ns // PERIOD + offset) % 16, 0])

    run, forged = build_aperiodic_streams(make_source(0), make_source(8), counters=[COUNTER])
    assert run.stopped_frames[-200:] == forged[-200:]


def test_frames_swapped_after_a_stall_are_no_conflict():
    genuine = build_stream(CAN_ID, END, lambda time_ns: build_protected_payload(b"", time_ns))
    for start in range(100, 180, 10):
        backlog = genuine[start : start + 6]
        backlog[2:4] = backlog[3], backlog[2]
        genuine[start : start + 6] = [
            make_frame(backlog[-1].timestamp_ns + index * 1000, CAN_ID, frame.data)
            for index, frame in enumerate(backlog)
        ]
    assert evaluate_streams(PROTECTED_MODEL, genuine).stopped == []
