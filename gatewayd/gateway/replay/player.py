"""Transmits frames on buses with their recorded timing."""

import errno
import time
from collections.abc import Callable

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import FD_FLAG, SECOND, UNTIMED_FLAG, Frame
from gatewayd.gateway.bus.kernel_frame import pack_frame
from gatewayd.gateway.bus.names import is_classic_adapter
from gatewayd.gateway.bus.sockets import open_bus
from gatewayd.gateway.config import Settings
from gatewayd.gateway.warm_up import UNTIMED_INTERVAL_NS

MAX_GAP_NS = 10 * SECOND  # a longer gap, or a step back of 1 s, separates recordings
MAX_SLEEP_SECONDS = 0.1  # keeps the reporter polled during a gap
RETRY_SECONDS = 0.001  # a few frame times, for a full transmit queue to drain
SEND_TIMEOUT_SECONDS = 5.0  # a queue that stays full this long is not being acknowledged


class FramePlayer:
    """With two buses, the log's first channel goes to the first, and the rest to the second."""

    def __init__(self, settings: Settings, on_idle: Callable[[], None]) -> None:
        self._buses = [(name, open_bus(name, settings.bitrate)) for name in settings.bus]
        self._speed = settings.speed
        self._on_idle = on_idle
        self._last_timestamp_ns: int | None = None
        self._send_time = 0.0

    def play_frames(self, frames: list[Frame]) -> None:
        # After a stall, such as training, resume from now: catching up would flood the bus.
        if time.monotonic() > self._send_time + MAX_SLEEP_SECONDS:
            self._send_time = time.monotonic()
        for frame in frames:
            gap_ns = (
                0
                if self._last_timestamp_ns is None
                else frame.timestamp_ns - self._last_timestamp_ns
            )
            self._last_timestamp_ns = frame.timestamp_ns
            if frame.flags & UNTIMED_FLAG or not -SECOND < gap_ns < MAX_GAP_NS:
                gap_ns = UNTIMED_INTERVAL_NS
            self._send_time += gap_ns / SECOND / self._speed
            while (delay_seconds := self._send_time - time.monotonic()) > 0:
                time.sleep(min(delay_seconds, MAX_SLEEP_SECONDS))
                if delay_seconds > MAX_SLEEP_SECONDS:
                    self._on_idle()
            self._send_frame(frame)

    def _send_frame(self, frame: Frame) -> None:
        name, bus = self._buses[min(frame.channel_index, len(self._buses) - 1)]
        if frame.flags & FD_FLAG and is_classic_adapter(name):
            raise UserError(f"{name} refuses {frame!r}; add `,fd=BITRATE` to open it for CAN FD")
        deadline = time.monotonic() + SEND_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                bus.send(pack_frame(frame))
                return
            except OSError as error:
                if error.errno == errno.EINVAL:
                    raise UserError(f"{name} refuses {frame!r}; set it up for CAN FD") from error
                if error.errno not in (errno.EAGAIN, errno.ENOBUFS):
                    raise UserError(f"{name}: {error.strerror}; check that it is up") from error
            time.sleep(RETRY_SECONDS)
        raise UserError(
            f"{name} has accepted no frame for {SEND_TIMEOUT_SECONDS:g} s; "
            "check the bitrate, and that another node is there to acknowledge"
        )

    def close(self) -> None:
        for _, bus in self._buses:
            bus.close()
