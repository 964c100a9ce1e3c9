import json
import os
import shutil
import signal
import subprocess

import pytest
from msgspec.structs import replace
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.flows import HEADER, format_flow_csv, generate_flow_rows, write_flows
from support.mosquitto import wait_until
from support.replay import limit_file_size

from gatewayd.flows.classifier import load_flow_classifier
from gatewayd.flows.incidents import IDLE_TIMEOUT_SECONDS, FlowIncidentTracker
from gatewayd.flows.model import load_flow_model
from gatewayd.flows.reader import read_flows
from gatewayd.telemetry.events import decode_event, encode_event


@pytest.fixture(scope="session")
def flow_model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("flow-model")
    flows = write_flows(directory / "flows.csv", generate_flow_rows(800))
    run_gatewayd("flows", "learn", flows, "--model", directory / "model")
    return directory / "model"


def run_watch(model, flows, events):
    result = run_gatewayd("flows", "watch", flows, "--model", model, "--events", events, "--json")
    return json.loads(result.stdout), [
        decode_event(line) for line in events.read_text().splitlines()
    ]


def test_learning_prints_json_and_refuses_a_file_for_its_directory(tmp_path):
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(100, classes=["Normal"]))
    assert (
        "is a file" in run_gatewayd("flows", "learn", flows, "--model", flows, check=False).stderr
    )
    result = run_gatewayd("flows", "learn", flows, "--model", tmp_path / "model", "--json")
    assert [(row["label"], row["flows"]) for row in json.loads(result.stdout)] == [("benign", 100)]


def test_only_anomalies_are_reported_and_each_attack_is_one_classified_incident(
    flow_model, tmp_path
):
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(2000, seed=1))
    summary, events = run_watch(flow_model, flows, tmp_path / "events")
    assert summary["labels"]["dos"] == [400, 400]
    assert summary["labels"]["benign"][1] < 0.15 * 800
    ends = [event for event in events if event.phase == "end"]
    assert sum(event.count for event in ends) == summary["anomalies"]
    classifier = load_flow_classifier(flow_model)
    assert {event.encoder for event in events} == {classifier.digest}
    largest = sorted(ends, key=lambda event: -event.count)[:3]
    event_by_class = {
        name: event for (name, _), event in zip(classifier.classify(largest), largest, strict=True)
    }
    targets = {name: event.targets[0].id for name, event in event_by_class.items()}
    assert targets == {"dos": "10.0.0.1", "scan": "10.0.0.2", "exploit": "10.0.0.3"}
    assert "SYN Count" in dict(classifier.explain_event(event_by_class["scan"]))
    assert classifier.classify([replace(ends[0], latent=[1.0])]) == [("unknown", 0)]


def test_labels_and_identifiers_do_not_affect_verdicts(flow_model, tmp_path):
    rows = generate_flow_rows(300, seed=2)
    all_columns = write_flows(tmp_path / "whole.csv", rows)
    measurements_only = write_flows(
        tmp_path / "bare.csv", [row[9:2:-1] for row in rows], HEADER[9:2:-1]
    )
    results = [
        run_watch(flow_model, path, tmp_path / "events")[1]
        for path in (all_columns, measurements_only)
    ]
    assert len({tuple((event.count, event.loss) for event in events) for events in results}) == 1


def test_unlabelled_flows_train_only_the_filter(flow_model, tmp_path):
    model = shutil.copytree(flow_model, tmp_path / "model")
    (model / "notes.txt").write_text("mine")
    rows = [row[:-2] for row in generate_flow_rows(200, classes=["Normal"])]
    run_gatewayd(
        "flows", "learn", write_flows(tmp_path / "a.csv", rows, HEADER[:-2]), "--model", model
    )
    assert load_flow_classifier(model) is None
    assert sorted(path.suffix for path in model.iterdir()) == [".json", ".onnx", ".txt"]
    attack = write_flows(tmp_path / "b.csv", generate_flow_rows(50, classes=["DoS"]))
    assert run_watch(model, attack, tmp_path / "events")[0]["anomalies"] == 50


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_a_stream_is_reported_while_it_is_open(flow_model, tmp_path, stop_signal):
    events = tmp_path / "events"
    arguments = [*GATEWAYD_COMMAND, "flows", "watch", "--model", flow_model, "--events", events]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(format_flow_csv(generate_flow_rows(1, classes=["DoS"])).encode())
        process.stdin.flush()
        wait_until(lambda: events.exists() and '"start"' in events.read_text())
        process.send_signal(stop_signal)
        assert process.wait() == 0
    assert '"end"' in events.read_text()


