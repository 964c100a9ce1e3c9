"""A real python-can backend, slcan, with a pseudo-terminal as the adapter."""

import os
import pty
import select
import tty

import pytest
from support.cli import run_gatewayd
from support.live import (
    NO_EXPIRY,
    GatewayProcess,
    pack_classic,
    pack_fd,
    wait_until,
)

from gatewayd.frames.frame import BRS_FLAG, EXTENDED_FLAG, REMOTE_FLAG


class FakeSerialAdapter:
    def __init__(self, link):
        self.master_fd, self._slave_fd = pty.openpty()
        tty.setraw(self._slave_fd)
        self._link = link
        link.symlink_to(os.ttyname(self._slave_fd))
        self._received = b""

    def has_received(self, text):
        if select.select([self.master_fd], [], [], 0)[0]:
            self._received += os.read(self.master_fd, 4096)
        return text in self._received

    def unplug(self):
        self._link.unlink()
        os.close(self._slave_fd)
        os.close(self.master_fd)


def test_adapter_is_opened_when_connected_and_reopened_after_unplugging(buses, tmp_path):
    other_bus, device = buses[0].start_receiving(), tmp_path / "tty"
    name = f"slcan:{device}"
    with GatewayProcess([name, other_bus], *NO_EXPIRY).wait_for_log("cannot open") as gateway:
        for connection_count in (1, 2):
            adapter = FakeSerialAdapter(device)
            gateway.wait_for_metric("link_state", side=name, state="up")
            os.write(adapter.master_fd, b"t1232AABB\rT000001001CC\rr2003\r")
            assert other_bus.wait_for_frames(3 * connection_count)[-3:] == [
                pack_classic(0x123, b"\xaa\xbb"),
                pack_classic(0x100 | EXTENDED_FLAG, b"\xcc"),
                pack_classic(0x200 | REMOTE_FLAG, length=3),
            ]
            other_bus.send(pack_classic(0x321, b"\x01"), pack_classic(0x1ABCDE | EXTENDED_FLAG))
            wait_until(lambda a=adapter: a.has_received(b"t321101\rT001ABCDE0\r"))
            adapter.unplug()
            gateway.wait_for_metric("link_state", side=name, state="absent")
        gateway.stop()


def test_fd_adapter_carries_fd_frames_both_ways(buses, tmp_path):
    other_bus, adapter = buses[0].start_receiving(), FakeSerialAdapter(tmp_path / "tty")
    frame, text = pack_fd(0x123, b"\xab" * 12, BRS_FLAG), b"b1239" + b"AB" * 12 + b"\r"
    with GatewayProcess(
        [f"slcan:{tmp_path}/tty,fd=2000000", other_bus], *NO_EXPIRY
    ).wait_until_ready() as gateway:
        wait_until(lambda: adapter.has_received(b"S6\rY2\r"))
        os.write(adapter.master_fd, text)
        assert other_bus.wait_for_frames(1) == [frame]
        other_bus.send(frame)
        wait_until(lambda: adapter.has_received(text))
        gateway.stop()


def test_fd_frame_for_a_classic_adapter_is_refused_and_later_frames_are_sent(buses, tmp_path):
    bus, adapter = buses[0], FakeSerialAdapter(tmp_path / "tty")
    with GatewayProcess([bus, f"slcan:{tmp_path}/tty"], *NO_EXPIRY).wait_until_ready() as gateway:
        bus.send(pack_classic(0x100), pack_fd(0x123, bytes(12)), pack_classic(0x101))
        wait_until(lambda: adapter.has_received(b"t1000\rt1010\r"))
        totals = gateway.stop()[0]
    assert (totals["forwarded"], totals["lost"]) == (2, {"refused": 1})


def test_replay_of_an_fd_frame_onto_a_classic_adapter_is_an_error(tmp_path):
    log = tmp_path / "drive.log"
    log.write_text("(1.0) can0 123##1" + "AB" * 12 + "\n")
    result = run_gatewayd("--replay", log, "--bus", "virtual:0", check=False)
    assert (result.returncode, ",fd=BITRATE" in result.stderr) == (1, True)


@pytest.mark.vcan
def test_socketcan_prefix_receives_frames_from_local_processes(vcan):
    bus_a, bus_b = vcan(), vcan(mtu=16).start_receiving()
    names = [f"socketcan:{bus.name}" for bus in (bus_a, bus_b)]
    with GatewayProcess(names, *NO_EXPIRY).wait_until_ready() as gateway:
        bus_a.send(pack_fd(0x123, bytes(12)), pack_classic(0x101))
        assert bus_b.wait_for_frames(1) == [pack_classic(0x101)]
        assert gateway.stop()[0]["lost"] == {"refused": 1}
