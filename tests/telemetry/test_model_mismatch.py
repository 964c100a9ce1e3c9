"""A model of another vehicle is reported as an incident, a metric and a status field."""

import subprocess

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.mosquitto import find_free_port, is_listening, wait_until
from support.reports import FakeCloud, scrape_metrics, sum_metric

from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame
from gatewayd.telemetry.events import decode_event


def make_foreign_frames(start_seconds, stop_seconds):
    timestamps = range(start_seconds * SECOND, stop_seconds * SECOND, 20 * MILLISECOND)
    return [
        make_frame(timestamp + index * MILLISECOND, 0x551 + index, bytes(8))
        for timestamp in timestamps
        for index in range(5)
    ]


@pytest.fixture
def replay_mismatch_events(write_log, model_dir):
    def replay(frames):
        result = run_gatewayd("--replay", write_log(frames), "--model", model_dir, "--events", "-")
        events = map(decode_event, result.stdout.splitlines())
        return [event for event in events if event.finding == "model-mismatch"]

    return replay


def test_matching_traffic_raises_no_mismatch(replay_mismatch_events, drive):
    assert not replay_mismatch_events(drive(6))


def test_mismatch_is_one_incident_that_ends_when_the_traffic_matches(replay_mismatch_events, drive):
    matching = [frame for frame in drive(20) if frame.timestamp_ns > 8 * SECOND]
    start, *_, end = events = replay_mismatch_events(make_foreign_frames(0, 8) + matching)
    assert len({event.incident for event in events}) == 1
    assert (start.phase, end.phase, start.side) == ("start", "end", "can0")
    assert "does not match the model" in start.summary
    assert 3 <= start.began < 4
    assert 8 <= end.began + end.duration < 10


def test_mismatch_reaches_the_metrics_the_status_and_the_cloud(
    broker, write_log, model_dir, tmp_path
):
    port = find_free_port()
    command = [*GATEWAYD_COMMAND, "--replay", "--model", model_dir, "--metrics", str(port)]
    command += ["--mqtt", broker.url, "--vehicle", "van", "--state", tmp_path]
    with FakeCloud(broker) as cloud:
        with subprocess.Popen(command, stdin=subprocess.PIPE) as replay:
            replay.stdin.write(write_log(make_foreign_frames(0, 6)).read_bytes())
            replay.stdin.flush()
            wait_until(lambda: is_listening(port))
            wait_until(lambda: sum_metric(scrape_metrics(port), "gatewayd_model_mismatch") == 1)
            wait_until(lambda: any(status.get("model_mismatch") for status in cloud.statuses))
        wait_until(lambda: not cloud.statuses[-1]["online"])
    assert cloud.statuses[-1]["model_mismatch"]
    assert "model-mismatch" in {event["finding"] for event in cloud.events}
