"""A failure of the reporter process never blocks its caller, and the process is restarted."""

import json
import os
import resource
import signal
import socket
import subprocess
import sys

import pytest
from support.mosquitto import find_free_port
from support.reports import make_counters, make_event, scrape_metrics, sum_metric

from gatewayd.common.errors import UserError
from gatewayd.telemetry.reporter import process
from gatewayd.telemetry.reporter.factory import open_reporter
from gatewayd.telemetry.settings import ReportSettings


def read_event_ids(path):
    lines = path.read_bytes().splitlines(keepends=True) if path.exists() else []
    return [json.loads(line)["id"] for line in lines if line.endswith(b"\n")]


def get_fault_count(reporter, port, fault):
    reporter.report_counters(make_counters())
    reporter.poll()
    return sum_metric(scrape_metrics(port), "gatewayd_faults_total", fault=fault)


@pytest.mark.parametrize("live", [False, True])
def test_events_reach_the_file_and_standard_error(tmp_path, capfd, live):
    path = tmp_path / "events.jsonl"
    path.write_text('{"id": "earlier"}\n')
    with open_reporter(ReportSettings(events=str(path), vehicle="van"), live=live) as reporter:
        reporter.report_event(make_event())
        reporter.log_message("info", "done", frames=3)
    assert read_event_ids(path) == (["earlier", "abc-0"] if live else ["abc-0"])
    assert json.loads(path.read_text().splitlines()[-1])["vehicle"] == "van"
    incident, done = map(json.loads, capfd.readouterr().err.splitlines())
    assert (incident["level"], incident["incident"]) == ("warning", "abc")
    assert (done["event"], done["frames"]) == ("done", 3)


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP])
def test_killed_or_hung_reporter_is_restarted_without_loss(
    tmp_path, monkeypatch, poll_until, get_reporter_pid, signal_number
):
    path, port = tmp_path / "events.jsonl", find_free_port()
    with open_reporter(ReportSettings(events=str(path), metrics=str(port)), live=True) as reporter:
        reporter.report_event(make_event("first"))
        poll_until(reporter, lambda: read_event_ids(path))
        monkeypatch.setattr(reporter._process, "_hang_timeout", 1.0)
        os.kill(get_reporter_pid(), signal_number)
        for index in range(300):
            reporter.report_event(make_event(f"n{index}"))
        poll_until(reporter, lambda: len(set(read_event_ids(path))) == 301)
        poll_until(reporter, lambda: not reporter._process.backlog)
        assert get_fault_count(reporter, port, "reporter-restart") >= 1
        assert (
            sum_metric(scrape_metrics(port), "gatewayd_incidents_total", severity="attack") == 301
        )


def test_reporter_without_network_outputs_is_not_pinged(
    tmp_path, monkeypatch, poll_until, get_reporter_pid
):
    monkeypatch.setattr(process, "PING_INTERVAL_SECONDS", 0)
    path = tmp_path / "events.jsonl"
    with open_reporter(ReportSettings(events=str(path)), live=True) as reporter:
        poll_until(reporter, lambda: reporter._process._is_ready)
        monkeypatch.setattr(reporter._process, "_hang_timeout", 0.1)
        os.kill(get_reporter_pid(), signal.SIGSTOP)
        reporter.report_counters(make_counters())
        reporter.poll()
        assert not reporter._process._unacknowledged
        reporter.report_event(make_event())
        poll_until(reporter, lambda: read_event_ids(path))
        assert reporter._process.restart_count


def test_stopped_reporter_has_a_bounded_backlog_that_keeps_start_events(
    tmp_path, poll_until, get_reporter_pid
):
    path, port = tmp_path / "events.jsonl", find_free_port()
    with open_reporter(ReportSettings(events=str(path), metrics=str(port)), live=True) as reporter:
        os.kill(pid := get_reporter_pid(), signal.SIGSTOP)
        for index in range(20_000):
            reporter.report_event(make_event("long", index, "update"))
        reporter.report_event(make_event("new"))
        os.kill(pid, signal.SIGCONT)
        poll_until(reporter, lambda: "new-0" in read_event_ids(path))
        assert len(read_event_ids(path)) < 1100
        assert get_fault_count(reporter, port, "report-dropped") == 20_001 - len(
            read_event_ids(path)
        )


