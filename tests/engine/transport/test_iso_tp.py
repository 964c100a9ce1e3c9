"""ISO 15765-2 in each addressing mode. `support.protocols` explains the grade letters."""

from itertools import batched

import pytest
from support.protocols import grade_texts

from gatewayd.engine.transport.identifiers import is_diagnostic_id
from gatewayd.engine.transport.iso_tp import TRANSFER_TIMEOUT_NS

FIRST = "7E8#1020 62F190FFFFFF"


def build_transfer(can_id, address, size, frame_bytes):
    header = bytes.fromhex(address)
    header += (0x1000 | size).to_bytes(2) if size < 0x1000 else b"\x10\x00" + size.to_bytes(4)
    message, first_count = b"\x62" + b"\xf5" * (size - 1), frame_bytes - len(header)
    parts = batched(message[first_count:], frame_bytes - len(address) // 2 - 1, strict=False)
    return [f"{can_id}#{(header + message[:first_count]).hex()}"] + [
        f"{can_id}#{address}2{number % 16:X}{bytes(part).hex()}"
        for number, part in enumerate(parts, 1)
    ]


def test_diagnostic_ids_are_the_functional_id_and_eight_physical_pairs():
    assert list(filter(is_diagnostic_id, range(0x800))) == [0x7DF, *range(0x7E0, 0x7F0)]


@pytest.mark.parametrize(
    ("size", "frame_bytes"), [(8, 8), (13, 8), (14, 8), (600, 8), (4096, 8), (63, 64), (5000, 64)]
)
@pytest.mark.parametrize(
    ("can_id", "address"),
    [
        ("7E8", ""),
        ("18DAF110", ""),
        ("612", "F1"),
        ("6F1", "12"),
        ("6F1", "21"),
        ("18CEF110", "55"),
    ],
)
def test_first_frame_announces_its_consecutive_frames(can_id, address, size, frame_bytes):
    transfer = build_transfer(can_id, address, size, frame_bytes)
    surplus = f"{can_id}#{address}2{len(transfer) % 16:X}F5"
    assert grade_texts(*transfer, surplus) == "p" + "e" * (len(transfer) - 1) + "p"


@pytest.mark.parametrize(
    ("payload", "grade"),
    [
        ("023E00 0000000000", "v"),
        ("023E00", "v"),
        ("F1 023E00 00000000", "v"),
        ("0009 22F190F191F192F193 AA", "p"),
        ("0003 22F190 AAAAAAAAAAAAAA", "v"),
        ("023E00 0000000001", "p"),
        ("0762F190 41424344", "p"),
        ("02FF00 0000000000", "p"),
        ("02FF00 0000000001", "o"),
        ("083E00 0000000000", "o"),
        ("1000 00000006 6201", "o"),
        ("1020 62F1900000", "o"),
        ("03", "o"),
        ("3000F9 0000000000", "p"),
        ("3000FA 0000000000", "o"),
        ("330000 0000000000", "o"),
    ],
)
def test_single_frame_is_graded_by_its_size_service_and_padding(payload, grade):
    assert grade_texts(f"500#{payload}") == grade


@pytest.mark.parametrize(
    ("texts", "grades"),
    [
        ([FIRST, "7E0#300000", "7E0#300000"], "pep"),
        ([FIRST, "7E0#300000 0102030405"], "pp"),
        ([FIRST, "7E8#22FF", "7E8#23FF"], "pop"),
        ([FIRST, "7E8#21FF", "7E8#23FF", "7E8#24FF"], "pepe"),
        ([FIRST, TRANSFER_TIMEOUT_NS, "7E8#21FF"], "pp"),
        ([FIRST, "7E8#025001", "7E8#21FF"], "pvp"),
        (["6F1#F1 1020 22F190FFFF", "6F1#F2 023E00", "6F1#F1 21FF"], "pve"),
        (["500#1020 FFFFFFFFFFFF"] * 2, "po"),
        (["500#FFFF", "500#023E00"], "op"),
    ],
    ids=[
        "one flow control",
        "unpadded flow control",
        "wrong start",
        "lost frame",
        "timeout",
        "interrupted",
        "other address",
        "constant payload",
        "after ordinary data",
    ],
)
def test_transfer_state(texts, grades):
    assert grade_texts(*texts) == grades
