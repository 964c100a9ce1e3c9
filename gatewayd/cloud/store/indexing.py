"""Maintains the tables that are derived from incidents: search partitions, totals and campaigns.

Ingest only queues the keys of changed incidents, so acknowledgements never wait for this work and
workers never contend for a counter. `update_index` compares each incident with its last indexed
state and applies the difference, so it is idempotent and independent of order.
"""

import functools
import hashlib
import re
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from gatewayd.cloud.store import bulk, tables
from gatewayd.cloud.store.campaigns import (
    ACTIVITY_INTERVALS_SECONDS,
    ANY_MODEL,
    refresh_campaigns,
)
from gatewayd.cloud.store.database import set_constant
from gatewayd.cloud.store.incidents import IncidentKey
from gatewayd.cloud.store.signature import Signature, compute_signature
from gatewayd.cloud.store.tables import events, incidents, index_queue, indexed_incidents, vehicles
from gatewayd.telemetry.events import Target

ALL_INCIDENTS_TERM = ""
CAN_ID_PATTERN = re.compile(r"(?:0x)?([0-9a-f]{1,8})h?", re.IGNORECASE)
BATCH_SIZE = 1000  # incidents per transaction: an operator's action may wait for one of these
TYPICAL_KEY_LENGTH = 30  # in JSON; converts BATCH_SIZE into a length of queue rows


class IndexedIncident(NamedTuple):
    """A row of `indexed_incidents`."""

    vehicle: str
    incident: str
    arrived: int
    label: str
    source: str
    severity: str
    acknowledged: bool
    campaign: str
    model: str
    can_ids: str
    attacked: float | None


class EventOutline(msgspec.Struct, gc=False):
    """The indexed fields of an event. Decoding skips the others."""

    finding: str
    count: int
    model: str = ""
    targets: list[Target] = []


_decode_outline = msgspec.json.Decoder(EventOutline).decode


def normalize_can_id(text: str) -> str | None:
    """Returns the search term of a hexadecimal ID in any common spelling, or None if invalid."""
    match = CAN_ID_PATTERN.fullmatch(text)
    return match and f"{int(match[1], 16):03X}"


def enqueue_incidents(connection: sa.Connection, keys: Sequence[IncidentKey]) -> None:
    keys_json = msgspec.json.encode(keys).decode()
    connection.execute(index_queue.insert(), {"time": time.time(), "incident_keys": keys_json})


def get_oldest_queue_time(connection: sa.Connection) -> float | None:
    query = sa.select(index_queue.c.time).order_by(index_queue.c.number).limit(1)
    queue_time: float | None = connection.scalar(query)
    return queue_time


def process_queue(database: sa.Engine) -> int:
    """Indexes one batch from the queue, and returns its size."""
    oldest_first = sa.select(index_queue.c.number, sa.func.length(index_queue.c.incident_keys))
    with database.begin() as connection:
        numbers, total_length = [], 0
        for number, length in connection.execute(
            oldest_first.order_by(index_queue.c.number).limit(BATCH_SIZE)
        ).all():
            if total_length < BATCH_SIZE * TYPICAL_KEY_LENGTH:
                numbers.append(number)
                total_length += length
        if not numbers:
            return 0
        claim = index_queue.delete().where(index_queue.c.number.in_(numbers))
        claimed = connection.scalars(claim.returning(index_queue.c.incident_keys)).all()
        keys = {
            key for text in claimed for key in msgspec.json.decode(text, type=list[IncidentKey])
        }
        update_index(connection, sorted(keys))
    return len(keys)


def drain_queue(database: sa.Engine) -> None:
    while process_queue(database):
        pass


def update_index(connection: sa.Connection, keys: Sequence[IncidentKey]) -> None:
    """Brings the derived tables up to date for these incidents, which may have been deleted."""
    set_constant(connection, "index lock", "")  # this row's lock serialises the callers
    condition = bulk.match_json_rows(connection.dialect.name, *indexed_incidents.primary_key)
    stored = connection.execute(indexed_incidents.select().where(condition), bulk.encode_rows(keys))
    old = set(map(IndexedIncident._make, stored))
    new, signatures = _load_current_state(connection, keys)
    removed, added = sorted(old - new), sorted(new - old)
    if not removed and not added:
        return
    deleted_keys = {row[:2] for row in removed} - {row[:2] for row in added}
    bulk.delete_rows(connection, indexed_incidents, list(deleted_keys))
    bulk.upsert_rows(connection, indexed_incidents, added)
    changes = [(row, -1) for row in removed] + [(row, 1) for row in added]
    _update_partitions(connection, changes)
    _update_campaign_counters(connection, changes)
    refresh_campaigns(connection, {row.campaign for row, _ in changes}, signatures)
    _update_attacked_vehicles(connection, {row.vehicle for row, _ in changes if row.attacked})


