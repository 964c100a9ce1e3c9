"""Faults that need no CAN interface."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress

import pytest
from support.live import (
    NO_EXPIRY,
    TIMEOUT_SECONDS,
    GatewayProcess,
    make_numbered_frames,
    pack_classic,
    requires_guest,
    run_command,
    wait_until,
)

from gatewayd.frames.frame import ERROR_FLAG
from gatewayd.gateway.bus.receiver import CAN_ERR_BUSOFF
from gatewayd.gateway.live.transmitter import MAX_QUEUED_FRAMES
from gatewayd.sim.attacks import Attack, apply_attacks

FLOOD = [pack_classic(0, bytes(8))] * 300


def test_blocked_bus_expires_frames_and_the_other_direction_flows(buses):
    bus_a, bus_b = buses[0].start_receiving(), buses[1]
    with GatewayProcess(buses, "--max-age-ms", 1500).wait_until_ready() as gateway:
        bus_a.send(*make_numbered_frames(100))
        bus_b.send(*make_numbered_frames(3, can_id=0x200))
        assert bus_a.wait_for_frames(3) == make_numbered_frames(3, can_id=0x200)
        wait_until(lambda: gateway.get_metric("lost_frames_total", cause="expired") >= 100 - 16)
        gateway.wait_for_metric("frames_total", 100, side=bus_a.name)
        wait_until(lambda: gateway.get_metric("queued_frames") == 0)
        bus_b.start_receiving()
        bus_a.send(pack_classic(0x7F))
        wait_until(lambda: pack_classic(0x7F) in bus_b.received)
        totals = gateway.stop()[0]
    assert bus_b.received == [*make_numbered_frames(len(bus_b.received) - 1), pack_classic(0x7F)]
    assert totals["forwarded"] + totals["lost"]["expired"] == 101
    assert len(gateway.find_log_lines("and expired")) == 1


def test_transmit_queue_is_bounded_and_counted_at_shutdown(buses):
    with GatewayProcess(buses, *NO_EXPIRY).wait_until_ready() as gateway:
        buses[0].send(*make_numbered_frames(MAX_QUEUED_FRAMES + 500))
        gateway.wait_for_metric("frames_total", MAX_QUEUED_FRAMES + 500)
        totals = gateway.stop()[0]
    assert totals["lost"]["stopped"] == MAX_QUEUED_FRAMES
    assert totals["lost"]["queue-full"] + totals["forwarded"] == 500


def test_killed_or_hung_reporter_loses_no_frame(buses):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    with GatewayProcess(buses, *NO_EXPIRY, "--events", "/dev/full").wait_until_ready() as gateway:
        for index, signal_number in enumerate((signal.SIGKILL, signal.SIGSTOP), 1):
            os.kill(gateway.get_reporter_pid(), signal_number)
            bus_a.send(*FLOOD)
            bus_b.wait_for_frames(index * len(FLOOD))
            gateway.wait_for_log("was restarted", times=index)
        assert gateway.stop()[0]["forwarded"] == 2 * len(FLOOD)


@pytest.mark.systemd
@requires_guest
def test_full_disk_loses_no_frame_and_writing_resumes(buses, tmp_path):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    run_command(f"mount -t tmpfs -o size=256k tmpfs {tmp_path}")
    filler, events = tmp_path / "filler", tmp_path / "events.jsonl"
    filler.write_bytes(bytes(256 << 10))
    reset = pack_classic(0x7E0, b"\x02\x11\x01")  # each is an incident, however slow the machine
    with GatewayProcess(
        buses, *NO_EXPIRY, "--events", events, "--state", tmp_path
    ).wait_until_ready() as gateway:
        bus_a.send(reset)
        gateway.wait_for_log("No space left on device; not saved")
        gateway.wait_for_log(f"{events}: No space left on device")
        wait_until(
            lambda: (
                gateway.get_metric("open_incidents") == 0 < gateway.get_metric("incidents_total")
            )
        )
        assert gateway.get_metric("faults_total", fault="events-write") > 0
        gateway.wait_for_metric("faults_total", fault="capture-failed")
        filler.unlink()
        bus_a.send(reset)
        gateway.stop()
    assert bus_b.get_all_received() == [reset, reset]
    assert {json.loads(line)["phase"] for line in events.open()} == {"start", "end"}
    [capture] = (tmp_path / "captures").iterdir()
    assert "7E0#021101" in capture.read_text()


def test_blocked_standard_error_loses_no_frame(buses, tmp_path):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    read_fd, write_fd = os.pipe2(os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while os.write(write_fd, b"x" * 4096):
            pass
    os.set_blocking(write_fd, True)
    notify_socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
    notify_socket.bind(f"\0{tmp_path}")
    notify_socket.settimeout(TIMEOUT_SECONDS)
    environment = os.environ | {"NOTIFY_SOCKET": f"@{tmp_path}"}
    with GatewayProcess(buses, *NO_EXPIRY, stderr=write_fd, env=environment), notify_socket:
        for index in range(1, 6):
            bus_a.send(b"junk", *FLOOD)
            bus_b.wait_for_frames(index * len(FLOOD))
            notify_socket.recv(999)  # a keepalive shows that maintenance, which logs, has run
    os.close(read_fd)
    assert bus_b.received == 5 * FLOOD


FAILING_NETWORK_SCRIPT = """
from gatewayd.cli.main import main
from gatewayd.model.repair_network import OnnxRepairNetwork
OnnxRepairNetwork.__call__ = lambda self, changes: 1 / 0
main()
"""


def test_evaluation_exception_forwards_the_frame(buses, drive, repairable_id, model_dir):
    frames = apply_attacks(
        drive(2.5), [Attack("garble", start=1.5, seconds=0.8, can_id=repairable_id)]
    ).frames
    buses[1].start_receiving()
    options = *NO_EXPIRY, "--model", model_dir, "--mode", "protect"
    with GatewayProcess(
        buses, *options, command=[sys.executable, "-Pc", FAILING_NETWORK_SCRIPT]
    ).wait_until_ready() as gateway:
        buses[0].play_frames(frames)
        gateway.wait_for_metric("frames_total", len(frames))
        gateway.wait_for_metric("faults_total", 2, fault="judging-failed")
        totals = gateway.stop()[0]
    assert totals["forwarded"] == len(frames) - totals.get("drop", 0)
    assert len(gateway.find_log_lines("ZeroDivisionError")) == 1


def test_systemd_receives_ready_watchdog_and_stopping(buses, tmp_path):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket:
        notify_socket.bind(f"\0{tmp_path}")
        notify_socket.settimeout(90)
        with GatewayProcess(buses, env=os.environ | {"NOTIFY_SOCKET": f"@{tmp_path}"}) as gateway:
            wait_until(lambda: b"READY=1" in notify_socket.recv(999))
            assert b"WATCHDOG=1" in notify_socket.recv(999)
            gateway.process.terminate()
            assert wait_until(lambda: b"STOPPING=1" in notify_socket.recv(999))


def test_bus_off_without_a_restart_frame_ends_on_a_silent_bus(buses):
    with GatewayProcess(buses).wait_until_ready() as gateway:
        buses[0].send(pack_classic(ERROR_FLAG | CAN_ERR_BUSOFF, bytes(8)))
        gateway.wait_for_log("is bus-off").wait_for_log(f"{buses[0].name} is up")
        gateway.wait_for_metric("link_state", side=buses[0].name, state="up")
