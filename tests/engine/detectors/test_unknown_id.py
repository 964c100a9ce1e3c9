"""Unknown IDs pass unless they flood or fuzz. Well-formed transfers are exempt within a budget."""

from itertools import count, islice
from random import Random

import pytest
from support import builders
from support.builders import (
    ONSET,
    PERIOD,
    build_burst,
    build_message,
    build_stream,
    evaluate_streams,
    get_timestamps,
)
from support.engine import evaluate_frames, merge_by_time, replace_fields

from gatewayd.engine.detectors import unknown_flood
from gatewayd.engine.detectors import unknown_id as thresholds
from gatewayd.engine.detectors.fuzzing import (
    FUZZ_HOLD_NS,
    FUZZ_LEAK_IDS_PER_NS,
    FUZZ_LIMIT_IDS,
    FUZZ_MEMORY_FLOOR_IDS,
    FUZZ_MEMORY_NS,
)
from gatewayd.engine.state.bus import MIN_ECU_PERIOD_NS
from gatewayd.engine.state.leaky_bucket import APERIODIC_FLOOD_GAP_NS
from gatewayd.engine.transport.budget import (
    TRANSFER_BURST_FRAMES,
    TRANSFER_GAP_NS,
)
from gatewayd.engine.transport.identifiers import MIN_TRANSFER_ID
from gatewayd.engine.verdict import FLOOD, FUZZING, PASS, SUSPECT, UNKNOWN_ID
from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    UNTIMED_FLAG,
    make_frame,
)

EMPTY_MODEL = builders.build_model(channels=[])
CAN_ID, ECU_ID, TESTER_ID = 0x400, 0x7E8, 0x7E0
MAX_J1939_PACKETS = 255
STRUCTURED_PAYLOAD = b"\x40" + bytes(7)


def evaluate_on_active_bus(*streams, model=EMPTY_MODEL, start_ns=-SECOND):
    """Add background traffic from `start_ns`, so that the bus is neither asleep nor stalled."""
    end = max(frame.timestamp_ns for frames in streams for frame in frames)
    return evaluate_frames(
        model,
        merge_by_time(build_stream(0x555, end, start=start_ns, period=4 * MILLISECOND), *streams),
    )


def build_fuzz_frames(frame_count, start=ONSET, gap=MILLISECOND, data=None):
    rng = Random(start)
    ids = (EXTENDED_FLAG | rng.getrandbits(23) for _ in range(frame_count))
    random_payloads = (bytes(rng.sample(range(4, 255), 8)) for _ in range(frame_count))
    return [
        make_frame(time_ns, can_id, data or payload)
        for time_ns, can_id, payload in zip(count(start, gap), ids, random_payloads)
    ]


def test_unknown_id_is_suspect_and_passes():
    findings = evaluate_frames(EMPTY_MODEL, build_stream(CAN_ID, SECOND)).findings.values()
    assert [(finding.level, finding.action, finding.reason) for finding in findings] == [
        (SUSPECT, PASS, UNKNOWN_ID)
    ] * 100


def test_error_frames_are_not_evaluated():
    run = evaluate_frames(EMPTY_MODEL, build_burst(ERROR_FLAG | 0x40, [STRUCTURED_PAYLOAD] * 200))
    assert run.findings == {}


@pytest.mark.parametrize(
    ("can_id", "allowed"),
    [
        (unknown_flood.HIGH_PRIORITY_ID_LIMIT - 1, unknown_flood.HIGH_PRIORITY_BURST_FRAMES),
        (unknown_flood.HIGH_PRIORITY_ID_LIMIT, unknown_flood.BURST_FRAMES),
        (
            EXTENDED_FLAG | (unknown_flood.HIGH_PRIORITY_ID_LIMIT << 18) - 1,
            unknown_flood.HIGH_PRIORITY_BURST_FRAMES,
        ),
        (EXTENDED_FLAG | unknown_flood.HIGH_PRIORITY_ID_LIMIT << 18, unknown_flood.BURST_FRAMES),
        (REMOTE_FLAG | CAN_ID, unknown_flood.BURST_FRAMES),
    ],
)
def test_burst_limit_is_lower_for_high_priority_ids(can_id, allowed):
    frames = build_burst(can_id, [STRUCTURED_PAYLOAD] * 50, gap=0)
    result = evaluate_on_active_bus(frames)
    assert result.stopped_frames == frames[int(allowed) :]
    assert result.stopped == result.filter_by_reason(FLOOD)


