import contextlib
import gzip
import random
import struct

import pytest

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import ERROR_FLAG, EXTENDED_FLAG, REMOTE_FLAG

SOCKETCAN, COOKED, COOKED_V2, ETHERNET = 227, 113, 276, 1
# The ID, length, FD flags, raw DLC, payload, and the frame in candump's format.
FRAMES = [
    (0x123, 2, 0, 0, b"\x11\x22".ljust(8, b"\0"), "123#1122"),
    (0x123, 1, 0, 0, b"\x11", "123#11"),
    (0x123 | EXTENDED_FLAG | REMOTE_FLAG, 3, 0, 0, bytes(8), "00000123#R3"),
    (0x123, 8, 0, 13, bytes(8), "123#0000000000000000_D"),
    (0x040 | ERROR_FLAG, 8, 0, 0, bytes(8), "20000040#0000000000000000"),
    (0x123, 1, 1, 0, b"\x11".ljust(64, b"\0"), "123##111"),
    (0x123, 1, 6, 0, b"\x11", "123##211"),
]
BODIES = [frame[-1] for frame in FRAMES]


def build_packets(link_type, order="<"):
    id_order = ">" if link_type == SOCKETCAN else order
    for *header, payload, body in FRAMES:
        protocol = b"\0\x0d" if "##" in body else b"\0\x0c"
        prefix = {COOKED: bytes(14) + protocol, COOKED_V2: protocol + bytes(18)}.get(link_type, b"")
        yield prefix + struct.pack(f"{id_order}IBBxB", *header) + payload


def build_pcap(link_type, order="<", is_nanoseconds=False):
    magic, fraction = (0xA1B23C4D, 500_000_000) if is_nanoseconds else (0xA1B2C3D4, 500_000)
    return struct.pack(f"{order}IHHiIII", magic, 2, 4, 0, 0, 0xFFFF, link_type) + b"".join(
        struct.pack(f"{order}4I", 1 + number, fraction, len(packet), len(packet)) + packet
        for number, packet in enumerate(build_packets(link_type, order))
    )


def pad_to_words(data):
    return data + bytes(-len(data) % 4)


def build_block(block_type, body):
    size = struct.pack("<I", len(pad_to_words(body)) + 12)
    return struct.pack("<I", block_type) + size + pad_to_words(body) + size


def build_pcapng(interfaces):
    """Each interface is a link type, a name and the exponent of its resolution."""
    blocks = [build_block(0x0A0D0D0A, struct.pack("<IHHq", 0x1A2B3C4D, 1, 0, -1))]
    for index, (link_type, name, exponent) in enumerate(interfaces):
        options = pad_to_words(struct.pack("<HH", 2, len(name)) + name) if name else b""
        options += struct.pack("<HHB3xI", 9, 1, exponent, 0)
        blocks.append(build_block(1, struct.pack("<HxxI", link_type, 0) + options))
        for packet in build_packets(link_type):
            header = struct.pack("<5I", index, 0, 15 * 10 ** (exponent - 1), *[len(packet)] * 2)
            blocks.append(build_block(6, header + packet))
    return b"".join(blocks)


@pytest.mark.parametrize("is_nanoseconds", [False, True])
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("link_type", [SOCKETCAN, COOKED, COOKED_V2])
def test_pcap_is_read(read_text, link_type, order, is_nanoseconds):
    log = read_text(build_pcap(link_type, order, is_nanoseconds))
    assert (log.bodies, log.warnings, log.frames[0].timestamp_ns) == (BODIES, "", 1_500_000_000)


def test_each_pcapng_interface_has_its_own_channel_link_type_and_resolution(read_text):
    interfaces = [(SOCKETCAN, b"body", 9), (ETHERNET, b"eth0", 6), (COOKED, b"any", 6)]
    log = read_text(gzip.compress(build_pcapng(interfaces)))
    assert log.lines == [
        f"(0000000001.500000) {channel} {body}" for channel in ("body", "any") for body in BODIES
    ]
    assert "not CAN (link type 1)" in log.warnings


def test_unnamed_interfaces_are_separate_channels(read_text):
    assert read_text(build_pcapng([(SOCKETCAN, b"", 6)] * 2)).channels == ["can0", "can1"]


def test_concatenated_sections_have_their_own_interfaces(read_text):
    content = build_pcapng([(SOCKETCAN, b"body", 9)]) + build_pcapng([(COOKED, b"any", 6)])
    log = read_text(content)
    assert (log.bodies, log.channels) == (BODIES * 2, ["body", "any"])


def test_capture_of_another_network_is_refused(read_text):
    with pytest.raises(UserError, match=r"no CAN frames.*link type 1\b"):
        read_text(build_pcap(ETHERNET))


CAPTURES = {"pcap": build_pcap(SOCKETCAN), "pcapng": build_pcapng([(SOCKETCAN, b"can0", 6)])}


@pytest.mark.parametrize("name", CAPTURES)
def test_truncated_capture_is_read_up_to_the_truncation(read_text, name):
    for missing_bytes in range(1, 25):
        log = read_text(CAPTURES[name][:-missing_bytes])
        assert log.bodies == BODIES[:-1]
        assert log.warnings


@pytest.mark.parametrize("name", CAPTURES)
def test_random_corruption_raises_only_user_error(read_text, name):
    rng = random.Random(1)
    for _ in range(200):
        content = bytearray(CAPTURES[name])
        for _ in range(rng.randrange(1, 6)):
            content[rng.randrange(4, len(content))] = rng.randrange(256)
        with contextlib.suppress(UserError):
            assert len(read_text(bytes(content)).lines) <= len(FRAMES)
