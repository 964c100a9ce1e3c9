"""Opens the database, SQLite or PostgreSQL, and migrates it to the current schema."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa
from alembic.command import upgrade
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.engine.interfaces import DBAPIConnection

from gatewayd.cloud.store.tables import constants
from gatewayd.common.errors import UserError
from gatewayd.common.files import lock_directory

type Insert = postgresql.Insert | sqlite.Insert

DRIVERS = {"sqlite": "sqlite", "postgresql": "postgresql+psycopg", "postgres": "postgresql+psycopg"}
MIGRATION_LOCK_ID = 0x6761746577617964  # "gatewayd": an advisory lock ID unique to this program


@contextmanager
def open_database(address: str, create: bool = False) -> Iterator[sa.Engine]:
    """Without `create`, a missing SQLite file is an error: the path is probably mistyped."""
    url = _parse_url(address)
    database = (
        _create_sqlite_engine(url, create)
        if url.drivername == "sqlite"
        else _create_postgresql_engine(url)
    )
    try:
        _migrate_schema(database)
        yield database
    except sa.exc.DBAPIError as error:
        raise UserError(f"cannot use {_redact_url(url)}: {describe_error(error)}") from error
    except CommandError as error:
        raise UserError(f"a later release wrote {_redact_url(url)}: upgrade gatewayd") from error
    finally:
        database.dispose()


def build_insert(dialect: str, table: sa.Table) -> Insert:
    """Returns an INSERT that supports an ON CONFLICT clause."""
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)


def get_or_create_constant(connection: sa.Connection, name: str, default: str) -> str:
    """Returns the value stored under `name`, which is `default` if there was none."""
    statement = build_insert(connection.dialect.name, constants).values(name=name, value=default)
    connection.execute(statement.on_conflict_do_nothing())
    return str(get_constant(connection, name))


def get_constant(connection: sa.Connection, name: str) -> str | None:
    query = sa.select(constants.c.value).where(constants.c.name == name)
    value: str | None = connection.scalar(query)
    return value


def set_constant(connection: sa.Connection, name: str, value: str) -> None:
    statement = build_insert(connection.dialect.name, constants).values(name=name, value=value)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["name"], set_={"value": value})
    )


def describe_error(error: sa.exc.DBAPIError) -> str:
    """Returns the driver's message, without the statement and its parameters."""
    return str(error.orig).partition("\n")[0]


def _parse_url(address: str) -> sa.URL:
    try:
        url = sa.make_url(address)
        url = url.set(drivername=DRIVERS[url.get_backend_name()])
    except (sa.exc.ArgumentError, KeyError, ValueError) as error:
        raise UserError("--db takes sqlite:///FILE or postgresql://USER@HOST/NAME") from error
    return url


def _redact_url(url: sa.URL) -> str:
    return url.set(drivername=url.get_backend_name(), query={}).render_as_string(hide_password=True)


def _create_postgresql_engine(url: sa.URL) -> sa.Engine:
    options = {"connect_timeout": 10, "client_encoding": "utf8"}
    database = sa.create_engine(url, pool_pre_ping=True, connect_args=options)

    @sa.event.listens_for(database, "connect")
    def configure_connection(connection: DBAPIConnection, _: object) -> None:
        # No query runs long enough to repay compiling it or starting parallel workers.
        connection.cursor().execute("SET jit = off; SET max_parallel_workers_per_gather = 0")
        connection.commit()

    return database


def _create_sqlite_engine(url: sa.URL, create: bool) -> sa.Engine:
    if url.database in (None, "", ":memory:"):
        raise UserError(
            "--db needs a file, as in sqlite:///cloud.db: vehicles delete acknowledged events"
        )
    path = Path(url.database or "")
    if not path.exists():
        if not create:
            raise UserError(
                f"{path} does not exist: pass the same --db as to `gatewayd cloud serve`"
            )
        path.touch(mode=0o600)
    database = sa.create_engine(url, connect_args={"timeout": 30})

    @sa.event.listens_for(database, "connect")
    def configure_connection(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA page_size = 16384")  # events fill small pages badly
        # If several processes change a new file's journal mode at once, all but one fail.
        with lock_directory(path.parent):
            connection.execute("PRAGMA journal_mode = WAL")  # readers do not block on a writer
        connection.execute("PRAGMA synchronous = FULL")  # commits survive a power cut
        connection.execute("PRAGMA wal_autocheckpoint = 4096")  # in pages: many batches, not one
        connection.execute("PRAGMA temp_store = MEMORY")  # or each statement journals to a file
        connection.execute("PRAGMA foreign_keys = ON")
        connection.execute("PRAGMA cache_size = -65536")  # in kB: the hot pages of every index

    return database


def _migrate_schema(database: sa.Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "gatewayd.cloud.store:migrations")
    with database.begin() as connection:
        head = ScriptDirectory.from_config(config).get_current_head()
        if MigrationContext.configure(connection).get_current_revision() == head:
            return  # without a lock, so that read-only access suffices
        # Workers start together: one migrates, and the others then find nothing to do.
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            if connection.scalar(sa.text("SHOW server_encoding")) not in ("UTF8", "SQL_ASCII"):
                raise UserError(
                    "the database encoding cannot store all of Unicode: create it with -E UTF8"
                )
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(MIGRATION_LOCK_ID)))
        config.attributes["connection"] = connection
        upgrade(config, "head")
