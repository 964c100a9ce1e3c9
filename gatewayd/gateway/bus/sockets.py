"""Opens any kind of bus as a socket that carries one kernel frame in each message."""

import errno
import fcntl
import socket
import struct
from typing import Literal

from gatewayd.common.errors import UserError
from gatewayd.gateway.bus.errors import BusAbsentError
from gatewayd.gateway.bus.names import get_interface_name, is_inherited

# Linux constants that the socket module does not export.
SO_TIMESTAMPNS = 35
SO_RXQ_OVFL = 40
CAN_RAW_ERR_FILTER = 2
SIOCGIFFLAGS = 0x8913
IFF_UP = 0x01
IFF_RUNNING = 0x40
IFNAMSIZ = 16

RECEIVE_BUFFER_BYTES = 2 << 20  # 0.25 s of a full 1 Mbit/s bus, if net.core.rmem_max allows it
# A frame queued in the kernel can no longer expire, so the send buffer is small. The kernel doubles
# the requested size and charges at least 768 bytes a frame. On SocketCAN the minimum, 6 frames, is
# shorter than an interface's queue, so the socket fills first and can be polled for writability.
SEND_BUFFER_BYTES = 16 * 768 // 2
CAN_SEND_BUFFER_BYTES = 0

type LinkState = Literal["up", "down", "bus-off", "absent"]


def open_bus(name: str, bitrate: int) -> socket.socket:
    """Returns a non-blocking socket that timestamps each frame on arrival."""
    interface = get_interface_name(name)
    if interface is not None:
        bus = _create_can_socket(interface)
    elif is_inherited(name):
        bus = _open_inherited_socket(name)
    else:
        from gatewayd.gateway.bus.adapter import open_adapter

        bus = open_adapter(name, bitrate)
    send_buffer_bytes = SEND_BUFFER_BYTES
    if bus.family == socket.AF_CAN:
        send_buffer_bytes = CAN_SEND_BUFFER_BYTES
        bus.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_FD_FRAMES, 1)
        bus.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_RECV_OWN_MSGS, 0)
        bus.setsockopt(socket.SOL_CAN_RAW, CAN_RAW_ERR_FILTER, socket.CAN_ERR_MASK)
    bus.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    bus.setsockopt(socket.SOL_SOCKET, SO_RXQ_OVFL, 1)
    bus.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
    bus.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, send_buffer_bytes)
    bus.setblocking(False)
    if interface is not None:
        _bind_interface(bus, interface)  # last, so that no frame is queued without a timestamp
    return bus


def get_interface_state(bus: socket.socket, interface: str) -> LinkState:
    """Most drivers report bus-off as a lost carrier."""
    try:
        ifreq = fcntl.ioctl(bus, SIOCGIFFLAGS, struct.pack("40s", interface.encode()))
    except OSError:
        return "absent"
    (flags,) = struct.unpack_from("H", ifreq, IFNAMSIZ)
    return "up" if flags & IFF_RUNNING else "bus-off" if flags & IFF_UP else "down"


def _create_can_socket(interface: str) -> socket.socket:
    if not 0 < len(interface.encode()) < IFNAMSIZ or "/" in interface:
        raise UserError(
            f"`{interface}` is not an interface name; use one like can0, or --replay for a log"
        )
    try:
        return socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
    except OSError as error:
        raise UserError(
            f"{interface}: this kernel does not support SocketCAN ({error.strerror}); "
            "run `modprobe can_raw`, or name an adapter as INTERFACE:CHANNEL"
        ) from None


def _bind_interface(bus: socket.socket, interface: str) -> None:
    state_before = get_interface_state(bus, interface)
    try:
        bus.bind((interface,))
    except OSError as error:
        # Both states are needed, since the interface may be created or deleted during the call.
        exists = "absent" not in (state_before, get_interface_state(bus, interface))
        bus.close()
        hint = "`ip link show type can` lists the CAN interfaces"
        if exists and error.errno == errno.ENODEV:
            raise UserError(f"{interface} is not a CAN interface; {hint}") from None
        raise BusAbsentError(f"there is no interface {interface}; {hint}") from None


def _open_inherited_socket(name: str) -> socket.socket:
    hint = "pass a SOCK_SEQPACKET or SOCK_DGRAM socket as that file descriptor"
    try:
        bus = socket.socket(fileno=int(name.removeprefix("fd:")))
    except OSError, ValueError, OverflowError:
        raise UserError(f"{name} is not an open socket; {hint}") from None
    if bus.type == socket.SOCK_STREAM:
        raise UserError(f"{name} is a stream socket, which has no message boundaries; {hint}")
    bus.set_inheritable(False)
    return bus
