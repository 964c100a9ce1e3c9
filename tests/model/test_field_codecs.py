"""Bit fields and checksums, checked against integer arithmetic and the simulator's schemes."""

from random import Random

import numpy as np
import pytest
from support.builders import build_message

from gatewayd.frames.frame import make_frame
from gatewayd.model.bit_field import BitField, count_bytes_in_word, count_words
from gatewayd.model.checksum import update_checksum
from gatewayd.model.schema import Checksum, Field
from gatewayd.sim.checksums import CHECKSUM_SCHEMES, ChecksumContext


@pytest.mark.parametrize("byte_order", ["little", "big"])
def test_field_is_read_and_written_at_every_payload_offset(byte_order):
    rng = Random(0)
    for start in range(57):
        width = rng.randint(1, 32)
        shift, mask = rng.randint(0, 64 - width), (1 << width) - 1
        bit_field = BitField(Field(start, shift, width, byte_order == "big"))
        data = rng.randbytes(64)
        window = int.from_bytes(data[start : start + 8], byte_order)
        assert bit_field.read(make_frame(0, 0, data)) == window >> shift & mask
        value = rng.getrandbits(width)
        written = bit_field.write(make_frame(0, 0, data), value).data
        window = window & ~(mask << shift) | value << shift
        assert written == data[:start] + window.to_bytes(8, byte_order) + data[start + 8 :]


REFERENCES = CHECKSUM_SCHEMES | {
    "nibbles": lambda rows, _: np.bitwise_xor.reduce(rows >> 4 ^ rows & 15, axis=1),
    "complement": lambda rows, _: ~rows.sum(axis=1) & 0xFF,
}


@pytest.mark.parametrize(
    ("scheme", "reference_scheme", "field", "size"),
    [
        ("sum", "toyota", Field(0, 56, 8), 8),
        ("negated-sum", "complement", Field(0, 56, 8), 8),
        ("negated-nibble-sum", "honda", Field(0, 40, 4), 6),
        ("xor", "xor", Field(0, 0, 8), 8),
        ("nibble-xor", "nibbles", Field(0, 60, 4), 8),
        ("crc8-1d", "fca", Field(0, 56, 8), 8),
        ("crc8-1d", "e2e-p1", Field(0, 0, 8), 8),
        ("crc16-1021-id", "e2e-p5", Field(0, 0, 16), 64),
    ],
)
def test_checksum_matches_its_reference_given_the_constant_from_one_payload(
    scheme, reference_scheme, field, size
):
    def apply_reference_checksum(data):
        blank = BitField(field).write(make_frame(0, 0, data), 0)
        value = REFERENCES[reference_scheme](
            np.array([[*blank.data]], np.uint8), ChecksumContext(0x123, 0x456)
        )
        return BitField(field).write(blank, int(value[0])).data

    constant = BitField(field).read(make_frame(0, 0, apply_reference_checksum(bytes(size))))
    message = build_message(0x123, lengths=[size], checksum=Checksum(scheme, field, (constant,)))
    for data in (Random(seed).randbytes(size) for seed in range(20)):
        assert update_checksum(message, data) == apply_reference_checksum(data)


def test_payload_without_a_checksum_is_unchanged():
    assert update_checksum(build_message(0x123), b"12345678") == b"12345678"


@pytest.mark.parametrize("start", range(9))
def test_field_may_occupy_the_last_bits_of_its_window(start):
    data = bytes(range(0xF1, 0x100)) + b"\xa5"
    assert BitField(Field(start, 56, 8)).read(make_frame(0, 0, data)) == data[start + 7]


@pytest.mark.parametrize("length", range(21))
def test_write_past_the_end_of_a_short_payload_is_truncated(length):
    for start in range(length + 2):
        written = BitField(Field(start, 0, 16)).write(make_frame(0, 0, bytes(length)), 0x1234)
        expected = bytes(start) + b"\x34\x12" + bytes(length)
        assert written.has_same_payload(make_frame(0, 0, expected[:length]))


def test_payload_words_cover_each_byte_once():
    for length in range(65):
        words = [bytes(length)[offset : offset + 8] for offset in range(0, length, 8)]
        assert [count_bytes_in_word(word, length) for word in range(count_words(length))] == [
            *map(len, words)
        ]
