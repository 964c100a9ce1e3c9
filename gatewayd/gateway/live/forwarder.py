"""The frame path: read, evaluate, send. It never blocks."""

from asyncio import AbstractEventLoop
from collections.abc import Callable
from time import monotonic_ns
from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.verdict import PASS
from gatewayd.frames.frame import ERROR_FLAG, MILLISECOND, SECOND, Frame
from gatewayd.gateway.bus.clock import ReceiveClock
from gatewayd.gateway.bus.kernel_frame import pack_frame
from gatewayd.gateway.bus.receiver import Receiver
from gatewayd.gateway.live.loop_guard import BRIDGED, ECHO, LOOPED, ORIGINAL, LoopGuard
from gatewayd.gateway.live.prediction_prefetcher import PredictionPrefetcher
from gatewayd.gateway.live.transmitter import Transmitter
from gatewayd.gateway.monitor.activity import ActivityTable
from gatewayd.gateway.pipeline_adapter import PipelineAdapter

# Shorter than the pipeline's own interval, so that a tick runs after a send and delays no frame.
TICK_INTERVAL_NS: Final[i64] = 80 * MILLISECOND
IDLE_TICK_INTERVAL_NS: Final[i64] = 2 * TICK_INTERVAL_NS

# Reading an empty socket costs as much as a frame does, so only a backlog is read in batches.
BACKLOG_THRESHOLD_NS: Final[i64] = 2 * MILLISECOND
BACKLOG_BATCH_FRAMES: Final = 32  # then the event loop can flush the transmit queues


@final
class Port:
    """The receive and transmit halves of one bus."""

    def __init__(self, receiver: Receiver, transmitter: Transmitter) -> None:
        self.receiver = receiver
        self.transmitter = transmitter
        self.echo_count: i64 = 0
        self.loop_count: i64 = 0


@final
class Forwarder:
    """With one bus it only listens, and the second port stays idle.

    `on_output` is called soon after events or retained frames become available.
    """

    def __init__(
        self, loop: AbstractEventLoop, pipeline: PipelineAdapter, on_output: Callable[[], None]
    ) -> None:
        self.clock = ReceiveClock()
        pipeline.epoch = self.clock.epoch_ns  # a rule may have expired before the first tick
        self.loop_guard = LoopGuard()
        self.first_port = Port(Receiver(0, self.clock), Transmitter(loop, self.loop_guard))
        self.second_port = Port(Receiver(1, self.clock), Transmitter(loop, self.loop_guard))
        self.retains_frames = False
        self.activity: ActivityTable | None = None  # set while a monitor is attached
        self._retained_frames: list[Frame] = []
        self._loop = loop
        self._pipeline = pipeline
        self._on_output = on_output
        self._last_tick_ns: i64 = 0
        self._is_report_scheduled = False
        self._prefetcher = PredictionPrefetcher(pipeline.model, pipeline.engine)
        self._has_two_buses = len(pipeline.channels) == 2
        self.has_backlog = False  # `_drain_backlog` is scheduled

    def read_first_port(self) -> None:
        self._read_port(self.first_port, self.second_port)

    def read_second_port(self) -> None:
        self._read_port(self.second_port, self.first_port)

    def tick(self) -> None:
        """Advances the pipeline's time, unless earlier frames are still unread."""
        now: i64 = monotonic_ns()
        self.clock.detect_step()
        if not self.has_backlog:
            self._drain_backlog()
        if not self.has_backlog:
            self._advance_time(now)

    def tick_if_idle(self) -> None:
        if monotonic_ns() - self._last_tick_ns >= IDLE_TICK_INTERVAL_NS:
            self.tick()

    def take_frames(self) -> list[Frame]:
        """Returns the frames received since the last call, while `retains_frames` is set."""
        frames = self._retained_frames
        self._retained_frames = []
        return frames

    def _read_port(self, ingress: Port, egress: Port) -> None:
        if self.has_backlog:
            return
        receiver = ingress.receiver
        receiver.read_frame()
        frame = receiver.frame
        if frame is None:
            return
        if receiver.queue_delay_ns < BACKLOG_THRESHOLD_NS:
            self._forward_frame(frame, ingress, egress)
            self._prefetcher.prefetch(frame.can_id, frame.timestamp_ns)
        else:
            self._drain_backlog()

    def _drain_backlog(self) -> None:
        """Processes the frames of both buses in arrival order, as the engine requires."""
        first, second = self.first_port, self.second_port
        self.has_backlog = False
        for port in (first, second):
            if port.receiver.frame is None:
                port.receiver.read_frame()
        for _ in range(BACKLOG_BATCH_FRAMES):
            first_frame = first.receiver.frame
            second_frame = second.receiver.frame
            if first_frame is not None and (
                second_frame is None or first_frame.timestamp_ns <= second_frame.timestamp_ns
            ):
                self._forward_frame(first_frame, first, second)
                first.receiver.read_frame()
            elif second_frame is not None:
                self._forward_frame(second_frame, second, first)
                second.receiver.read_frame()
            else:
                return
        self.has_backlog = True
        self._loop.call_soon(self._drain_backlog)

    def _forward_frame(self, frame: Frame, ingress: Port, egress: Port) -> None:
        receiver = ingress.receiver
        receiver.frame = None
        if receiver.has_discontinuity:
            receiver.has_discontinuity = False
            self._pipeline.report_frame_loss(frame.timestamp_ns)
        origin = ORIGINAL if frame.can_id & ERROR_FLAG else self.loop_guard.classify_frame(frame)
        if origin == ECHO:
            ingress.echo_count += 1
            return
        if origin == LOOPED:
            ingress.loop_count += 1
            return
        output = self._pipeline.process_frame(frame)
        if output is not None and origin == BRIDGED:
            ingress.loop_count += 1
        elif output is not None and self._has_two_buses:
            egress.transmitter.send_frame(
                output, receiver.message if output is frame else pack_frame(output)
            )
        if self.retains_frames:
            self._retained_frames.append(frame)
        if self.activity is not None:
            self.activity.record_frame(frame, self._pipeline.verdict)
        # A timer would cost as much as several frames.
        if frame.timestamp_ns - self._last_tick_ns >= TICK_INTERVAL_NS:
            self._advance_time(frame.timestamp_ns)
            if self._retained_frames or self._pipeline.has_events():
                self._loop.call_soon(self._on_output)
        if self._pipeline.verdict.action != PASS and not self._is_report_scheduled:
            self._is_report_scheduled = True
            self._loop.call_later(float(TICK_INTERVAL_NS) / SECOND, self._report_pending)

    def _report_pending(self) -> None:
        """Reports an attack promptly, even if no further frame arrives."""
        self._is_report_scheduled = False
        self.tick()
        self._on_output()

    def _advance_time(self, now: i64) -> None:
        pipeline = self._pipeline
        self._last_tick_ns = now
        pipeline.epoch = self.clock.epoch_ns
        pipeline.tick(now)
        self.first_port.transmitter.expire_frames(now)
        self.second_port.transmitter.expire_frames(now)
        if self._prefetcher.engine is not pipeline.engine:
            self._prefetcher = PredictionPrefetcher(pipeline.model, pipeline.engine)
