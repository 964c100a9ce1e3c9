"""Which frames are modifying diagnostic requests, by protocol, addressing mode and ID."""

import pytest
from support.builders import build_message
from support.protocols import build_frames

from gatewayd.engine.detectors.diagnostics.detector import (
    MAX_IDENTICAL_REPEATS,
    MAX_TRACKED_IDS,
    ORDINARY_MEMORY_NS,
    DiagnosticsDetector,
)
from gatewayd.engine.evidence import Evidence
from gatewayd.frames.frame import EXTENDED_FLAG

LISTED_IDS = (0x6F1, 0x750, 0x3A0)
XCP_SESSION = ["350#FF00", "351#FF15C00808000101"]
CCP_SESSION = ["7F0#0110 3900 00000000", "7F1#FF0010 0000000000"]


def describe_requests(*texts, listed=(), learned=()):
    detector, descriptions = DiagnosticsDetector(), []
    detector.configure(set(listed), list(learned))
    for frame in build_frames(*texts):
        evidence = Evidence()
        if detector.is_inspected(frame.can_id):
            detector.evaluate_frame(frame, evidence)
        descriptions.append(evidence.subject)
    return descriptions


def mark_requests(*texts, **options):
    """Return `x` for each frame of a modifying request, and `.` for any other."""
    return "".join("x" if text else "." for text in describe_requests(*texts, **options))


def build_learned_message(can_id, typical_payload):
    message = build_message(can_id)
    message.pages[0].typical_payload = bytes.fromhex(typical_payload)
    return message


@pytest.mark.parametrize("listed", [(), LISTED_IDS])
@pytest.mark.parametrize(
    ("text", "description"),
    [
        ("7E0#021101", "11 (reset) to ECU 7E0"),
        ("7E0#0231030000000000", "31 (control a routine) to ECU 7E0"),
        ("7E0#0711010000000000", "11 (reset) to ECU 7E0"),
        ("7E0#4002110100000000", "11 (reset) to ECU 40 on 7E0"),
        ("720#0111", "11 (reset) to ECU 720"),
        ("720#021101A1B2C3D4E5", "11 (reset) to ECU 720"),
        ("720#0009 2EF190010203040506 AA", "2E (write data) to ECU 720"),
        ("720#1000 00001000 3601", "36 (transfer data) to ECU 720"),
        ("6B6#021101", "11 (reset) to ECU 6B6"),
        ("241#02A501", "A5 (enter programming mode) to ECU 241"),
        ("101#FE0104 0000000000", "04 (clear emission codes) to ECU FE on 101"),
        ("750#0F03280301000000", "28 (control communication) to ECU 0F on 750"),
        ("6F1#0702110100000000", "11 (reset) to ECU 07 on 6F1"),
        ("6F1#2902100200000000", "10 (enter a programming session) to ECU 29 on 6F1"),
        ("17FC0076#021101", "11 (reset) to ECU 17FC0076"),
        ("1CDA10F1#021101", "11 (reset) to ECU 10 on 1CDA10F1"),
        ("18CE10F1#5502110100000000", "11 (reset) to ECU 10 on 18CE10F1"),
        ("1CCD33F1#0502110100000000", "11 (reset) to ECU 33 on 1CCD33F1"),
        ("1CEA00F9#D3FE00", "DM11 (clear codes) to ECU 00 on 1CEA00F9"),
        ("18C903F9#CCFE00FCFFFFFFFF", "DM3 (clear codes) to ECU 03 on 18C903F9"),
        ("18E300F9#01FFFFFFFFFFFFFF", "DM7 (run a test) to ECU 00 on 18E300F9"),
        ("18DFFFF9#3FFFFFFFFFFFFFFF", "DM13 (stop broadcasts) to ECU FF on 18DFFFF9"),
        ("14D900F9#0415000000000000", "DM14 (change memory) to ECU 00 on 14D900F9"),
        ("18D700F9#02AABB", "DM16 (write memory) to ECU 00 on 18D700F9"),
        ("1CEC00F9#10140003FF00D700", "DM16 (write memory) to ECU 00 on 1CEC00F9"),
        ("18D600F9#0102030405060708", "DM17 (load a program) to ECU 00 on 18D600F9"),
        ("18C300F9#11FFFFFFFF640001", "DM22 (clear a code) to ECU 00 on 18C300F9"),
    ],
)
def test_modifying_request_is_described_by_service_and_ecu(text, description, listed):
    assert describe_requests(text, listed=listed) == [description]


@pytest.mark.parametrize("listed", [(), LISTED_IDS])
@pytest.mark.parametrize(
    "text",
    [
        "7E0#001101", "7E0#043103FF00", "7E0#021003", "7E8#025101",
        "750#0F30000000000000", "6F1#0730000000000000", "6F1#0330000000000000",
        "6F1#1230080A00000000", "6F1#070422DD68000000",
        "720#031101", "720#0411010203", "720#1005 2EF1", "720#0104000000000000",
        "720#0211000000", "720#063B07F47FF7F5E5", "720#75042EF0C0FFFFF0",
        "620#021101A1B2C3D4E5", "620#4002110100000000", "123#021101",
        "7F0#0411040000000000", "7F1#FF03112233000000", "7F0#F004DEADBEEF",
        "18EA00F9#CAFE00", "18E300F9#F7640001FFFFFFFF", "18DFFFF9#7FFFFFFFFFFFFFFF",
        "18C3F900#12FFFFFFFF640001", "18D900F9#0417000000000000", "18D900F9#0415",
        "1CECFF00#20140003FFCAFE00", "1CEC00F9#110301FFFF00D700",
    ],
)  # fmt: skip
def test_read_or_lookalike_is_no_request(text, listed):
    assert mark_requests(text, listed=listed) == "."


