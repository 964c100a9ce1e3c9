"""The simulator's checksums, checked against published check values and computed examples."""

import binascii

import numpy as np
import pytest

from gatewayd.frames.frame import EXTENDED_FLAG
from gatewayd.sim.checksums import CHECKSUM_SCHEMES, ChecksumContext
from gatewayd.sim.vehicle import load_car, load_truck


def compute_checksum(scheme, data, can_id=0, data_id=0):
    return int(
        CHECKSUM_SCHEMES[scheme](
            np.array([list(data)], np.uint8), ChecksumContext(can_id, data_id)
        )[0]
    )


def compute_crc8(data, polynomial, crc):
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc << 1 ^ (polynomial if crc & 0x80 else 0)) & 0xFF
    return crc


def test_reference_crc_matches_the_catalogued_check_values():
    assert compute_crc8(b"123456789", 0x1D, 0xFF) ^ 0xFF == 0x4B  # SAE J1850
    assert compute_crc8(b"123456789", 0x2F, 0xFF) ^ 0xFF == 0xDF  # AUTOSAR


@pytest.mark.parametrize(
    ("scheme", "data", "can_id", "data_id", "expected"),
    [
        ("e2e-p1", b"\x003456789", 0, 0x3231, 0x37),  # CRC-8/GSM-A of "123456789"
        ("e2e-p5", b"\x00\x001234567", 0, 0x3938, 0x29B1),  # CRC-16/IBM-3740 of the same
        ("fca", b"123456789\0", 0, 0x5D, 0x37 ^ 0x5D),
        ("hyundai-fd", b"\0\0abc", 0x1A0, 7, binascii.crc_hqx(b"abc\xa0\x01", 0) ^ 7),
        ("hyundai-crc8", b"abc\0", 0, 0, compute_crc8(b"abc", 0x1D, 0x22) ^ 0xDF),
        ("hyundai-sum", b"\xf0\x20\x01\0", 0x1A0, 0, 0x11),
        ("subaru", b"\0\xf0\x20", 0x123, 0, 0x10 + 0x01 + 0x23),
        ("toyota", b"\xf0\x20\0", 0x123, 0, 0x10 + 0x01 + 0x23 + 3),
        ("honda", b"\x12\x30", 0x101, 0, 0),
        ("honda", b"\x12\x30", EXTENDED_FLAG | 0x101, 0, 3),
        ("xor", b"\x0f\x3c\0", 0, 0, 0x33),
    ],
)
def test_scheme_matches_its_known_value(scheme, data, can_id, data_id, expected):
    assert compute_checksum(scheme, data, can_id, data_id) == expected


def test_e2e_profile_2_appends_a_data_id_selected_by_the_counter():
    def recover_data_id(data):
        expected = compute_checksum("e2e-p2", data, data_id=5) ^ 0xFF
        return next(
            candidate
            for candidate in range(256)
            if compute_crc8([*data[1:], candidate], 0x2F, 0xFF) == expected
        )

    assert (
        recover_data_id(b"\0\x03abc")
        == recover_data_id(b"\0\xf3xyz")
        != recover_data_id(b"\0\x04abc")
    )


def test_every_scheme_is_used_by_a_shipped_vehicle():
    assert {message.scheme for message in load_car().messages + load_truck().messages} - {
        ""
    } == set(CHECKSUM_SCHEMES)
