"""`gatewayd cloud serve` on one machine, and the commands around it."""

import json
import socket
import stat
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.cli import run_gatewayd
from support.cloud import (
    HTTP,
    Client,
    Server,
    find_incidents,
    list_incidents,
    make_event,
)
from support.mosquitto import find_free_port, wait_until

from gatewayd.cloud.store import incidents, operators, triage
from gatewayd.cloud.store.database import open_database
from gatewayd.sim.attacks import Attack, apply_attacks


@pytest.fixture
def webhook():
    """An HTTP server that responds with its `status`, and records the requests it accepted."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            alert = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status = 400 if alert.get("incident") == "refused" else server.status
            if status == 200:
                server.accepted.append((self.headers["Authorization"], alert))
            self.send_response(status)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.status, server.accepted = 200, []
        server.url = f"http://127.0.0.1:{server.server_port}/secret-path"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_replayed_attack_is_classified_and_retraining_updates_the_running_server(
    tmp_path, drive, write_log, model_dir
):
    log = write_log(apply_attacks(drive(10), [Attack("flood", 3)]).frames)
    with Server(tmp_path) as server:
        uplink = "--mqtt", server.wait_for_log(r"Broker: +(\S+)")[1], "--state", tmp_path / "state"
        run_gatewayd("--replay", log, "--model", model_dir, "--vehicle", "car", *uplink)
        [flood] = list_incidents(server.db, "--severity", "attack")
        assert (flood["vehicle"], flood["class"], flood["state"]) == ("car", "flood", "ended")
        assert "flood" in run_gatewayd("cloud", "incidents", cwd=tmp_path).stdout

        with open_database(server.db) as database, database.begin() as connection:
            found = incidents.find_incident(connection, "car", flood["incident"])
            triage.correct_label(connection, found, "benign", "ada")
        assert len(list_incidents(server.db, "--class", "Benign", "--severity", "attack")) == 1
        assert (
            "1 of 1 corrections; before, 0" in run_gatewayd("cloud", "train", cwd=tmp_path).stdout
        )

        def classify_again(name):
            server.send_events(name, {**flood["event"], "vehicle": name})
            with open_database(server.db) as database, database.connect() as connection:
                return incidents.find_incident(connection, name, flood["incident"]).label

        names = (f"car{n}" for n in range(10_000))
        wait_until(lambda: classify_again(next(names)) == "benign")
        run_gatewayd("cloud", "train", "--undo", cwd=tmp_path)
        wait_until(lambda: classify_again(next(names)) == "flood")
    assert stat.S_IMODE((tmp_path / "gatewayd-cloud.db").stat().st_mode) == 0o600


def test_metrics_count_each_message_and_restart_applies_retention(tmp_path):
    with Server(tmp_path) as server:
        invalid_clients = [
            socket.create_connection(("127.0.0.1", server.broker_port)) for _ in range(3)
        ]
        invalid_clients[0].sendall(b"GET / HTTP/1.0\r\n\r\n")
        invalid_clients[1].sendall(b"\x10\x04\x00\x02\xff\xff" + bytes(99))
        car = Client(server.broker_port, "car")
        for message in [
            b"junk",
            bytes(70_000),
            make_event(vehicle="van"),
            make_event(),
            make_event(),
        ]:
            car.publish(message)
        wait_until(lambda: car.get_acknowledged_ids() == ["i1-0"] * 2)
        assert (
            server.get_metric("events_stored_total")
            == server.get_metric("events_duplicate_total")
            == 1
        )
        for reason in ["malformed", "oversized", "forged"]:
            assert server.get_metric("messages_set_aside_total", reason=reason) == 1
        assert server.get_metric("vehicles", state="offline") == 1
        page = HTTP.get(f"{server.url}/metrics").content
        subprocess.run(["promtool", "check", "metrics"], input=page, check=True)
        assert "token=" in server.login_link
    with open_database(server.db) as database:
        with database.begin() as connection:
            operators.set_password(connection, "admin", "a long enough password")
        with Server(tmp_path, "--keep-days", "0.000001") as server:
            assert "token=" not in server.login_link
            server.wait_for_log("deleted old incidents")
        assert find_incidents(database) == []


def test_webhook_receives_every_incident_despite_an_outage_and_a_crash(tmp_path, webhook):
    (tmp_path / "token").write_text("s3cret\r\n")
    webhook.status = 503

    def get_delivered():
        """A set, since a call that the crash cut short may come twice."""
        return {(alert["incident"], alert["state"]) for _, alert in list(webhook.accepted)}

    with Server(tmp_path, "--webhook", webhook.url, "--webhook-token-file", "token") as server:
        server.send_events("car", make_event("refused"), make_event("a"), make_event("b"))
        server.wait_for_log("status 503")
        assert "secret" not in server.log.read_text()
        server.kill()
        webhook.status = 200
        server.start()
        wait_until(lambda: get_delivered() == {("a", "ongoing"), ("b", "ongoing")})
        server.send_events("car", make_event("a", 1, phase="end"))
        wait_until(lambda: ("a", "ended") in get_delivered())
    assert {token for token, _ in webhook.accepted} == {"Bearer s3cret"}
    assert len(get_delivered()) == 3


def test_campaign_webhook_posts_one_alert_for_many_vehicles(tmp_path, webhook):
    with Server(tmp_path, "--webhook", webhook.url, "--webhook-per", "campaign") as server:
        client = Client(server.broker_port, "car-0")
        for index in range(9):
            client.publish(make_event(), vehicle=f"car-{index}")
        wait_until(lambda: server.get_metric("incidents_indexed_total") == 9 and webhook.accepted)
        client.close()
    [(_, alert)] = webhook.accepted
    assert (alert["severity"], alert["finding"]) == ("attack", "flood")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("incidents", "gatewayd-cloud.db does not exist"),
        ("incidents --db cloud.db", "--db takes sqlite:///FILE"),
        ("incidents --db sqlite:///notes.txt", "not a database"),
        ("incidents --db postgresql://u:hunter2@127.0.0.1:{free}/x", "Connection refused"),
        ("incidents --since yesterday", "since must be a time"),
        ("serve --listen {taken}", "--listen"),
        ("serve --listen 0 --broker-port {taken}", "--broker-port"),
        ("serve --listen 0 --broker-port 0 --webhook hunter2", "--webhook takes a URL"),
    ],
)
def test_usage_error_prints_one_line_without_secrets(tmp_path, arguments, cause):
    (tmp_path / "notes.txt").write_text("not a database\n" * 99)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        arguments = arguments.format(taken=taken.getsockname()[1], free=find_free_port()).split()
        run = run_gatewayd("cloud", *arguments, check=False, cwd=tmp_path)
    [line] = run.stderr.splitlines()
    assert (run.returncode, cause in line, "hunter2" in line) == (1, True, False), line


def test_fleet_demo_shows_three_cars_under_attack():
    demo = Path(__file__).parents[2] / "tools/fleet_demo.py"
    arguments = [sys.executable, "-P", demo, "--drives", "1", "--speed", "100"]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert "Console: http://127.0.0.1:" in output
    attacked = {line.split()[2] for line in output.splitlines() if " attack " in line}
    assert attacked == {"courier-1", "shuttle-2", "taxi-3"}
