"""The console's pages on PostgreSQL, with 1,000,000 incidents from 100,000 vehicles."""

import itertools
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from unittest import mock

import httpx
import sqlalchemy as sa

from gatewayd.cloud.ingest.validation import Message, build_batch
from gatewayd.cloud.store import batches, inventory, tables, tokens
from gatewayd.cloud.store.database import open_database
from gatewayd.cloud.store.indexing import drain_queue
from gatewayd.cloud.store.paging import PageRequest
from tools.bench.cloud import generate_events, get_cpu_seconds
from tools.bench.measure import print_result

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.cloud import Server, accept_invitation, classify_by_finding
from support.postgresql import PostgreSQL

VEHICLE_COUNT = 100_000
INCIDENT_COUNT = 1_000_000
ATTACKED_VEHICLE_COUNT = 5000  # the newest incidents: one attack, still in progress
MODEL_COUNT = 8
HISTORY_SECONDS = 90 * 86_400
REQUEST_COUNT = 11


def generate_statuses() -> Iterator[Message]:
    """Those online are received in the future, so that they stay online throughout the run."""
    rng = random.Random(0)
    for index in range(VEHICLE_COUNT):
        status = {
            "version": 1,
            "online": index < ATTACKED_VEHICLE_COUNT or rng.random() < 0.6,
            "time": time.time(),
            "release": "0.1.0",
            "model": f"{index % MODEL_COUNT:012x}",
            "mode": "shadow" if rng.random() < 0.05 else "protect",
            "frames": rng.randrange(10**9),
            "model_mismatch": rng.random() < 0.001,
        }
        payload = json.dumps(status).encode()
        received_time = time.time() + 7200 * status["online"]
        yield Message(f"gatewayd/car-{index}/status", payload, False, received_time)


def generate_incidents(templates: list[dict], count: int, is_attack: bool) -> Iterator[Message]:
    """One in ten of the past incidents has a random target, which makes thousands of campaigns."""
    rng = random.Random(count)
    for number in range(count):
        index = number if is_attack else rng.randrange(VEHICLE_COUNT)
        incident_id = f"{rng.getrandbits(80):020x}"
        event = (templates[0] if is_attack else rng.choice(templates)) | {
            "incident": incident_id,
            "id": f"{incident_id}-0",
            "model": f"{index % MODEL_COUNT:012x}",
            "phase": "update" if is_attack else "end",
            "severity": "attack" if is_attack or rng.random() < 0.3 else "suspect",
        }
        if not is_attack and rng.random() < 0.1:
            event["targets"] = [{"id": f"{rng.randrange(2048):03X}", "count": event["count"]}]
        yield Message(f"gatewayd/car-{index}/events", json.dumps(event).encode(), False, 0)


def store_messages(database: sa.Engine, messages: Iterable[Message], span_seconds: int = 0) -> None:
    """Uses the worker's own code, with arrival times spread over the last `span_seconds`."""
    for index, chunk in enumerate(itertools.batched(messages, 1000, strict=False)):
        age_ns = int(span_seconds * 1e9 * (1 - index * 1000 / INCIDENT_COUNT))
        with mock.patch.object(batches, "time") as clock:
            clock.time_ns.return_value = time.time_ns() - age_ns
            batches.write_batch(database, build_batch(chunk, classify_by_finding))
    drain_queue(database)


def fill_database(database: sa.Engine, templates: list[dict]) -> None:
    store_messages(database, generate_statuses())
    past_incidents = generate_incidents(templates, INCIDENT_COUNT - ATTACKED_VEHICLE_COUNT, False)
    store_messages(database, past_incidents, HISTORY_SECONDS)
    store_messages(database, generate_incidents(templates, ATTACKED_VEHICLE_COUNT, True))
    with database.connect() as connection:
        groups = inventory.list_groups(connection, PageRequest()).items
    for group in groups:
        with database.begin() as connection:
            inventory.set_expectation(connection, group.key, group.values[1], "protect", "bench")


def build_paths(database: sa.Engine) -> dict[str, str]:
    with database.connect() as connection:
        largest = tables.campaigns.select().order_by(tables.campaigns.c.incident_count.desc())
        campaign = connection.execute(largest.limit(1)).one()
        incident = connection.execute(tables.incidents.select().limit(1)).one()
    can_id = campaign.targets.split()[0] if campaign.targets else "000"
    month_ago = time.strftime("%F", time.gmtime(time.time() - 30 * 86_400))
    return {
        "fleet": "/",
        "fleet, under attack": "/?state=attacked",
        "fleet, one name matching": "/?name=car-99999&state=online",
        "fleet, none matching": "/?state=silent&silent_hours=24",
        "a vehicle": "/vehicles/car-7",
        "inventory": "/inventory",
        "inventory, none silent": "/inventory?silent_hours=24",
        "incidents": "/incidents",
        "incidents, far back": f"/incidents?before={incident.arrived + 10**15}",
        "incidents of a vehicle": "/incidents?vehicle=CAR-7&severity=attack",
        "incidents, none matching": "/incidents?class=flood&severity=suspect&acknowledged=yes",
        "incidents of a month": f"/incidents?since={month_ago}",
        "incidents of a CAN ID": f"/incidents?can_id={can_id}",
        "incidents of a CAN ID and month": f"/incidents?can_id={can_id}&since={month_ago}",
        "an incident": f"/incidents/{incident.vehicle}/{incident.incident}",
        "campaigns": "/campaigns",
        "campaigns, large": "/campaigns?min_vehicles=100&open=yes",
        "the largest campaign": f"/campaigns/{campaign.id}",
        "audit log": "/audit",
        "API, 100 incidents": "/api/v1/incidents",
    }


def time_pages(db: str, database_pid: int, directory: Path) -> None:
    with open_database(db) as database:
        paths = build_paths(database)
        with database.begin() as connection:
            headers = {"Authorization": f"Bearer {tokens.create_token(connection, 'b', 'bench')}"}
    with (
        Server(directory, "--db", db) as server,
        httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as client,
    ):
        accept_invitation(client, server.login_link)
        for name, path in paths.items():
            pids = server.process.pid, database_pid
            cpu_before = sum(map(get_cpu_seconds, pids))
            responses = [client.get(path).raise_for_status() for _ in range(REQUEST_COUNT)]
            median = statistics.median(response.elapsed.total_seconds() for response in responses)
            print_result(name, 1000 * median, unit="ms", under=100)
            cpu_seconds = (sum(map(get_cpu_seconds, pids)) - cpu_before) / REQUEST_COUNT
            print_result(f"{name}: CPU of server and database", 1000 * cpu_seconds, unit="ms")


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, PostgreSQL() as postgresql:
        db = postgresql.create_database()
        with open_database(db) as database:
            fill_database(database, generate_events(Path(directory)))
            with database.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.execute(sa.text("VACUUM ANALYZE"))  # or autovacuum runs meanwhile
        time_pages(db, postgresql.process.pid, Path(directory))


if __name__ == "__main__":
    main()
