import signal
import time

import pytest
from support.cli import run_gatewayd
from support.live import wait_until
from support.logs import format_candump_plain, format_log, read_log
from support.replay import find_log_record, read_verdict_rows, start_piped_replay

from gatewayd.frames.frame import SECOND, UNTIMED_FLAG, make_frame
from gatewayd.logs import timestamps
from gatewayd.logs.diagnostics import ReadDiagnostics


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGTERM])
def test_an_incident_starts_and_ends_while_the_pipe_is_open(
    attacked_drive, write_log, model_dir, tmp_path, stop_signal
):
    split_index = min(attacked_drive.truth) + 300
    stderr, out = tmp_path / "stderr", tmp_path / "verdicts.csv"
    with start_piped_replay("--model", model_dir, "--verdicts", out, stderr=stderr) as process:
        process.stdin.write(write_log(attacked_drive.frames[:split_index]).read_bytes())
        wait_until(lambda: "attack end" in stderr.read_text())
        assert len(read_verdict_rows(out)) == split_index
        process.send_signal(stop_signal)
        assert process.wait() == 0
    assert find_log_record(stderr.read_text(), "summary")["frames"] == split_index


def test_stalled_pipe_yields_the_same_verdicts_as_the_file(
    attacked_drive, write_log, model_dir, tmp_path
):
    log, stderr = write_log(attacked_drive.frames), tmp_path / "stderr"
    run_gatewayd("--replay", log, "--model", model_dir, "--verdicts", tmp_path / "file.csv")
    content = log.read_bytes()
    split_index = (
        len(write_log(attacked_drive.frames[: min(attacked_drive.truth) + 300]).read_bytes()) + 9
    )
    with start_piped_replay(
        "--model", model_dir, "--verdicts", tmp_path / "pipe.csv", stderr=stderr
    ) as process:
        process.stdin.write(content[:split_index])
        wait_until(lambda: "attack end" in stderr.read_text())
        process.stdin.write(content[split_index:])
        process.stdin.close()
        assert process.wait() == 0
    assert read_verdict_rows(tmp_path / "pipe.csv") == read_verdict_rows(tmp_path / "file.csv")


def test_piped_file_without_timestamps_is_not_detected_as_a_flood(drive, model_dir):
    stderr = run_gatewayd(
        "--replay", "--model", model_dir, input=format_log(format_candump_plain, drive(6))
    ).stderr
    assert find_log_record(stderr, "summary")["passed"] == len(drive(6))
    assert "timing evidence was off" in stderr


def test_lines_without_timestamps_get_their_arrival_time(tmp_path):
    out, start_time = tmp_path / "out.log", time.time_ns()
    with start_piped_replay("--out", out, stderr=tmp_path / "stderr") as process:
        process.stdin.write(b"  can0  123   [1]  11\n")
        wait_until(lambda: out.exists() and out.stat().st_size)
    assert start_time < read_log(out).frames[0].timestamp_ns < time.time_ns()


@pytest.mark.parametrize(
    ("gap_seconds", "batch_size", "is_timed"),
    [
        (0.0005, 1, True),
        (0.0001, 2, True),
        (0.05, 100, True),
        (0.001, 100, False),
        (1e-5, 1, False),
        (0.5, 1500, False),
    ],
)
def test_arrival_times_are_used_only_at_a_feasible_bus_rate(gap_seconds, batch_size, is_timed):
    now = [0]
    timestamper = timestamps.ArrivalTimestamper(ReadDiagnostics("pipe"), lambda: now[0])
    now[0] = SECOND
    timestamper.assign_timestamps([])
    times = []
    for _ in range(50):
        now[0] += int(gap_seconds * SECOND)
        frames = [make_frame(0, 0x123, b"") for _ in range(batch_size)]
        timestamper.assign_timestamps(frames)
        times += [frame.timestamp_ns for frame in frames]
    assert bool(frames[-1].flags & UNTIMED_FLAG) != is_timed
    assert times == sorted(times)
    assert times[-1] - times[0] == pytest.approx(50 * gap_seconds * SECOND, rel=0.05)
