"""The interface through which a gateway reports events, log lines and counters."""

from abc import ABC, abstractmethod
from typing import Any, Self

from gatewayd.common.logging import LogLine
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.events import MODEL_MISMATCH_FINDING, Event
from gatewayd.telemetry.settings import ReportSettings


class Reporter(ABC):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self.close()

    @abstractmethod
    def report_event(self, event: Event) -> None: ...

    @abstractmethod
    def log_message(self, level: str, message: str, /, **fields: Any) -> None: ...

    def report_counters(self, counters: Counters) -> None:  # noqa: B027
        """Publish the latest snapshot to the metrics page and the heartbeat."""

    def poll(self) -> None:  # noqa: B027
        """Call several times a second."""

    def reconfigure(self, settings: ReportSettings) -> None:  # noqa: B027
        """Apply `settings` at the next `poll`. Reads files, so call it off the frame path."""

    def close(self) -> None:  # noqa: B027
        """Deliver what is pending, and release the outputs."""


def format_incident_line(event: Event) -> LogLine:
    fields: dict[str, Any] = {"side": event.side} if event.side else {}
    fields |= {"began": round(event.began, 3), "seconds": round(event.duration, 3)}
    prefix = "would_" if event.mode == "shadow" else ""
    for action, count in event.actions.items():
        fields[action if action == "pass" else prefix + action] = count
    fields["incident"] = event.incident
    is_urgent = event.severity == "attack" or event.finding == MODEL_MISMATCH_FINDING
    level = "warning" if is_urgent and event.phase != "end" else "info"
    return level, f"{event.severity} {event.phase} ({event.finding}) {event.summary}", fields
