"""Telling random payloads from structured ones, one byte on each side of every threshold."""

import pytest
from support import builders
from support.builders import build_message, create_trusted_engine

from gatewayd.engine.state.random_payload import (
    RandomPayloadCheck,
    are_payloads_similar,
    is_random_looking,
)
from gatewayd.frames.frame import make_frame


def build_frame(payload):
    return make_frame(0, 0x100, bytes.fromhex(payload))


def create_check(size):
    engine = create_trusted_engine(
        builders.build_model(build_message(0x100, lengths=[size], max_length=size))
    )
    return RandomPayloadCheck(engine.monitors[0].payload_model)


@pytest.mark.parametrize(
    ("random_payload", "structured_payload"),
    [
        ("04 91", "03 91"),
        ("FE 91", "FF 91"),
        ("90 91", "91 91"),
        ("91 27", "91"),
        ("00 91 27 C4 5B E8 3D", "00 91 27 C4 5B E8"),
    ],
    ids=["small number", "padding", "repeat", "one byte", "one trivial byte in six"],
)
def test_trivial_bytes_make_a_payload_non_random(random_payload, structured_payload):
    assert is_random_looking(build_frame(random_payload))
    assert not is_random_looking(build_frame(structured_payload))


@pytest.mark.parametrize(
    ("other", "similar_if_unknown", "similar_if_known"),
    [
        ("00 80 80 80", True, True),
        ("00 80 80 80 80", True, False),
        ("00 80 80 80 80 80", False, False),
        ("01 80", True, True),
        ("01 80 80", True, False),
        ("01 80 80 80", False, False),
    ],
)
def test_constant_byte_offsets_four_large_changes_and_a_small_change_offsets_two(
    other, similar_if_unknown, similar_if_known
):
    size = build_frame(other).length
    zeros = build_frame("00" * size)
    assert are_payloads_similar(zeros, build_frame(other)) == similar_if_unknown
    assert create_check(size).are_similar(zeros, build_frame(other)) == similar_if_known


def test_payloads_of_different_lengths_are_not_similar():
    assert not are_payloads_similar(build_frame("0000"), build_frame("000000"))


def count_erratic_bytes(size, first_byte):
    """`first_byte` lists byte 0 of four payloads; all other bytes change erratically."""
    rows = zip(first_byte, ("00", "20", "70", "F0"), strict=True)
    return create_check(size).count_random_bytes(
        *(build_frame(f"{a:02X}" + b * (size - 1)) for a, b in rows)
    )


@pytest.mark.parametrize(("deviation", "expected_count"), [(-3, 8), (-2, 0), (2, 0), (3, 8)])
def test_byte_with_a_linear_trend_clears_the_whole_payload(deviation, expected_count):
    assert count_erratic_bytes(8, (0, 40, 80, 120 + deviation)) == expected_count


def test_byte_with_a_linear_trend_clears_at_most_eight_bytes():
    assert count_erratic_bytes(9, (0, 40, 80, 120)) == 9


def test_mostly_unchanged_payload_has_no_erratic_bytes():
    zeros = build_frame("00" * 8)
    assert (
        create_check(8).count_random_bytes(zeros, zeros, zeros, build_frame("80" * 6 + "0000")) == 0
    )
