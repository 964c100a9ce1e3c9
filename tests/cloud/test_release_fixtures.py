"""What release 0.1 stored in the cloud's database, and what its vehicles sent."""

import gzip
import json
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
from support.cloud import (
    Client,
    Server,
    find_vehicles,
    list_incidents,
)
from support.mosquitto import wait_until
from support.postgresql import find_program

from gatewayd.cloud.classify.registry import ClassifierRegistry
from gatewayd.cloud.store import (
    campaigns,
    incidents,
    inventory,
    operators,
)
from gatewayd.cloud.store.database import open_database
from gatewayd.cloud.store.paging import PageRequest

FIXTURES = Path(__file__).parents[1] / "fixtures/release-0.1/cloud"
TABLES = (
    "events", "incidents", "vehicles", "set_aside", "retrained", "constants", "operators",
    "sessions",
)  # fmt: skip
VEHICLES_WITH_STATUS = "vehicles LEFT JOIN vehicle_statuses USING (name)"


def read_json_lines(name):
    return [json.loads(line) for line in (FIXTURES / name).read_text().splitlines()]


def read_tables(db, **sources):
    """Reads every row without gatewayd, so that nothing is migrated."""
    is_sqlite = db.startswith("sqlite")
    connection = (
        sqlite3.connect(db.removeprefix("sqlite:///")) if is_sqlite else psycopg.connect(db)
    )
    tables = {}
    with closing(connection):
        for table in TABLES:
            cursor = connection.execute(f"SELECT * FROM {sources.get(table, table)}")
            columns = [column[0] for column in cursor.description]
            tables[table] = [dict(zip(columns, row, strict=True)) for row in cursor]
    return tables


@pytest.fixture
def released_db(db):
    if db.startswith("sqlite"):
        content = gzip.decompress((FIXTURES / "cloud.db.gz").read_bytes())
        Path(db.removeprefix("sqlite:///")).write_bytes(content)
    else:
        dump = gzip.decompress((FIXTURES / "cloud.sql.gz").read_bytes())
        command = [find_program("psql"), "--no-psqlrc", "-v", "ON_ERROR_STOP=1", db]
        subprocess.run(command, input=dump, check=True, capture_output=True)
    return db


def test_released_database_keeps_every_value(released_db):
    before = read_tables(released_db)
    with open_database(released_db):
        after = read_tables(released_db, vehicles=VEHICLES_WITH_STATUS)
    assert [table for table in TABLES if not before[table]] == ["constants"]
    for table in TABLES:
        assert len(after[table]) == len(before[table])
        for old_row in before[table]:
            assert any(old_row.items() <= new_row.items() for new_row in after[table])


def test_released_database_lists_the_same_incidents(released_db):
    expected = read_json_lines(f"{released_db.partition(':')[0]}-incidents.jsonl")
    documents = list_incidents(released_db)
    assert all(document.pop("campaign") for document in documents)
    assert documents == expected


def test_released_incidents_and_vehicles_are_indexed(released_db):
    flood = list_incidents(released_db, "--class", "benign")
    assert list_incidents(released_db, "--can-id", flood[0]["event"]["targets"][0]["id"]) == flood
    with open_database(released_db) as database, database.connect() as connection:
        assert len(campaigns.list_campaigns(connection, PageRequest()).items) == 3
        groups = inventory.list_groups(connection, PageRequest()).items
    assert [(group.values[::2], group.vehicle_count) for group in groups] == [
        (("0.1.0", "protect"), 1),
        (("0.1.0", "shadow"), 1),
    ]


def test_released_password_status_and_retrained_classifier_still_work(released_db):
    with open_database(released_db) as database:
        with database.begin() as connection:
            session = operators.log_in(connection, "admin", "fixture password")
            assert operators.find_session(connection, session)["can_write"]
            [flood] = incidents.list_corrected(connection, "can")
        vehicles = find_vehicles(database).values()
        [(label, _)] = ClassifierRegistry(database).classify([flood.event])
    assert (flood.predicted, label) == ("flood", "benign")
    modes = {vehicle.name: vehicle.status.mode for vehicle in vehicles}
    assert modes == {"car-1": "protect", "Van-2": "shadow"}


def test_released_vehicles_events_and_status_are_accepted(tmp_path):
    messages = [
        (*message["topic"].split("/")[1:], message["payload"].encode())
        for message in read_json_lines("vehicle-messages.jsonl")
    ]
    event_count = sum(kind == "events" for _, kind, _ in messages)
    with Server(tmp_path) as server, closing(Client(server.broker_port, "car-1")) as client:
        for vehicle, kind, payload in messages:
            client.publish(payload, kind, vehicle)
        wait_until(lambda: server.get_metric("events_stored_total") == event_count)
        wait_until(client.get_acknowledged_ids)
    tables = read_tables(server.db, vehicles=VEHICLES_WITH_STATUS)
    assert tables["set_aside"] == []
    assert all(json.loads(row["status"])["release"] == "0.1.0" for row in tables["vehicles"])
    assert [document["class"] for document in list_incidents(server.db)] == [
        "masquerade", "spoof", "flood",
    ]  # fmt: skip
