"""Filters, pages and counts incidents.

A filter becomes a few index range scans that are each ordered by arrival, so a page costs the
same whether its incidents are common or one in a million.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa

from gatewayd.cloud.store.incidents import Incident, load_incidents
from gatewayd.cloud.store.indexing import ALL_INCIDENTS_TERM
from gatewayd.cloud.store.paging import Page, PageRequest
from gatewayd.cloud.store.tables import (
    incidents,
    indexed_incidents,
    partition_entries,
    partitions,
    vehicles,
)
from gatewayd.telemetry.events import Severity, Source

STATE_COLUMNS = ("label", "severity", "acknowledged", "source")
BULK_PAGE_SIZE = 1000
MAX_COUNTED_ROWS = 10_000  # counting more would take a noticeable part of a page's 100 ms

type Conditions = list[sa.ColumnElement[bool]]


@dataclass(frozen=True)
class IncidentFilter:
    """A field that is None matches every incident. `can_id` and `campaign` exclude each other."""

    vehicle: str | None = None  # in any letter case
    label: str | None = None
    severity: str | None = None
    acknowledged: bool | None = None
    source: str | None = None
    can_id: str | None = None  # from `normalize_can_id`
    campaign: str | None = None
    since_ns: int | None = None  # inclusive
    until_ns: int | None = None  # exclusive

    @property
    def states(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in STATE_COLUMNS}
        return {name: value for name, value in values.items() if value is not None}

    @property
    def term(self) -> str:
        return self.can_id or self.campaign or ALL_INCIDENTS_TERM


class Total(NamedTuple):
    value: int
    is_exact: bool = True  # otherwise there are more than `value`

    def __str__(self) -> str:
        return f"{self.value:,}" if self.is_exact else f"over {self.value:,}"


def list_incidents(
    connection: sa.Connection, criteria: IncidentFilter, request: PageRequest
) -> Page[Incident]:
    """Returns a page, newest first."""
    scans = [
        request.restrict(scan, scan.selected_columns.arrived, descending=True).subquery().select()
        for scan in _plan_scans(connection, criteria)
    ]
    if not scans:
        return Page([], None, None)
    merged = sa.union_all(*scans).subquery()
    keys = request.restrict(merged.select(), merged.c.arrived, descending=True).subquery()
    is_match = (incidents.c.vehicle == keys.c.vehicle) & (incidents.c.incident == keys.c.incident)
    items = load_incidents(connection, incidents.select().join(keys, is_match))
    return request.build_page(items, lambda incident: incident.arrived, descending=True)


def iterate_incidents(database: sa.Engine, criteria: IncidentFilter) -> Iterator[Incident]:
    """Yields newest first, reading by page, so a slow consumer holds neither memory nor a lock."""
    request = PageRequest(BULK_PAGE_SIZE)
    while True:
        with database.connect() as connection:
            page = list_incidents(connection, criteria, request)
        yield from page.items
        if page.next_cursor is None:
            return
        request = PageRequest(BULK_PAGE_SIZE, page.next_cursor)


def count_incidents(connection: sa.Connection, criteria: IncidentFilter) -> Total:
    """The total is exact unless a vehicle or time range matches over MAX_COUNTED_ROWS."""
    if criteria.vehicle is None and criteria.since_ns is None and criteria.until_ns is None:
        total = sa.select(sa.func.sum(partitions.c.total)).where(*_match_partitions(criteria))
        return Total(int(connection.scalar(total) or 0))
    scans = [
        scan.with_only_columns(scan.selected_columns.arrived)
        for scan in _plan_scans(connection, criteria)
    ]
    if not scans:
        return Total(0)
    rows = sa.union_all(*scans).limit(MAX_COUNTED_ROWS + 1).subquery()
    count = connection.execute(sa.select(sa.func.count()).select_from(rows)).scalar_one()
    return Total(min(count, MAX_COUNTED_ROWS), count <= MAX_COUNTED_ROWS)


def list_labels(connection: sa.Connection) -> list[str]:
    query = sa.select(partitions.c.label).where(partitions.c.term == ALL_INCIDENTS_TERM)
    return sorted(connection.scalars(query.distinct()))


def plan_state_scans(states: dict[str, Any]) -> list[Conditions]:
    """Enumerates the index columns that `states` leaves open, giving one range for each."""
    domains = {
        "severity": get_args(Severity),
        "acknowledged": (False, True),
        "source": get_args(Source),
    } | {name: (value,) for name, value in states.items()}
    return [
        [incidents.c[name] == value for name, value in zip(domains, values, strict=True)]
        for values in itertools.product(*domains.values())
    ]


def _plan_scans(connection: sa.Connection, criteria: IncidentFilter) -> list[sa.Select[Any]]:
    """Each scan selects the arrival time and the key."""
    table = incidents
    if criteria.vehicle is not None:
        scans = _plan_vehicle_scans(connection, criteria, criteria.vehicle)
    elif criteria.term != ALL_INCIDENTS_TERM:
        table = partition_entries
        ids = connection.scalars(sa.select(partitions.c.id).where(*_match_partitions(criteria)))
        scans = [[table.c.partition_id == partition_id] for partition_id in ids]
    else:
        scans = plan_state_scans(criteria.states)
    query = sa.select(table.c.arrived, table.c.vehicle, table.c.incident)
    if criteria.since_ns is not None:
        query = query.where(table.c.arrived >= criteria.since_ns)
    if criteria.until_ns is not None:
        query = query.where(table.c.arrived < criteria.until_ns)
    return [query.where(*conditions) for conditions in scans]


def _plan_vehicle_scans(
    connection: sa.Connection, criteria: IncidentFilter, vehicle: str
) -> list[Conditions]:
    names = connection.scalars(
        sa.select(vehicles.c.name).where(sa.func.lower(vehicles.c.name) == vehicle.lower())
    )
    # IS TRUE hides the other indexes, so the planner uses the vehicle's.
    conditions: Conditions = [
        (incidents.c[name] == value).is_(True) for name, value in criteria.states.items()
    ]
    if criteria.term != ALL_INCIDENTS_TERM:
        indexed = indexed_incidents.c
        terms = " " + indexed.campaign + " " + indexed.can_ids + " "
        has_term = sa.select(terms.contains(f" {criteria.term} ", autoescape=True)).where(
            indexed.vehicle == incidents.c.vehicle, indexed.incident == incidents.c.incident
        )
        conditions.append(has_term.scalar_subquery())
    return [[incidents.c.vehicle == name, *conditions] for name in names]


def _match_partitions(criteria: IncidentFilter) -> Conditions:
    states = (partitions.c[name] == value for name, value in criteria.states.items())
    return [partitions.c.term == criteria.term, *states]
