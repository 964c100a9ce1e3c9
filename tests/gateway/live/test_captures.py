"""Capture buffering and rotation."""

import time
from types import SimpleNamespace

import pytest
from support.live import GatewayProcess, pack_classic

from gatewayd.frames.frame import SECOND, make_frame
from gatewayd.gateway.live.captures import CAPTURE_NAME, Capture, CaptureBuffer
from gatewayd.gateway.pipeline_adapter import MIN_UNCOVERED_FRAMES


def run_buffer(phases, uncovered_from=None):
    """Feeds one frame a second, whose ID is that second. Returns each capture's ID and span."""
    buffer, results = CaptureBuffer(["can0"]), []
    for second in range(200):
        now = second * SECOND
        if second in phases:
            buffer.record_event(SimpleNamespace(phase=phases[second], incident="incident"), now)
        if uncovered_from is not None and second >= uncovered_from:
            buffer.record_uncovered_ids([0x123], now)
        buffer.add_frames([make_frame(now, second, b"")], now, epoch_ns=SECOND)
        if capture := buffer.take_capture(now):
            first, last = (int(capture.chunks[index][-5:-2], 16) for index in (0, -1))
            assert capture.chunks[0] == b"(%010d.000000) can0 %03X#\n" % (first + 1, first)
            assert len(capture.chunks) == last - first + 1
            results.append((capture.incident_id, first, last))
    return results


@pytest.mark.parametrize(("end_second", "expected_last"), [(11, 12), (40, 40), (150, 70)])
def test_capture_spans_the_whole_incident_up_to_the_limit(end_second, expected_last):
    assert run_buffer({10: "start", end_second: "end"}) == [("incident", 5, expected_last)]


def test_uncovered_id_is_captured_once():
    assert run_buffer({}, uncovered_from=10) == [("", 5, 40)]


def test_uncovered_capture_contains_no_incident():
    expected = [("incident", 15, 25), ("", 25, 60)]
    assert run_buffer({20: "start", 25: "end"}, uncovered_from=10) == expected


def test_uncovered_captures_share_the_quota_and_take_at_most_a_quarter(tmp_path):
    for digit in "abcd":
        Capture(digit * 21, [b"x" * 100]).save(tmp_path, 400)
    for _ in range(3):
        Capture("", [b"x" * 50]).save(tmp_path, 400)
    assert [len(list((tmp_path / name).iterdir())) for name in ("captures", "uncovered")] == [3, 2]


@pytest.mark.parametrize(
    ("quota_bytes", "expected_sizes"), [(250, {"b": 100, "c": 100}), (60, {"c": 50}), (9, {})]
)
def test_captures_stay_within_their_quota(tmp_path, quota_bytes, expected_sizes):
    for name in "abc":
        Capture(name * 21, [b"x" * 50] * 2).save(tmp_path, quota_bytes)
    assert {
        path.stem[-1]: path.stat().st_size for path in tmp_path.glob("captures/*")
    } == expected_sizes


def test_rotation_keeps_user_files_and_captures_are_private(tmp_path):
    names = ["drive.log", "partial", "20260101T000000Z-cafe.log", "20260101T000000Z-notes.log"]
    directory = tmp_path / "captures"
    directory.mkdir()
    user_files = {directory / name for name in names}
    for path in user_files:
        path.write_bytes(b"x" * 1000)
    for digit in "abc":
        Capture(digit * 21, [b"x" * 100]).save(tmp_path, 100)
    assert all(path.stat().st_size == 1000 for path in user_files)
    [capture] = set(directory.iterdir()) - user_files
    assert (capture.stem[-1], capture.stat().st_mode & 0o777) == ("c", 0o600)


def test_state_directory_receives_events_and_rotatable_captures(buses, tmp_path):
    state = tmp_path / "state"
    with GatewayProcess(buses, "--state", state).wait_until_ready() as gateway:
        buses[0].send(pack_classic(0x7E0, b"\x02\x11\x01"))
        gateway.stop()
    assert '"finding":"diagnostic"' in (state / "events.jsonl").read_text()
    [capture] = (state / "captures").iterdir()
    assert CAPTURE_NAME.fullmatch(capture.name)


def test_traffic_outside_the_model_is_kept_for_learning(buses, model_dir, tmp_path):
    options = "--state", tmp_path, "--model", model_dir
    with GatewayProcess(buses, *options).wait_until_ready() as gateway:
        for _ in range(2 * MIN_UNCOVERED_FRAMES):
            buses[0].send(pack_classic(0x5A5, bytes(8)))
            time.sleep(0.03)  # a 33 Hz message, not a flood
        gateway.stop()
    [capture] = (tmp_path / "uncovered").iterdir()
    assert capture.read_text().count(" 5A5#") >= MIN_UNCOVERED_FRAMES


def test_unusable_state_directory_does_not_prevent_forwarding(buses, tmp_path):
    (tmp_path / "file").touch()
    with GatewayProcess(buses, "--state", tmp_path / "file/state").wait_until_ready() as gateway:
        assert gateway.find_log_lines("events are not saved")
