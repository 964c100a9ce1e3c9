"""Keeps one bus open across interface outages, and tracks its state."""

import asyncio
import errno
import socket
from collections.abc import Callable
from contextlib import suppress

from gatewayd.common.errors import UserError
from gatewayd.gateway.bus.errors import BusAbsentError
from gatewayd.gateway.bus.names import get_interface_name, is_classic_adapter, is_inherited
from gatewayd.gateway.bus.netlink import ControllerSettings, get_interface_settings
from gatewayd.gateway.bus.receiver import MAX_MESSAGE_BYTES
from gatewayd.gateway.bus.socket_reader import SocketReader
from gatewayd.gateway.bus.sockets import LinkState, get_interface_state, open_bus
from gatewayd.gateway.live.forwarder import Port

INTERFACE_RETRY_SECONDS = 0.02  # testing for an interface is one system call
ADAPTER_RETRY_SECONDS = 0.5  # opening an adapter is slow
RECOVERY_POLL_SECONDS = 0.1  # the `restart-ms` that the installer sets
RECOVERY_TIMEOUT_SECONDS = 2.0  # far above the 1,408 bit times of a bus-off recovery


class Link:
    """Raises UserError for a bus that can never open. An absent bus is opened once it appears."""

    def __init__(
        self, name: str, bitrate: int, port: Port, on_readable: Callable[[], None]
    ) -> None:
        self.name = name
        self.interface = get_interface_name(name)
        self.port = port
        self.bitrate = bitrate
        self.state: LinkState = "absent"
        self.absence_reason = f"{name} is disconnected"
        self.outage_count = 0
        self._on_readable = on_readable
        self._loop = asyncio.get_running_loop()
        self._socket: socket.socket | None = None
        self._reader: SocketReader | None = None  # one for each socket: it holds the overflow count
        self._is_started = False
        self._is_peer_closed = False
        self._reopen_task: asyncio.Task[None] | None = None
        self._recovery_task: asyncio.Task[None] | None = None
        port.transmitter.refuses_fd = is_classic_adapter(name)
        try:
            self._set_socket(open_bus(name, bitrate))
        except BusAbsentError as error:
            self.absence_reason = str(error)
            self._reopen_task = self._loop.create_task(self._reopen())
        self.update_state()

    @property
    def is_permanently_closed(self) -> bool:
        return self._is_peer_closed

    def start_reading(self) -> None:
        self._is_started = True
        self._attach()

    def discard_backlog(self) -> None:
        with suppress(OSError):
            while self._socket and self._socket.recv(1):
                pass

    def update_state(self) -> None:
        """Call periodically: the kernel notifies a socket of neither carrier loss nor link-up."""
        receiver = self.port.receiver
        state: LinkState = "absent" if self._socket is None or self._is_peer_closed else "up"
        if self._socket is not None and self.interface:
            state = get_interface_state(self._socket, self.interface)
            self.port.transmitter.has_carrier = state != "bus-off"
            if state == "absent":  # a renamed interface raises no socket error
                self._schedule_reopen()
        if state != "up":
            receiver.is_bus_off = False
        elif receiver.is_bus_off:
            state = "bus-off"
            if self._recovery_task is None or self._recovery_task.done():
                self._recovery_task = self._loop.create_task(self._wait_for_recovery())
        if state == self.state:
            return
        self.outage_count += self.state == "up"
        self.state = state
        receiver.has_discontinuity = True
        if state == "up" and self.interface:
            self._loop.run_in_executor(None, self._update_bitrate)

    def close(self) -> None:
        for task in (self._reopen_task, self._recovery_task):
            if task is not None:
                task.cancel()
        self._detach()
        if self._socket is not None:
            self._socket.close()
            self._socket = self._reader = None

    def _set_socket(self, bus: socket.socket) -> None:
        self._socket, self._reader = bus, SocketReader(bus, MAX_MESSAGE_BYTES)

    def _attach(self) -> None:
        if self._socket is not None and self._reader is not None and self._is_started:
            self.port.receiver.attach(self._reader, self._on_read_error)
            self.port.transmitter.attach(self._socket)
            self._loop.add_reader(self._socket.fileno(), self._on_readable)

    def _detach(self) -> None:
        if self._socket is not None:
            self._loop.remove_reader(self._socket.fileno())
        self.port.receiver.detach()
        self.port.transmitter.detach()

    def _on_read_error(self, error: OSError | None) -> None:
        self.port.receiver.detach()
        self._loop.call_soon(self._handle_read_error, error)

    def _handle_read_error(self, error: OSError | None) -> None:
        if self._socket is None:
            return
        if error is None and is_inherited(self.name):  # the peer may still be reading
            self._is_peer_closed = True
            self._loop.remove_reader(self._socket.fileno())
        elif error is None or (error.errno == errno.ENODEV and not is_inherited(self.name)):
            self._schedule_reopen()
        else:  # the socket is still usable, but libuv stops polling one that reports an error
            self._detach()
            self._attach()
        self.update_state()

    def _schedule_reopen(self) -> None:
        self.close()
        self.absence_reason = f"{self.name} is disconnected"
        self._reopen_task = self._loop.create_task(self._reopen())

    async def _reopen(self) -> None:
        while self._socket is None:
            await asyncio.sleep(
                INTERFACE_RETRY_SECONDS if self.interface else ADAPTER_RETRY_SECONDS
            )
            with suppress(UserError, OSError):
                if self.interface:
                    socket.if_nametoindex(self.interface)  # fails sooner than a thread would
                self._set_socket(await asyncio.to_thread(open_bus, self.name, self.bitrate))
        self._attach()
        self.update_state()

    async def _wait_for_recovery(self) -> None:
        """Ends a bus-off state that only an error frame reported.

        mcp251x keeps its carrier and sends no CAN_ERR_RESTARTED, so the controller state is polled.
        A bus that has no such state is presumed to have recovered after a timeout.
        """
        receiver = self.port.receiver
        deadline = self._loop.time() + RECOVERY_TIMEOUT_SECONDS
        while receiver.is_bus_off:
            await asyncio.sleep(RECOVERY_POLL_SECONDS)
            controller = await asyncio.to_thread(self._query_controller)
            if not controller.is_bus_off if controller else self._loop.time() > deadline:
                receiver.is_bus_off = False

    def _update_bitrate(self) -> None:
        if (controller := self._query_controller()) and controller.timing.bitrate:
            self.bitrate = controller.timing.bitrate

    def _query_controller(self) -> ControllerSettings | None:
        """May block on the kernel's RTNL lock, so call it in a worker thread."""
        with suppress(OSError):
            if self.interface and (settings := get_interface_settings(self.interface)):
                return settings.controller
        return None
