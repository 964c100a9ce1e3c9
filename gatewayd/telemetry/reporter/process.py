"""Supervises the reporter process. Only `wait_for_progress` and `shut_down` block.

The child acknowledges each message after handling it. Messages that are unacknowledged when it dies
or hangs are resent to its replacement.
"""

import math
import os
import select
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from gatewayd.telemetry.settings import ReportSettings

SERVICE_MODULE: Final = "gatewayd.telemetry.reporter.service"

# A message is one tag byte, followed by JSON.
SETUP_TAG: Final = b"S"
EVENT_TAG: Final = b"E"
LOG_LINE_TAG: Final = b"L"
COUNTERS_TAG: Final = b"C"
PING_TAG: Final = b"P"
SHUTDOWN_TAG: Final = b"F"
MAX_MESSAGE_BYTES: Final = 100_000  # above the largest event, below the socket buffer

MAX_UNACKNOWLEDGED_MESSAGES: Final = 64  # bounds what is resent after a restart
PING_INTERVAL_SECONDS: Final = 1.0  # detects a hang while there is nothing to report
MIN_RESTART_INTERVAL_SECONDS: Final = 1.0  # limits the cost of a child that cannot start
HANG_TIMEOUT_SECONDS: Final = 5.0  # doubled after each hang, in case the machine is only slow
STARTUP_TIMEOUT_SECONDS: Final = 60.0  # imports are slow on a loaded Raspberry Pi
MAX_SHUTDOWN_RESTARTS: Final = 3
NICE_VALUE: Final = 10  # forwarding has priority


class ProcessSetup(Struct):
    settings: ReportSettings
    event_stream_descriptor: int | None
    listener_descriptor: int | None


class ReporterProcess:
    def __init__(self, setup: ProcessSetup) -> None:
        self.backlog: deque[bytes] = deque()
        self.restart_count = 0
        self._setup = setup
        self._unacknowledged: deque[bytes] = deque()
        self._hang_timeout = HANG_TIMEOUT_SECONDS
        self._start_child()

    def send_message(self, message: bytes) -> None:
        self.backlog.append(message)
        self._flush_backlog()

    def poll(self) -> None:
        now = time.monotonic()
        is_alive = self._read_acknowledgements()
        is_idle = is_alive and not (self._unacknowledged or self.backlog)
        idle_seconds = now - self._last_activity_time
        timeout = self._hang_timeout + (0 if self._is_ready else STARTUP_TIMEOUT_SECONDS)
        if is_idle and idle_seconds > PING_INTERVAL_SECONDS and self._setup.settings.is_networked:
            self.backlog.append(PING_TAG)
        elif self._unacknowledged and idle_seconds > timeout:
            self._hang_timeout = min(2 * self._hang_timeout, STARTUP_TIMEOUT_SECONDS)
            self._restart_child("hung")
        elif not is_alive and now - self._start_time > MIN_RESTART_INTERVAL_SECONDS:
            self._restart_child("died")
        self._flush_backlog()

    def apply_setup(self, setup: ProcessSetup) -> None:
        self._setup = setup
        self._read_acknowledgements()
        self._stop_child()
        self._start_child()

    def wait_for_progress(self) -> None:
        if self._read_acknowledgements() and self._unacknowledged:
            poller = select.poll()
            poller.register(self._socket, select.POLLIN)
            poller.poll(100)
        else:
            time.sleep(0.01)
        self.poll()

    def shut_down(self, timeout_seconds: float | None) -> bool:
        """Return whether the child handled every message and lost no event."""
        deadline = time.monotonic() + (timeout_seconds or math.inf)
        restart_limit = self.restart_count + MAX_SHUTDOWN_RESTARTS
        while self.backlog or any(message != PING_TAG for message in self._unacknowledged):
            if time.monotonic() > deadline or self.restart_count > restart_limit:
                self._stop_child()
                return False
            self.wait_for_progress()
        step_timeout = timeout_seconds and timeout_seconds / 4
        self.send_message(SHUTDOWN_TAG + msgspec.json.encode(step_timeout))
        self._supervisor_thread.join(timeout_seconds or 10 * STARTUP_TIMEOUT_SECONDS)
        self._stop_child()
        return all(child.returncode == 0 for child in self._children)

    def _start_child(self) -> None:
        self._socket, child_socket = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.setblocking(False)
        self._start_time = self._last_activity_time = time.monotonic()
        self._is_ready = False
        self._children: list[subprocess.Popen[bytes]] = []  # empty until the thread has spawned it
        self.backlog.appendleft(SETUP_TAG + msgspec.json.encode(self._setup))
        descriptors = self._setup.event_stream_descriptor, self._setup.listener_descriptor
        inherited = [descriptor for descriptor in descriptors if descriptor is not None]
        self._supervisor_thread = threading.Thread(
            target=_run_child, args=[child_socket, inherited, self._children], daemon=True
        )
        self._supervisor_thread.start()
        self._flush_backlog()

    def _stop_child(self) -> None:
        self._socket.close()
        for child in self._children:
            child.kill()
        self.backlog.extendleft(reversed(self._unacknowledged))
        self._unacknowledged.clear()
        if self.backlog and self.backlog[0].startswith(SETUP_TAG):
            self.backlog.popleft()

    def _restart_child(self, cause: str) -> None:
        self._stop_child()
        self.restart_count += 1
        if self._is_ready:
            line = ("warning", f"the reporter {cause}, and was restarted", dict[str, str]())
            self.backlog.append(LOG_LINE_TAG + msgspec.json.encode(line))
        self._start_child()

    def _flush_backlog(self) -> None:
        with suppress(OSError):  # the socket is full or closed: `poll` handles both
            while self.backlog and len(self._unacknowledged) < MAX_UNACKNOWLEDGED_MESSAGES:
                self._socket.send(self.backlog[0], socket.MSG_NOSIGNAL)
                if not self._unacknowledged:
                    self._last_activity_time = time.monotonic()
                self._unacknowledged.append(self.backlog.popleft())

    def _read_acknowledgements(self) -> bool:
        """Return whether the child's socket is still open."""
        while True:
            try:
                if not self._socket.recv(1):
                    return False
            except BlockingIOError:
                return True
            except ConnectionResetError:
                continue  # it died with unread messages; its acknowledgements are still queued
            self._unacknowledged.popleft()
            self._last_activity_time = time.monotonic()
            self._is_ready = True


def _run_child(
    child_socket: socket.socket, inherited: list[int], children: list[subprocess.Popen[bytes]]
) -> None:
    """Spawn and reap one child. Runs in a thread, because both can block on the disk."""
    with suppress(OSError):  # `poll` detects the closed socket
        with child_socket:
            child = subprocess.Popen(
                [sys.executable, "-P", "-m", SERVICE_MODULE],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=child_socket.fileno(),
                stdout=None if 1 in inherited else subprocess.DEVNULL,
                pass_fds=inherited,
                start_new_session=True,  # Ctrl-C goes to the forwarder, which stops the child
            )
        children.append(child)
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, NICE_VALUE)
        child.wait()
