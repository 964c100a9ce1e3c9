"""Loads incidents with their events."""

from typing import Any, Literal

import sqlalchemy as sa
from msgspec import Struct

from gatewayd.cloud.store.signature import compute_signature
from gatewayd.cloud.store.statuses import is_current
from gatewayd.cloud.store.tables import constants, events, incidents, vehicles
from gatewayd.telemetry.events import Event, Severity, Source, decode_event

WEBHOOK_ENABLED_KEY = "webhook was set"

type IncidentKey = tuple[str, str]  # the vehicle and the incident's ID
type State = Literal["ongoing", "ended", "cut off"]


class Incident(Struct):
    """A row of `incidents`, with its latest event."""

    vehicle: str
    incident: str
    sequence: int
    arrived: int
    updated: float
    source: Source
    severity: Severity
    ended: bool
    predicted: str
    probability: float
    label: str
    corrected_by: str | None
    acknowledged: bool
    acknowledged_by: str | None
    alert_due: float | None
    severity_changed: float | None
    acknowledgement: int | None
    is_current: bool
    event: Event

    @property
    def key(self) -> IncidentKey:
        return self.vehicle, self.incident

    @property
    def state(self) -> State:
        if self.ended:
            return "ended"
        return "ongoing" if self.is_current else "cut off"

    @property
    def campaign(self) -> str:
        return compute_signature(self.source, self.label, self.event).campaign_id


def load_incidents(
    connection: sa.Connection, selection: sa.Select[Any] | sa.CompoundSelect[Any]
) -> list[Incident]:
    """Joins the selected rows of `incidents` with their latest events, newest first."""
    rows = selection.subquery()
    is_latest = sa.and_(*(column == rows.c[column.name] for column in events.primary_key))
    current = sa.select(is_current(rows.c.updated)).where(vehicles.c.name == rows.c.vehicle)
    query = sa.select(rows, current.scalar_subquery(), events.c.body).join(events, is_latest)
    query = query.order_by(rows.c.arrived.desc())
    return [Incident(*row, decode_event(body)) for *row, body in connection.execute(query)]  # type: ignore[call-arg]


def find_incident(connection: sa.Connection, vehicle: str, incident_id: str) -> Incident | None:
    matches = load_incidents(connection, incidents.select().where(match_key(vehicle, incident_id)))
    return matches[0] if matches else None


def load_timeline(connection: sa.Connection, incident: Incident, limit: int) -> list[Event]:
    """Returns the first event and the last `limit` events."""
    query = (
        sa.select(events.c.body)
        .where(events.c.vehicle == incident.vehicle, events.c.incident == incident.incident)
        .where((events.c.sequence == 0) | (events.c.sequence > incident.sequence - limit))
        .order_by(events.c.sequence)
    )
    return [decode_event(body) for body in connection.scalars(query)]


def build_alert_due(now: float | sa.ColumnElement[float]) -> sa.ColumnElement[float]:
    """NULL until a webhook is first configured, so that earlier incidents are never posted."""
    return sa.case((sa.exists().where(constants.c.name == WEBHOOK_ENABLED_KEY), now))


def list_corrected(connection: sa.Connection, source: Source) -> list[Incident]:
    condition = incidents.c.corrected_by.is_not(None) & (incidents.c.source == source)
    return load_incidents(connection, incidents.select().where(condition))


def match_key(vehicle: str, incident_id: str) -> sa.ColumnElement[bool]:
    return (incidents.c.vehicle == vehicle) & (incidents.c.incident == incident_id)
