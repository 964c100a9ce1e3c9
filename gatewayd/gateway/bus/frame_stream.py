"""Reads buses without an event loop, for commands that only listen."""

import select
import socket
from collections.abc import Iterator
from functools import partial

from gatewayd.frames.frame import Frame
from gatewayd.gateway.bus.clock import ReceiveClock
from gatewayd.gateway.bus.receiver import MAX_MESSAGE_BYTES, Receiver
from gatewayd.gateway.bus.socket_reader import SocketReader


def receive_frames(buses: list[socket.socket], idle_seconds: float) -> Iterator[Frame | None]:
    """Yields None after each `idle_seconds` of silence, and ends when every bus has closed."""
    clock = ReceiveClock()
    receivers = {bus: Receiver(index, clock) for index, bus in enumerate(buses)}
    open_buses = buses.copy()
    for bus, receiver in receivers.items():
        receiver.attach(SocketReader(bus, MAX_MESSAGE_BYTES), partial(_remove_bus, open_buses, bus))
    while open_buses:
        readable, _, _ = select.select(open_buses, [], [], idle_seconds)
        if not readable:
            yield None
        for bus in readable:
            receiver = receivers[bus]
            receiver.frame = None
            receiver.read_frame()
            if receiver.frame is not None:
                yield receiver.frame


def _remove_bus(buses: list[socket.socket], bus: socket.socket, error: OSError | None) -> None:
    buses.remove(bus)
