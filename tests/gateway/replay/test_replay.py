import gzip
import os
import shutil
import socket
import subprocess
import time

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.logs import format_hcrl, get_common_fields, read_log
from support.replay import find_log_record, read_verdict_rows

from gatewayd.frames.frame import ERROR_FLAG, MILLISECOND, make_frame
from gatewayd.gateway.bus.kernel_frame import pack_frame


@pytest.fixture
def run_replay(model_dir, tmp_path):
    def run(log, *arguments, **options):
        outputs = ["--out", tmp_path / "out.log", "--verdicts", tmp_path / "verdicts.csv"]
        result = run_gatewayd(
            "--replay", log, "--model", model_dir, *outputs, *arguments, **options
        )
        return result.stderr, read_verdict_rows(tmp_path / "verdicts.csv"), tmp_path / "out.log"

    return run


def test_clean_log_is_forwarded_byte_for_byte(run_replay, drive, write_log):
    log = write_log(drive(3))
    stderr, verdicts, out = run_replay(log)
    assert out.read_bytes() == log.read_bytes()
    assert [row["frame"] for row in verdicts] == [str(index) for index in range(len(drive(3)))]
    assert find_log_record(stderr, "summary")["passed"] == len(verdicts)
    assert "precision" not in stderr


def test_replay_imports_no_slow_module(run_replay, drive, write_log):
    stderr, _, _ = run_replay(
        write_log(drive(1)), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "msgspec" in imported
    assert not imported & {"can", "numpy", "onnxruntime"}


def test_outputs_and_summary_are_consistent(run_replay, attacked_drive, write_log, tmp_path):
    log = write_log(attacked_drive.frames, "drive.log.gz")
    stderr, verdicts, out = run_replay(log, "--events", tmp_path / "events.jsonl")
    forwarded = [
        frame.with_data(bytes.fromhex(row["data"])) if row["action"] == "repair" else frame
        for frame, row in zip(read_log(log).frames, verdicts, strict=True)
        if row["action"] != "drop"
    ]
    assert get_common_fields(read_log(out).frames) == get_common_fields(forwarded)
    summary, actions = find_log_record(stderr, "summary"), [row["action"] for row in verdicts]
    assert summary["dropped"] == actions.count("drop") > 0
    assert summary["repaired"] == actions.count("repair") > 0
    assert summary["incidents"] == (tmp_path / "events.jsonl").read_text().count('"start"') > 0
    assert all(row["reason"] for row in verdicts if row["verdict"] != "ok")
    assert all(float(row["score"]) >= 0 for row in verdicts)


def test_shadow_mode_forwards_everything_and_reports_protect_actions(
    run_replay, attacked_drive, write_log
):
    log = write_log(attacked_drive.frames)
    stderr, verdicts, out = run_replay(log, "--mode", "shadow")
    assert out.read_bytes() == log.read_bytes()
    assert (
        find_log_record(stderr, "summary")["would_drop"]
        == sum(row["action"] == "drop" for row in verdicts)
        > 0
    )


def test_labels_are_scored_and_change_no_verdict(run_replay, attacked_drive, tmp_path):
    outcomes = []
    for flags in "TR", "RT":  # inverted labels, then correct ones
        lines = (
            format_hcrl(frame, flags[index in attacked_drive.truth])
            for index, frame in enumerate(attacked_drive.frames)
        )
        (tmp_path / "drive.csv").write_text("\n".join(lines))
        stderr, verdicts, _ = run_replay(tmp_path / "drive.csv")
        outcomes.append([(row["verdict"], row["action"], row["data"]) for row in verdicts])
    assert outcomes[0] == outcomes[1]
    assert {index for index, row in enumerate(verdicts) if row["label"] == "attack"} == set(
        attacked_drive.truth
    )
    flagged = {index for index, row in enumerate(verdicts) if row["verdict"] == "attack"}
    true_positives, attack_count = (
        len(flagged & set(attacked_drive.truth)),
        len(attacked_drive.truth),
    )
    score, matrix = find_log_record(stderr, "score"), find_log_record(stderr, "confusion")
    assert (score["precision"], score["recall"], score["f1"]) == pytest.approx(
        (
            true_positives / len(flagged),
            true_positives / attack_count,
            2 * true_positives / (len(flagged) + attack_count),
        ),
        abs=1e-6,
    )
    assert (matrix["true_positives"], matrix["false_negatives"]) == (
        true_positives,
        attack_count - true_positives,
    )
    assert matrix["true_negatives"] + matrix["false_positives"] == len(verdicts) - attack_count


def test_bad_lines_are_reported_and_error_frames_are_counted_but_not_sent(run_replay, tmp_path):
    log = tmp_path / "cut.log"
    log.write_text("(1.0) can0 123#11\n(1.1) can0 123#1\n(1.2) can0 20000040#0000000000000000\n")
    stderr, verdicts, out = run_replay(log)
    assert (len(verdicts), read_log(out).bodies) == (2, ["123#11"])
    assert (
        find_log_record(stderr, "summary")["skipped"],
        find_log_record(stderr, "summary")["error_frames"],
    ) == (1, 1)
    assert "cut.log: skipped line 2" in stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "No such file"), ("", "is empty"), ("Dear diary\n", "unknown format")],
)
def test_unreadable_log_fails_in_one_line_and_keeps_the_previous_output(tmp_path, content, cause):
    log, out = tmp_path / "drive.log", tmp_path / "out.log"
    out.write_text("previous")
    if content is not None:
        log.write_text(content)
    result = run_gatewayd("--replay", log, "--out", out, check=False)
    assert (result.returncode, result.stderr.count("\n"), out.read_text()) == (1, 1, "previous")
    assert cause in result.stderr
    assert "drive.log" in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        "--replay drive.log --out ./drive.log",
        "--replay drive.log --verdicts symbolic",
        "--replay drive.log --events hard",
        "--replay --out drive.log < drive.log",
        "--replay drive.log --out - >> drive.log",
        "--replay drive.log --out new --verdicts ./new",
        "--replay drive.log --model car --out car/$(ls car | head -n 1)",
        "--replay drive.log --config gatewayd.toml --out gatewayd.toml",
    ],
)
def test_no_output_overwrites_an_input(tmp_path, model_dir, arguments):
    (tmp_path / "drive.log").write_text("(1.0) can0 123#11\n")
    (tmp_path / "gatewayd.toml").write_text('mode = "shadow"\n')
    (tmp_path / "symbolic").symlink_to("drive.log")
    (tmp_path / "hard").hardlink_to(tmp_path / "drive.log")
    shutil.copytree(model_dir, tmp_path / "car")

    def read_all_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = read_all_files()
    result = subprocess.run(
        ["sh", "-c", f'"$@" {arguments}', "sh", *GATEWAYD_COMMAND],
        cwd=tmp_path,
        capture_output=True,
    )
    assert (result.returncode, read_all_files()) == (1, before)
    assert b"write the output to another file" in result.stderr