@pytest.mark.parametrize("gap_factor", [0.9, 1.0])
def test_rate_within_the_limit_passes_indefinitely(gap_factor):
    frames = build_burst(
        CAN_ID, [STRUCTURED_PAYLOAD] * 500, gap=round(gap_factor * APERIODIC_FLOOD_GAP_NS)
    )
    assert bool(evaluate_on_active_bus(frames).stopped) == (gap_factor < 1)


@pytest.mark.parametrize("extra", [0, 1])
def test_stall_raises_the_burst_limit_only_by_the_possible_backlog(extra):
    stall = 100 * MILLISECOND
    queued = build_burst(
        CAN_ID,
        [STRUCTURED_PAYLOAD] * int(unknown_flood.BURST_FRAMES + stall / MIN_ECU_PERIOD_NS + extra),
        ONSET + stall,
        0,
    )
    run = evaluate_frames(EMPTY_MODEL, [*build_stream(CAN_ID, ONSET + 1), *queued])
    assert len(run.stopped) == extra


@pytest.mark.parametrize(
    "pause", [thresholds.MAX_FLOOD_HOLD_NS - PERIOD, thresholds.MAX_FLOOD_HOLD_NS + PERIOD]
)
def test_flooding_id_passes_again_after_the_hold_time(pause):
    flood = build_burst(CAN_ID, [STRUCTURED_PAYLOAD] * 400)
    later = make_frame(flood[-1].timestamp_ns + pause, CAN_ID, STRUCTURED_PAYLOAD)
    run = evaluate_on_active_bus(flood, [later])
    assert (later in run.stopped_frames) == (pause < thresholds.MAX_FLOOD_HOLD_NS)


@pytest.mark.parametrize(
    ("data", "weight"),
    [(None, thresholds.RANDOM_WEIGHT), (STRUCTURED_PAYLOAD, thresholds.COPIED_WEIGHT)],
)
def test_many_new_ids_at_once_are_fuzzing(data, weight):
    frames = build_fuzz_frames(100, gap=0, data=data)
    stopped = evaluate_on_active_bus(frames).filter_by_reason(FUZZING)
    assert [finding.frame for finding in stopped] == frames[int(FUZZ_LIMIT_IDS / weight) :]


def test_structured_payloads_raise_the_number_of_new_ids_allowed():
    frames = [
        frame.with_data(bytes([index, 0, 0, 0]))
        for index, frame in enumerate(build_fuzz_frames(200, gap=0))
    ]
    passed = len(frames) - len(evaluate_on_active_bus(frames).stopped)
    assert passed == pytest.approx(FUZZ_LIMIT_IDS / thresholds.PLAIN_WEIGHT, abs=2)


@pytest.mark.parametrize("rate_factor", [1, 2])
def test_new_ids_below_the_leak_rate_are_not_fuzzing(rate_factor):
    run = evaluate_on_active_bus(
        build_fuzz_frames(60, gap=round(1 / FUZZ_LEAK_IDS_PER_NS / rate_factor))
    )
    assert bool(run.stopped) == (rate_factor > 1)


def test_established_senders_are_refunded_from_the_fuzzing_bucket():
    def build_startup_wave(start):
        firsts = build_fuzz_frames(int(FUZZ_LIMIT_IDS) - 2, start, 0)
        return merge_by_time(
            *(build_stream(frame.can_id, start + 3 * PERIOD, frame.data, start) for frame in firsts)
        )

    assert (
        evaluate_on_active_bus(
            *(build_startup_wave(ONSET + index * 5 * PERIOD) for index in range(4))
        ).stopped
        == []
    )


def test_established_and_new_senders_pass_during_fuzzing():
    start = ONSET + 100 * MILLISECOND
    new_sender = build_stream(CAN_ID, start + 20 * PERIOD, STRUCTURED_PAYLOAD, start)
    run = evaluate_on_active_bus(build_fuzz_frames(400), new_sender)
    real = [frame for frame in run.stopped_frames if not frame.can_id & EXTENDED_FLAG]
    assert real == new_sender[: thresholds.MIN_RECURRENCES_DURING_FUZZING]


@pytest.mark.parametrize("pause", [FUZZ_HOLD_NS - PERIOD, FUZZ_HOLD_NS])
def test_new_id_passes_again_after_the_fuzzing_hold_time(pause):
    fuzzing = build_fuzz_frames(int(FUZZ_LIMIT_IDS) + 1, gap=0)
    later = make_frame(ONSET + pause, CAN_ID, STRUCTURED_PAYLOAD)
    run = evaluate_on_active_bus(fuzzing, [later])
    assert (later in run.stopped_frames) == (pause < FUZZ_HOLD_NS)


