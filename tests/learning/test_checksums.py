"""Checksums of no named scheme: a repair has a valid one, or the message is never rewritten."""

import hashlib
import math
import zlib
from binascii import crc_hqx
from random import Random

import pytest
from support.builders import PERIOD, build_stream
from support.vehicles import learn_from_frames

from gatewayd.frames.frame import SECOND, make_frame
from gatewayd.model.checksum import create_verifier

ID_BYTE_SUM = 0x0F


def build_content(time_ns):
    """Return two noisy 12-bit signals in 16-bit fields, and a 4-bit counter."""
    rng, phase = Random(time_ns), time_ns / SECOND
    first = round(2000 + 1900 * math.sin(phase)) + rng.randrange(8)
    second = round(2000 + 1900 * math.sin(phase / 1.7)) + rng.randrange(8)
    return first, second, time_ns // PERIOD % 16


def pack_signals(first, second):
    return first.to_bytes(2) + second.to_bytes(2)


def build_tsc1(first, second, counter):
    data = pack_signals(first, second) + bytes(3)
    total = sum(data) + counter % 8 + ID_BYTE_SUM
    return data + bytes([(((total >> 6 & 3) + (total >> 3) + total) & 7) << 4 | counter % 8])


def build_j1939_4bit(first, second, counter):
    data = pack_signals(first, second) + bytes(3)
    total = sum(data) + counter + ID_BYTE_SUM
    return data + bytes([((total >> 4) + total & 15) << 4 | counter])


def build_signal_sum(first, second, counter):
    """As Ford: the sum is over signals, which need not be byte-aligned."""
    total = first + (first >> 8) + second + (second >> 8) + counter
    return pack_signals(first << 3, second << 1) + bytes([counter << 1, ~total & 0xFF, 0, 0])


def build_word_sum(first, second, counter):
    """As GM: 16 bits, before the counter."""
    return (
        pack_signals(first, second)
        + (-first - second - counter & 0xFFFF).to_bytes(2)
        + bytes([0, counter])
    )


def build_partial_sum(first, second, counter):
    return pack_signals(first, second) + bytes([sum(first.to_bytes(2)) + counter & 0xFF, counter])


def build_inner_crc16(first, second, counter):
    """As E2E profile 5 at an offset."""
    data = pack_signals(first, second) + bytes([counter])
    return data[:2] + crc_hqx(data + b"ID", 0xFFFF).to_bytes(2, "little") + data[2:]


def build_nibble_sum_before_counter(first, second, counter):
    """As PSA."""
    data = pack_signals(first, second)
    total = sum(byte // 16 + byte % 16 for byte in data) + counter
    return data + bytes([(11 - total) % 16 << 4 | counter])


def build_crc32(first, second, counter):
    data = pack_signals(first, second) + bytes([counter])
    return data + zlib.crc32(data).to_bytes(4) + bytes(3)


def build_short_mac(first, second, counter):
    data = pack_signals(first, second) + bytes([counter])
    return data + bytes([hashlib.sha256(data).digest()[0] & 7])


def learn_message(build_payload):
    frames = build_stream(
        0x100, 15 * SECOND, lambda time_ns: build_payload(*build_content(time_ns))
    )
    return learn_from_frames(frames).messages[0]


@pytest.mark.parametrize(
    "build_payload",
    [
        build_tsc1,
        build_j1939_4bit,
        build_signal_sum,
        build_word_sum,
        build_partial_sum,
        build_inner_crc16,
        build_nibble_sum_before_counter,
    ],
)
def test_learned_checksum_is_right_for_unseen_values(build_payload):
    message, rng = learn_message(build_payload), Random(0)
    verifier = create_verifier(message)
    assert not message.opaque
    for counter in range(16):
        data = build_payload(rng.randrange(4000), rng.randrange(4000), counter)
        blank = verifier.bit_field.write(make_frame(0, 0, data), 0)
        assert verifier.is_identified(blank)
        assert verifier.update_checksum(blank).data == data


@pytest.mark.parametrize("build_payload", [build_crc32, build_short_mac])
def test_message_with_an_unsolved_check_value_is_opaque(build_payload):
    assert learn_message(build_payload).opaque


def test_bit_that_never_varied_is_unidentified():
    verifier = create_verifier(learn_message(build_j1939_4bit))
    assert not verifier.is_identified(make_frame(0, 0, build_j1939_4bit(0x8000, 0, 0)))


def test_flag_above_a_signal_is_not_its_top_bit():
    def build_payload(time_ns):
        return (build_content(time_ns)[0] | (time_ns > 7 * SECOND) << 12).to_bytes(2, "little")

    [signal] = learn_from_frames(build_stream(0x100, 15 * SECOND, build_payload)).signals
    assert signal.field.shift + signal.field.width == 12
