"""The cloud's ingest: one worker beside a bare aiomqtt subscriber."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import sqlalchemy as sa

from gatewayd.cloud.store.database import open_database
from gatewayd.cloud.store.indexing import drain_queue
from gatewayd.logs.writer import write_log
from gatewayd.shipped import MODELS_DIR
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic
from tools.bench.measure import GATEWAYD_COMMAND, measure_cost, print_result

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.cloud import Worker
from support.mosquitto import Mosquitto
from support.postgresql import PostgreSQL

VEHICLES = 10_000
EVENTS = (10_000, 100_000)
STEP, IN_FLIGHT = 1_000, 5_000  # events: keeps the receiver busy, and none is shed
BROKER = "allow_anonymous true\nmax_queued_messages 100000\nset_tcp_nodelay true"
BARE_SUBSCRIBER = f"""
import os, sys, aiomqtt, uvloop
async def receive(count=0):
    async with aiomqtt.Client("127.0.0.1", int(sys.argv[1])) as client:
        await client.subscribe("gatewayd/+/events")
        os.write(1, b".")
        async for _ in client.messages:
            if (count := count + 1) % {STEP} == 0:
                os.write(1, b".")
uvloop.run(receive())
"""

Processes = dict[str, subprocess.Popen]
Costs = dict[str, float]  # microseconds an event: the `time`, and each component's CPU


def generate_events(directory: Path) -> list[dict]:
    """What a gateway makes of one attack of each class."""
    kinds = ("flood", "fuzz", "spoof", "replay", "masquerade", "suspension")
    attacks = [Attack(kind, 3 + 7 * index) for index, kind in enumerate(kinds)]
    log, events = directory / "drive.log", directory / "events.jsonl"
    write_log(log, apply_attacks(simulate_traffic(45, 1), attacks).frames, ["can0"])
    measure_cost(
        [*GATEWAYD_COMMAND, "--replay", log, "--model", MODELS_DIR / "car", "--events", events], 1
    )
    return [json.loads(line) for line in events.read_text().splitlines()]


def encode_packet(kind: int, body: bytes) -> bytes:
    """MQTT by hand and in advance, so that the publisher takes no CPU from what is timed."""
    head, size = [kind], len(body)
    while size > 127:
        head.append(size & 127 | 128)
        size >>= 7
    return bytes([*head, size]) + body


def encode_string(value: str) -> bytes:
    return len(value).to_bytes(2) + value.encode()


def build_traffic(events: list[dict], count: int) -> list[bytes]:
    """Incidents of two events. Neighbours are of different vehicles, so each needs its own ack."""
    packets = []
    for n in range(count):
        sequence, number = n // STEP % 2, n // (2 * STEP) * STEP + n % STEP
        vehicle, incident = f"car-{number * 7919 % VEHICLES}", f"{hash(str(number)):020x}"
        names = {"vehicle": vehicle, "incident": incident, "id": f"ev_{incident}-{sequence}"}
        event = {**events[n % len(events)], **names, "sequence": sequence}
        body = json.dumps(event, separators=(",", ":")).encode()
        packets.append(encode_packet(0x30, encode_string(f"gatewayd/{vehicle}/events") + body))
    return [b"".join(packets[n : n + STEP]) for n in range(0, count, STEP)]


def connect_socket(broker: Mosquitto) -> socket.socket:
    connection = socket.create_connection(("127.0.0.1", broker.port), timeout=120)
    connection.sendall(
        encode_packet(0x10, encode_string("MQTT") + b"\x04\x02\x00\x00" + encode_string(""))
    )
    connection.recv(4)
    return connection


def get_cpu_seconds(pid: int) -> float:
    """With its children's, dead or alive: PostgreSQL has a process for each connection."""
    try:
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    except FileNotFoundError, ProcessLookupError:
        return 0
    own = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
    return own + sum(get_cpu_seconds(int(child)) for child in children)


