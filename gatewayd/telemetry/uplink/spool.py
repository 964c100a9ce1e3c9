"""Stores events on disk until the cloud acknowledges them."""

import sqlite3
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Final

import msgspec

from gatewayd.telemetry.events import MAX_EVENT_BYTES, Event, decode_event, encode_event
from gatewayd.telemetry.fault_log import FaultLog

FORMAT_VERSION: Final = 1
MAX_UNSAVED_EVENTS: Final = 2000  # about 4 MB in memory, while the disk fails

# The `worth` column is the retention priority: a full spool sheds the lowest first.
PHASES_BY_PRIORITY: Final = ("update", "end", "start")
DELAYED_PRIORITY: Final = -1  # also marks the events that the bandwidth budget has not released

SCHEMA_SQL: Final = f"""
    PRAGMA page_size = 512;  -- smaller than an event, so that deleting one frees a page
    BEGIN;
    CREATE TABLE events (id TEXT UNIQUE NOT NULL, worth INTEGER NOT NULL, body BLOB NOT NULL);
    CREATE INDEX events_by_worth ON events (worth);
    CREATE TABLE totals (shed INTEGER NOT NULL);
    INSERT INTO totals VALUES (0);
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
# Created on demand, so that a spool on a full disk still opens.
QUARANTINE_SCHEMA_SQL: Final = "CREATE TABLE IF NOT EXISTS quarantine (id, body)"
USED_BYTES_SQL: Final = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
UPSERT_SQL: Final = """
    INSERT INTO events VALUES (?, ?, ?)
    ON CONFLICT (id) DO UPDATE SET worth = excluded.worth, body = excluded.body