def _load_current_state(
    connection: sa.Connection, keys: Sequence[IncidentKey]
) -> tuple[set[IndexedIncident], dict[str, Signature]]:
    columns = incidents.c
    is_false_alarm = (columns.label == "benign") & columns.corrected_by.is_not(None)
    is_open_attack = (columns.severity == "attack") & ~columns.ended & ~is_false_alarm
    is_latest = sa.and_(*(column == columns[column.name] for column in events.primary_key))
    query = (
        sa.select(sa.case((is_open_attack, columns.updated)))
        .add_columns(sa.select(events.c.body).where(is_latest).scalar_subquery())
        .add_columns(*columns[IndexedIncident._fields[:7]])
        .where(bulk.match_json_rows(connection.dialect.name, *incidents.primary_key))
    )
    rows, signatures = set(), {}
    for attacked, body, *values in connection.execute(query, bulk.encode_rows(keys)):
        _, _, _, label, source, _, _ = values
        event = _decode_outline(body)
        signature = compute_signature(source, label, event)
        signatures[campaign_id := signature.campaign_id] = signature
        terms = {normalize_can_id(target.id) for target in event.targets if source == "can"}
        can_ids = " ".join(sorted(filter(None, terms)))
        model = bulk.replace_nul(event.model)
        rows.add(IndexedIncident._make((*values, campaign_id, model, can_ids, attacked)))
    return rows, signatures


def _update_partitions(
    connection: sa.Connection, changes: list[tuple[IndexedIncident, int]]
) -> None:
    totals: bulk.Deltas = Counter()
    entries: bulk.Deltas = Counter()
    for row, sign in changes:
        for term in (ALL_INCIDENTS_TERM, row.campaign, *row.can_ids.split()):
            partition = _identify_partition(
                term, row.label, row.source, row.severity, row.acknowledged
            )
            totals[partition] += sign
            if term != ALL_INCIDENTS_TERM:  # the indexes of `incidents` serve that search
                entries[partition[0], row.arrived, row.vehicle, row.incident] += sign
    bulk.add_totals(connection, tables.partitions, totals)
    bulk.delete_rows(connection, tables.partition_entries, sorted(-entries))
    bulk.insert_rows(connection, tables.partition_entries, sorted(+entries))


@functools.lru_cache(16384)
def _identify_partition(*values: str | bool) -> tuple[Any, ...]:
    """Prepends an ID that is derived from the values, so that it needs no lookup."""
    digest = hashlib.sha256(msgspec.json.encode(values)).digest()
    return int.from_bytes(digest[:8], signed=True), *values


def _update_campaign_counters(
    connection: sa.Connection, changes: list[tuple[IndexedIncident, int]]
) -> None:
    per_vehicle: bulk.Deltas = Counter()
    per_interval: bulk.Deltas = Counter()
    for row, sign in changes:
        for model in {row.model, ANY_MODEL}:
            per_vehicle[row.campaign, model, row.vehicle] += sign
        for seconds in ACTIVITY_INTERVALS_SECONDS:
            per_interval[row.campaign, seconds, row.arrived // 10**9 // seconds * seconds] += sign
    per_model: bulk.Deltas = Counter()
    for key, total in bulk.add_totals(connection, tables.campaign_vehicles, per_vehicle).items():
        per_model[key[:2]] += (total > 0) - (total - per_vehicle[key] > 0)
    bulk.add_totals(connection, tables.campaign_models, per_model)
    bulk.add_totals(connection, tables.campaign_activity, per_interval)


def _update_attacked_vehicles(connection: sa.Connection, names: set[str]) -> None:
    if not names:
        return
    parameters = bulk.encode_rows([(name,) for name in names])
    condition = bulk.match_json_rows(connection.dialect.name, vehicles.c.name)
    lock = sa.select(vehicles.c.name).where(condition).order_by(vehicles.c.name).with_for_update()
    connection.execute(lock, parameters)  # in the order that ingest uses, to avoid a deadlock
    attacks = indexed_incidents.c
    latest = sa.select(sa.func.max(attacks.attacked)).where(
        attacks.vehicle == vehicles.c.name, attacks.attacked.is_not(None)
    )
    statement = vehicles.update().where(condition).values(attacked=latest.scalar_subquery())
    connection.execute(statement, parameters)