def test_incident_updates_back_off_and_end_after_the_idle_timeout(flow_model, tmp_path):
    tracker = FlowIncidentTracker(load_flow_model(flow_model))
    rows = generate_flow_rows(1, classes=["DoS"])
    rows[0][1] = "\x1b[2J\0" + "x" * 500
    flows, _ = read_flows([write_flows(tmp_path / "flows.csv", rows)])
    events = []
    for second in range(100 + IDLE_TIMEOUT_SECONDS + 1):
        if second < 100:
            tracker.evaluate_flows(flows, second)
        events += [decode_event(encode_event(event)) for event in tracker.take_events(second)]
    assert [event.phase for event in events] == ["start", *["update"] * 5, "end"]
    assert [event.sequence for event in events] == list(range(7))
    assert events[-1].count == 100
    assert events[-1].summary.isprintable()


def get_error_output(*arguments):
    result = run_gatewayd("flows", *arguments, check=False)
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1
    return result.stderr


def test_missing_columns_are_named(flow_model, tmp_path):
    rows = [row[:8] for row in generate_flow_rows(5)]
    flows = write_flows(tmp_path / "flows.csv", rows, HEADER[:8])
    assert "'Idle Max', 'SYN Count'" in get_error_output("watch", flows, "--model", flow_model)


def test_events_never_overwrite_the_input(flow_model, tmp_path):
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(5))
    assert "being read" in get_error_output(
        "watch", flows, "--model", flow_model, "--events", flows
    )


def test_too_few_normal_flows_keep_the_previous_model(flow_model, tmp_path):
    digest = load_flow_model(flow_model).digest
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(50))
    assert "only 20 normal flows" in get_error_output("learn", flows, "--model", flow_model)
    assert load_flow_model(flow_model).digest == digest


@pytest.mark.parametrize(
    ("pattern", "corrupt", "message"),
    [
        ("flow-filter-*", lambda content: content[:-9], "corrupt"),
        ("flows.json", lambda content: content[:-9], "corrupt"),
        ("flows.json", lambda content: content.replace(b'"format": 1', b'"format": 2'), "upgrade"),
    ],
)
def test_corrupt_or_newer_model_is_rejected(flow_model, tmp_path, pattern, corrupt, message):
    model = shutil.copytree(flow_model, tmp_path / "model")
    (path,) = model.glob(pattern)
    path.write_bytes(corrupt(path.read_bytes()))
    assert message in get_error_output("watch", "-", "--model", model)


@pytest.mark.parametrize("pattern", ["flows.json", "flow-filter-*"])
def test_oversized_model_file_is_rejected(flow_model, tmp_path, pattern):
    model = shutil.copytree(flow_model, tmp_path / "model")
    (path,) = model.glob(pattern)
    os.truncate(path, 1 << 30)
    assert "limit" in get_error_output("watch", "-", "--model", model)


def test_full_disk_fails_learning_and_keeps_the_previous_model(flow_model, tmp_path):
    model = shutil.copytree(flow_model, tmp_path / "model")
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(100, classes=["Normal"]))
    result = run_gatewayd(
        "flows", "learn", flows, "--model", model, preexec_fn=limit_file_size, check=False
    )
    assert result.returncode == 1
    assert "File too large" in result.stderr
    assert load_flow_model(model) == load_flow_model(flow_model)
    assert len(list(model.iterdir())) == len(list(flow_model.iterdir()))
