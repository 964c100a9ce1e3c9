"""J1939-21 and -81, and NMEA 2000 fast packets. `support.protocols` explains the grade letters."""

import pytest
from support.protocols import grade_frames, grade_texts

from gatewayd.engine.transport.fast_packet import MAX_FRAME_GAP_NS
from gatewayd.engine.transport.j1939 import (
    MAX_TABLE_ENTRIES,
    RESPONSE_TIMEOUT_NS,
    J1939Network,
    PacketWindow,
)
from gatewayd.sim.transfers import generate_j1939_broadcast, generate_j1939_connection

REQUEST_TO_SEND = "1CECF900#10 1500 03 FF CAFE00"
HOURS_REQUEST, HOURS = "18EA00F9#E5FE00", "18FEE500#FFFFFFFFFFFFFFFF"


def build_packets(*numbers, can_id="1CEBF900"):
    return [f"{can_id}#{number:02X}FFFFFFFFFFFFFF" for number in numbers]


@pytest.mark.parametrize("generate", [generate_j1939_connection, generate_j1939_broadcast])
def test_every_frame_after_the_announcement_is_expected(generate):
    frames = generate(0)
    assert grade_frames(frames) == "v" + "e" * (len(frames) - 1)


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        (build_packets(1, 2, 9), "ppo"),
        ([REQUEST_TO_SEND, *build_packets(1, 2, 3, 4, 1)], "veeepp"),
        ([REQUEST_TO_SEND, *build_packets(1, can_id="1CEBF903")], "vp"),
        ([REQUEST_TO_SEND, *build_packets(2, 3)], "voe"),
        (
            [
                REQUEST_TO_SEND,
                *build_packets(1, 2, 3),
                "1CEC00F9#11 02 02 FFFF CAFE00",
                *build_packets(2, 3),
            ],
            "veeeeee",
        ),
        (
            [
                "1CC8F900#14 00100000 00E700",
                "1CC800F9#15 02 010000 00E700",
                "1CC8F900#16 02 000000 00E700",
                *build_packets(1, 2, 3, can_id="1CC7F900"),
            ],
            "veveep",
        ),
        (["1CECF900#77 1500 03 FF CAFE00", "1CECF900#10 1500 03 FF CAFE04", "1CECF900#10"], "ooo"),
    ],
    ids=["unannounced", "overlong", "other source", "lost", "retransmitted", "ETP", "malformed"],
)
def test_packets_are_expected_within_their_window(texts, grades):
    assert grade_texts(*texts) == grades


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        ([HOURS, 2 * RESPONSE_TIMEOUT_NS, HOURS_REQUEST, HOURS, HOURS], "ovvo"),
        ([HOURS_REQUEST, RESPONSE_TIMEOUT_NS, HOURS], "vo"),
        (["18EA00F9#E5FE", "18EA00F8#E5FE04", "18EA00F7#E5FE000102"], "ooo"),
        (["18EEFF20#9B516222008232C0", "18EE0020#9B516222008232C0"], "vo"),
        (["18E8FF00#01FFFFFFF9E5FE00", "18E8FF01#04FFFFFFF9E5FE00"], "vo"),
    ],
    ids=["one response", "late response", "malformed request", "claim", "acknowledgement"],
)
def test_network_management(texts, grades):
    assert grade_texts(*texts) == grades


def test_full_tables_start_again():
    network = J1939Network()
    for index in range(MAX_TABLE_ENTRIES + 1):
        network.open_window(index & 0xFF, index >> 8, PacketWindow(1, 1))
        network.record_request(index, 5)
    assert (network.find_window(0, 0), network.find_request_time(0, 5)) == (None, -1)
    assert network.find_request_time(MAX_TABLE_ENTRIES, 5) == 5


@pytest.mark.parametrize(("size", "frame_count"), [(7, 2), (13, 2), (14, 3), (223, 32)])
def test_fast_packet_has_the_frames_for_its_size(size, frame_count):
    later = build_packets(*range(0x41, 0x40 + frame_count), 0x5F, can_id="19F01420")
    grades = grade_texts(f"19F01420#40{size:02X}FFFFFFFFFFFF", *later)
    assert grades == "v" + "e" * (frame_count - 1) + "o"


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        (["19F01420#40E0FFFFFFFFFFFF"], "o"),
        (["19F01420#4006FFFFFFFFFFFF"], "p"),
        (["19F01420#4086FFFFFFFFFFFF", MAX_FRAME_GAP_NS, "19F01420#41FF", "19F01420#43FF"], "vpe"),
        (["19F01420#4086FFFFFFFFFFFF", "19F01420#61FF"], "vo"),
    ],
    ids=["too long", "one frame", "slow, then lost", "other message"],
)
def test_fast_packet_limits(texts, grades):
    assert grade_texts(*texts) == grades
