import signal
import subprocess

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.live import wait_until
from support.replay import limit_file_size, read_verdict_rows, start_piped_replay

OUTPUT_OPTIONS = ["--out", "--verdicts", "--events"]


@pytest.fixture
def log_path(attacked_drive, write_log):
    return write_log(attacked_drive.frames)


@pytest.mark.parametrize("option", OUTPUT_OPTIONS)
def test_full_device_fails_and_keeps_every_other_output(log_path, model_dir, tmp_path, option):
    paths = {name: tmp_path / name.strip("-") for name in OUTPUT_OPTIONS if name != option}
    for path in paths.values():
        path.write_text("previous")
    outputs = [f"{name}={path}" for name, path in (paths | {option: "/dev/full"}).items()]
    result = run_gatewayd("--replay", log_path, "--model", model_dir, *outputs, check=False)
    assert result.returncode == 1
    assert "/dev/full: No space left" in result.stderr
    assert {path.read_text() for path in paths.values()} == {"previous"}


@pytest.mark.parametrize("is_piped", [False, True])
@pytest.mark.parametrize(("option", "name"), [("--out", "out.gz"), ("--verdicts", "out.csv")])
def test_file_size_limit_fails_and_keeps_the_previous_file(
    log_path, model_dir, tmp_path, option, name, is_piped
):
    path = tmp_path / name
    path.write_text("previous")
    arguments = ["--replay", "-" if is_piped else log_path, "--model", model_dir, option, path]
    result = run_gatewayd(
        *arguments, input=log_path.read_text(), preexec_fn=limit_file_size, check=False
    )
    assert (result.returncode, path.read_text()) == (1, "previous")
    assert f"{path}: File too large" in result.stderr
    assert len(list(tmp_path.glob("*.partial"))) == is_piped


@pytest.mark.parametrize("option", ["--out", "--verdicts", "--events"])
def test_unreadable_pipe_keeps_the_previous_file(model_dir, tmp_path, option):
    path = tmp_path / "output"
    path.write_text("previous")
    arguments = "--replay", "--model", model_dir, option, path
    result = run_gatewayd(*arguments, input="not a log\n", check=False)
    assert (result.returncode, path.read_text()) == (1, "previous")


def test_standard_output_named_by_its_path_is_appended_to(log_path, model_dir, tmp_path):
    path = tmp_path / "stdout"
    path.write_text("previous\n")
    arguments = ["--replay", log_path, "--model", model_dir, "--verdicts", "/dev/stdout"]
    with path.open("a") as stdout:
        subprocess.run([*GATEWAYD_COMMAND, *arguments], stdout=stdout, check=True)
    assert path.read_text().startswith("previous\nframe,")


def test_interrupt_during_a_batch_loses_no_frame_of_a_pipe(
    attacked_drive, log_path, model_dir, tmp_path
):
    verdicts = tmp_path / "verdicts.csv"
    arguments = "--model", model_dir, "--verdicts", verdicts
    with start_piped_replay(*arguments, stderr=tmp_path / "stderr") as process:
        process.stdin.write(log_path.read_bytes())  # returns with the pipe's buffer still unread
        process.send_signal(signal.SIGINT)
        assert process.wait() == 0
    assert len(read_verdict_rows(verdicts)) == len(attacked_drive.frames)


def test_interrupt_before_the_first_frame_keeps_the_previous_file(model_dir, tmp_path):
    path = tmp_path / "out.log"
    path.write_text("previous")
    arguments = "--model", model_dir, "--out", path
    with start_piped_replay(*arguments, stderr=tmp_path / "stderr") as process:
        wait_until(lambda: any(tmp_path.glob("*.previous")) and path.exists())
        process.send_signal(signal.SIGINT)
        assert process.wait() != 0
    assert path.read_text() == "previous"