def test_replay_blocks_on_a_full_backlog_instead_of_dropping(tmp_path, capfd):
    path = tmp_path / "events.jsonl"
    settings = ReportSettings(events=str(path), metrics=str(find_free_port()))
    with open_reporter(settings, live=False) as reporter:
        for index in range(2500):
            reporter.report_event(make_event("long", index, "update"))
    assert read_event_ids(path) == [f"long-{index}" for index in range(2500)]
    assert capfd.readouterr().err.count("attack update") == 2500


def test_blocked_standard_error_does_not_delay_events(tmp_path, poll_until):
    path = tmp_path / "events.jsonl"
    read_end, write_end = os.pipe()
    saved_stderr = os.dup(2)
    os.dup2(write_end, 2)
    try:
        with open_reporter(ReportSettings(events=str(path)), live=True) as reporter:
            for _ in range(200):
                reporter.log_message("info", "x" * 1000)
            reporter.report_event(make_event())
            poll_until(reporter, lambda: read_event_ids(path))
        assert reporter._process.restart_count == 0
    finally:
        os.dup2(saved_stderr, 2)
        for fd in (saved_stderr, read_end, write_end):
            os.close(fd)


def test_full_disk_is_logged_once_and_leaves_no_partial_line(
    tmp_path, capfd, poll_until, get_reporter_pid
):
    path, port = tmp_path / "events.jsonl", find_free_port()
    path.write_text(json.dumps({"id": "earlier", "padding": "x" * 100_000}) + "\n")
    with open_reporter(ReportSettings(events=str(path), metrics=str(port)), live=True) as reporter:
        _, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.prlimit(
            get_reporter_pid(), resource.RLIMIT_FSIZE, (path.stat().st_size + 50, hard_limit)
        )
        for name in "abc":
            reporter.report_event(make_event(name))
        poll_until(reporter, lambda: get_fault_count(reporter, port, "events-write") == 3)
        resource.prlimit(get_reporter_pid(), resource.RLIMIT_FSIZE, (hard_limit, hard_limit))
        reporter.report_event(make_event("d"))
    assert read_event_ids(path) == ["earlier", "d-0"]
    stderr = capfd.readouterr().err
    assert stderr.count("events are missing") == stderr.count("is writable again") == 1


def test_externally_rotated_file_is_reopened_and_invalid_settings_are_refused(
    tmp_path, poll_until, get_reporter_pid
):
    path = tmp_path / "events.jsonl"
    settings = ReportSettings(events=str(path))
    with open_reporter(settings, live=True) as reporter:
        pid = get_reporter_pid()
        reporter.reconfigure(settings)
        with pytest.raises(UserError, match="--metrics"):
            reporter.reconfigure(ReportSettings(metrics="many"))
        reporter.report_event(make_event("old"))
        poll_until(reporter, lambda: read_event_ids(path))
        assert get_reporter_pid() == pid
        path.rename(tmp_path / "events.1")
        reporter.reconfigure(settings)
        reporter.poll()
        reporter.report_event(make_event("new"))
    assert read_event_ids(path)[-1] == "new-0"
    assert read_event_ids(tmp_path / "events.1") == ["old-0"]


def test_replay_fails_if_the_reporter_cannot_start(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/bin/false")
    monkeypatch.setattr(process, "MIN_RESTART_INTERVAL_SECONDS", 0.0)
    reporter = open_reporter(ReportSettings(metrics=str(find_free_port())), live=False)
    reporter.report_event(make_event())
    with pytest.raises(UserError, match="reporter process failed"):
        reporter.close()


def test_metrics_port_in_use_is_refused():
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        pytest.raises(UserError, match="in use"),
    ):
        open_reporter(ReportSettings(metrics=str(listener.getsockname()[1])), live=True)


def test_forwarder_imports_no_reporter_library():
    code = (
        "import sys, gatewayd.telemetry.reporter.remote, gatewayd.telemetry.event_builder\n"
        "print(*{'structlog', 'prometheus_client', 'aiomqtt', 'numpy'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-P", "-c", code]).strip() == b""