"""
INVALID_ID_CONDITION: Final = "typeof(id) != 'text' OR id GLOB '*[^0-9A-Za-z_-]*'"
MAX_QUARANTINED_ROWS: Final = 100  # enough to diagnose a failing disk


class Spool:
    """An event is synced to disk when `add_event` returns, or kept in memory if the disk fails.

    With `vehicle`, a row that names another vehicle is corrupt: the cloud would refuse it.
    """

    def __init__(self, path: Path, max_bytes: int, fault_log: FaultLog, vehicle: str = "") -> None:
        self.path = path
        self.shed_count = 0
        self.event_ids: dict[str, None] = {}  # an ordered set, oldest first
        self.delayed_ids: set[str] = set()  # a subset of `event_ids`
        self.unsaved_rows: dict[str, tuple[int, bytes]] = {}  # priority and body, by event ID
        self._superseded_ids: list[str] = []  # deleted together with saving `unsaved_rows`
        self._max_bytes = max_bytes
        self._fault_log = fault_log
        self._vehicle = vehicle
        self._database: sqlite3.Connection | None = None
        try:
            self._open_database()
        except (OSError, sqlite3.Error) as error:
            self._handle_failure(error)

    @property
    def released_count(self) -> int:
        return len(self.event_ids) - len(self.delayed_ids)

    def add_event(self, event: Event, *, delayed: bool = False, supersedes: str = "") -> None:
        """Insert or replace `event`. The same transaction deletes the event ID `supersedes`."""
        if supersedes and supersedes != event.id:
            self._forget_events([supersedes])
            self._superseded_ids.append(supersedes)
        if delayed:
            priority = DELAYED_PRIORITY
            self.delayed_ids.add(event.id)
        else:
            priority = 2 * PHASES_BY_PRIORITY.index(event.phase) + (event.severity == "attack")
            self.delayed_ids.discard(event.id)
        self.event_ids[event.id] = None
        self.unsaved_rows[event.id] = priority, encode_event(event)
        self.flush()
        if len(self.unsaved_rows) > MAX_UNSAVED_EVENTS:
            self._forget_events([min(self.unsaved_rows, key=lambda key: self.unsaved_rows[key][0])])
            self.shed_count += 1
            del self._superseded_ids[:-MAX_UNSAVED_EVENTS]

    def flush(self) -> None:
        """Write `unsaved_rows` to disk."""
        try:
            with self._open_database() as database:
                rows = ((event_id, *row) for event_id, row in self.unsaved_rows.items())
                database.executemany(UPSERT_SQL, rows)
                database.executemany("DELETE FROM events WHERE id = ?", zip(self._superseded_ids))
                shed_ids = self._shed_excess(database)
        except (OSError, sqlite3.Error) as error:
            self._handle_failure(error)
            return
        self._forget_events(self._superseded_ids + shed_ids)
        self.unsaved_rows.clear()
        self._superseded_ids.clear()
        self._fault_log.clear_fault("spool-write", f"{self.path} is writable again")
        if shed_ids:
            self.shed_count += len(shed_ids)
            message = f"{self.path} is full: shedding delayed suspects first, then updates"
            self._fault_log.record_fault("spool-full", message)

    def read_body(self, event_id: str) -> bytes | None:
        """Return the encoded event, or None if it is unavailable. Quarantines a corrupt row."""
        if event_id in self.unsaved_rows:
            return self.unsaved_rows[event_id][1]
        try:
            database = self._open_database()
            query = "SELECT CAST(body AS BLOB) FROM events WHERE id = ?"
            rows = database.execute(query, [event_id]).fetchall()
            if rows and self._is_valid(event_id, body := rows[0][0] or b""):
                return body
            self._forget_events([event_id])  # if absent, another run on this spool has sent it
            if rows:
                self._quarantine_rows(database, "id = ?", event_id)
        except (OSError, sqlite3.Error) as error:
            self._handle_failure(error)
        return None

    def read_event(self, event_id: str) -> Event | None:
        body = self.read_body(event_id)
        return None if body is None else decode_event(body)

    def read_delayed_events(self) -> Iterator[Event]:
        delayed_ids = [event_id for event_id in self.event_ids if event_id in self.delayed_ids]
        return filter(None, map(self.read_event, delayed_ids))

    def remove_events(self, event_ids: list[str]) -> None:
        self._forget_events(event_ids)
        # A row that stays on a failing disk is resent by the next run, which is harmless.
        with suppress(OSError, sqlite3.Error), self._open_database() as database:
            database.executemany("DELETE FROM events WHERE id = ?", zip(event_ids))
        if not self.event_ids:
            self._fault_log.clear_fault("spool-full", f"{self.path} is empty again")

    def _forget_events(self, event_ids: list[str]) -> None:
        for event_id in event_ids:
            self.event_ids.pop(event_id, None)
            self.delayed_ids.discard(event_id)
            self.unsaved_rows.pop(event_id, None)

    def _is_valid(self, event_id: str, body: bytes) -> bool:
        try:
            event = decode_event(body)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            return False
        is_foreign = self._vehicle and event.vehicle not in ("", self._vehicle)
        return event.id == event_id and len(body) <= MAX_EVENT_BYTES and not is_foreign

    def _quarantine_rows(self, database: sqlite3.Connection, condition: str, *values: str) -> None:
        selection = f"FROM events WHERE {condition}"
        (row_count,) = database.execute(f"SELECT count(*) {selection}", values).fetchone()
        if not row_count:
            return
        for _ in range(row_count):
            message = f"{self.path} has a corrupt row: moving it to the table `quarantine`"
            self._fault_log.record_fault("spool-row-corrupt", message)
        with database:
            database.execute(QUARANTINE_SCHEMA_SQL)
            database.execute(f"INSERT INTO quarantine SELECT id, body {selection}", values)
            database.execute(f"DELETE {selection}", values)
            database.execute(
                "DELETE FROM quarantine WHERE rowid <= (SELECT max(rowid) FROM quarantine) - ?",
                [MAX_QUARANTINED_ROWS],
            )

    def _shed_excess(self, database: sqlite3.Connection) -> list[str]:
        shed_ids: list[str] = []
        while database.execute(USED_BYTES_SQL).fetchone()[0] > self._max_bytes:
            row = database.execute("SELECT id FROM events ORDER BY worth, rowid LIMIT 1").fetchone()
            if row is None:
                break
            database.execute("DELETE FROM events WHERE id = ?", row)
            database.execute("UPDATE totals SET shed = shed + 1")
            shed_ids += row
        return shed_ids

    def _open_database(self) -> sqlite3.Connection:
        if self._database is None:
            self.path.touch(0o600)
            database = sqlite3.connect(self.path)
            version = database.execute("PRAGMA user_version").fetchone()[0]
            if version > FORMAT_VERSION:
                raise sqlite3.NotSupportedError(f"format {version} needs a newer gatewayd")
            # A persistent journal keeps its disk space, so deletion works on a full disk.
            database.execute("PRAGMA journal_mode = PERSIST")
            if version == 0:
                database.executescript(SCHEMA_SQL)
            self._quarantine_rows(database, INVALID_ID_CONDITION)
            query = "SELECT id, worth IS ? FROM events ORDER BY rowid"
            stored = dict(database.execute(query, [DELAYED_PRIORITY]))
            self.event_ids = dict.fromkeys([*stored, *self.unsaved_rows])
            self.delayed_ids.update(event_id for event_id in stored if stored[event_id])
            self.shed_count += database.execute("SELECT shed FROM totals").fetchone()[0]
            self._database = database
        return self._database

    def _handle_failure(self, error: Exception) -> None:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            self._database = None
            self.event_ids = dict.fromkeys(self.unsaved_rows)
            self.delayed_ids &= self.event_ids.keys()
            with suppress(OSError):
                new_path = self.path.replace(self._choose_damaged_path())
                message = f"the spool is damaged, and was renamed to {new_path}"
                self._fault_log.record_fault("spool-damaged", message)
                return
        message = f"{self.path}: {error}; events are kept in memory"
        self._fault_log.record_fault("spool-write", message)

    def _choose_damaged_path(self) -> Path:
        suffixes = (f".damaged-{number}" if number > 1 else ".damaged" for number in count(1))
        return next(path for path in map(self.path.with_suffix, suffixes) if not path.exists())
