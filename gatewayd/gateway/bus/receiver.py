"""Reads the frames of one bus, and detects when the gateway itself has lost or delayed some."""

from collections.abc import Callable
from time import monotonic_ns
from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.bit_times import count_bit_times
from gatewayd.frames.frame import ERROR_FLAG, MILLISECOND, Frame
from gatewayd.gateway.bus.clock import ReceiveClock
from gatewayd.gateway.bus.kernel_frame import CANFD_MTU, unpack_frame
from gatewayd.gateway.bus.socket_reader import SocketReader

MAX_MESSAGE_BYTES: Final = CANFD_MTU + 1  # so that an oversized message is detected
STALL_THRESHOLD_NS: Final[i64] = 20 * MILLISECOND  # a peer on a socket may have blocked by then

# Error classes in the CAN ID, from linux/can/error.h.
CAN_ERR_CRTL: Final = 0x004
CAN_ERR_BUSOFF: Final = 0x040
CAN_ERR_RESTARTED: Final = 0x100
CAN_ERR_CRTL_RX_OVERFLOW: Final = 0x01  # in byte 1


@final
class Receiver:
    """`read_frame` stores the decoded frame in `frame`, and the received bytes in `message`."""

    def __init__(self, channel_index: i64, clock: ReceiveClock) -> None:
        self.frame: Frame | None = None
        self.message = b""
        self.queue_delay_ns: i64 = 0  # how long `frame` was queued in the kernel
        self.has_discontinuity = False  # frames before `frame` were lost or delayed
        self.is_bus_off = False
        self.bit_count: i64 = 0
        self.overflow_count: i64 = 0
        self.malformed_count: i64 = 0
        self.overrun_count: i64 = 0
        self.stall_count: i64 = 0
        self.bus_off_count: i64 = 0
        self._channel_index = channel_index
        self._clock = clock
        self._reader: SocketReader | None = None
        self._on_error: Callable[[OSError | None], None] = lambda error: None
        self._last_arrival_ns: i64 = 0
        self._is_stalled = False

    def attach(self, reader: SocketReader, on_error: Callable[[OSError | None], None]) -> None:
        """`on_error` receives None when the peer has closed."""
        self._reader = reader
        self._on_error = on_error
        self.is_bus_off = False

    def detach(self) -> None:
        self._reader = None

    def read_frame(self) -> None:
        reader = self._reader
        if reader is None:
            return
        previous_overflows = reader.overflow_count
        try:
            message = reader.read_message()
        except EOFError:
            self._on_error(None)
            return
        except OSError as error:
            self._on_error(error)
            return
        if message is None:
            return
        if reader.overflow_count != previous_overflows:
            self.overflow_count += (reader.overflow_count - previous_overflows) & 0xFFFF_FFFF
            self.has_discontinuity = True
        self.message = message
        frame = self.frame = unpack_frame(
            message, self._record_arrival(reader.timestamp_ns), self._channel_index
        )
        if frame is None:
            self.malformed_count += 1
        elif frame.can_id & ERROR_FLAG:
            self._record_error_frame(frame)
        else:
            self.bit_count += count_bit_times(frame.can_id, frame.length, frame.flags)
            self.is_bus_off = False

    def _record_arrival(self, timestamp_ns: i64) -> i64:
        now: i64 = monotonic_ns()
        self._last_arrival_ns = max(
            self._last_arrival_ns, self._clock.to_monotonic(timestamp_ns, now)
        )
        self.queue_delay_ns = now - self._last_arrival_ns
        if self.queue_delay_ns > STALL_THRESHOLD_NS and not self._is_stalled:
            self._is_stalled = self.has_discontinuity = True
            self.stall_count += 1
        elif self._is_stalled and self.queue_delay_ns < STALL_THRESHOLD_NS // 2:
            self._is_stalled = False
            self.has_discontinuity = True  # a blocked peer now sends its backlog
        return self._last_arrival_ns

    def _record_error_frame(self, frame: Frame) -> None:
        if frame.can_id & CAN_ERR_CRTL and frame.get_byte(1) & CAN_ERR_CRTL_RX_OVERFLOW:
            self.overrun_count += 1
            self.has_discontinuity = True
        if frame.can_id & CAN_ERR_BUSOFF:
            self.bus_off_count += 1
            self.is_bus_off = self.has_discontinuity = True
        if frame.can_id & CAN_ERR_RESTARTED:
            self.is_bus_off = False
            self.has_discontinuity = True
