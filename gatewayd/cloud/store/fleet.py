"""Queries vehicles, their history, and their rejected messages."""

import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sa

from gatewayd.cloud.store.bulk import encode_rows, match_json_rows
from gatewayd.cloud.store.incidents import Incident, load_incidents
from gatewayd.cloud.store.paging import Page, PageRequest, load_page
from gatewayd.cloud.store.statuses import is_current, is_online
from gatewayd.cloud.store.tables import (
    incidents,
    indexed_incidents,
    rejected_messages,
    vehicle_history,
    vehicle_statuses,
    vehicles,
)
from gatewayd.telemetry.protocol import Status, decode_status

VehicleState = Literal["attacked", "online", "silent", "differs", "mismatch"]


class Vehicle(NamedTuple):
    name: str
    online: bool
    under_attack: bool
    differs: bool
    status: Status | None
    seen: float
    inventory_group: str | None
    expected_model: str | None
    expected_mode: str | None


@dataclass(frozen=True)
class VehicleFilter:
    substring: str = ""
    state: VehicleState | None = None
    silent_seconds: float = 0  # for the state `silent`: the least time since the last status
    inventory_group: str | None = None

    def build_conditions(self) -> list[sa.ColumnElement[bool]]:
        conditions = [match_state(self.state, self.silent_seconds)] if self.state else []
        if self.substring:
            name = sa.func.lower(vehicles.c.name)
            conditions.append(name.contains(self.substring.lower(), autoescape=True))
        if self.inventory_group is not None:
            conditions.append(vehicles.c.inventory_group == self.inventory_group)
        return conditions


def match_state(state: VehicleState, silent_seconds: float = 0) -> sa.ColumnElement[bool]:
    """The conditions repeat those of the table's partial indexes, so that the planner uses them."""
    columns = vehicles.c
    match state:
        case "attacked":
            return columns.attacked.is_not(None) & is_current(columns.attacked)
        case "online":
            return is_online()
        case "silent" if not silent_seconds:
            return ~is_online()
        case "silent":
            return ~is_online() & (columns.seen <= time.time() - silent_seconds)
        case "differs":
            other_model = columns.expected_model != columns.model
            return other_model | (columns.expected_mode != columns.mode)
        case "mismatch":
            return sa.literal_column("model_mismatch")


def count_online(connection: sa.Connection) -> tuple[int, int]:
    """Returns the number of vehicles online, and the total."""
    query = sa.select(sa.func.count().filter(is_online()), sa.func.count()).select_from(vehicles)
    online_count, total_count = connection.execute(query).one()
    return online_count, total_count


def count_vehicles(connection: sa.Connection, criteria: VehicleFilter) -> int:
    query = sa.select(sa.func.count()).select_from(vehicles).where(*criteria.build_conditions())
    return connection.execute(query).scalar_one()


def list_vehicles(
    connection: sa.Connection, criteria: VehicleFilter, request: PageRequest
) -> Page[Vehicle]:
    query = _select_vehicles().where(*criteria.build_conditions())
    items = _load_vehicles(connection, request.restrict(query, vehicles.c.name, descending=False))
    return request.build_page(items, lambda vehicle: vehicle.name, descending=False)


def find_vehicle(connection: sa.Connection, name: str) -> Vehicle | None:
    """Prefers the exact name to one in another letter case."""
    query = _select_vehicles().where(sa.func.lower(vehicles.c.name) == name.lower())
    return min(_load_vehicles(connection, query), key=lambda v: v.name != name, default=None)


def load_latest_incidents(connection: sa.Connection, items: list[Vehicle]) -> dict[str, Incident]:
    """Returns each vehicle's newest incident or, if it is under attack, its newest attack."""
    candidates, dialect = indexed_incidents.c, connection.dialect.name
    attack = sa.select(candidates.incident).order_by(candidates.attacked.desc()).limit(1)
    attack = attack.where(candidates.vehicle == vehicles.c.name, candidates.attacked.is_not(None))
    newest = sa.select(incidents.c.incident).order_by(incidents.c.arrived.desc()).limit(1)
    newest = newest.where(incidents.c.vehicle == vehicles.c.name)
    incident_id = sa.case(
        (match_state("attacked"), attack.scalar_subquery()), else_=newest.scalar_subquery()
    )
    query = sa.select(vehicles.c.name, incident_id).where(match_json_rows(dialect, vehicles.c.name))
    rows = connection.execute(query, encode_rows([(vehicle.name,) for vehicle in items]))
    selection = incidents.select().where(match_json_rows(dialect, *incidents.primary_key))
    selection = selection.params(encode_rows([tuple(row) for row in rows]))
    return {incident.vehicle: incident for incident in load_incidents(connection, selection)}


def list_history(connection: sa.Connection, name: str, request: PageRequest) -> Page[sa.Row[Any]]:
    query = vehicle_history.select().where(vehicle_history.c.vehicle == name)
    return load_page(connection, query, vehicle_history.c.number, request)


def list_rejected(connection: sa.Connection, request: PageRequest) -> Page[sa.Row[Any]]:
    return load_page(connection, rejected_messages.select(), rejected_messages.c.number, request)


def _select_vehicles() -> sa.Select[Any]:
    states: list[Any] = [
        match_state(state).is_(True) for state in ("online", "attacked", "differs")
    ]
    status = sa.select(vehicle_statuses.c.status).where(vehicle_statuses.c.name == vehicles.c.name)
    return sa.select(
        vehicles.c.name, *states, status.label("status"), *vehicles.c[Vehicle._fields[5:]]
    )


def _load_vehicles(connection: sa.Connection, query: sa.Select[Any]) -> list[Vehicle]:
    return [
        Vehicle._make(row)._replace(status=row.status and decode_status(row.status))
        for row in connection.execute(query)
    ]
