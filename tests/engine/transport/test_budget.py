"""No protocol is a way around the flood or fuzzing check, and none has unbounded memory."""

import gc
import sys
from itertools import count, cycle, islice
from random import Random

import pytest
from support.builders import ONSET, build_message, build_model, build_stream, evaluate_streams
from support.engine import evaluate_frames
from support.protocols import build_frames, grade_frames

from gatewayd.engine.detectors.unknown_id import GENERATION_SIZE_IDS
from gatewayd.engine.pipeline import Pipeline
from gatewayd.engine.policy import GatewayPolicy
from gatewayd.engine.rules.table import RuleTable
from gatewayd.engine.transport.budget import SMALL_BURST_FRAMES, TRANSFER_BURST_FRAMES
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, REMOTE_FLAG, SECOND, make_frame

FULL_BUS_GAP_NS = MILLISECOND // 4
FLOOD_FRAMES = 9000
# The burst, what the budget regains meanwhile, and the rate that any unknown ID may have.
MAX_TRANSFER_FRAMES = 3.2 * TRANSFER_BURST_FRAMES
MAX_SMALL_FRAMES = 1.2 * SMALL_BURST_FRAMES + 200


def generate_iso_tp(can_id, address=""):
    yield f"{can_id}#{address}1000 00FFFFFF 6262"[: len(can_id) + 19]
    yield from (f"{can_id}#{address}2{n % 16:X}FFFFFFFFFFFF" for n in count(1))


def generate_packets(announcements, can_id, numbers):
    yield from cycle([*announcements, *(f"{can_id}#{n:02X}FFFFFFFFFFFFFF" for n in numbers)])


def generate_xcp():
    yield from ("550#FF00", "551#FF15C00808000101")
    yield from cycle(["551#00FF"])


def generate_sdo():
    yield from ("623#C6501F01D60D0000", "5A3#A4501F017F000000")
    yield from generate_packets(["5A3#A27F7F0000000000"], "623", range(1, 128))


TRANSFERS = {
    "ISO-TP": lambda: generate_iso_tp("7E8"),
    "extended ISO-TP": lambda: generate_iso_tp("612", "F1"),
    "J1939": lambda: generate_packets(["1CECFF00#20F906FFFFCAFE00"], "1CEBFF00", range(1, 256)),
    "fast packets": lambda: generate_packets(
        ["19F01420#00DFFFFFFFFFFFFF"], "19F01420", range(1, 32)
    ),
    "SDO": generate_sdo,
    "XCP": generate_xcp,
    "numbered packets": lambda: generate_packets([], "500", range(0x40, 0xC0)),
}
SMALL_MESSAGES = {
    "high-priority ISO-TP": lambda: generate_iso_tp("101"),
    "NMT": lambda: cycle(["000#0101", "000#0102"]),
    "address claims": lambda: (
        f"18EEFF{Random(-n).randrange(250):02X}#{Random(str(n)).randbytes(8).hex()}"
        for n in count()
    ),
    "tester scan": lambda: (f"{0x10000000 + 7919 * n:08X}#023E00" for n in count()),
}


def count_passed_frames(texts, frame_count):
    frames = build_frames(*islice(texts, frame_count), gap=FULL_BUS_GAP_NS)
    background = build_stream(0x555, 2 * SECOND, period=4 * MILLISECOND)
    return frame_count - len(evaluate_frames(build_model(channels=[]), background + frames).stopped)


@pytest.mark.parametrize("name", TRANSFERS)
def test_transfer_at_bus_speed_passes_until_the_budget_is_spent(name):
    passed_count = count_passed_frames(TRANSFERS[name](), FLOOD_FRAMES)
    assert TRANSFER_BURST_FRAMES < passed_count < MAX_TRANSFER_FRAMES


@pytest.mark.parametrize("name", SMALL_MESSAGES)
def test_priority_and_unsolicited_frames_have_a_smaller_budget(name):
    assert SMALL_BURST_FRAMES < count_passed_frames(SMALL_MESSAGES[name](), 2000) < MAX_SMALL_FRAMES


def test_all_protocols_draw_on_one_budget():
    names = [name for name in TRANSFERS if name != "numbered packets"]
    texts = [text for name in names for text in islice(TRANSFERS[name](), 1000)]
    assert grade_frames(build_frames(*texts, gap=0)).count("e") == TRANSFER_BURST_FRAMES


def test_remote_frame_belongs_to_no_protocol():
    assert grade_frames([make_frame(0, REMOTE_FLAG | 0x7E0, b"\x02\x3e\x00")]) == "o"


@pytest.mark.parametrize("id_bits", [11, 29])
def test_random_frames_are_almost_never_accounted_for(id_bits):
    rng, flag = Random(0), EXTENDED_FLAG if id_bits == 29 else 0
    frames = [
        make_frame(index * MILLISECOND, flag | rng.getrandbits(id_bits), rng.randbytes(8))
        for index in range(5000)
    ]
    grades = grade_frames(frames)
    assert grades.count("v") + grades.count("e") <= 5


def test_memory_is_bounded_under_sessions_on_random_ids():
    policy = GatewayPolicy(True, False, "", RuleTable([]), True, set())
    pipeline, rng, block_counts = Pipeline(policy, ["can0"], None, lambda _: None), Random(0), []
    times = count(0, MILLISECOND)
    for _ in range(2):
        for _ in range(2 * GENERATION_SIZE_IDS + 1):
            can_id = EXTENDED_FLAG | rng.getrandbits(29)
            pipeline.process_frame(make_frame(next(times), can_id, b"\xff\x00"))
        gc.collect()
        block_counts.append(sys.getallocatedblocks())
    for _ in range(4 * GENERATION_SIZE_IDS):
        can_id = EXTENDED_FLAG | rng.getrandbits(29)
        pipeline.process_frame(make_frame(next(times), can_id, b"\xff\x00"))
    gc.collect()
    assert sys.getallocatedblocks() - max(block_counts) < GENERATION_SIZE_IDS


@pytest.mark.parametrize(
    ("can_id", "periodic_payload", "passes"),
    [(0x7BB, "037F2178 00000000", True), (0x7BB, "8000", False), (0x300, "0762F190", False)],
)
def test_transfer_on_a_learned_periodic_id_passes_unless_the_id_carries_ordinary_data(
    can_id, periodic_payload, passes
):
    periodic = build_stream(can_id, ONSET, bytes.fromhex(periodic_payload).ljust(8, b"\x01"))
    texts = islice(generate_iso_tp(f"{can_id:X}"), 300)
    first, *transfer = build_frames(*texts, start=ONSET, gap=FULL_BUS_GAP_NS)
    run = evaluate_streams(build_model(build_message(can_id)), periodic, [first, *transfer])
    flagged_frames = {finding.frame for finding in run.findings.values()}
    assert flagged_frames.isdisjoint(transfer) == passes
    assert passes or len(run.stopped) > 200