def measure_per_event(
    connection: socket.socket,
    steps: list[bytes],
    processes: Processes,
    wait_for_progress: Callable[[], int],
) -> Costs:
    """`wait_for_progress` blocks, then returns the number of further events processed."""

    def read_clocks() -> Costs:
        cpu = {component: get_cpu_seconds(process.pid) for component, process in processes.items()}
        return {"time": time.perf_counter(), **cpu, "publisher": time.process_time()}

    before, done = read_clocks(), 0
    for sent, step in enumerate(steps):
        while sent * STEP - done >= IN_FLIGHT:
            done += wait_for_progress()
        connection.sendall(step)
    while done < len(steps) * STEP:
        done += wait_for_progress()
    return {name: 1e6 * (after - before[name]) / done for name, after in read_clocks().items()}


def time_bare_subscriber(broker: Mosquitto, steps: list[bytes]) -> Costs:
    arguments = [sys.executable, "-c", BARE_SUBSCRIBER, str(broker.port)]
    with (
        subprocess.Popen(arguments, stdout=subprocess.PIPE) as bare,
        connect_socket(broker) as connection,
    ):
        bare.stdout.read(1)
        processes = {"receiver": bare, "broker": broker.process}
        each = measure_per_event(
            connection, steps, processes, lambda: STEP * len(bare.stdout.read(1))
        )
        bare.kill()
    return each


def time_worker(
    broker: Mosquitto, steps: list[bytes], directory: Path, db: str, servers: Processes
) -> Costs:
    """From the first event sent to the last acknowledgement received."""
    with (
        Worker(directory, db, "--mqtt", broker.url) as worker,
        connect_socket(broker) as connection,
    ):
        connection.sendall(
            encode_packet(0x82, b"\x00\x01" + encode_string("gatewayd/+/acks") + b"\x00")
        )
        received = connection.recv(5)

        def count_acknowledgements() -> int:
            nonlocal received
            time.sleep(0.005)  # to wake for each would take CPU from the worker
            received = received[-2:] + connection.recv(2**20)
            return received.count(b"ev_")

        processes = {"receiver": worker.process, "broker": broker.process, **servers}
        each = measure_per_event(connection, steps, processes, count_acknowledgements)
        assert worker.get_metric("events_stored_total") == len(steps) * STEP
    return each


def time_indexing(db: str) -> float:
    """Returns the microseconds that the server's background indexer needs to catch up."""
    with open_database(db) as database:
        start_time = time.perf_counter()
        drain_queue(database)
        return 1e6 * (time.perf_counter() - start_time)


def get_database_bytes(db: str) -> int:
    sqlite = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    query = sqlite if db.startswith("sqlite") else "SELECT pg_database_size(current_database())"
    with open_database(db) as database, database.connect() as connection:
        return connection.scalar(sa.text(query))


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary, PostgreSQL() as postgresql:
        directory = Path(temporary)
        events = generate_events(directory)

        def create_databases(name: object) -> list[tuple[str, str]]:
            sqlite = f"sqlite:///{directory}/{name}.db"
            return [("PostgreSQL", postgresql.create_database()), ("SQLite", sqlite)]

        for count in EVENTS:
            steps = build_traffic(events, count)
            with Mosquitto(directory, BROKER) as broker:
                bare = time_bare_subscriber(broker, steps)
                for name, db in create_databases(count):
                    description = (
                        f"{name}: store {count:,} events of {len(steps[0]) // STEP:,} B, each"
                    )
                    servers = {"database": postgresql.process} if name == "PostgreSQL" else {}
                    costs = time_worker(broker, steps, directory, db, servers)
                    print_result(description, costs.pop("time"), bare["time"], unit="µs", within=2)
                    for component, cpu in costs.items():
                        print_result(
                            f"{name}: the {component}'s CPU, each",
                            cpu,
                            bare.get(component),
                            unit="µs",
                        )
                    print_result(
                        f"{name}: indexing afterwards, each", time_indexing(db) / count, unit="µs"
                    )
                    print_result(f"{name}: on disk, each", get_database_bytes(db) / count, unit="B")


if __name__ == "__main__":
    main()
