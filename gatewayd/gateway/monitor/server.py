"""Sends a live gateway's snapshots to attached monitors. It never reads from them, or waits."""

import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from gatewayd.frames.frame import SECOND
from gatewayd.gateway.monitor.activity import ActivityTable
from gatewayd.gateway.monitor.snapshot import (
    SNAPSHOT_INTERVAL_SECONDS,
    OpenIncident,
    track_open_incidents,
)
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.telemetry.events import Event

SOCKET_NAME = "monitor.sock"
MAX_MONITORS = 4  # bounds the system calls for each snapshot


@contextmanager
def open_socket_address(state_directory: Path) -> Iterator[str]:
    """Yields an alias of the socket's path, which itself may exceed the limit of 108 bytes."""
    descriptor = os.open(state_directory, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{descriptor}/{SOCKET_NAME}"
    finally:
        os.close(descriptor)


class MonitorServer:
    """`activity` is None while no monitor is attached, and the frame path then counts nothing."""

    def __init__(self) -> None:
        self.activity: ActivityTable | None = None
        self._path: Path | None = None
        self._listener: socket.socket | None = None
        self._monitors: list[socket.socket] = []
        self._incidents: dict[str, OpenIncident] = {}
        self._due_time = 0

    def listen(self, state_directory: Path) -> None:
        """Replaces the socket that a killed gateway has left, but no other kind of file."""
        path = state_directory / SOCKET_NAME
        state_directory.mkdir(0o700, parents=True, exist_ok=True)
        if path.is_socket():
            path.unlink()
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)
        self._listener = listener
        with open_socket_address(state_directory) as address:
            listener.bind(address)
        self._path = path
        path.chmod(0o600)  # before `listen`, since snapshots contain payloads
        listener.listen(MAX_MONITORS)

    def record_events(self, events: Iterable[Event]) -> None:
        track_open_incidents(self._incidents, events)

    def publish_snapshot(self, now: int, pipeline: PipelineAdapter) -> None:
        if self._listener is None or now < self._due_time:
            return
        self._due_time = now + int(SNAPSHOT_INTERVAL_SECONDS * SECOND)
        if len(self._monitors) < MAX_MONITORS:
            with suppress(OSError):
                self._monitors.append(self._listener.accept()[0])
        if not self._monitors:
            self.activity = None
            return
        self.activity = self.activity or ActivityTable()
        snapshot = self.activity.create_snapshot(now, pipeline, self._incidents)
        message = msgspec.msgpack.encode(snapshot)
        for monitor in self._monitors.copy():
            try:
                monitor.send(message, socket.MSG_DONTWAIT | socket.MSG_NOSIGNAL)
            except BlockingIOError:
                pass  # counts are cumulative, so a slow monitor catches up with a later snapshot
            except OSError:
                self._monitors.remove(monitor)
                monitor.close()

    def close(self) -> None:
        for connection in filter(None, (self._listener, *self._monitors)):
            connection.close()
        if self._path is not None:
            self._path.unlink(missing_ok=True)
