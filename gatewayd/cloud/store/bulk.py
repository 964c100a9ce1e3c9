"""Bulk statements that pass all rows as one JSON array, which is faster than a call per row."""

import functools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import JSONB

from gatewayd.cloud.store.database import Insert, build_insert

type Deltas = Counter[tuple[Any, ...]]  # by the values of a table's other columns
type ColumnValues = dict[str, sa.ColumnElement[Any]]  # by column name


def unpack_json_rows(dialect: str, *columns: sa.ColumnElement[Any]) -> ColumnValues:
    """Returns expressions that read `columns`, in order, from each array in parameter `rows`."""
    text = sa.bindparam("rows", type_=sa.Text)
    if dialect == "sqlite":
        array = sa.func.json_each(text)
    else:
        array = sa.func.jsonb_array_elements(sa.cast(text, JSONB))
    row = array.table_valued(sa.column("value", sa.JSON)).c.value
    return {
        column.name: sa.cast(row[index].as_string(), column.type)
        for index, column in enumerate(columns)
    }


def build_bulk_insert(dialect: str, table: sa.Table, values: ColumnValues) -> Insert:
    # Without a WHERE clause, SQLite parses the ON of ON CONFLICT as a join condition.
    rows = sa.select(*values.values()).where(sa.true())
    return build_insert(dialect, table).from_select(list(values), rows)


def match_json_rows(dialect: str, *columns: sa.ColumnElement[Any]) -> sa.ColumnElement[bool]:
    """Matches the table rows whose `columns` equal one of the arrays in parameter `rows`."""
    return sa.tuple_(*columns).in_(sa.select(*unpack_json_rows(dialect, *columns).values()))


def encode_rows(rows: Sequence[object]) -> dict[str, str]:
    return {"rows": msgspec.json.encode(rows).decode()}


def insert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[object], *names: str
) -> None:
    """Each row has the values of the columns `names`, or of all columns."""
    execute_bulk(connection, _build_row_insert(connection.dialect.name, table, names), rows)


def upsert_rows(
    connection: sa.Connection, table: sa.Table, rows: Sequence[object], *names: str
) -> None:
    """Like `insert_rows`, but updates the rows that exist."""
    statement = _build_row_insert(connection.dialect.name, table, names)
    updated_names = [name for name in names or table.c.keys() if name not in table.primary_key.c]
    updates = {name: statement.excluded[name] for name in updated_names}
    statement = statement.on_conflict_do_update(index_elements=table.primary_key, set_=updates)
    execute_bulk(connection, statement, rows)


@functools.cache
def _build_row_insert(dialect: str, table: sa.Table, names: tuple[str, ...]) -> Insert:
    columns = table.c[names] if names else table.c
    return build_bulk_insert(dialect, table, unpack_json_rows(dialect, *columns))


def delete_rows(connection: sa.Connection, table: sa.Table, keys: Sequence[object]) -> None:
    condition = match_json_rows(connection.dialect.name, *table.primary_key)
    execute_bulk(connection, table.delete().where(condition), keys)


def add_totals(
    connection: sa.Connection, table: sa.Table, deltas: Deltas
) -> dict[tuple[Any, ...], int]:
    """Adds to the last column, `total`, and deletes rows at 0. Returns totals by primary key."""
    rows = sorted((*values, delta) for values, delta in deltas.items() if delta)
    if not rows:
        return {}
    result = connection.execute(
        _build_total_upsert(connection.dialect.name, table), encode_rows(rows)
    )
    totals = {row[:-1]: row[-1] for row in result}
    delete_rows(connection, table, [key for key, total in totals.items() if not total])
    return totals


@functools.cache
def _build_total_upsert(dialect: str, table: sa.Table) -> sa.Executable:
    statement = build_bulk_insert(dialect, table, unpack_json_rows(dialect, *table.c))
    total = table.c.total + statement.excluded.total
    statement = statement.on_conflict_do_update(
        index_elements=table.primary_key, set_={"total": total}
    )
    return statement.returning(*table.primary_key, table.c.total)


def replace_nul(text: str) -> str:
    """PostgreSQL cannot store NUL in a text column."""
    return text.replace("\0", "\ufffd")


def execute_bulk(
    connection: sa.Connection,
    statement: sa.Executable,
    rows: Sequence[object],
    **parameters: object,
) -> int:
    """Returns the number of rows written."""
    if not rows:
        return 0
    parameters |= encode_rows(rows)
    options = {"preserve_rowcount": True}
    return connection.execute(statement, parameters, execution_options=options).rowcount
