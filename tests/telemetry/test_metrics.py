"""The metrics, the alerts and the dashboard, against promtool and a real Prometheus."""

import json
import re
import socket
import subprocess
import threading
import urllib.parse
import urllib.request
from contextlib import suppress
from pathlib import Path

import pytest
from support.cli import GATEWAYD_COMMAND
from support.mosquitto import find_free_port, is_listening, wait_until
from support.reports import make_counters, make_event, scrape_metrics, sum_metric

from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.telemetry.reporter.factory import open_reporter
from gatewayd.telemetry.settings import ReportSettings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
DASHBOARD = DEPLOY / "grafana" / "gatewayd.json"


def run_promtool(*arguments, **options):
    result = subprocess.run(["promtool", *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def port(tmp_path_factory):
    """The metrics port of a reporter whose counters keep increasing."""
    port, stop_event = find_free_port(), threading.Event()
    settings = ReportSettings(
        metrics=str(port),
        mqtt=f"mqtt://127.0.0.1:{find_free_port()}",
        vehicle="van",
        state=str(tmp_path_factory.mktemp("state")),
    )

    def report_counters_until_stopped(frames=100):
        while not stop_event.wait(0.05):
            frames += 100
            counters = make_counters(frames)
            counters.channels[0].model_mismatch = True
            reporter.report_counters(counters)
            reporter.poll()

    with open_reporter(settings, live=True) as reporter:
        reporter.report_event(make_event())
        (forwarder := threading.Thread(target=report_counters_until_stopped)).start()
        yield port
        stop_event.set()
        forwarder.join()


def test_promtool_accepts_the_configuration_and_rule_tests():
    run_promtool("check", "config", DEPLOY / "prometheus" / "prometheus.yml")
    run_promtool("test", "rules", DEPLOY / "prometheus" / "alerts.test.yml")


def test_page_is_valid_documented_and_on_loopback(port):
    page = scrape_metrics(port)
    run_promtool("check", "metrics", input=page)
    assert sum_metric(page, "gatewayd_open_incidents", severity="attack") == 1
    latency = "gatewayd_forward_latency_seconds"
    assert sum_metric(page, f"{latency}_bucket", le="2e-05") + 1 == sum_metric(
        page, f"{latency}_count"
    )
    assert f'{latency}_bucket{{le="5e-06"' in page

    metric_names = set(re.findall(r"^# TYPE (\w+)", page, re.MULTILINE))
    assert (
        set(re.findall(r"`(gatewayd_\w+)`", (ROOT / "docs/metrics.md").read_text())) == metric_names
    )
    for name in re.findall(r"gatewayd_\w+", (DEPLOY / "prometheus" / "alerts.yml").read_text()):
        assert name.removesuffix("_bucket") in metric_names
    with socket.socket() as probe:
        assert probe.connect_ex(("127.0.0.2", port)) != 0


def test_every_dashboard_query_returns_data_from_prometheus(port, tmp_path):
    job = (DEPLOY / "prometheus" / "prometheus.yml").read_text()
    job = job.replace("9108", str(port)).replace("15s", "1s")
    (tmp_path / "job.yml").write_text(job.replace("alerts.yml", f"{DEPLOY}/prometheus/alerts.yml"))
    address = f"127.0.0.1:{find_free_port()}"

    def run_query(query):
        for name, value in {"$gateway": ".*", "$__rate_interval": "1m", "$__range": "1m"}.items():
            query = query.replace(name, value)
        url = f"http://{address}/api/v1/query?query={urllib.parse.quote(query)}"
        with suppress(OSError), urllib.request.urlopen(url) as reply:
            return [
                series
                for series in json.load(reply)["data"]["result"]
                if series["value"][1] != "NaN"
            ]

    arguments = [
        "--config.file=job.yml",
        f"--web.listen-address={address}",
        "--storage.tsdb.path=.",
    ]
    with subprocess.Popen(["prometheus", *arguments], cwd=tmp_path) as prometheus:
        try:
            for panel in json.loads(DASHBOARD.read_text())["panels"]:
                for target in panel["targets"]:
                    results = wait_until(lambda: run_query(target["expr"]))  # noqa: B023
                    labels = re.findall(r"{{(\w+)}}", target["legendFormat"])
                    assert set(labels) <= set(results[0]["metric"])
        finally:
            prometheus.kill()


def test_replay_serves_metrics_while_its_pipe_is_open(drive, model_dir, write_log):
    frames = apply_attacks(drive(5), [Attack("flood", 2, 0.5)]).frames
    port = find_free_port()
    arguments = [*GATEWAYD_COMMAND, "--replay", "--model", model_dir, "--metrics", str(port)]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE) as replay:
        replay.stdin.write(write_log(frames).read_bytes())
        replay.stdin.flush()
        wait_until(lambda: is_listening(port))
        wait_until(lambda: sum_metric(scrape_metrics(port), "gatewayd_frames_total") == len(frames))
        page = scrape_metrics(port)
    assert replay.returncode == 0
    assert sum_metric(page, "gatewayd_frames_total", action="drop", reason="flood") > 500
    assert sum_metric(page, "gatewayd_incidents_total", severity="attack") == 1


def test_name_parameter_selects_one_metric(port):
    url = f"http://127.0.0.1:{port}/metrics?name[]=gatewayd_info"
    with urllib.request.urlopen(url, timeout=60) as response:
        assert re.findall(rb"^\w+", response.read(), re.MULTILINE) == [b"gatewayd_info"]
