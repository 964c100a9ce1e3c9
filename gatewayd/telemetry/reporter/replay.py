"""The reporter of a replay. It may block, and raises an error if an output fails."""

from contextlib import ExitStack
from typing import Any

from msgspec.structs import replace

from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.events import Event
from gatewayd.telemetry.reporter.base import Reporter, format_incident_line
from gatewayd.telemetry.reporter.events_file import open_replay_events, write_event
from gatewayd.telemetry.reporter.outputs import validate_settings
from gatewayd.telemetry.settings import ReportSettings


class ConsoleReporter(Reporter):
    """Writes standard error only, and so needs no child process."""

    def report_event(self, event: Event) -> None:
        level, message, fields = format_incident_line(event)
        log_message(level, message, **fields)

    def log_message(self, level: str, message: str, /, **fields: Any) -> None:
        log_message(level, message, **fields)


class ReplayReporter(Reporter):
    """Writes the events file in this process, and delegates the other outputs."""

    def __init__(self, settings: ReportSettings, *, streaming: bool) -> None:
        self._settings = validate_settings(settings)
        self._events_file = None
        self._delegate: Reporter = ConsoleReporter()
        with ExitStack() as stack:
            if settings.is_networked:
                from gatewayd.telemetry.reporter.remote import RemoteReporter

                remote = RemoteReporter(replace(settings, events=""), live=False)
                self._delegate = stack.enter_context(remote)
            if settings.events:
                try:
                    output = open_replay_events(settings.events, streaming=streaming)
                    self._events_file = stack.enter_context(output)
                except OSError as error:
                    raise UserError(f"{settings.events}: {error.strerror}") from None
            self._stack = stack.pop_all()

    def __exit__(self, *exception_info: Any) -> None:
        self._stack.__exit__(*exception_info)  # after an error, the old events file is kept

    def report_event(self, event: Event) -> None:
        self._delegate.report_event(event)
        if self._events_file is not None:
            from gatewayd.telemetry.latent import finalize_event

            try:
                write_event(self._events_file, finalize_event(event, self._settings.vehicle))
            except OSError as error:
                error.filename = self._settings.events
                raise

    def log_message(self, level: str, message: str, /, **fields: Any) -> None:
        self._delegate.log_message(level, message, **fields)

    def report_counters(self, counters: Counters) -> None:
        self._delegate.report_counters(counters)

    def poll(self) -> None:
        self._delegate.poll()

    def close(self) -> None:
        self._stack.close()
