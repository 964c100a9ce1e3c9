"""The offline commands fail on a full disk, and replace only files that they may replace."""

import os
import resource
import subprocess
from pathlib import Path

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.flows import generate_flow_rows, write_flows

from gatewayd.evaluation.truth_file import write_truth

USER_CONTENT = "<title>my notes on gatewayd</title>\n"
COMPARE = "methods compare flows.csv --method pd-ml"


@pytest.fixture
def directory(tmp_path, drive, write_log, model_dir):
    write_log(drive(7)[::4], "drive.log")
    write_flows(tmp_path / "flows.csv", generate_flow_rows(100))
    (tmp_path / "model").symlink_to(model_dir)
    return tmp_path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def run_with_size_limit(command, directory, max_bytes, stdout=subprocess.PIPE):
    return subprocess.run(
        [*GATEWAYD_COMMAND, *command.split()],
        cwd=directory,
        stdout=stdout,
        stderr=subprocess.PIPE,
        text=True,
        # The limit would also truncate the interpreter's bytecode cache.
        env=os.environ | {"PYTHONUNBUFFERED": "", "PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, max_bytes)),
    )


@pytest.mark.parametrize(
    ("command", "output_name"),
    [
        ("report drive.log --model model -o", "out.html"),
        ("inject drive.log --attack plateau -o", "out.log.gz"),
        ("simulate --seconds 1 -o", "out.log"),
        (f"{COMPARE} --json", "out.json"),
    ],
)
def test_failed_write_keeps_the_previous_output(directory, command, output_name):
    (directory / output_name).write_text("previous")
    files = read_files(directory)
    result = run_with_size_limit(f"{command} {output_name}", directory, 2000)
    assert result.returncode == 1
    assert result.stderr.endswith(f"gatewayd: {output_name}: File too large\n")
    assert read_files(directory) == files


@pytest.mark.parametrize(("max_bytes", "failed_name"), [(50, "a.truth.csv"), (20_000, "a.log")])
def test_failed_inject_keeps_both_previous_files(directory, max_bytes, failed_name):
    (directory / "a.log").write_text("previous")
    write_truth(directory / "a.truth.csv", {})
    files = read_files(directory)
    result = run_with_size_limit("inject drive.log --attack plateau -o a.log", directory, max_bytes)
    assert (result.returncode, result.stderr) == (1, f"gatewayd: {failed_name}: File too large\n")
    assert read_files(directory) == files


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("function_call", ["print_json(['x' * 200])", "print_table(['a'], [[1]])"])
def test_short_write_to_standard_output_raises(tmp_path, function_call, unbuffered):
    code = f"from gatewayd.cli.output import *; {function_call}"
    with (tmp_path / "stdout").open("w") as stdout:
        result = subprocess.run(
            [GATEWAYD_COMMAND[0], "-B", "-P", "-c", code],
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4, 4)),
        )
    assert result.returncode == 1
    assert result.stderr.endswith("File too large: 'standard output'\n")


@pytest.mark.parametrize(
    "command",
    [
        "inject drive.log --attack spoof",
        "inject drive.log --attack spoof --json",
        "report drive.log --model model -o -",
        "simulate --seconds 1",
    ],
)
def test_full_standard_output_is_an_error(directory, command):
    with Path("/dev/full").open("w") as stdout:
        result = run_with_size_limit(command, directory, resource.RLIM_INFINITY, stdout)
    assert result.returncode == 1
    assert result.stderr.endswith("gatewayd: standard output: No space left on device\n")


@pytest.mark.parametrize(
    ("command", "user_file"),
    [
        ("report drive.log --model model", "report.html"),
        ("inject drive.log --attack spoof", "drive-attacked.log"),
        ("inject drive.log --attack spoof -o out.log", "out.truth.csv"),
        ("inject drive.log --attack spoof -o out.log.gz", "out.truth.csv.gz"),
        ("methods explain flows.csv --method tree", "explanation.html"),
    ],
)
def test_user_file_at_a_default_path_is_not_replaced(directory, command, user_file):
    (directory / user_file).write_text(USER_CONTENT)
    files = read_files(directory)
    result = run_gatewayd(*command.split(), check=False, cwd=directory)
    assert result.returncode == 1
    assert f"{user_file} exists and was not written by gatewayd" in result.stderr
    assert read_files(directory) == files


@pytest.mark.parametrize(
    ("command", "output_name"),
    [
        ("report drive.log --model model", "report.html"),
        ("inject drive.log --attack spoof", "drive-attacked.log"),
    ],
)
def test_named_or_earlier_output_is_replaced(directory, command, output_name):
    output_path = directory / output_name
    output_path.write_text(USER_CONTENT)
    run_gatewayd(*command.split(), "-o", output_name, cwd=directory)
    first_inode = output_path.stat().st_ino
    assert output_path.read_text() != USER_CONTENT
    run_gatewayd(*command.split(), cwd=directory)
    assert output_path.stat().st_ino != first_inode
