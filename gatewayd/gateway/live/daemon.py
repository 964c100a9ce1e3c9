"""The live gateway's lifecycle: start-up, periodic maintenance, reload and shutdown."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from time import monotonic_ns
from typing import Any

import uvloop
from msgspec.structs import replace

from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message
from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.live.captures import Capture, CaptureBuffer
from gatewayd.gateway.live.forwarder import Forwarder
from gatewayd.gateway.live.health import HealthMonitor
from gatewayd.gateway.live.link import Link
from gatewayd.gateway.live.memory import freeze_heap
from gatewayd.gateway.live.model_loader import ModelLoader, ModelSwitch
from gatewayd.gateway.live.systemd import SystemdNotifier, wait_for_bypass_removal
from gatewayd.gateway.monitor.server import MonitorServer
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.telemetry.reporter.base import Reporter
from gatewayd.telemetry.reporter.factory import open_reporter
from gatewayd.telemetry.settings import ReportSettings

MAINTENANCE_INTERVAL_SECONDS = 0.25  # each run costs as much as ten frames
OUTAGE_POLL_SECONDS = 0.08  # only polling shows that a bus is up again
MAINTENANCE_RUNS_PER_REPORT = 4  # every run reports if metrics are served
GIL_SWITCH_SECONDS = 20e-6  # the longest that a worker thread runs Python while a frame waits
DRAIN_TIMEOUT_SECONDS = 2.0  # bounds the shutdown if max-age-ms is large
DRAIN_POLL_SECONDS = 0.001
MAX_TIMESTAMP_NS = 1 << 62


def run_daemon(settings: Settings, reload_settings: Callable[[], Settings]) -> None:
    """Runs until SIGINT or SIGTERM. SIGHUP calls `reload_settings`."""
    model_loader = ModelLoader(settings)
    with open_reporter(_prepare_report_settings(settings), live=True) as reporter:

        async def main() -> None:
            gateway = Gateway(settings, model_loader, reporter)
            reload_task = asyncio.create_task(gateway.reload_on_sighup(reload_settings))
            await gateway.run()
            reload_task.cancel()

        uvloop.run(main())


def _prepare_report_settings(settings: Settings) -> ReportSettings:
    """Creates the state directory, which holds the default events file."""
    report_settings = settings.get_report_settings()
    if settings.state is None or settings.events is not None:
        return report_settings
    with suppress(OSError):
        settings.state.mkdir(0o700, parents=True, exist_ok=True)
    if settings.state.is_dir() and os.access(settings.state, os.W_OK):
        return report_settings
    # Refusing to start would disconnect the vehicle's buses.
    log_message("warning", f"{settings.state} is not a writable directory; events are not saved")
    return replace(report_settings, events="")


class Gateway:
    """With `on_frames`, it only records: all received frames go there, a few times a second."""

    def __init__(
        self,
        settings: Settings,
        model_loader: ModelLoader,
        reporter: Reporter,
        on_frames: Callable[[list[Frame]], None] | None = None,
    ) -> None:
        self.stop_requested = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._settings = settings
        self._model_loader = model_loader
        self._reporter = reporter
        self._on_frames = on_frames
        self._pipeline = PipelineAdapter(settings, list(settings.bus), model_loader.initial_model)
        self._forwarder = Forwarder(self._loop, self._pipeline, self._on_forwarder_output)
        self._links: list[Link] = []
        self._health = HealthMonitor(self._forwarder, self._pipeline, self._links, reporter)
        self._capture_buffer = CaptureBuffer(list(settings.bus))
        self._save_task: asyncio.Task[None] | None = None
        self._notifier = SystemdNotifier()
        self._monitor_server = MonitorServer()
        self._maintenance_count = 0

    async def run(self) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            self._loop.add_signal_handler(signal_number, self.stop_requested.set)
        self._loop.set_exception_handler(self._on_unhandled_exception)
        sys.setswitchinterval(GIL_SWITCH_SECONDS)
        freeze_heap()
        forwarder = self._forwarder
        ports = (
            (forwarder.first_port, forwarder.read_first_port),
            (forwarder.second_port, forwarder.read_second_port),
        )
        try:
            for name, (port, on_readable) in zip(self._settings.bus, ports, strict=False):
                self._links.append(Link(name, self._settings.bitrate, port, on_readable))
            self._apply_settings(self._settings)
            self._listen_for_monitors()
            start_task = asyncio.create_task(self._start_forwarding())
            self._run_maintenance()
            await self.stop_requested.wait()
            start_task.cancel()
            await self._stop_forwarding()
        finally:
            for link in self._links:
                link.close()
            self._model_loader.close()
            self._monitor_server.close()
            self._notifier.close()

    async def reload_on_sighup(self, reload_settings: Callable[[], Settings]) -> None:
        """Everything that can fail or block runs in a worker thread, before any state changes."""
        reload_requested = asyncio.Event()
        self._loop.add_signal_handler(signal.SIGHUP, reload_requested.set)
        # The entry point blocks SIGHUP, so one that was sent during start-up is delivered here.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        try:
            while await reload_requested.wait():
                reload_requested.clear()
                await self._reload(reload_settings)
        finally:  # closing the loop would restore the default action, which kills the process
            self._loop.remove_signal_handler(signal.SIGHUP)
            signal.signal(signal.SIGHUP, signal.SIG_IGN)

    async def _reload(self, reload_settings: Callable[[], Settings]) -> None:
        try:
            settings, switch_model = await asyncio.to_thread(self._prepare_reload, reload_settings)
        except Exception as error:
            self._health.record_reload_failure(error)
            return
        switch_model(self._pipeline)
        self._apply_settings(settings)
        self._report_status("reloaded")

    def _prepare_reload(
        self, reload_settings: Callable[[], Settings]
    ) -> tuple[Settings, ModelSwitch]:
        settings, current = reload_settings(), self._settings
        if (settings.bus, settings.bitrate) != (current.bus, current.bitrate) or settings.replay:
            raise UserError("the buses or their bit rate have changed, which requires a restart")
        switch_model = self._model_loader.prepare_reload(settings)
        self._reporter.reconfigure(_prepare_report_settings(settings))
        return settings, switch_model

    def _apply_settings(self, settings: Settings) -> None:
        self._settings = settings
        self._pipeline.configure(settings)
        self._forwarder.retains_frames = bool(
            self._on_frames or self._model_loader.is_warming_up or self._is_capture_enabled
        )
        for link in self._links:
            link.port.transmitter.max_age_ns = int(settings.max_age_ms * MILLISECOND)

    def _listen_for_monitors(self) -> None:
        if self._settings.state is not None:
            try:
                self._monitor_server.listen(self._settings.state)
            except OSError as error:
                message = f"{self._settings.state}: {error.strerror}; `monitor` cannot attach"
                self._reporter.log_message("warning", message)

    @property
    def _is_capture_enabled(self) -> bool:
        return bool(self._settings.state and self._settings.capture_megabytes)

    async def _start_forwarding(self) -> None:
        """One bus is read while the other is absent, but READY=1 requires both."""
        if os.environ.get("GATEWAYD_BYPASS"):
            await self._wait_for_links()
            self._notifier.notify_state("READY=1")
            interfaces = [link.interface for link in self._links if link.interface]
            if not await wait_for_bypass_removal(interfaces):
                self._reporter.log_message("warning", "cangw still joins the buses; see `cangw -L`")
            for link in self._links:
                link.discard_backlog()  # the kernel has forwarded these frames
        for link in self._links:
            link.start_reading()
        await self._wait_for_links()
        self._report_status("forwarding" if len(self._links) == 2 else "listening")
        self._notifier.notify_state("READY=1")

    async def _wait_for_links(self) -> None:
        while not self._are_links_up():
            self._notifier.status = "waiting for a bus to come up"
            await asyncio.sleep(OUTAGE_POLL_SECONDS)

    def _are_links_up(self) -> bool:
        return all(link.state == "up" for link in self._links)

    def _report_status(self, activity: str) -> None:
        settings = self._settings
        if self._on_frames:
            mode = "recording; every frame passes"
        elif not settings.is_protect_mode:
            mode = "in shadow mode: every frame passes; --mode protect would act"
        elif settings.model:
            mode = "in protect mode"
        else:
            mode = "in protect mode, but with no --model only rules and diagnostics are enforced"
        status = self._notifier.status = f"{' and '.join(settings.bus)}, {mode}"
        digest = self._pipeline.model.digest
        self._reporter.log_message("info", f"{activity}: {status}", model=digest)
        if self._model_loader.is_warming_up:
            self._reporter.log_message(
                "info", "no --model: learning from the first 20 s; that model is never enforced"
            )

    def _run_maintenance(self) -> None:
        if self.stop_requested.is_set():
            return
        interval = MAINTENANCE_INTERVAL_SECONDS if self._are_links_up() else OUTAGE_POLL_SECONDS
        interval = min(interval, self._notifier.keepalive_interval_seconds)
        self._loop.call_later(interval, self._run_maintenance)
        self._forwarder.tick_if_idle()
        for link in self._links:
            link.update_state()
        self._forwarder.loop_guard.bitrate = min(link.bitrate for link in self._links)
        self._notifier.send_keepalive()
        self._health.log_link_states()
        if self._settings.metrics or self._maintenance_count % MAINTENANCE_RUNS_PER_REPORT == 0:
            self._health.report_counters()
        self._maintenance_count += 1
        self._dispatch_output()
        self._monitor_server.publish_snapshot(monotonic_ns(), self._pipeline)
        self._forwarder.activity = self._monitor_server.activity
        if all(link.is_permanently_closed for link in self._links):
            self.stop_requested.set()

    def _on_forwarder_output(self) -> None:
        if not self.stop_requested.is_set():  # nothing may follow the final report
            self._dispatch_output()

    def _dispatch_output(self) -> None:
        """Passes the frame path's frames, events and notices to their consumers."""
        now = monotonic_ns()
        self._reporter.poll()
        frames = self._forwarder.take_frames()
        events, notices = self._pipeline.take_events(), self._pipeline.take_notices()
        if self._on_frames:  # a recording has no model, so its events are meaningless
            self._on_frames(frames)
            return
        self._model_loader.feed_warm_up(frames, self._pipeline, self._reporter)
        for notice in notices:
            self._reporter.log_message("info", notice)
        for event in events:
            self._reporter.report_event(event)
            self._capture_buffer.record_event(event, now)
        self._monitor_server.record_events(events)
        if self._is_capture_enabled:
            if frames and self._pipeline.is_model_trusted:
                self._capture_buffer.record_uncovered_ids(self._pipeline.list_uncovered_ids(), now)
            self._capture_buffer.add_frames(frames, now, self._forwarder.clock.epoch_ns)
        self._schedule_capture_save(now)

    def _schedule_capture_save(self, now: int) -> None:
        is_idle = self._save_task is None or self._save_task.done()
        if is_idle and (capture := self._capture_buffer.take_capture(now)):
            self._save_task = asyncio.create_task(self._save_capture(capture))

    async def _save_capture(self, capture: Capture) -> None:
        if self._settings.state is None:
            return
        directory = self._settings.state
        quota_bytes = int(self._settings.capture_megabytes * 1e6)
        try:
            await asyncio.to_thread(capture.save, directory, quota_bytes)
        except OSError as error:
            self._health.record_fault("capture-failed", f"{directory}: {error.strerror}; not saved")

    async def _stop_forwarding(self) -> None:
        self._notifier.notify_state("STOPPING=1")
        self._forwarder.tick()
        deadline = self._loop.time() + min(self._settings.max_age_ms / 1000, DRAIN_TIMEOUT_SECONDS)
        while self._has_pending_frames() and self._loop.time() < deadline:
            await asyncio.sleep(DRAIN_POLL_SECONDS)
        for link in self._links:
            link.port.transmitter.discard_queue("stopped")
            link.close()
        self._forwarder.tick()
        self._pipeline.finish()
        self._dispatch_output()
        self._health.report_totals()
        for _ in range(2):  # one capture may be being saved while another is pending
            self._schedule_capture_save(MAX_TIMESTAMP_NS)
            if self._save_task is not None:
                await self._save_task

    def _has_pending_frames(self) -> bool:
        return self._forwarder.has_backlog or any(
            link.port.transmitter.get_queue_length() for link in self._links
        )

    def _on_unhandled_exception(
        self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]
    ) -> None:
        cause = context.get("exception") or context["message"]
        self._health.record_fault("internal-error", f"{cause!r}; this is a bug in gatewayd")