@pytest.mark.parametrize(
    ("texts", "marks"),
    [
        (["7E0#021101", "7E0#2100"], "x."),
        (["7E0#100A 2EF190010203", "7E0#2100", "7E0#023E00", "7E0#2200"], "xx.."),
        (["720#0629350031A1B2C3", "720#062E350031A1B2C3"], ".."),
        (["720#021003A1B2C3D4E5", "720#021002A1B2C3D4E5"], ".x"),
        (["720#F1 100A 2EF1900102", "720#F1 2100", "720#F1 2700"], ".x."),
        (["6B6#100A 2EF190010203", "6B6#2100"], "xx"),
        (["6F1#12 100A 2EF1900102", "6F1#40 300000", "6F1#12 2100"], "x.x"),
        (["728#1020 62F190FFFFFF", "728#2102110100000000"], ".."),
        (["3A0#1020 62F190FFFFFF", "3A0#2102110100000000"], ".."),
        (["6F1#1020 22F190FFFFFF", "6F1#2102110100000000"], ".x"),
        (["3A0#0330010100000000"], "x"),
        (["3A8#F1 1020 62F190FFFF", "3A0#0330010100000000"], ".."),
        (["18D900F9#0413000000000000", "18D7F900#04AABBCCDDFFFFFF", "18D700F9#01AA"], "..x"),
        (["623#C6501F01D60D0000", "5A3#A4501F017F000000", "623#0111000000000000"], "..."),
    ],
    ids=[
        "unannounced",
        "consecutive frames",
        "after an uncommon payload",
        "after a common request",
        "unexpected address byte",
        "manufacturer's ID",
        "interleaved addresses",
        "response data",
        "listed response data",
        "request behind a first frame",
        "KWP2000 output control",
        "expected flow control",
        "memory read",
        "CANopen segment",
    ],
)
def test_transfer_decides_what_a_later_frame_is(texts, marks):
    assert mark_requests(*texts, listed=[0x3A0, 0x3A8]) == marks


@pytest.mark.parametrize(
    ("texts", "marks"),
    [
        ([*XCP_SESSION, "350#F504", "350#F004DEADBEEF", "351#F004DEADBEEF", "350#D2"], "...x.x"),
        ([*CCP_SESSION, "7F0#0211 0000 2E010000", "7F0#0312 04DEADBEEF00"], "...x"),
        ([*CCP_SESSION, "7F0#0411 0400 00000000", "7F1#0211010000000000"], "...."),
        (["7F0#FF00", "7F0#F004DEADBEEF"], ".x"),
        (["350#FF00", "350#F004DEADBEEF"], ".."),
        (["7F0#8000", "7F0#FF00", "7F0#F000"], "..."),
        ([CCP_SESSION[0], "7F0#0312 04DEADBEEF00"], ".."),
    ],
    ids=["XCP", "CCP", "CCP read", "unanswered", "ordinary ID", "ordinary data", "CCP lookalike"],
)
def test_calibration_write_counts_within_a_session(texts, marks):
    assert mark_requests(*texts) == marks


def test_calibration_session_survives_a_flood_of_other_sessions():
    others = [f"{0x10000000 + index:08X}#FF00" for index in range(MAX_TRACKED_IDS)]
    assert mark_requests(*XCP_SESSION, *others, "350#D2").lstrip(".") == "x"


@pytest.mark.parametrize(
    ("can_id", "pause", "marks"),
    [("720", 0, ".."), ("720", ORDINARY_MEMORY_NS, ".x"), ("7E0", 0, ".x"), ("3A0", 0, ".x")],
)
def test_ordinary_data_exempts_only_a_manufacturer_id(can_id, pause, marks):
    texts = f"{can_id}#00D3020B03430300", pause, f"{can_id}#0211010000000000"
    assert mark_requests(*texts, listed=LISTED_IDS) == marks


@pytest.mark.parametrize(
    ("text", "dropped_count"),
    [
        ("720#021101A1B2C3D4E5", 2),
        ("720#100A2EF190010203", 2),
        ("18D700F9#02AABB", 2),
        ("720#0211010000000000", MAX_IDENTICAL_REPEATS + 1),
        ("7E0#0211010000000000", 50),
    ],
)
def test_periodic_lookalike_passes_after_its_first_frames(text, dropped_count):
    assert mark_requests(*[text] * 50) == ("x" * dropped_count).ljust(50, ".")


@pytest.mark.parametrize(
    ("text", "typical_payload", "mark"),
    [
        ("720#021101", "023E000000000000", "x"),
        ("720#021101", "0211010000000000", "."),
        ("720#021101", "023E000000000001", "."),
        ("18EAFFF9#D3FE00", "E5FE00", "x"),
        ("18EAFFF9#D3FE00", "D3FE00", "."),
        ("18D700F9#02AABB", "02AABB", "."),
    ],
)
def test_learned_id_is_inspected_only_if_it_carried_read_requests(text, typical_payload, mark):
    message = build_learned_message(build_frames(text)[0].can_id, typical_payload)
    assert mark_requests(text, learned=[message]) == mark


def test_extended_ids_of_another_layout_are_not_j1939_commands():
    learned = [build_message(EXTENDED_FLAG | 0x0A18A000)]
    assert mark_requests("18D700F9#02AABB", learned=learned) == "."
