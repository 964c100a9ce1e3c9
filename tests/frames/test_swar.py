import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gatewayd.frames import swar

deterministic = settings(derandomize=True, deadline=None)


def to_word(text):
    return int.from_bytes(text, "little")


def test_digit_count_stops_at_the_first_non_digit():
    for index in range(8):
        for byte in range(256):
            text = b"1" * index + bytes([byte]) + b"1" * (7 - index)
            assert swar.count_decimal_digits(to_word(text)) == re.match(rb"\d*", text).end()
            assert swar.count_hex_digits(to_word(text)) == re.match(rb"[\da-fA-F]*", text).end()


@deterministic
@given(st.integers(0, 99_999_999), st.binary(min_size=8, max_size=8))
def test_number_conversion_matches_python(value, suffix):
    for base, text in (10, b"%d" % value), (16, b"%x" % value), (16, b"%X" % value):
        assert swar.parse_digits(to_word((text + suffix)[:8]), len(text), base) == value
    assert swar.encode_decimal(value) == to_word(b"%08d" % value)


@deterministic
@given(st.binary(min_size=4, max_size=4))
def test_hex_conversion_matches_python(data):
    assert swar.encode_hex(to_word(data)) == to_word(data.hex().upper().encode())
    assert swar.decode_hex(to_word(data.hex().encode())) == to_word(data)
