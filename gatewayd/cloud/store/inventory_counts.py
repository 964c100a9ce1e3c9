"""Keeps `inventory_counts` in step with `vehicles`, so the inventory need not group the fleet."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from gatewayd.cloud.store.bulk import add_totals
from gatewayd.cloud.store.tables import inventory_counts, vehicles

COUNTED_COLUMNS = vehicles.c["inventory_group", "expected_model", "expected_mode", "model_mismatch"]


def update_counts(
    connection: sa.Connection, removed: Iterable[Sequence[Any]], added: Iterable[Sequence[Any]]
) -> None:
    """Takes the COUNTED_COLUMNS of vehicles that the caller has locked, before and after."""
    deltas = _count_rows(added)
    deltas.subtract(_count_rows(removed))
    add_totals(connection, inventory_counts, deltas)


def _count_rows(rows: Iterable[Sequence[Any]]) -> Counter[tuple[Any, ...]]:
    return Counter(
        (group, model or "", mode or "", mismatch) for group, model, mode, mismatch in rows if group
    )
