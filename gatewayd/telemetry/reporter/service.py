"""The reporter process. Its standard input is the socket to the forwarder."""

import asyncio
import functools
import logging
import os
import queue
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import msgspec
from msgspec.structs import replace

from gatewayd.common.logging import LogLine, render_line
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.events import Event, decode_event
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.reporter.base import format_incident_line
from gatewayd.telemetry.reporter.events_file import RotatingEventsFile, write_event
from gatewayd.telemetry.reporter.process import (
    COUNTERS_TAG,
    EVENT_TAG,
    LOG_LINE_TAG,
    MAX_MESSAGE_BYTES,
    SHUTDOWN_TAG,
    ProcessSetup,
)

if TYPE_CHECKING:
    from prometheus_client.core import Metric

    from gatewayd.telemetry.uplink.client import Uplink

MAX_QUEUED_LINES: Final = 10_000  # a few megabytes, while standard error is blocked


class LogWriter:
    """Writes standard error from a thread, so that metrics and MQTT continue if it blocks."""

    def __init__(self) -> None:
        self.dropped_count = 0
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._thread = threading.Thread(target=self._write_lines, daemon=True)
        self._thread.start()

    def log_message(self, level: str, message: str, fields: dict[str, Any] | None = None) -> None:
        if self._lines.qsize() < MAX_QUEUED_LINES:
            self._lines.put(render_line(level, message, fields or {}))
        else:
            self.dropped_count += 1

    def close(self, timeout_seconds: float | None) -> None:
        self._lines.put(None)
        self._thread.join(timeout_seconds)

    def _write_lines(self) -> None:
        while (line := self._lines.get()) is not None:
            try:
                os.write(2, line.encode())
            except OSError:
                self.dropped_count += 1


class ReporterService:
    def __init__(self, setup: ProcessSetup) -> None:
        self._settings = settings = setup.settings
        self._log_writer = LogWriter()
        self._fault_log = FaultLog(self._log_writer.log_message)
        self._counters: Counters | None = None
        self._counters_time = 0.0
        self._listener_descriptor = setup.listener_descriptor
        self._write_event = self._open_events_output(setup.event_stream_descriptor)
        self._uplink: Uplink | None = None
        if settings.mqtt:
            from gatewayd.telemetry.uplink import client

            self._uplink = client.Uplink(settings, self._fault_log)

    def handle_message(self, tag: bytes, body: bytes) -> None:
        if tag == COUNTERS_TAG:
            self._handle_counters(msgspec.json.decode(body, type=Counters))
        elif tag == LOG_LINE_TAG:
            self._log_writer.log_message(*msgspec.json.decode(body, type=LogLine))
        elif tag == EVENT_TAG:
            try:
                self._handle_event(decode_event(body))
            except Exception as error:  # otherwise the resent event would crash every replacement
                self._fault_log.record_fault("bad-event", f"could not report an event: {error!r}")

    async def shut_down(self, timeout_seconds: float | None) -> bool:
        """Return whether every event was delivered or spooled."""
        succeeded = self._uplink is None or await self._uplink.shut_down(timeout_seconds)
        self._log_writer.close(timeout_seconds)
        return succeeded

    def _open_events_output(self, descriptor: int | None) -> Callable[[Event], None] | None:
        if descriptor is not None:
            return functools.partial(write_event, FileIO(descriptor, "w"))
        if not self._settings.events:
            return None
        events_file = RotatingEventsFile(Path(self._settings.events))
        try:
            events_file.open()
        except OSError as error:
            self._record_write_failure(error)
        return events_file.append_event

    def _handle_counters(self, counters: Counters) -> None:
        self._counters, self._counters_time = counters, time.monotonic()
        if self._uplink is not None:
            self._uplink.update_counters(counters)
        if self._listener_descriptor is not None:  # not earlier, or a scrape would see no counters
            from gatewayd.telemetry.metrics import serve_metrics

            serve_metrics(socket.socket(fileno=self._listener_descriptor), self._collect_metrics)
            self._listener_descriptor = None

    def _handle_event(self, event: Event) -> None:
        self._log_writer.log_message(*format_incident_line(event))
        if self._uplink is None and self._write_event is None:
            return
        from gatewayd.telemetry.latent import finalize_event

        event = finalize_event(event, self._settings.vehicle)
        if self._uplink is not None:
            self._uplink.submit_event(event)
        if self._write_event is not None:
            try:
                self._write_event(event)
            except OSError as error:
                self._record_write_failure(error)
            else:
                message = f"{self._settings.events} is writable again"
                self._fault_log.clear_fault("events-write", message)

    def _record_write_failure(self, error: OSError) -> None:
        message = f"{self._settings.events}: {error.strerror}; events are missing from this file"
        self._fault_log.record_fault("events-write", message)

    def _collect_metrics(self) -> Iterator[Metric]:
        from gatewayd.telemetry.metrics import collect_gateway_metrics, collect_uplink_metrics

        assert self._counters is not None
        faults = {"line-dropped": self._log_writer.dropped_count, **self._fault_log.counts}
        counters = replace(self._counters, faults=self._counters.faults | faults)
        yield from collect_gateway_metrics(counters, time.monotonic() - self._counters_time)
        if self._uplink is not None:
            yield from collect_uplink_metrics(self._uplink)


async def serve_forwarder(connection: socket.socket) -> int:
    """Handle messages until shutdown, and return the exit status."""
    loop = asyncio.get_running_loop()
    service: ReporterService | None = None
    while message := await _receive_message(connection):
        tag, body = message[:1], message[1:]
        if service is None:
            service = ReporterService(msgspec.json.decode(body, type=ProcessSetup))
        elif tag == SHUTDOWN_TAG:
            return 0 if await service.shut_down(msgspec.json.decode(body)) else 1
        else:
            service.handle_message(tag, body)
        with suppress(ConnectionError):  # a killed forwarder's queued events are still spooled
            await loop.sock_sendall(connection, b".")
        await asyncio.sleep(0)  # a backlog must not starve the uplink
    return 0


async def _receive_message(connection: socket.socket) -> bytes:
    """If the forwarder dies with unread data, one reset precedes the messages still queued."""
    loop = asyncio.get_running_loop()
    with suppress(ConnectionResetError):
        return await loop.sock_recv(connection, MAX_MESSAGE_BYTES)
    return await loop.sock_recv(connection, MAX_MESSAGE_BYTES)


def main() -> None:
    # A service manager signals both processes, and the forwarder still reports after that.
    for signal_number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    logging.disable()  # libraries would block the event loop on standard error
    connection = socket.socket(fileno=0)
    connection.setblocking(False)
    exit_status = asyncio.new_event_loop().run_until_complete(serve_forwarder(connection))
    os._exit(exit_status)  # does not join a thread that is blocked on an unreachable network


if __name__ == "__main__":
    main()
