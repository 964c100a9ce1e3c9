"""CANopen NMT and SDO. `support.protocols` explains the grade letters."""

import pytest
from support.protocols import grade_texts

from gatewayd.engine.transport.canopen import SDO_TIMEOUT_NS

UPLOAD = ["623#40 0860 00 00000000", "5A3#41 0860 00 0E000000"]
BLOCK_DOWNLOAD = ["623#C6 501F 01 D60D0000", "5A3#A4 501F 01 7F000000"]
BLOCK_UPLOAD = ["623#A4 501F 01 7F000000", "5A3#C6 501F 01 D60D0000", "623#A300000000000000"]


def build_segments(can_id, *numbers):
    return [f"{can_id}#{number:02X}FFF1F2F3F4F5F6" for number in numbers]


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        (["000#0101", "000#0102", "000#8102", "000#8102"], "eeev"),
        (["000#0301", "000#8080", "000#804000"], "ooo"),
        (["701#00", "702#85", "703#7F", "704#06", "705#0500"], "vvvoo"),
    ],
    ids=["commands", "malformed commands", "heartbeats"],
)
def test_network_management(texts, grades):
    assert grade_texts(*texts) == grades


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        ([*UPLOAD, "623#6000000000000000", *build_segments("5A3", 0x00, 0x10)], "veeep"),
        ([*UPLOAD, *UPLOAD], "veee"),
        ([*UPLOAD, SDO_TIMEOUT_NS, "623#6000000000000000"], "veo"),
        ([UPLOAD[0], "5A3#41 0960 00 0E000000"], "vo"),
        ([UPLOAD[0], "5A4#41 0860 00 0E000000"], "vo"),
        (["623#40 FF0F 00 00000000", "623#40 0860 00"], "oo"),
        (
            [
                *BLOCK_DOWNLOAD,
                *build_segments("623", 1, 2, 127),
                "5A3#A27F7F0000000000",
                *build_segments("623", 1, 130),
                "5A3#A2027F0000000000",
                "623#C1FFFF0000000000",
                "5A3#A100000000000000",
                *build_segments("623", 81, 82),
            ],
            "p" + "e" * 11 + "o",
        ),
        (BLOCK_UPLOAD + build_segments("5A3", 1, 2, 2), "peeeep"),
        ([BLOCK_DOWNLOAD[0], "5A3#80 501F 01 01000405", *build_segments("623", 65, 66)], "peeo"),
    ],
    ids=[
        "segmented",
        "polled",
        "timeout",
        "other object",
        "other node",
        "malformed",
        "block download",
        "block upload",
        "aborted",
    ],
)
def test_sdo_transfer(texts, grades):
    assert grade_texts(*texts) == grades
