"""Healthy behaviour of unlearned IDs passes, and an added sender is reported as such."""

from random import Random

import pytest
from support.builders import build_burst, build_message, build_model, build_stream, evaluate_streams
from support.engine import evaluate_frames, merge_by_time

from gatewayd.engine.detectors import new_sender
from gatewayd.engine.verdict import NEW_CONTROLLER, NEW_SENDER
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND, make_frame
from gatewayd.sim.healthy.vehicle import simulate_healthy_drive

KNOWN_ID, NEW_ID, PERIOD = 0x100, 0x400, 100 * MILLISECOND
ONSET = 6 * SECOND
J1939_IDS = [EXTENDED_FLAG | can_id for can_id in (0x0CF00400, 0x18FEF100, 0x0C000003)]


def evaluate_new_ids(*streams, learned_ids=(KNOWN_ID,), bus_start=0):
    end = max(frames[-1].timestamp_ns for frames in streams)
    model = build_model(*(build_message(can_id, period=PERIOD) for can_id in learned_ids))
    background = build_stream(learned_ids[0], end, start=bus_start, period=PERIOD)
    return evaluate_streams(model, background, *streams)


def build_encrypted_stream(can_id, start):
    rng = Random(can_id)
    return build_stream(can_id, start + SECOND, lambda _: rng.randbytes(8), start, PERIOD)


def test_dozens_of_ids_with_random_payloads_may_wake_with_the_bus():
    streams = [build_encrypted_stream(0x110 + 17 * n, ONSET + n * MILLISECOND) for n in range(80)]
    assert evaluate_new_ids(*streams, bus_start=ONSET).stopped == []


def test_ecus_with_random_payloads_may_start_in_waves():
    starts = [
        wave * 250 * MILLISECOND for wave, size in enumerate((20, 40, 50)) for _ in range(size)
    ]
    streams = [build_encrypted_stream(0x110 + 9 * n, ONSET + t) for n, t in enumerate(starts)]
    assert evaluate_new_ids(*streams).stopped == []


def test_radar_may_start_a_block_of_ids():
    streams = [build_encrypted_stream(0x400 + n, ONSET + n * MILLISECOND) for n in range(96)]
    assert evaluate_new_ids(*streams).stopped == []


def test_irregular_id_with_random_payloads_is_not_fuzzing():
    rng = Random(0)
    times = [ONSET + (110 * cycle + t) * MILLISECOND for cycle in range(60) for t in (0, 25, 60)]
    assert evaluate_new_ids([make_frame(t, NEW_ID, rng.randbytes(8)) for t in times]).stopped == []


@pytest.mark.parametrize("can_id", [0x010, NEW_ID])
@pytest.mark.parametrize(
    ("gap_us", "frames_per_step", "passes"),
    [(1000, 1, True), (1000, 4, True), (500, 1, False), (1000, 10_000, False)],
)
def test_changing_signal_may_be_sent_at_one_kilohertz(can_id, gap_us, frames_per_step, passes):
    payloads = [b"\x80\x80" + (n // frames_per_step).to_bytes(6) for n in range(1000)]
    frames = build_burst(can_id, payloads, ONSET + PERIOD // 2, gap_us * 1000)
    assert (evaluate_new_ids(frames).stopped == []) == passes


def test_high_priority_id_may_send_a_short_burst_of_different_payloads():
    payloads = [Random(seed).randbytes(8) for seed in range(30)]
    assert evaluate_new_ids(build_burst(0x010, payloads, ONSET, 0)).stopped == []


def test_tester_may_scan_hundreds_of_ids():
    can_ids = Random(0).sample(range(0x101, 0x800), 500)
    frames = [
        make_frame(ONSET + n * MILLISECOND, i, b"\x02\x3e\x00") for n, i in enumerate(can_ids)
    ]
    assert evaluate_new_ids(frames).findings == {}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("behaviour", ["enumeration", "sdo-block", "xcp", "isotp"])
def test_simulated_protocol_passes(behaviour, seed):
    frames = simulate_healthy_drive(20, seed, seed, [behaviour], 1)
    assert evaluate_frames(build_model(channels=[]), merge_by_time(frames)).stopped == []


@pytest.mark.parametrize(
    ("start", "seconds", "period", "id_count", "is_reported"),
    [
        (ONSET, 5.1, PERIOD, 1, True),
        (ONSET, 5.0, PERIOD, 1, False),
        (ONSET, 5.1, PERIOD, new_sender.MAX_WAVE_STREAMS, True),
        (ONSET, 5.1, PERIOD, new_sender.MAX_WAVE_STREAMS + 1, False),
        (ONSET, 10, SECOND // 2, 1, False),
        (ONSET, 60, 2 * SECOND, 1, False),
        (new_sender.START_UP_NS, 10, PERIOD, 1, False),
    ],
    ids=["sustained", "brief", "two IDs", "state change", "few frames", "sporadic", "start-up"],
)
def test_isolated_and_sustained_stream_is_a_new_sender(
    start, seconds, period, id_count, is_reported
):
    streams = [
        build_stream(NEW_ID + index, start + seconds * SECOND, b"\x80", start, period)
        for index in range(id_count)
    ]
    run = evaluate_new_ids(*streams)
    assert (bool(run.filter_by_reason(NEW_SENDER)), run.stopped) == (is_reported, [])


@pytest.mark.parametrize(
    ("can_id", "learned_ids", "is_reported"),
    [
        (0x0C00000B, J1939_IDS, True),
        (0x0C000F03, J1939_IDS, False),
        (0x0C00000B, [J1939_IDS[0], EXTENDED_FLAG | 0x0A18A000], False),
        (0x18FEBF0B, J1939_IDS, False),
    ],
    ids=["new source", "learned source", "not J1939", "no control PGN"],
)
def test_control_pgn_from_a_new_source_is_reported(can_id, learned_ids, is_reported):
    # The payload is also a valid ISO-TP frame, which must not hide it.
    frames = build_burst(EXTENDED_FLAG | can_id, [b"\x02\x3e\x00"] * 10, ONSET, 10 * MILLISECOND)
    run = evaluate_new_ids(frames, learned_ids=learned_ids)
    explanations = [finding.explanation for finding in run.filter_by_reason(NEW_CONTROLLER)]
    assert (len(explanations), run.stopped) == (is_reported, [])
    assert all("TSC1" in text and "source address 0B" in text for text in explanations)
