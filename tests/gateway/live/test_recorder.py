"""`gatewayd learn --bus`."""

import socket
from contextlib import suppress

from support.cli import GATEWAYD_COMMAND
from support.live import (
    TIMEOUT_SECONDS,
    GatewayProcess,
)

from gatewayd.gateway.bus.kernel_frame import pack_frame
from gatewayd.model.storage import load_model


def test_learning_from_two_buses_forwards_while_recording(buses, drive, tmp_path):
    bus_a, bus_b = buses[0], buses[1].start_receiving()
    frames = drive(12)
    arguments = "--seconds", 600, "--model", tmp_path / "car"
    with GatewayProcess(
        buses, *arguments, command=[*GATEWAYD_COMMAND, "learn"], metrics=False
    ).wait_until_ready() as gateway:
        bus_a.play_frames(frames)
        bus_a.test_socket.shutdown(socket.SHUT_WR)
        totals = gateway.wait_for_log("is disconnected").stop()[0]
    assert totals["forwarded"] + sum(totals["lost"].values()) == len(frames)
    assert set(bus_b.get_all_received()) <= set(map(pack_frame, frames))
    assert len(load_model(tmp_path / "car", lazy=True).messages) > 30


def test_learning_from_one_bus_sends_nothing_and_exits(buses, drive, tmp_path):
    bus = buses[0].start_receiving()
    arguments = "--seconds", 12, "--model", tmp_path / "car"
    with GatewayProcess(
        [bus], *arguments, command=[*GATEWAYD_COMMAND, "learn"], metrics=False
    ) as gateway:
        gateway.wait_for_log('"listening: ')
        with suppress(ConnectionError):
            bus.play_frames(drive(14))
        assert gateway.process.wait(TIMEOUT_SECONDS) == 0, gateway.lines
    assert bus.get_all_received() == []
    assert len(load_model(tmp_path / "car", lazy=True).messages) > 30
