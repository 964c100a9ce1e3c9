"""Wraps a python-can adapter in a socket, so that the frame path handles one kind of bus."""

import logging
import socket
import threading
import time
from contextlib import suppress
from typing import Any

import can

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import Frame
from gatewayd.gateway.bus.errors import BusAbsentError
from gatewayd.gateway.bus.kernel_frame import CANFD_MTU, pack_frame, unpack_frame
from gatewayd.gateway.bus.names import FD_OPTION
from gatewayd.logs.messages import from_message, to_message

IO_TIMEOUT_SECONDS = 0.1  # bounds each backend call, so that the threads notice a shutdown
SEND_RETRY_SECONDS = 0.002  # several frame times, in which a full transmit buffer drains
SEND_TIMEOUT_SECONDS = 1.0  # an adapter that accepts no frame for this long is reopened
FD_CLOCK_HZ = 80_000_000  # the usual FD controller clock; a backend converts timings to its own
SAMPLE_POINT_PERCENT = 75.0
MALFORMED_MESSAGE = b"\0"  # has the size of no kernel frame, so the receiver counts it


def parse_adapter_name(name: str, bitrate: int) -> dict[str, Any]:
    """Returns the arguments of `can.Bus`. Does not touch the device."""
    address, fd_option, data_bitrate = name.partition(FD_OPTION)
    interface, _, channel = address.partition(":")
    if interface not in can.VALID_INTERFACES:
        valid_names = ", ".join(sorted(can.VALID_INTERFACES))
        raise UserError(f"{name}: python-can has no interface `{interface}`; it has {valid_names}")
    return {
        "interface": interface,
        "channel": int(channel) if channel.isdecimal() else channel,
        "bitrate": bitrate,
        **(_build_fd_options(name, bitrate, data_bitrate) if fd_option else {"fd": False}),
    }


def open_adapter(name: str, bitrate: int) -> socket.socket:
    """Closing the socket shuts the adapter down. If the adapter fails, the socket reads EOF."""
    arguments = parse_adapter_name(name, bitrate)
    logging.getLogger("can").setLevel(logging.CRITICAL + 1)  # it would write to standard error
    try:
        bus = can.Bus(ignore_config=True, **arguments)
    except (can.CanInterfaceNotImplementedError, ImportError) as error:
        raise UserError(f"{name}: {error}; install the adapter's driver or library") from None
    except Exception as error:  # each backend raises its own exception types
        raise BusAbsentError(
            f"cannot open {name} ({error}); connect the adapter, or check its channel"
        ) from None
    gateway_socket, adapter_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    threading.Thread(target=_run_transmit_loop, args=(bus, adapter_socket), name=name).start()
    return gateway_socket


def _build_fd_options(name: str, bitrate: int, data_bitrate_text: str) -> dict[str, Any]:
    """Some backends read the two bit rates, and others only `timing`."""
    try:
        data_bitrate = int(data_bitrate_text)
        timing = can.BitTimingFd.from_sample_point(
            FD_CLOCK_HZ, bitrate, SAMPLE_POINT_PERCENT, data_bitrate, SAMPLE_POINT_PERCENT
        )
    except ValueError, ZeroDivisionError:
        raise UserError(f"{name}: invalid data bit rate; use one like `,fd=2000000`") from None
    return {"fd": True, "data_bitrate": data_bitrate, "timing": timing}


def _run_transmit_loop(bus: can.BusABC, adapter_socket: socket.socket) -> None:
    stop_requested = threading.Event()
    receive_thread = threading.Thread(
        target=_run_receive_loop, args=(bus, adapter_socket, stop_requested), daemon=True
    )
    receive_thread.start()
    with adapter_socket, suppress(Exception), bus:
        try:
            while frame := _read_frame(adapter_socket):
                _send_with_retry(bus, to_message(frame))
        finally:
            stop_requested.set()
            adapter_socket.shutdown(socket.SHUT_RDWR)
            receive_thread.join()


def _run_receive_loop(
    bus: can.BusABC, adapter_socket: socket.socket, stop_requested: threading.Event
) -> None:
    with suppress(Exception):
        while not stop_requested.is_set():
            message = bus.recv(IO_TIMEOUT_SECONDS)
            if message is not None and message.is_rx:  # some adapters echo transmitted frames
                adapter_socket.send(_pack_message(message))
    with suppress(OSError):
        adapter_socket.shutdown(socket.SHUT_RDWR)


def _pack_message(message: can.Message) -> bytes:
    try:
        return pack_frame(from_message(message, 0))
    except ValueError:  # reopening the adapter for one invalid message would lose valid ones
        return MALFORMED_MESSAGE


def _read_frame(adapter_socket: socket.socket) -> Frame | None:
    try:
        return unpack_frame(adapter_socket.recv(CANFD_MTU), 0, 0)
    except ConnectionResetError:  # the peer closed with unread data; what it wrote is still queued
        return _read_frame(adapter_socket)


def _send_with_retry(bus: can.BusABC, message: can.Message) -> None:
    deadline = time.monotonic() + SEND_TIMEOUT_SECONDS
    while True:
        try:
            return bus.send(message, IO_TIMEOUT_SECONDS)
        except can.CanError:
            if time.monotonic() > deadline:
                raise
            time.sleep(SEND_RETRY_SECONDS)
