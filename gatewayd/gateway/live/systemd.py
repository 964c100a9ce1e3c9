"""The sd_notify protocol, and the handover from the `cangw` bypass. Inactive without systemd."""

import asyncio
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from gatewayd.gateway.bus.netlink import has_cangw_route

BYPASS_TIMEOUT_SECONDS = 60.0  # can be long, since the kernel forwards meanwhile
BYPASS_POLL_SECONDS = 0.002  # adds to the forwarding gap at the handover
EXTEND_START_TIMEOUT = "EXTEND_TIMEOUT_USEC=30000000\n"


class SystemdNotifier:
    def __init__(self) -> None:
        address = os.environ.get("NOTIFY_SOCKET", "")
        watchdog_seconds = int(os.environ.get("WATCHDOG_USEC") or 2e6) / 1e6
        self.status = ""
        self.keepalive_interval_seconds = min(watchdog_seconds / 4, 0.5)
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._next_keepalive_time = 0.0
        self._is_starting = True
        self._pending_state = ""  # resent until a send succeeds

    def notify_state(self, state: Literal["READY=1", "STOPPING=1"]) -> None:
        self._is_starting, self._pending_state = False, f"{state}\n"
        self.send_keepalive()

    def send_keepalive(self) -> None:
        """Call periodically. Until the service is ready, this also extends the start timeout."""
        now = time.monotonic()
        if not self._address or (now < self._next_keepalive_time and not self._pending_state):
            return
        message = f"{self._pending_state}STATUS={self.status}\nWATCHDOG=1\n"
        if self._is_starting:
            message += EXTEND_START_TIMEOUT
        with suppress(OSError):
            self._socket.sendto(message.encode(errors="replace"), self._address)
            self._pending_state = ""
            self._next_keepalive_time = now + self.keepalive_interval_seconds

    def close(self) -> None:
        self._socket.close()


async def wait_for_bypass_removal(interfaces: Sequence[str]) -> bool:
    """The bypass drop-in removes its `cangw` routes after READY=1. Returns False on timeout.

    Forwarding any earlier would send each frame twice.
    """
    loop = asyncio.get_running_loop()
    deadline = loop.time() + BYPASS_TIMEOUT_SECONDS
    while has_cangw_route(interfaces):
        if loop.time() > deadline:
            return False
        await asyncio.sleep(BYPASS_POLL_SECONDS)
    return True
