"""A fleet as deploy/cloud sets it up: Mosquitto with certificates, PostgreSQL and workers."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys

import psycopg
import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.cloud import Client, Server, Worker, list_incidents, make_event
from support.fleet import DEPLOY, Fleet
from support.mosquitto import wait_until

from gatewayd.sim.attacks import Attack, apply_attacks


@pytest.fixture
def fleet(tmp_path):
    fleet = Fleet(tmp_path)
    with fleet.broker:
        yield fleet


def read_stored_events(db):
    with psycopg.connect(db) as connection:
        return [json.loads(body) for (body,) in connection.execute("SELECT body FROM events")]


def test_each_event_is_stored_once_when_every_component_is_killed(
    tmp_path, fleet, postgresql, drive, write_log, model_dir
):
    db, events_path = postgresql.create_database(), tmp_path / "events.jsonl"
    log = write_log(
        apply_attacks(drive(60), [Attack("flood", at, 0.1) for at in range(1, 58, 2)]).frames
    )
    lines = log.read_bytes().splitlines(keepends=True)
    chunks = (b"".join(lines[len(lines) * n // 6 : len(lines) * (n + 1) // 6]) for n in range(6))
    arguments = [
        "--model",
        model_dir,
        "--vehicle",
        "car",
        "--state",
        tmp_path,
        *fleet.get_options("car"),
    ]
    gateway = subprocess.Popen(
        [*GATEWAYD_COMMAND, "--replay", "--events", events_path, *arguments],
        stdin=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def read_emitted_ids():
        whole_lines = events_path.read_text().split("\n")[:-1] if events_path.exists() else []
        return {json.loads(line)["id"] for line in whole_lines}

    def feed_next_chunk():
        before = len(read_emitted_ids())
        gateway.stdin.write(next(chunks))
        gateway.stdin.flush()
        wait_until(lambda: len(read_emitted_ids()) > before + 4)

    def wait_until_stored():
        emitted_ids = read_emitted_ids()
        wait_until(
            lambda: emitted_ids <= {item["id"] for item in read_stored_events(db)},
            timeout_seconds=180,
        )

    with gateway, Worker(tmp_path, db, *fleet.get_options("cloud")) as worker:
        feed_next_chunk()
        wait_until_stored()

        # The worker dies with events that the broker has delivered, and it has not committed.
        with psycopg.connect(db) as lock_connection:
            lock_connection.execute("LOCK events")
            feed_next_chunk()
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            wait_until(lambda: lock_connection.execute(waiting).fetchone()[0])
            worker.kill()
        worker.start()
        wait_until_stored()

        # The broker dies with events that the frozen worker has not read.
        worker.process.send_signal(signal.SIGSTOP)
        feed_next_chunk()
        fleet.broker.kill()
        worker.process.send_signal(signal.SIGCONT)
        fleet.broker.start()
        wait_until_stored()

        postgresql.stop()
        feed_next_chunk()
        worker.wait_for_log("waiting for the database")
        postgresql.start()
        wait_until_stored()

        # The gateway dies with events in flight, and its next run sends them.
        worker.kill()
        feed_next_chunk()
        os.killpg(gateway.pid, signal.SIGKILL)
        gateway.wait()
        worker.start()
        assert read_emitted_ids() - {item["id"] for item in read_stored_events(db)}
        # A replay waits only seconds for the cloud, so a slow machine may need several.
        quiet = write_log(drive(1))
        wait_until(lambda: "stay spooled" not in run_gatewayd("--replay", quiet, *arguments).stderr)
    ids = [item["id"] for item in read_stored_events(db)]
    assert len(ids) == len(set(ids))
    assert read_emitted_ids() <= set(ids)
    assert len(list_incidents(db)) == len({item["incident"] for item in read_stored_events(db)})


def test_workers_share_load_and_a_vehicle_cannot_impersonate_another(tmp_path, fleet, postgresql):
    db, cloud = postgresql.create_database(), fleet.get_options("cloud")
    will = "gatewayd/car/status", '{"version": 1, "online": false}'
    with (
        Server(tmp_path, "--db", db, *cloud) as server,
        Worker(tmp_path, db, *cloud) as worker,
        fleet.connect_client("car", identifier="car") as car,
        fleet.connect_client("rogue", identifier="car", will=will) as rogue,
    ):
        for topic in ["#", "$SYS/#", "gatewayd/car/acks", "$share/gatewayd/gatewayd/+/events"]:
            rogue.subscribe(topic)
        rogue.publish(make_event("as-car"), vehicle="car")
        rogue.publish(make_event("claims-car", vehicle="car"))
        rogue.publish({"ids": ["forged"]}, "acks", vehicle="car")
        car.publish({"version": 1, "online": True, "time": 1}, "status", retain=True)
        car.deliver_events(*(make_event(f"i{n}") for n in range(20)))
        rogue.deliver_events(make_event("own"))
        assert {message.topic for message in rogue.received} == {"gatewayd/rogue/acks"}
        rogue.abort_connection()
        wait_until(lambda: re.search("rogue (closed|disconn)", fleet.broker.log.read_text()))
        car.deliver_events(
            make_event("i20"), make_event("i21")
        )  # one for each worker, behind any will
        assert "forged" not in car.get_acknowledged_ids()
        wait_until(lambda: server.get_metric("vehicles", state="online") == 1)
        both = server, worker
        wait_until(lambda: all(item.get_metric("events_stored_total") >= 10 for item in both))
        assert sum(item.get_metric("events_duplicate_total") for item in both) == 0
        wait_until(
            lambda: sum(p.get_metric("messages_set_aside_total", reason="forged") for p in both)
        )
    seen = {(item["vehicle"], item["incident"]) for item in list_incidents(db)}
    assert seen == {("rogue", "own"), *(("car", f"i{n}") for n in range(22))}


def test_broker_accepts_only_a_valid_certificate_on_its_own_port(fleet):
    assert (
        b"revoke that first" in fleet.run_certificate_script("vehicle", "car", check=False).stderr
    )
    assert (
        b"vehicle's name"
        in fleet.run_certificate_script("vehicle", "gatewayd:cloud", check=False).stderr
    )
    ca, *own = fleet.get_tls_files("rogue")
    revoked = [ca, *(shutil.copy(file, fleet.directory) for file in own)]
    fleet.run_certificate_script("revoke", "rogue")
    fleet.run_certificate_script("vehicle", "rogue")
    fleet.broker.kill()
    fleet.broker.start()
    Client(fleet.broker.port, "rogue", fleet.get_tls_files("rogue")).close()
    for port, tls in [
        (fleet.broker.port, revoked),
        (fleet.broker.port, [ca]),
        (fleet.cloud_port, fleet.get_tls_files("car")),
    ]:
        with pytest.raises((ConnectionError, ssl.SSLError)):
            Client(port, "rogue", tls)


def test_units_pass_systemd_analyze_verify(tmp_path):
    for unit in DEPLOY.glob("*.service"):
        copy = tmp_path / unit.name.replace("@", "@9201")
        copy.write_text(re.sub(r"ExecStart=\S+", f"ExecStart={sys.executable}", unit.read_text()))
        run = subprocess.run(["systemd-analyze", "verify", copy], capture_output=True, text=True)
        assert (run.returncode, run.stderr) == (0, "")
