"""Operators' decisions about incidents. Each is recorded in the audit log."""

import itertools
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from gatewayd.cloud.store import audit, bulk
from gatewayd.cloud.store.incidents import Incident, IncidentKey, build_alert_due
from gatewayd.cloud.store.indexing import BATCH_SIZE, update_index
from gatewayd.cloud.store.search import IncidentFilter, iterate_incidents
from gatewayd.cloud.store.tables import incidents, notes

MAX_BULK_COUNT = 100_000  # per action: about as many as a request can process before a timeout
MAX_NOTE_LENGTH = 2000


class Selection(NamedTuple):
    """An incident, with the severity that the operator saw."""

    vehicle: str
    incident: str
    severity: str


def select_matching(
    database: sa.Engine, criteria: IncidentFilter, displayed_ns: int
) -> Iterator[Selection]:
    """Yields the open incidents that matched, with their present severity, at `displayed_ns`."""
    until_ns = min(displayed_ns, criteria.until_ns or displayed_ns)
    if criteria.acknowledged:
        return
    matches = iterate_incidents(database, replace(criteria, acknowledged=False, until_ns=until_ns))
    for incident in itertools.islice(matches, MAX_BULK_COUNT):
        if (incident.severity_changed or 0) * 1e9 <= displayed_ns:
            yield Selection(*incident.key, incident.severity)


def acknowledge_incidents(
    database: sa.Engine, selections: Iterable[Selection], operator: str, scope: str = ""
) -> int | None:
    """Skips an incident whose severity has changed. Returns the audit entry's number, if any.

    Each batch is a transaction of its own, so that ingest never waits long for a lock.
    """
    entry_number, count = None, 0
    for batch in itertools.batched(selections, BATCH_SIZE, strict=False):
        with database.begin() as connection:
            if not (keys := _lock_incidents(connection, batch, ~incidents.c.acknowledged)):
                continue
            if entry_number is None:
                sole_key = keys[0] if len(batch) == 1 else None
                entry_number = audit.record_action(
                    connection, operator, "acknowledged", "", sole_key
                )
            count += len(keys)
            audit.set_detail(connection, entry_number, f"{_format_count(count)} {scope}".strip())
            _update_incidents(
                connection,
                keys,
                acknowledged=True,
                acknowledged_by=operator,
                acknowledgement=entry_number,
            )
    return entry_number


def undo_acknowledgement(database: sa.Engine, entry_number: int, operator: str) -> int | None:
    """Reopens the incidents that this audit entry acknowledged, and returns the new entry."""
    is_entry = incidents.c.acknowledgement == entry_number
    with database.connect() as connection:
        all_keys = connection.execute(sa.select(*incidents.primary_key).where(is_entry)).all()
    undo_number, count = None, 0
    for batch in itertools.batched(map(tuple, all_keys), BATCH_SIZE, strict=False):
        with database.begin() as connection:
            if not (keys := _lock_incidents(connection, batch, is_entry)):
                continue
            undo_number = undo_number or audit.record_action(connection, operator, "reopened")
            count += len(keys)
            detail = f"{_format_count(count)}, undoing entry {entry_number}"
            audit.set_detail(connection, undo_number, detail)
            _update_incidents(connection, keys, acknowledged=False, acknowledgement=None)
    return undo_number


def reopen_incident(connection: sa.Connection, incident: Incident, operator: str) -> None:
    _update_incidents(connection, [incident.key], acknowledged=False, acknowledgement=None)
    audit.record_action(connection, operator, "reopened", _format_count(1), incident.key)


def correct_label(connection: sa.Connection, incident: Incident, label: str, operator: str) -> None:
    alert_due = build_alert_due(time.time())
    _update_incidents(
        connection, [incident.key], label=label, corrected_by=operator, alert_due=alert_due
    )
    detail = f"{incident.label} to {label}"
    audit.record_action(connection, operator, "corrected", detail, incident.key)


def add_note(connection: sa.Connection, incident: Incident, text: str, operator: str) -> None:
    connection.execute(
        notes.insert().values(
            vehicle=incident.vehicle,
            incident=incident.incident,
            time=time.time(),
            operator=operator,
            text=bulk.replace_nul(text),
        )
    )
    audit.record_action(connection, operator, "noted", text, incident.key)


def list_notes(connection: sa.Connection, incident: Incident) -> Sequence[sa.Row[Any]]:
    query = notes.select().where(
        notes.c.vehicle == incident.vehicle, notes.c.incident == incident.incident
    )
    return connection.execute(query.order_by(notes.c.number)).all()


def _lock_incidents(
    connection: sa.Connection, rows: Sequence[tuple[str, ...]], condition: sa.ColumnElement[bool]
) -> list[IncidentKey]:
    """Locks the incidents that equal one of `rows`, which are keys or Selections.

    The order is that of ingest, so the two cannot deadlock.
    """
    if connection.dialect.name == "sqlite":  # it has no row locks
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    columns = incidents.c[Selection._fields[: len(rows[0])]]
    query = sa.select(*incidents.primary_key).order_by(*incidents.primary_key).with_for_update()
    # IS TRUE hides the condition's index, so the planner looks the rows up by key.
    query = query.where(
        bulk.match_json_rows(connection.dialect.name, *columns), condition.is_(True)
    )
    return [
        (row.vehicle, row.incident) for row in connection.execute(query, bulk.encode_rows(rows))
    ]


def _update_incidents(connection: sa.Connection, keys: list[IncidentKey], **values: object) -> None:
    condition = bulk.match_json_rows(connection.dialect.name, *incidents.primary_key)
    bulk.execute_bulk(connection, incidents.update().where(condition).values(values), keys)
    update_index(connection, keys)


def _format_count(count: int) -> str:
    return f"{count:,} incident{'s' * (count != 1)}"
