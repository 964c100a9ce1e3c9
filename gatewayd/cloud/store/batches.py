"""Writes a batch of messages. The write is idempotent and independent of message order.

Each table takes one statement for all its rows. Tables and rows are written in a fixed order, so
concurrent writers cannot deadlock.
"""

import functools
import itertools
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa
from msgspec import Struct

from gatewayd.cloud.store.bulk import build_bulk_insert, execute_bulk, unpack_json_rows
from gatewayd.cloud.store.database import Insert
from gatewayd.cloud.store.incidents import build_alert_due
from gatewayd.cloud.store.indexing import enqueue_incidents
from gatewayd.cloud.store.statuses import StatusUpdate, write_statuses
from gatewayd.cloud.store.tables import events, incidents, rejected_messages, vehicles

MAX_REJECTED_ROWS = 10_000

type EventKey = tuple[str, str, int]  # vehicle, incident and sequence


class IncidentRow(Struct, array_like=True, gc=False):
    """The columns of `incidents` that one event determines."""

    vehicle: str
    incident: str
    sequence: int
    source: str
    severity: str
    ended: bool
    predicted: str
    probability: float
    arrived: int = 0


class RejectedMessage(NamedTuple):
    topic: str
    reason: str
    detail: str
    payload: bytes


@dataclass
class Batch:
    events: dict[EventKey, tuple[IncidentRow, bytes]] = field(default_factory=dict)  # with its JSON
    accepted_count: int = 0  # events, duplicates included
    ack_ids: dict[str, list[str]] = field(default_factory=dict)  # by vehicle
    statuses: list[StatusUpdate] = field(default_factory=list)
    rejected: list[RejectedMessage] = field(default_factory=list)


def write_batch(database: sa.Engine, batch: Batch) -> int:
    """Commits the batch, and returns the number of events that were new."""
    dialect, now = database.dialect.name, time.time_ns()
    keys = sorted(batch.events)
    ordered = [batch.events[key] for key in keys]
    bodies = [body for _, body in ordered]
    bounds = itertools.pairwise(itertools.accumulate(map(len, bodies), initial=0))
    event_rows = [key + bound for key, bound in zip(keys, bounds, strict=True)]
    latest = {(row.vehicle, row.incident): row for row, _ in ordered}
    for arrived, row in enumerate(latest.values(), now):
        row.arrived = arrived
    senders = {vehicle for vehicle, _ in latest} | {update.vehicle for update in batch.statuses}
    with database.begin() as connection:
        inserted_count = execute_bulk(
            connection, _build_event_insert(dialect), event_rows, bodies=b"".join(bodies)
        )
        execute_bulk(
            connection, _build_incident_upsert(dialect), list(latest.values()), now=now / 1e9
        )
        vehicle_rows = [(name,) for name in sorted(senders)]
        execute_bulk(connection, _build_vehicle_insert(dialect), vehicle_rows)
        if latest:
            enqueue_incidents(connection, list(latest))
        if batch.statuses:
            write_statuses(connection, batch.statuses)
        if batch.rejected:
            _insert_rejected(connection, batch.rejected)
    return inserted_count


@functools.cache
def _build_event_insert(dialect: str) -> Insert:
    """Bodies are concatenated in `bodies`: inside the JSON rows, each would need escaping."""
    bounds = sa.column("start", sa.Integer), sa.column("end", sa.Integer)
    values = unpack_json_rows(dialect, *events.primary_key, *bounds)
    start, end = values.pop("start"), values.pop("end")
    bodies = sa.bindparam("bodies", type_=sa.LargeBinary)
    values["body"] = sa.func.substr(bodies, start + 1, end - start)
    return build_bulk_insert(dialect, events, values).on_conflict_do_nothing()


@functools.cache
def _build_incident_upsert(dialect: str) -> Insert:
    values = unpack_json_rows(dialect, *incidents.c[IncidentRow.__struct_fields__])
    now = sa.bindparam("now", type_=sa.Double)
    values |= {
        "updated": now,
        "label": values["predicted"],
        "acknowledged": sa.false(),
        "alert_due": build_alert_due(now),
    }
    statement = build_bulk_insert(dialect, incidents, values)
    old, new = incidents.c, statement.excluded
    label = sa.case((old.corrected_by.is_(None), new.label), else_=old.label)
    has_changed = (old.severity != new.severity) | (old.label != label) | (old.ended != new.ended)
    replaced = ("sequence", "updated", "severity", "ended", "predicted", "probability")
    return statement.on_conflict_do_update(
        index_elements=incidents.primary_key,
        where=new.sequence > old.sequence,
        set_={
            **{name: new[name] for name in replaced},
            "label": label,
            # An acknowledgement applies only to the severity that the operator saw.
            "acknowledged": old.acknowledged & (old.severity == new.severity),
            "severity_changed": sa.case(
                (old.severity != new.severity, new.updated), else_=old.severity_changed
            ),
            "alert_due": sa.case((has_changed, new.alert_due), else_=old.alert_due),
        },
    )


@functools.cache
def _build_vehicle_insert(dialect: str) -> Insert:
    values = unpack_json_rows(dialect, vehicles.c.name)
    values |= {"seen": sa.literal(0), "connected": sa.false()}
    return build_bulk_insert(dialect, vehicles, values).on_conflict_do_nothing()


def _insert_rejected(connection: sa.Connection, messages: list[RejectedMessage]) -> None:
    rows = [{"received": time.time(), **message._asdict()} for message in messages]
    connection.execute(rejected_messages.insert(), rows)
    last_number = sa.select(sa.func.max(rejected_messages.c.number)).scalar_subquery()
    connection.execute(
        rejected_messages.delete().where(
            rejected_messages.c.number <= last_number - MAX_REJECTED_ROWS
        )
    )