@pytest.mark.parametrize(
    ("pause", "level"),
    [
        (FUZZ_MEMORY_NS - SECOND, FUZZ_MEMORY_FLOOR_IDS),
        (FUZZ_MEMORY_NS + SECOND, 0),
    ],
)
def test_resumed_fuzzing_is_stopped_sooner(pause, level):
    resumed = build_fuzz_frames(50, ONSET + pause, 0)
    background = build_stream(0x555, ONSET + pause, start=-2 * SECOND, period=SECOND // 4)
    frames = merge_by_time(background, build_fuzz_frames(50), resumed)
    stopped = evaluate_frames(EMPTY_MODEL, frames).stopped_frames
    assert sum(frame not in stopped for frame in resumed) == FUZZ_LIMIT_IDS - level


def test_established_sender_survives_id_table_overflow():
    run = evaluate_on_active_bus(
        build_fuzz_frames(3 * thresholds.GENERATION_SIZE_IDS, gap=MILLISECOND // 10)
    )
    stopped = run.stopped_frames
    assert len(stopped) > 2 * thresholds.GENERATION_SIZE_IDS
    assert all(frame.can_id & EXTENDED_FLAG for frame in stopped)


def build_isotp_payloads(size, packets=None, sequence=None):
    first = (0x1000 | size).to_bytes(2) if size < 0x1000 else b"\x10\x00" + size.to_bytes(4)
    numbers = islice(sequence or count(1), packets or size // 7)
    return [
        first.ljust(8, b"\x55"),
        *(bytes([0x20 | index % 16]) + b"\x55" * 7 for index in numbers),
    ]


@pytest.mark.parametrize("can_id", [ECU_ID, EXTENDED_FLAG | 0x18DAF100, MIN_TRANSFER_ID])
@pytest.mark.parametrize("size", [4095, 7000])
def test_isotp_transfer_at_bus_speed_passes(can_id, size):
    assert evaluate_on_active_bus(build_burst(can_id, build_isotp_payloads(size))).stopped == []


def test_transfer_on_diagnostic_ids_is_not_suspect():
    run = evaluate_on_active_bus(
        build_burst(ECU_ID, build_isotp_payloads(100)),
        build_burst(TESTER_ID, [b"\x30\x00\x00", b"\x02\x01\x0c"]),
    )
    findings = run.findings
    assert not {finding.frame.can_id for finding in findings.values()} & {ECU_ID, TESTER_ID}


def test_transfer_passes_on_a_learned_event_driven_id():
    model = builders.build_model(build_message(CAN_ID, periodic=False))
    assert evaluate_streams(model, build_burst(CAN_ID, build_isotp_payloads(2000))).stopped == []


@pytest.mark.parametrize(
    ("can_id", "payloads"),
    [
        (MIN_TRANSFER_ID - 1, build_isotp_payloads(7000)),
        (ECU_ID, build_isotp_payloads(2000)[1:]),
        (ECU_ID, build_isotp_payloads(20, packets=280)),
        (ECU_ID, build_isotp_payloads(2000, sequence=count(2, 2))),
        (ECU_ID, build_isotp_payloads(2000)[:1] * 280),
        (TESTER_ID, [b"\x30\x00\x00"] * 280),
    ],
    ids=[
        "high priority",
        "unannounced",
        "overlong",
        "out of order",
        "first frames",
        "flow control",
    ],
)
def test_malformed_transfer_is_not_exempt_from_the_flood_limit(can_id, payloads):
    assert len(evaluate_on_active_bus(build_burst(can_id, payloads)).stopped) > 200


def test_flow_control_may_answer_every_frame():
    replies = build_burst(TESTER_ID, [b"\x30\x01\x00"] * 100, ONSET + MILLISECOND // 2, MILLISECOND)
    run = evaluate_on_active_bus(
        build_burst(ECU_ID, build_isotp_payloads(700), gap=MILLISECOND), replies
    )
    assert run.stopped == []


def test_endless_transfer_is_limited_to_its_bandwidth_budget():
    gap = round(TRANSFER_GAP_NS / 4)
    run = evaluate_on_active_bus(
        build_burst(
            ECU_ID, build_isotp_payloads(0xFFFFFF, int(1.5 * TRANSFER_BURST_FRAMES)), gap=gap
        )
    )
    stopped = run.stopped
    assert (get_timestamps(stopped)[0] - ONSET) / gap == pytest.approx(
        TRANSFER_BURST_FRAMES / 0.75, rel=0.03
    )


J1939_CONTROL_ID, J1939_DATA_ID = EXTENDED_FLAG | 0x1CECF900, EXTENDED_FLAG | 0x1CEBF900


@pytest.mark.parametrize(
    ("announcement", "numbers", "passes"),
    [
        (0x10, range(1, MAX_J1939_PACKETS + 1), True),
        (0x77, range(1, MAX_J1939_PACKETS + 1), False),
        (0x10, [*range(1, MAX_J1939_PACKETS + 1)] * 2, False),
        (0x10, [1] * MAX_J1939_PACKETS, False),
        (0x10, range(1, MAX_J1939_PACKETS, 2), False),
    ],
)
def test_j1939_packets_pass_if_announced_and_in_order(announcement, numbers, passes):
    payload = bytes([announcement, 0xF9, 0x06, MAX_J1939_PACKETS]) + bytes(4)
    control = build_burst(J1939_CONTROL_ID, [payload], ONSET - MILLISECOND)
    packets = build_burst(J1939_DATA_ID, [bytes([number]) + bytes(7) for number in numbers])
    assert bool(evaluate_on_active_bus(control, packets).stopped) != passes


def test_slow_fuzzing_of_a_diagnostic_id_is_stopped_and_a_later_request_passes():
    garbage = [
        replace_fields(frame, can_id=TESTER_ID) for frame in build_fuzz_frames(100, gap=PERIOD)
    ]
    request = make_frame(garbage[-1].timestamp_ns + 2 * SECOND, TESTER_ID, b"\x02\x01\x0c")
    stopped = evaluate_on_active_bus(garbage, [request]).stopped_frames
    assert stopped[-50:] == garbage[-50:]


def test_j1939_control_frames_are_exempt_only_as_replies():
    run = evaluate_on_active_bus(build_burst(J1939_CONTROL_ID, [b"\x11" + bytes(7)] * 200))
    assert len(run.stopped) > 150


def test_unordered_j1939_packets_are_fuzzing_at_a_low_rate():
    random_payloads = [
        bytes([2 + index * 7 % 250]) + Random(index).randbytes(7) for index in range(100)
    ]
    packets = build_burst(J1939_DATA_ID, random_payloads, gap=PERIOD)
    run = evaluate_on_active_bus(packets)
    assert [finding.frame for finding in run.filter_by_reason(FUZZING)][-50:] == packets[-50:]


@pytest.mark.parametrize(
    "can_id", [ECU_ID, J1939_DATA_ID, EXTENDED_FLAG | 0x0CDA1234, EXTENDED_FLAG | 0x14EC0001]
)
def test_ordinary_message_on_a_transport_id_passes(can_id):
    payloads = [bytes([0x80 + index % 16, index // 3, 0x55]) + bytes(5) for index in range(300)]
    assert evaluate_on_active_bus(build_burst(can_id, payloads, gap=PERIOD)).stopped == []


def test_reusing_fuzzed_ids_does_not_establish_them_as_senders():
    rng, ids = Random(0), range(0x400, 0x600, 8)
    timestamps = sorted(ONSET + rng.randrange(2 * SECOND) for _ in range(300))
    frames = [make_frame(time_ns, rng.choice(ids), rng.randbytes(8)) for time_ns in timestamps]
    assert len(evaluate_on_active_bus(frames).filter_by_reason(FUZZING)) > 100


def test_last_frame_of_a_transfer_may_hold_a_single_byte():
    transfers = build_isotp_payloads(6 + 7 * 3 + 1, packets=4)
    run = evaluate_on_active_bus(
        build_burst(ECU_ID, transfers * int(unknown_flood.BURST_FRAMES - 2), gap=0)
    )
    assert run.stopped == []


def test_unknown_id_without_timestamps_is_only_suspect():
    frames = [
        replace_fields(frame, flags=UNTIMED_FLAG)
        for frame in build_burst(CAN_ID, [STRUCTURED_PAYLOAD] * 100)
    ]
    result = evaluate_frames(EMPTY_MODEL, frames)
    assert (result.stopped, len(result.filter_by_reason(UNKNOWN_ID))) == ([], 100)
