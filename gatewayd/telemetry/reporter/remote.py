"""Reports through a child process, so that no scrape, disk or broker can delay a frame."""

import socket
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import IO, Any, Final, NamedTuple

import msgspec
from msgspec.structs import replace

from gatewayd.common.errors import UserError
from gatewayd.common.files import is_stream
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.events import Event
from gatewayd.telemetry.reporter.base import Reporter
from gatewayd.telemetry.reporter.events_file import RotatingEventsFile, open_stream
from gatewayd.telemetry.reporter.outputs import (
    DISK_FAILURE_ERRNOS,
    open_listener,
    validate_settings,
)
from gatewayd.telemetry.reporter.process import (
    COUNTERS_TAG,
    EVENT_TAG,
    LOG_LINE_TAG,
    MAX_MESSAGE_BYTES,
    ProcessSetup,
    ReporterProcess,
)
from gatewayd.telemetry.settings import ReportSettings

MAX_BACKLOG_MESSAGES: Final = 1000  # for updates, log lines and counters
MAX_URGENT_BACKLOG_MESSAGES: Final = 4000  # for starts and ends, which no later event replaces
LIVE_SHUTDOWN_TIMEOUT_SECONDS: Final = 8.0  # within the 10 s that service managers often allow

encode_message: Final = msgspec.json.Encoder(enc_hook=str).encode


class Outputs(NamedTuple):
    """The descriptors that must outlive a restart of the child process."""

    settings: ReportSettings
    event_stream: IO[bytes] | None
    listener: socket.socket | None

    def create_setup(self) -> ProcessSetup:
        files = self.event_stream, self.listener
        return ProcessSetup(self.settings, *(file.fileno() if file else None for file in files))

    def close(self, keep_open: tuple[object, ...] = ()) -> None:
        for file in (self.event_stream, self.listener):
            if file is not None and file not in keep_open:
                file.close()


class RemoteReporter(Reporter):
    def __init__(self, settings: ReportSettings, *, live: bool) -> None:
        self._live = live
        self._outputs = Outputs(ReportSettings(), None, None)
        self._outputs = self._pending_outputs = self._open_outputs(settings)
        self._process = ReporterProcess(self._outputs.create_setup())
        self._unsent_counters: Counters | None = None
        self._incident_counts = Counter(suspect=0, attack=0)
        self._open_incident_severities: dict[str, str] = {}
        self._dropped_count = 0

    def report_event(self, event: Event) -> None:
        if self._open_incident_severities.get(event.incident) != event.severity:
            self._incident_counts[event.severity] += 1
        self._open_incident_severities[event.incident] = event.severity
        if event.phase == "end":
            del self._open_incident_severities[event.incident]
        limit = MAX_BACKLOG_MESSAGES if event.phase == "update" else MAX_URGENT_BACKLOG_MESSAGES
        self._send_message(EVENT_TAG + encode_message(event), limit)

    def log_message(self, level: str, message: str, /, **fields: Any) -> None:
        message = message.encode(errors="replace").decode()  # a file name need not be Unicode
        self._send_message(LOG_LINE_TAG + encode_message((level, message, fields)))

    def report_counters(self, counters: Counters) -> None:
        if self._outputs.settings.is_networked:  # only metrics and MQTT use them
            self._unsent_counters = counters

    def poll(self) -> None:
        if (outputs := self._pending_outputs) is not self._outputs:
            self._process.apply_setup(outputs.create_setup())
            self._outputs.close(keep_open=outputs)
            self._outputs = outputs
        self._process.poll()
        if not self._process.backlog:
            self._send_counters()

    def reconfigure(self, settings: ReportSettings) -> None:
        outputs = self._open_outputs(settings)
        self._pending_outputs = self._outputs if outputs == self._outputs else outputs

    def close(self) -> None:
        self._send_counters()
        succeeded = self._process.shut_down(LIVE_SHUTDOWN_TIMEOUT_SECONDS if self._live else None)
        self._outputs.close()
        if not succeeded and not self._live:
            raise UserError("the reporter process failed, so some reports are missing")

    def _open_outputs(self, settings: ReportSettings) -> Outputs:
        settings = validate_settings(settings)
        previous, event_stream, listener = self._outputs
        if settings.metrics != previous.metrics:
            listener = open_listener(settings.metrics) if settings.metrics else None
        if settings.events != previous.events:
            event_stream = _prepare_events_output(settings.events) if settings.events else None
        return Outputs(settings, event_stream, listener)

    def _send_message(self, message: bytes, max_backlog: int = MAX_BACKLOG_MESSAGES) -> None:
        while not self._live and len(self._process.backlog) >= MAX_BACKLOG_MESSAGES:
            self._process.wait_for_progress()
        if len(self._process.backlog) < max_backlog and len(message) <= MAX_MESSAGE_BYTES:
            self._process.send_message(message)
        else:
            self._dropped_count += 1

    def _send_counters(self) -> None:
        counters, self._unsent_counters = self._unsent_counters, None
        if counters is None:
            return
        open_counts = Counter(self._open_incident_severities.values())
        faults = {
            "reporter-restart": self._process.restart_count,
            "report-dropped": self._dropped_count,
        }
        counters = replace(
            counters,
            faults=counters.faults | faults,
            incidents=dict(self._incident_counts),
            open_incidents={severity: open_counts[severity] for severity in self._incident_counts},
        )
        self._send_message(COUNTERS_TAG + encode_message(counters))


def _prepare_events_output(path: str) -> IO[bytes] | None:
    """Open a stream. A regular file is only checked, since the child opens and rotates it."""
    try:
        if is_stream(Path(path)):
            return open_stream(path)
        with closing(RotatingEventsFile(Path(path))) as events_file:
            events_file.open()
    except OSError as error:
        if error.errno not in DISK_FAILURE_ERRNOS:  # the child logs a disk failure, and retries
            raise UserError(f"{path}: {error.strerror}") from None
    return None
