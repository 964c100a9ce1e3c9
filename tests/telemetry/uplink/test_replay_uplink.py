"""`gatewayd --replay --mqtt`, as a user runs it: the messages sent and their size."""

import json
import select
import socket
import subprocess
import threading
from contextlib import contextmanager, suppress

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.mosquitto import wait_until
from support.reports import FakeCloud

from gatewayd.frames.frame import SECOND, make_frame
from gatewayd.logs.reader import open_log
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.telemetry.events import decode_event


@contextmanager
def open_metering_proxy(broker):
    """Proxy one connection. Yields the proxy's URL and the sizes of the vehicle's writes."""
    sizes = []

    def relay_traffic():
        vehicle, upstream = (
            listener.accept()[0],
            socket.create_connection(("127.0.0.1", broker.port)),
        )
        with vehicle, upstream, suppress(ConnectionError):
            while data := (ready := select.select([vehicle, upstream], [], [])[0][0]).recv(65536):
                (upstream if ready is vehicle else vehicle).sendall(data)
                sizes.append(len(data) * (ready is vehicle))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay_traffic, daemon=True).start()
        yield f"mqtt://127.0.0.1:{listener.getsockname()[1]}", sizes


@pytest.fixture
def options(tmp_path, model_dir):
    return ["--model", model_dir, "--vehicle", "van", "--state", tmp_path / "state"]


@pytest.mark.parametrize("kind", ["flood", "fuzz", "replay", "garble"])
def test_short_incident_costs_under_8_kb(broker, options, drive, write_log, tmp_path, kind):
    log, events_path = (
        write_log(apply_attacks(drive(8), [Attack(kind, 3, 2.5)]).frames),
        tmp_path / "events",
    )
    with FakeCloud(broker) as cloud, open_metering_proxy(broker) as (url, sizes):
        run_gatewayd("--replay", log, "--events", events_path, "--mqtt", url, *options)
    lines = events_path.read_bytes().splitlines()
    assert {event["id"]: event for event in cloud.events} == {
        event["id"]: event for event in map(json.loads, lines)
    }
    attacks = [event for event in map(decode_event, lines) if event.severity == "attack"]
    assert len({event.incident for event in attacks}) == 1
    assert all(event.samples and event.latent and event.loss for event in attacks)
    assert sum(sizes) < 8000


def replay_clean_drive(broker, log, *options):
    """Check that each incident was sent or is delayed. Return bytes sent, and both counts."""
    with FakeCloud(broker) as cloud, open_metering_proxy(broker) as (url, sizes):
        result = run_gatewayd("--replay", log, "--events", "-", "--mqtt", url, *options)
        wait_until(lambda: any(status["online"] for status in cloud.statuses))
        wait_until(lambda: not cloud.statuses[-1]["online"])
    incident_ids = {event.incident for event in map(decode_event, result.stdout.splitlines())}
    ended_ids = {event["incident"] for event in cloud.events if event["phase"] == "end"}
    delayed_count = len(incident_ids - ended_ids)
    assert cloud.statuses[-1].get("withheld", 0) == delayed_count
    assert not delayed_count or f"{delayed_count} suspect incidents are delayed" in result.stderr
    return sum(sizes), len(ended_ids), delayed_count


def test_minute_of_suspects_costs_under_2_kb(broker, options, drive, write_log, tmp_path):
    """An ID that a rule drops appears intermittently."""
    (config := tmp_path / "rules.toml").write_text('[[rule]]\nid = 0x555\naction = "drop"\n')
    options = [*options, "--config", config]
    frames = drive(60)
    for second in range(2, 58, 7):
        frames += [
            make_frame(second * SECOND + index * SECOND // 10, 0x555, b"1") for index in range(20)
        ]
    frames.sort(key=lambda frame: frame.timestamp_ns)
    size, sent, delayed_count = replay_clean_drive(broker, write_log(frames), *options)
    assert size < 2000
    assert delayed_count > sent > 0


@pytest.mark.soak
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("name", ["giulia", "isuzu", "mustang", "silverado", "subaru", "volvo"])
def test_real_clean_drives_cost_under_2_kb_per_minute(broker, real_data, tmp_path, name, swapped):
    vehicle = real_data / "vehicles" / name
    logs = sorted(vehicle.glob("learn/*")), sorted(vehicle.glob("clean*"))
    training_logs, drives = reversed(logs) if swapped else logs
    run_gatewayd("learn", *training_logs, "--model", tmp_path / "model")
    options = ["--model", tmp_path / "model", "--vehicle", "van", "--state", tmp_path]
    with open_log(log := max(drives, key=lambda path: path.stat().st_size)) as batches:
        times = [frame.timestamp_ns for batch in batches for frame in batch]
    seconds = (times[-1] - times[0]) / SECOND
    size, sent, delayed_count = replay_clean_drive(broker, log, *options)
    print(
        f"\n{name}, {seconds:.0f} s: {size} bytes, {sent} incidents sent, {delayed_count} delayed"
    )
    assert size < 2000 * max(seconds / 60, 1)


def test_spooled_events_survive_sigkill(broker, options, drive, write_log, tmp_path):
    attacked = write_log(apply_attacks(drive(5), [Attack("flood", 2, 0.5)]).frames)
    with FakeCloud(broker, acknowledges=False) as cloud:
        command = [*GATEWAYD_COMMAND, "--replay", "--mqtt", broker.url, *options]
        with subprocess.Popen(command, stdin=subprocess.PIPE) as gateway:
            gateway.stdin.write(attacked.read_bytes())
            gateway.stdin.flush()
            wait_until(lambda: any(event["phase"] == "end" for event in cloud.events))
            gateway.kill()
        wait_until(lambda: not cloud.statuses[-1]["online"])
    with FakeCloud(broker) as later_cloud:
        result = run_gatewayd("--replay", write_log(drive(1)), "--mqtt", broker.url, *options)
    assert later_cloud.event_ids >= cloud.event_ids
    assert "spooled" not in result.stderr


def test_repair_after_a_checksum_verdict_has_a_series(options, drive, write_log):
    log = write_log(apply_attacks(drive(8), [Attack("plateau", 3, 2.5, can_id=0x0A0)]).frames)
    result = run_gatewayd("--replay", log, "--events", "-", *options)
    series = max(
        map(decode_event, result.stdout.splitlines()), key=lambda event: event.count
    ).series
    assert series.offsets[-1] > 2
    assert len(set(series.forged)) == 1 < len(set(series.repaired))