def test_out_can_be_compressed(model_dir, drive, write_log, tmp_path):
    log = write_log(drive(1))
    run_gatewayd("--replay", log, "--model", model_dir, "--out", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()) == log.read_bytes()


def test_closed_output_pipe_prints_no_error(model_dir, drive, write_log):
    arguments = [
        *GATEWAYD_COMMAND,
        "--replay",
        write_log(drive(6)),
        "--model",
        model_dir,
        "--out",
        "-",
    ]
    result = subprocess.run(["sh", "-c", '"$@" | head -n 1', "sh", *arguments], capture_output=True)
    assert result.stdout.startswith(b"(")
    assert b"rror" not in result.stderr
    assert b"pipe" not in result.stderr


def test_bus_playback_respects_the_speed_option(model_dir, write_log):
    frames = [make_frame(index * 50 * MILLISECOND, 0x6A0, bytes([index])) for index in range(21)]
    log = write_log([*frames, make_frame(frames[-1].timestamp_ns, ERROR_FLAG | 0x40, bytes(8))])
    test_socket, gateway_socket = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with test_socket, gateway_socket:
        arguments = [
            "--replay",
            log,
            "--model",
            model_dir,
            "--bus",
            f"fd:{gateway_socket.fileno()}",
        ]
        start_time = time.monotonic()
        with subprocess.Popen(
            [*GATEWAYD_COMMAND, *arguments, "--speed", "0.5"], pass_fds=[gateway_socket.fileno()]
        ) as process:
            gateway_socket.close()
            received = list(iter(lambda: test_socket.recv(72), b""))
    assert (received, process.returncode) == ([pack_frame(frame) for frame in frames], 0)
    assert time.monotonic() - start_time >= 2
