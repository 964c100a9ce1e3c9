"""Sends frames to one bus, in order. While the bus accepts none, they queue until they expire."""

import errno
import socket
from asyncio import AbstractEventLoop, TimerHandle
from collections import deque
from os import write
from time import monotonic_ns
from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from gatewayd.frames.bit_times import count_bit_times
from gatewayd.frames.frame import FD_FLAG, MICROSECOND, MILLISECOND, SECOND, Frame
from gatewayd.gateway.live.loop_guard import LoopGuard
from gatewayd.telemetry.counters import LATENCY_BOUNDS_MICROSECONDS

MAX_QUEUED_FRAMES: Final = 8192  # 0.4 s of a full 1 Mbit/s bus; the age limit usually comes first

# An interface's full queue (ENOBUFS) cannot be polled, so writes retry with exponential backoff.
MIN_RETRY_DELAY_NS: Final[i64] = MILLISECOND
MAX_RETRY_DELAY_NS: Final[i64] = 8 * MILLISECOND


@final
class Transmitter:
    """Each frame passed to `send_frame` is queued, then counted as forwarded or in `losses`."""

    def __init__(self, loop: AbstractEventLoop, loop_guard: LoopGuard) -> None:
        self.max_age_ns: i64 = 0
        self.has_carrier = True
        self.refuses_fd = False  # for a bus whose socket does not reject CAN FD frames itself
        self.forwarded_count: i64 = 0
        self.losses: dict[str, int] = {}
        self.bit_count: i64 = 0
        self.latency_sum_ns: i64 = 0
        self._bucket_bounds_ns = vec[i64](
            [bound * MICROSECOND for bound in LATENCY_BOUNDS_MICROSECONDS]
        )
        self._latency_buckets = vec[i64]([0] * (len(self._bucket_bounds_ns) + 1))
        self._loop = loop
        self._loop_guard = loop_guard
        self._socket: socket.socket | None = None
        self._descriptor = -1
        self._queue: deque[tuple[Frame, bytes]] = deque()
        self._is_blocked = False  # until the timer fires or the socket is writable
        self._probe_frame: Frame | None = None  # held by a loop probe; it must not expire
        self._timer: TimerHandle | None = None
        self._retry_delay_ns: i64 = MIN_RETRY_DELAY_NS

    def attach(self, bus: socket.socket) -> None:
        self._socket, self._descriptor = bus, bus.fileno()
        self.flush()

    def detach(self) -> None:
        self._cancel_flush()
        self._socket = self._probe_frame = None
        self.discard_queue("link-down")

    def send_frame(self, frame: Frame, message: bytes) -> None:
        if self._is_blocked or not self._try_send(frame, message):
            self._queue.append((frame, message))
            if len(self._queue) > MAX_QUEUED_FRAMES:
                self._queue.popleft()
                self._count_loss("queue-full")
            if self._probe_frame is not None and not self._loop_guard.is_holding(
                frame.channel_index
            ):
                self.flush()

    def flush(self) -> None:
        self._cancel_flush()
        while self._queue:
            frame, message = self._queue[0]
            if not self._try_send(frame, message):
                return
            self._queue.popleft()

    def expire_frames(self, now: i64) -> None:
        """Needed while the bus accepts nothing, since `flush` is then never called."""
        if self._probe_frame is not None:
            return
        while self._queue and now - self._queue[0][0].timestamp_ns > self.max_age_ns:
            self._queue.popleft()
            self._count_loss("expired")

    def discard_queue(self, cause: str) -> None:
        while self._queue:
            self._queue.popleft()
            self._count_loss(cause)

    def get_queue_length(self) -> int:
        return len(self._queue)

    def get_latency_buckets(self) -> list[int]:
        return [count for count in self._latency_buckets]  # noqa: C416 (mypyc cannot pass a vec to list)

    def _try_send(self, frame: Frame, message: bytes) -> bool:
        """Returns False if `frame` must stay queued; a `flush` is then scheduled."""
        bus = self._socket
        if bus is None:
            self._count_loss("link-down")
            return True
        if self.refuses_fd and frame.flags & FD_FLAG:
            self._count_loss("refused")
            return True
        now: i64 = monotonic_ns()
        if now - frame.timestamp_ns > self.max_age_ns and frame is not self._probe_frame:
            self._count_loss("expired")
            return True
        hold_ns = self._loop_guard.get_hold_duration(frame, now)
        if hold_ns:
            self._probe_frame = frame
            self._schedule_flush(hold_ns)
            return False
        self._probe_frame = None
        try:
            write(self._descriptor, message)
        except OSError as error:
            return self._handle_write_error(bus, error.errno)
        self._loop_guard.record_sent(frame, now)
        self._count_sent(frame, now - frame.timestamp_ns)
        return True

    def _handle_write_error(self, bus: socket.socket, error_number: int | None) -> bool:
        if error_number == errno.EAGAIN:
            self._is_blocked = True
            self._loop.add_writer(bus.fileno(), self.flush)
        elif error_number == errno.ENOBUFS:
            self._schedule_flush(self._retry_delay_ns)
            self._retry_delay_ns = min(2 * self._retry_delay_ns, MAX_RETRY_DELAY_NS)
        else:
            self._count_loss("refused" if error_number == errno.EINVAL else "link-down")
        return not self._is_blocked

    def _schedule_flush(self, delay_ns: i64) -> None:
        self._is_blocked = True
        self._timer = self._loop.call_later(float(delay_ns) / SECOND, self.flush)

    def _cancel_flush(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        elif self._is_blocked and self._socket is not None:
            self._loop.remove_writer(self._socket.fileno())
        self._timer = None
        self._is_blocked = False

    def _count_sent(self, frame: Frame, latency_ns: i64) -> None:
        self._retry_delay_ns = MIN_RETRY_DELAY_NS
        if not self.has_carrier:  # the kernel accepted the frame, and discarded it
            self._count_loss("bus-off")
            return
        self.forwarded_count += 1
        self.bit_count += count_bit_times(frame.can_id, frame.length, frame.flags)
        self.latency_sum_ns += latency_ns
        bucket: i64 = 0
        while bucket < len(self._bucket_bounds_ns) and latency_ns > self._bucket_bounds_ns[bucket]:
            bucket += 1
        self._latency_buckets[bucket] += 1

    def _count_loss(self, cause: str) -> None:
        self.losses[cause] = self.losses.get(cause, 0) + 1
