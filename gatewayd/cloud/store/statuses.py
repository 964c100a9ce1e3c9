"""Applies status messages to `vehicles` and its history, and defines when a vehicle is online."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from gatewayd.cloud.store.bulk import (
    encode_rows,
    insert_rows,
    match_json_rows,
    replace_nul,
    upsert_rows,
)
from gatewayd.cloud.store.inventory_counts import update_counts
from gatewayd.cloud.store.tables import vehicle_history, vehicle_statuses, vehicles
from gatewayd.engine.incidents.tracker import MAX_UPDATE_INTERVAL_NS
from gatewayd.telemetry.protocol import HEARTBEAT_INTERVAL_SECONDS, Status, decode_status

# A last will is lost if the broker fails too, so two missed heartbeats also mean offline.
HEARTBEAT_TIMEOUT_SECONDS = 2.5 * HEARTBEAT_INTERVAL_SECONDS
# After two missed updates, the gateway is no longer reporting the incident.
INCIDENT_TIMEOUT_SECONDS = 2 * MAX_UPDATE_INTERVAL_NS / 1e9
TRACKED_FIELDS = ("release", "model", "mode", "config")


class StatusUpdate(NamedTuple):
    vehicle: str
    seen: float
    status: Status


class VehicleRow(msgspec.Struct, array_like=True):
    """The columns of `vehicles` that applying a status reads or writes."""

    name: str
    seen: float = 0
    connected: bool = False
    inventory_group: str | None = None
    model: str | None = None
    mode: str | None = None
    model_mismatch: bool | None = None
    restarted: float | None = None
    expected_model: str | None = None
    expected_mode: str | None = None

    def get_counted_values(self) -> tuple[Any, ...]:
        return self.inventory_group, self.expected_model, self.expected_mode, self.model_mismatch


def is_online() -> sa.ColumnElement[bool]:
    return vehicles.c.connected & (vehicles.c.seen > time.time() - HEARTBEAT_TIMEOUT_SECONDS)


def is_current(updated: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Whether the vehicle can still be reporting an incident that it last updated at `updated`."""
    return (
        (updated > time.time() - INCIDENT_TIMEOUT_SECONDS)
        & (updated >= sa.func.coalesce(vehicles.c.restarted, 0))
        & (is_online() | (vehicles.c.seen <= 0))
    )


def write_statuses(connection: sa.Connection, updates: list[StatusUpdate]) -> None:
    names = sorted({update.vehicle for update in updates})
    dialect, parameters = connection.dialect.name, encode_rows([(name,) for name in names])
    query = sa.select(*vehicles.c[VehicleRow.__struct_fields__]).order_by(vehicles.c.name)
    query = query.where(match_json_rows(dialect, vehicles.c.name)).with_for_update()
    rows = {name: VehicleRow(name) for name in names}
    rows |= {row.name: VehicleRow(*row) for row in connection.execute(query, parameters)}
    query = vehicle_statuses.select().where(match_json_rows(dialect, vehicle_statuses.c.name))
    statuses = {name: decode_status(text) for name, text in connection.execute(query, parameters)}
    counted_before = [row.get_counted_values() for row in rows.values()]
    history = []
    for name, seen, status in updates:
        if seen > 0 and seen >= rows[name].seen:
            changes = _apply_status(rows[name], seen, status, statuses.get(name))
            history += [(name, change_time, replace_nul(text)) for change_time, text in changes]
            if status.time:
                statuses[name] = status
    upsert_rows(connection, vehicles, list(rows.values()), *VehicleRow.__struct_fields__)
    encoded = [(name, msgspec.json.encode(status).decode()) for name, status in statuses.items()]
    upsert_rows(connection, vehicle_statuses, encoded)
    update_counts(connection, counted_before, (row.get_counted_values() for row in rows.values()))
    insert_rows(connection, vehicle_history, history, "vehicle", "time", "change")


def _apply_status(
    row: VehicleRow, seen: float, status: Status, previous: Status | None
) -> Iterator[tuple[float, str]]:
    """Updates `row`, and yields the time and description of each change."""
    if row.connected and seen - row.seen > HEARTBEAT_TIMEOUT_SECONDS:
        row.connected = False
        yield row.seen + HEARTBEAT_TIMEOUT_SECONDS, "offline: heartbeat timeout"
    if status.online != row.connected:
        cause = "disconnected" if status.time else "connection lost"
        yield seen, "online" if status.online else f"offline: {cause}"
    row.seen, row.connected = seen, status.online
    if not status.time:  # a last will has no other fields
        return
    if previous:
        if status.frames < previous.frames:
            row.restarted = seen
            yield seen, "gateway restarted"
        for name in TRACKED_FIELDS:
            if (value := getattr(status, name)) and value != getattr(previous, name):
                yield seen, f"{name} is now {value}"
    row.model, row.mode = replace_nul(status.model), status.mode or ""
    group = replace_nul(status.release), row.model, row.mode
    row.inventory_group = msgspec.json.encode(group).decode()
    row.model_mismatch = status.model_mismatch
