"""The daemon on fault-free buses."""

import json
import signal
import socket

import pytest
from support.cli import run_gatewayd
from support.live import (
    NO_EXPIRY,
    BusEndpoint,
    GatewayProcess,
    make_numbered_frames,
    pack_classic,
    pack_fd,
    wait_until,
)

from gatewayd.frames.frame import ERROR_FLAG, EXTENDED_FLAG, REMOTE_FLAG

ALL_FRAME_TYPES = [
    *(pack_classic(0x100 + length, bytes(range(1, length + 1))) for length in range(9)),
    pack_classic(0, bytes(8)),
    pack_classic(0x100 | EXTENDED_FLAG, b"\xff" * 8),
    pack_classic(0x1FFFFFFF | EXTENDED_FLAG, b"\x80"),
    pack_classic(0x200 | REMOTE_FLAG, length=3),
    pack_classic(0x201 | REMOTE_FLAG | EXTENDED_FLAG),
    pack_classic(0x300, b"raw dlc!", raw_dlc=13),
    pack_classic(0x301, b"ab\xde\xad", length=2),
    *(
        pack_fd(0x400 + length, bytes(range(255, 255 - length, -1)), flags=length // 4 % 4)
        for length in (0, 1, 8, 12, 16, 20, 24, 32, 48, 64)
    ),
]


def test_every_frame_type_is_forwarded_both_ways_unchanged(any_buses):
    bus_a, bus_b = (bus.start_receiving() for bus in any_buses)
    with GatewayProcess([bus_a, bus_b], *NO_EXPIRY).wait_until_ready() as gateway:
        bus_a.send(pack_classic(ERROR_FLAG | 0x80, bytes(8)), *ALL_FRAME_TYPES)
        assert bus_b.wait_for_frames(len(ALL_FRAME_TYPES)) == ALL_FRAME_TYPES
        bus_b.send(*ALL_FRAME_TYPES)
        assert bus_a.wait_for_frames(len(ALL_FRAME_TYPES)) == ALL_FRAME_TYPES
        first, second = gateway.stop()
    assert (first["forwarded"], first["error_frames"]) == (len(ALL_FRAME_TYPES), 1)
    assert (second["forwarded"], second["lost"]) == (len(ALL_FRAME_TYPES), {})
    assert gateway.find_log_lines("shadow mode")


@pytest.mark.vcan
def test_replay_transmits_each_channel_on_its_interface(vcan, tmp_path):
    first, second = vcan().start_receiving(), vcan().start_receiving()
    log = tmp_path / "drive.log"
    log.write_text("(1.00) a 123#AA\n(1.01) b 00000200#R3\n(1.02) a 300##1" + "AB" * 12 + "\n")
    run_gatewayd("--replay", log, "--bus", first.name, "--bus", second.name)
    assert first.wait_for_frames(2) == [
        pack_classic(0x123, b"\xaa"),
        pack_fd(0x300, b"\xab" * 12, flags=1),
    ]
    assert second.wait_for_frames(1) == [
        pack_classic(0x200 | EXTENDED_FLAG | REMOTE_FLAG, length=3)
    ]


def test_single_bus_only_listens_and_stops_on_sigint(buses):
    bus = buses[0].start_receiving()
    with GatewayProcess([bus]).wait_for_log("listening") as gateway:
        bus.send(*make_numbered_frames(20))
        [totals] = gateway.stop(signal.SIGINT)
    assert (totals["pass"], totals["forwarded"], totals["lost"]) == (20, 0, {})
    assert bus.get_all_received() == []


def test_malformed_messages_are_counted_and_later_frames_forwarded(buses):
    bus_a, bus_b = (bus.start_receiving() for bus in buses)
    malformed = [b"", b"x", bytes(17), bytes(73), bytes(500), pack_classic(1, length=9)]
    with GatewayProcess(buses, *NO_EXPIRY).wait_until_ready() as gateway:
        bus_a.send(*malformed, *make_numbered_frames(2))
        assert bus_b.wait_for_frames(2) == make_numbered_frames(2)
        assert gateway.stop()[0]["lost"] == {"malformed": len(malformed)}


def test_gateway_exits_when_both_inherited_sockets_close(buses):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    with GatewayProcess(buses, *NO_EXPIRY).wait_until_ready() as gateway:
        bus_a.test_socket.shutdown(socket.SHUT_WR)
        gateway.wait_for_log("is disconnected")
        bus_b.send(*make_numbered_frames(1))
        assert bus_a.test_socket.recv(100) == make_numbered_frames(1)[0]
        bus_b.test_socket.shutdown(socket.SHUT_RDWR)
        assert wait_until(lambda: gateway.process.poll() is not None)
        assert gateway.process.returncode == 0


def test_shadow_mode_forwards_a_flood_in_order_and_reports_it(buses, tmp_path):
    bus_a, bus_b = (bus.start_receiving() for bus in buses)
    sent = [
        frame
        for other in make_numbered_frames(30)
        for frame in [pack_classic(0, bytes(8))] * 100 + [other]
    ]
    events = tmp_path / "events.jsonl"
    with GatewayProcess(buses, *NO_EXPIRY, "--events", events).wait_until_ready() as gateway:
        bus_a.send(*sent)
        assert bus_b.wait_for_frames(len(sent)) == sent
        assert gateway.stop()[0]["drop"] > 0
    event = json.loads(events.read_text().splitlines()[0])
    assert (event["finding"], event["mode"]) == ("flood", "shadow")


def test_latency_histogram_and_bus_load_count_each_frame(buses):
    bus_a, bus_b = (bus.start_receiving() for bus in buses)
    with GatewayProcess(buses, *NO_EXPIRY, "--bitrate", 111_000).wait_until_ready() as gateway:
        bus_a.send(*make_numbered_frames(10))
        gateway.wait_for_metric("forward_latency_seconds_count", 10, side=bus_a.name)
        assert 0 < gateway.get_metric("forward_latency_seconds_sum") < 60
        for bus in (bus_a, bus_b):
            assert gateway.get_metric("bus_busy_seconds_total", side=bus.name) == pytest.approx(
                0.01
            )


@pytest.mark.parametrize(
    ("bus", "expected_error"),
    [
        ("fd:99", "fd:99 is not an open socket"),
        ("fd:x", "fd:x is not an open socket"),
        ("nosuch:0", "python-can has no interface `nosuch`"),
        ("virtual:0,fd=fast", "invalid data bit rate"),
        ("logs/drive.log", "is not an interface name"),
        pytest.param("lo", "lo is not a CAN interface", marks=pytest.mark.vcan),
    ],
)
def test_invalid_bus_name_is_a_one_line_error(bus, expected_error):
    result = run_gatewayd("--bus", bus, check=False)
    assert result.returncode != 0
    assert expected_error in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_stream_socket_is_rejected():
    with GatewayProcess([BusEndpoint.create_pair(socket.SOCK_STREAM)]) as gateway:
        assert wait_until(lambda: gateway.find_log_lines("is a stream"))
