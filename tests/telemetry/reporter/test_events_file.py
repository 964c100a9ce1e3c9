"""The events file is private, bounded, and never loses earlier content."""

import json
import resource
import stat
import subprocess
from contextlib import closing

import pytest
from support.cli import GATEWAYD_COMMAND
from support.mosquitto import find_free_port
from support.reports import make_event

from gatewayd.common.errors import UserError
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.telemetry.reporter import events_file
from gatewayd.telemetry.reporter.events_file import RotatingEventsFile
from gatewayd.telemetry.reporter.factory import open_reporter
from gatewayd.telemetry.settings import ReportSettings


@pytest.fixture
def path(tmp_path):
    (tmp_path / "output").mkdir()
    return tmp_path / "output/events.jsonl"


def append_events(path, count):
    with closing(RotatingEventsFile(path)) as file:
        for sequence in range(count):
            file.append_event(make_event(sequence=sequence))


def read_sequences(path):
    return [json.loads(line)["sequence"] for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("exists", [False, True])
@pytest.mark.parametrize(("live", "streaming"), [(True, False), (False, True), (False, False)])
def test_events_file_is_owner_only(path, live, streaming, exists):
    if exists:
        path.touch(0o644)
    with open_reporter(ReportSettings(events=str(path)), live=live, streaming=streaming):
        pass
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_rotation_bounds_disk_use_and_keeps_the_latest_events(path, monkeypatch):
    monkeypatch.setattr(events_file, "MAX_FILE_BYTES", 2000)
    append_events(path, 50)
    current, previous = sorted(path.parent.iterdir())
    sequences = read_sequences(previous) + read_sequences(current)
    assert sequences == list(range(50 - len(sequences), 50))
    assert 2000 <= previous.stat().st_size < 2500


@pytest.mark.parametrize("name", ["events.jsonl", "events.jsonl.previous"])
def test_rotation_never_deletes_content_that_the_user_wrote(path, monkeypatch, name):
    monkeypatch.setattr(events_file, "MAX_FILE_BYTES", 2000)
    notes = "my notes\n" * 300
    path.with_name(name).write_text(notes)
    append_events(path, 50)
    assert path.with_name("events.jsonl.previous").read_text() == notes
    assert len(list(path.parent.iterdir())) == 3


def test_line_cut_by_power_loss_does_not_corrupt_the_next_event(path):
    path.write_text('{"version":1,"id":"cu')
    append_events(path, 1)
    partial, complete = path.read_text().splitlines()
    assert (partial, json.loads(complete)["id"]) == ('{"version":1,"id":"cu', "abc-0")


@pytest.mark.parametrize("streaming", [False, True])
def test_replay_refuses_the_file_of_a_running_gateway(path, streaming):
    with closing(RotatingEventsFile(path)) as live_file:
        live_file.append_event(make_event())
        with pytest.raises(UserError, match="running gateway"):
            open_reporter(ReportSettings(events=str(path)), live=False, streaming=streaming)
    assert read_sequences(path) == [0]


@pytest.mark.parametrize("networked", [False, True])
def test_failed_write_fails_the_replay_and_keeps_the_old_file(
    path, drive, write_log, model_dir, networked
):
    log_path = write_log(apply_attacks(drive(5), [Attack("flood", 2, 0.5)]).frames)
    path.write_text("old\n")
    options = ["--metrics", str(find_free_port())] if networked else []
    result = subprocess.run(
        [*GATEWAYD_COMMAND, "--replay", log_path, "--model", model_dir, "--events", path, *options],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)),
        capture_output=True,
        text=True,
    )
    assert result.returncode != 0
    assert str(path) in result.stderr
    assert "Traceback" not in result.stderr
    assert [file.read_text() for file in path.parent.iterdir()] == ["old\n"]
