"""When an unknown ID is established as a sender, and its fuzzing weight until then."""

from itertools import accumulate

import pytest
from support.builders import ONSET, PERIOD

from gatewayd.engine.detectors import fuzzing
from gatewayd.engine.detectors import unknown_id as thresholds
from gatewayd.engine.detectors.unknown_flood import HIGH_PRIORITY_BURST_FRAMES
from gatewayd.engine.detectors.unknown_id import UnknownIdDetector
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.bus import BusState
from gatewayd.engine.transport.tracker import ProtocolSessions
from gatewayd.engine.verdict import FLOOD, FUZZING, UNKNOWN_ID
from gatewayd.frames.frame import SECOND, make_frame

CAN_ID, TESTER_ID, FIRST_FUZZED_ID = 0x400, 0x7E0, 0x100


def build_pseudorandom_payload(number):
    """Payloads of consecutive values of `number` are dissimilar."""
    return bytes(4 + (number * 97 + byte_index * 31) % 250 for byte_index in range(8))


def run_detector(frames):
    detector, evidence = UnknownIdDetector(BusState(), ProtocolSessions(), []), Evidence()
    for frame in frames:
        evidence.clear()
        detector.evaluate_frame(frame, frame.timestamp_ns, evidence)
    return detector, evidence


def is_sender(*gaps, similar):
    times = enumerate(accumulate(gaps, initial=ONSET))
    frames = [
        make_frame(time_ns, CAN_ID, build_pseudorandom_payload(0 if similar else index))
        for index, time_ns in times
    ]
    return run_detector(frames)[0].established_count == 1


def test_similar_payload_establishes_a_sender_once_within_half_a_second_or_else_twice():
    assert not is_sender(similar=True)
    assert is_sender(SECOND // 2 - 1, similar=True)
    assert not is_sender(SECOND // 2, similar=True)
    assert is_sender(SECOND // 2, SECOND, similar=True)
    assert not is_sender(thresholds.SENDER_TIMEOUT_NS, thresholds.SENDER_TIMEOUT_NS, similar=True)


def test_interval_stable_to_a_tenth_establishes_a_sender():
    assert is_sender(91 * PERIOD // 10, 10 * PERIOD, similar=False)
    assert not is_sender(89 * PERIOD // 10, 10 * PERIOD, similar=False)


def build_fuzz_frames(count):
    return [
        make_frame(0, FIRST_FUZZED_ID + 5 * index, build_pseudorandom_payload(index))
        for index in range(count)
    ]


def measure_fuzz_level(frames):
    """Return the weight of `frames`, read from the evidence after more IDs overflow the bucket."""
    _, evidence = run_detector(frames + build_fuzz_frames(int(fuzzing.FUZZ_LIMIT_IDS) + 2))
    assert evidence.reason is FUZZING
    return evidence.observed - fuzzing.FUZZ_LIMIT_IDS - 2


@pytest.mark.parametrize(
    ("can_id", "frames", "weight"),
    [
        (CAN_ID, 0, 0),
        (CAN_ID, 1, thresholds.PLAIN_WEIGHT),
        (CAN_ID, 2, -fuzzing.SENDER_CREDIT_IDS),
    ],
)
def test_structured_id_adds_its_weight_once_and_is_refunded_when_established(
    can_id, frames, weight
):
    assert measure_fuzz_level([make_frame(0, can_id, b"\x40\x00\x00")] * frames) == pytest.approx(
        weight
    )


def test_frame_inside_a_transfer_has_no_weight_and_does_not_establish_a_sender():
    first = make_frame(0, TESTER_ID, b"\x10\x20" + bytes(6))
    reply = make_frame(0, CAN_ID, b"\x30\x00\x00")
    assert measure_fuzz_level([first, reply]) == pytest.approx(thresholds.PLAIN_WEIGHT)
    assert run_detector([first, reply, first, reply])[0].established_count == 0


def test_flood_on_id_zero_is_counted_from_its_first_frame():
    frames = [make_frame(0, 0, b"")] * (int(HIGH_PRIORITY_BURST_FRAMES) + 1)
    assert (run_detector(frames[1:])[1].reason, run_detector(frames)[1].reason) == (
        UNKNOWN_ID,
        FLOOD,
    )


def test_fuzzing_bucket_is_capped_at_one_and_a_half_times_its_limit():
    assert run_detector(build_fuzz_frames(200))[1].observed == 1.5 * fuzzing.FUZZ_LIMIT_IDS
