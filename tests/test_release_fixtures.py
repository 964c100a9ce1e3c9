"""Everything that a user stored with release 0.1 opens whole. tests/cloud covers the database."""

import json
import shutil
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.cli import run_gatewayd

from gatewayd.flows.model import load_flow_model
from gatewayd.gateway.config import load_settings
from gatewayd.model.storage import load_model
from gatewayd.telemetry.events import decode_event, encode_event
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.uplink.spool import Spool

RELEASE_DIRECTORY = Path(__file__).parent / "fixtures/release-0.1"


def assert_contains(actual, expected, path=""):
    """Every stored value is present under its stored key. Later releases may add keys."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert key in actual, f"{path}.{key} was not loaded"
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == expected, path


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("name", ["car-model", "truck-model"])
def test_vehicle_model_loads_every_stored_value(name):
    directory = RELEASE_DIRECTORY / name
    model = load_model(directory)

    [json_path] = directory.glob("vehicle-*.json")
    stored = json.loads(json_path.read_bytes())
    for placeholder in ("digest", "surprise", "repairers"):
        assert not stored.pop(placeholder)
    for message, stored_message in zip(model.messages, stored["messages"], strict=True):
        for check, reason in stored_message.pop("waived").items():
            assert message.get_enforcement(check).restriction == reason
    assert_contains(msgspec.to_builtins(model, enc_hook=repr), stored)
    [table_path] = directory.glob("surprise-*.npy")
    assert model.surprisal_tables == np.load(table_path).tobytes()
    assert {f"repair{index}": network.onnx for index, network in model.repair_networks.items()} == {
        path.name.partition("-")[0]: path.read_bytes() for path in directory.glob("*.onnx")
    }


def test_vehicle_model_forwards_a_clean_drive_unchanged(drive, write_log, tmp_path):
    log_path, output_path = write_log(drive()), tmp_path / "forwarded.log"
    run_gatewayd(
        "--replay", log_path, "--model", RELEASE_DIRECTORY / "car-model", "--out", output_path
    )
    assert output_path.read_bytes() == log_path.read_bytes()


def test_flow_model_loads_every_stored_value():
    directory = RELEASE_DIRECTORY / "flow-model"
    model = load_flow_model(directory)
    stored = json.loads((directory / "flows.json").read_bytes())
    assert stored.pop("format") == 1
    assert model.digest == stored.pop("digest")
    assert_contains(msgspec.to_builtins(model), stored)


def test_flow_model_reports_the_same_incidents(tmp_path):
    events_path = tmp_path / "events.jsonl"
    options = "--model", RELEASE_DIRECTORY / "flow-model", "--events", events_path
    run_gatewayd("flows", "watch", RELEASE_DIRECTORY / "flows.csv", *options)
    actual, expected = (
        [(event["phase"], event["targets"], event["encoder"]) for event in read_json_lines(path)]
        for path in (events_path, RELEASE_DIRECTORY / "flow-events.jsonl")
    )
    assert actual == expected


@pytest.mark.parametrize("name", ["events.jsonl", "flow-events.jsonl"])
def test_events_decode_with_every_stored_value(name):
    lines = (RELEASE_DIRECTORY / name).read_bytes().splitlines()
    assert lines
    for line in lines:
        assert json.loads(encode_event(decode_event(line))) == json.loads(line)


def test_spool_keeps_every_unsent_event_in_order(tmp_path):
    path = Path(shutil.copy(RELEASE_DIRECTORY / "spool-car-1.sqlite", tmp_path))
    with closing(sqlite3.connect(path)) as database:
        stored = database.execute("SELECT id, body FROM events ORDER BY rowid").fetchall()
    assert len(stored) == 4
    spool = Spool(path, 1 << 20, FaultLog(print))
    assert [(event_id, spool.read_body(event_id)) for event_id in spool.event_ids] == stored


def test_configuration_loads_every_key_and_rule():
    path = RELEASE_DIRECTORY / "gatewayd.toml"
    stored = tomllib.loads(path.read_text())
    for key in ("model", "events", "state"):
        stored[key] = str(RELEASE_DIRECTORY / stored[key])
    assert_contains(msgspec.to_builtins(load_settings(path, {}), enc_hook=str), stored)
