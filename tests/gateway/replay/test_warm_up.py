import sys

import pytest
from support.cli import run_gatewayd
from support.live import wait_until
from support.logs import format_candump_log, format_hcrl, format_log
from support.replay import find_log_record, read_verdict_rows, start_piped_replay

from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame
from gatewayd.gateway.warm_up import WarmUp


def generate_frames(seconds, flood_start_seconds=()):
    """Four IDs at 10 Hz, which train quickly. Each flood lasts 0.25 s."""
    frames = [
        make_frame(index * 25 * MILLISECOND, 0x100 + index % 4, bytes([index // 4 % 16, 7]))
        for index in range(seconds * 40)
    ]
    for start in flood_start_seconds:
        frames += [
            make_frame(start * SECOND + index * 250_000, 0, bytes(8)) for index in range(1000)
        ]
    return sorted(frames, key=lambda frame: frame.timestamp_ns)


def get_warm_up_indices(verdicts):
    return [
        index for index, row in enumerate(read_verdict_rows(verdicts)) if row["reason"] == "warm-up"
    ]


@pytest.mark.parametrize(("seconds", "warm_up"), [(90, 20), (45, 15)])
def test_file_is_evaluated_after_its_warm_up(write_log, tmp_path, seconds, warm_up):
    log, verdicts = write_log(generate_frames(seconds, [30])), tmp_path / "verdicts.csv"
    stderr = run_gatewayd("--replay", log, "--verdicts", verdicts).stderr
    assert get_warm_up_indices(verdicts) == list(
        range(find_log_record(stderr, "summary")["unjudged"])
    )
    assert len(get_warm_up_indices(verdicts)) == pytest.approx(warm_up * 40, abs=2)
    assert find_log_record(stderr, "summary")["dropped"] > 900
    assert f"the first {warm_up} s are forwarded unevaluated" in stderr


def test_piped_recording_waits_for_the_model():
    stderr = run_gatewayd(
        "--replay", input=format_log(format_candump_log, generate_frames(40, [21]))
    ).stderr
    assert find_log_record(stderr, "summary")["dropped"] > 900


# Runs gatewayd with training blocked until the file "go" exists.
DELAYED_TRAINING_SCRIPT = """
import os, time
from gatewayd.cli.main import main
from gatewayd.gateway.warm_up import WarmUp

def learn_later(*arguments, learn=WarmUp._run_learner, parent=os.getpid()):
    while not os.path.exists("go") and os.getppid() == parent:
        time.sleep(0.01)
    learn(*arguments)

WarmUp._run_learner = learn_later
main()
"""


def test_live_pipe_is_forwarded_during_training(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frames, stderr, verdicts = generate_frames(21), tmp_path / "stderr", tmp_path / "verdicts.csv"
    program = [sys.executable, "-P", "-c", DELAYED_TRAINING_SCRIPT]
    with start_piped_replay("--verdicts", verdicts, stderr=stderr, program=program) as process:
        process.stdin.write(format_log(format_candump_log, frames).encode())
        wait_until(lambda: verdicts.exists() and len(get_warm_up_indices(verdicts)) == len(frames))
        assert "warmed up" not in stderr.read_text()
        (tmp_path / "go").touch()
        wait_until(lambda: "warmed up" in stderr.read_text())


def test_warm_up_dominated_by_a_flood_is_rejected(write_log):
    result = run_gatewayd("--replay", write_log(generate_frames(15, range(6))), check=False)
    assert result.returncode == 1
    assert "--model" in result.stderr.splitlines()[-1]


def test_labelled_attacks_are_neither_learned_nor_scored_in_the_warm_up(tmp_path):
    lines = (
        format_hcrl(frame, "R" if frame.can_id else "T") for frame in generate_frames(60, [5, 30])
    )
    (tmp_path / "drive.csv").write_text("\n".join(lines))
    matrix = find_log_record(run_gatewayd("--replay", tmp_path / "drive.csv").stderr, "confusion")
    assert matrix["true_positives"] + matrix["false_negatives"] == 1000
    assert matrix["true_positives"] > 900


@pytest.mark.parametrize("is_piped", [False, True])
def test_input_too_short_to_learn_is_forwarded_unevaluated(write_log, is_piped):
    log = write_log(generate_frames(1))
    result = run_gatewayd("--replay", "-" if is_piped else log, "--out", "-", input=log.read_text())
    assert result.stdout == log.read_text()
    assert "is forwarded unevaluated" in result.stderr


@pytest.mark.parametrize("seconds", [0.5, 3])
def test_whole_second_timestamps_do_not_stop_the_replay(drive, tmp_path, seconds):
    frames = [
        frame.with_timestamp(frame.timestamp_ns // SECOND * SECOND) for frame in drive(seconds)
    ]
    (tmp_path / "drive.csv").write_text(format_log(format_hcrl, frames))
    stderr = run_gatewayd("--replay", tmp_path / "drive.csv").stderr
    assert (
        find_log_record(stderr, "summary")["frames"],
        find_log_record(stderr, "summary")["dropped"],
    ) == (
        len(frames),
        0,
    )
    assert "timing evidence is off" in stderr


def test_a_log_of_error_frames_alone_runs_to_its_end():
    stderr = run_gatewayd("--replay", input="(1.0) can0 20000040#0000000000000000\n").stderr
    assert find_log_record(stderr, "summary")["error_frames"] == 1


def test_timestamp_jumps_do_not_count_towards_the_warm_up():
    start = generate_frames(6)
    collector = WarmUp(["can0"])
    assert not collector.add_frames(
        start + [frame.with_timestamp(frame.timestamp_ns + 999 * SECOND) for frame in start] + start
    )
    assert collector.add_frames(start)
