"""Groups vehicles by release, model and mode, and records what operators expect of them."""

from dataclasses import dataclass, field

import msgspec
import sqlalchemy as sa

from gatewayd.cloud.store import audit, bulk
from gatewayd.cloud.store.fleet import match_state
from gatewayd.cloud.store.inventory_counts import COUNTED_COLUMNS, update_counts
from gatewayd.cloud.store.paging import Page, PageRequest
from gatewayd.cloud.store.tables import inventory_counts, vehicles


@dataclass
class Group:
    key: str
    vehicle_count: int = 0
    differing_count: int = 0
    mismatch_count: int = 0
    expectations: set[tuple[str, str]] = field(default_factory=set)  # models and modes

    @property
    def values(self) -> tuple[str, str, str]:
        """The release, model and mode."""
        return msgspec.json.decode(self.key, type=tuple[str, str, str])


def list_groups(connection: sa.Connection, request: PageRequest) -> Page[Group]:
    column = inventory_counts.c.inventory_group
    keys = request.restrict(sa.select(column).distinct(), column, descending=False)
    groups = _load_groups(connection, list(connection.scalars(keys)))
    return request.build_page(groups, lambda group: group.key, descending=False)


def find_group(connection: sa.Connection, key: str) -> Group | None:
    return next(iter(_load_groups(connection, [key])), None)


def count_silent(
    connection: sa.Connection, groups: list[Group], silent_seconds: float
) -> dict[str | None, int]:
    """Returns the count for each group's key, and under None for all other vehicles.

    Silence depends on the current time, so it has no counter and takes one scan.
    """
    column, keys = vehicles.c.inventory_group, [group.key for group in groups]
    is_listed = (column >= min(keys, default="")) & (column <= max(keys, default=""))
    query = sa.select(sa.case((is_listed, column)).label("key"), sa.func.count()).group_by("key")
    rows = connection.execute(query.where(match_state("silent", silent_seconds)))
    return {row[0]: row[1] for row in rows}


def set_expectation(
    connection: sa.Connection, group_key: str, model: str | None, mode: str | None, operator: str
) -> int:
    """Applies to the group's present vehicles, and stays with each when it leaves the group.

    None means no expectation. Returns the number of vehicles.
    """
    if connection.dialect.name == "sqlite":  # it has no row locks
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    query = sa.select(vehicles.c.name, *COUNTED_COLUMNS).order_by(vehicles.c.name)  # as ingest does
    query = query.where(vehicles.c.inventory_group == group_key).with_for_update()
    members = connection.execute(query).all()
    if not members:
        return 0
    statement = vehicles.update().values(expected_model=model, expected_mode=mode)
    statement = statement.where(bulk.match_json_rows(connection.dialect.name, vehicles.c.name))
    bulk.execute_bulk(connection, statement, [(row.name,) for row in members])
    updated = ((group_key, model, mode, row.model_mismatch) for row in members)
    update_counts(connection, (row[1:] for row in members), updated)
    scope = f"the {len(members):,} in group {' '.join(Group(group_key).values)}"
    detail = f"model {model or 'any'}, mode {mode or 'any'}, for {scope}"
    audit.record_action(connection, operator, "set expectation", detail)
    return len(members)


def _load_groups(connection: sa.Connection, keys: list[str]) -> list[Group]:
    query = inventory_counts.select().where(inventory_counts.c.inventory_group.in_(keys))
    groups: dict[str, Group] = {}
    for row in connection.execute(query):
        group = groups.setdefault(row.inventory_group, Group(row.inventory_group))
        _, model, mode = group.values
        if row.expected_model not in ("", model) or row.expected_mode not in ("", mode):
            group.differing_count += row.total
        group.vehicle_count += row.total
        group.mismatch_count += row.total * row.model_mismatch
        group.expectations.add((row.expected_model, row.expected_mode))
    return list(groups.values())
