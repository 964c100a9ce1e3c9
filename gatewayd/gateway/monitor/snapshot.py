"""What the monitor shows at one moment. A gateway sends this as MessagePack."""

from collections.abc import Iterable

from msgspec import Struct

from gatewayd.telemetry.events import Event

SNAPSHOT_INTERVAL_SECONDS = 0.5  # slow enough to read a changing value


class IdRow(Struct, array_like=True, gc=False):
    """Counts are cumulative. `dropped` and `repaired` are what `protect` does, in either mode."""

    channel_index: int
    can_id: int
    frame_count: int
    suspect_count: int
    dropped_count: int
    repaired_count: int
    payload: bytes  # of the latest frame


class OpenIncident(Struct, array_like=True, gc=False):
    severity: str
    finding: str
    summary: str


class Snapshot(Struct):
    time_ns: int
    mode: str
    model_digest: str
    channels: list[str]
    rows: list[IdRow]
    incidents: list[OpenIncident]


def track_open_incidents(incidents: dict[str, OpenIncident], events: Iterable[Event]) -> None:
    for event in events:
        if event.phase == "end":
            incidents.pop(event.incident, None)
        else:
            incidents[event.incident] = OpenIncident(event.severity, event.finding, event.summary)
