"""Reads a message from a socket, with the kernel's timestamp and overflow count.

`socket.recvmsg` looks up the interface name after each CAN frame, and releases the GIL to worker
threads. This module therefore calls recvmsg(2) directly, with the 64-bit Linux structure layout.
"""

import ctypes
import errno
import os
import socket
import struct
from functools import partial
from typing import Any, Final, final

from librt.strings import read_i64_le, read_u32_le
from mypy_extensions import i64

from gatewayd.frames.frame import SECOND

# One buffer holds a `msghdr`, its one `iovec`, two control messages, and the data.
HEADER_FORMAT: Final = "PIPNPNi" + "PN"
CONTROL_LENGTH_OFFSET: Final = 40
IOVEC_OFFSET: Final = 56
CONTROL_OFFSET: Final = 72
CMSGHDR_BYTES: Final = 16
TIMESTAMP_MESSAGE_BYTES: Final = CMSGHDR_BYTES + 16
CONTROL_BYTES: Final = TIMESTAMP_MESSAGE_BYTES + CMSGHDR_BYTES + 8
TIMESTAMP_OFFSET: Final = CONTROL_OFFSET + CMSGHDR_BYTES
OVERFLOW_COUNT_OFFSET: Final = TIMESTAMP_OFFSET + TIMESTAMP_MESSAGE_BYTES
DATA_OFFSET: Final = CONTROL_OFFSET + CONTROL_BYTES

_recvmsg: Final[Any] = ctypes.PyDLL(None, use_errno=True).recvmsg


@final
class SocketReader:
    """For a socket with SO_TIMESTAMPNS and SO_RXQ_OVFL. Truncates longer messages."""

    def __init__(self, bus: socket.socket, max_message_bytes: int) -> None:
        self.timestamp_ns: i64 = 0  # of the latest message, on the wall clock
        self.overflow_count: i64 = 0  # messages that the socket dropped before it, modulo 2**32
        self._buffer: Final[Any] = ctypes.create_string_buffer(DATA_OFFSET + max_message_bytes)
        arguments = bus.fileno(), ctypes.byref(self._buffer), int(socket.MSG_DONTWAIT)
        self._receive: Final[Any] = partial(_recvmsg, *arguments)
        base = ctypes.addressof(self._buffer)
        header = (
            0,
            0,
            base + IOVEC_OFFSET,
            1,
            base + CONTROL_OFFSET,
            CONTROL_BYTES,
            0,
            base + DATA_OFFSET,
            max_message_bytes,
        )
        struct.pack_into(HEADER_FORMAT, self._buffer, 0, *header)

    def read_message(self) -> bytes | None:
        """Returns None if no message is queued. Raises EOFError once the peer has closed."""
        self._buffer[CONTROL_LENGTH_OFFSET] = CONTROL_BYTES  # the kernel overwrites it
        size: i64 = self._receive()
        if size < 0:
            error_number = ctypes.get_errno()
            if error_number == errno.EAGAIN:
                return None
            raise OSError(error_number, os.strerror(error_number))
        contents: bytes = self._buffer.raw
        control_size = read_i64_le(contents, CONTROL_LENGTH_OFFSET)
        if not control_size:  # every message has a timestamp, even an empty one
            raise EOFError
        self.timestamp_ns = read_i64_le(contents, TIMESTAMP_OFFSET) * SECOND + read_i64_le(
            contents, TIMESTAMP_OFFSET + 8
        )
        if control_size > TIMESTAMP_MESSAGE_BYTES:
            self.overflow_count = i64(read_u32_le(contents, OVERFLOW_COUNT_OFFSET))
        return contents[DATA_OFFSET : DATA_OFFSET + size]
