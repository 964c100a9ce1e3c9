"""`gatewayd learn` and `gatewayd inspect`, as a user runs them."""

import json
import shutil
import subprocess

import pytest
from click.testing import CliRunner
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.vehicles import apply_attack, select_messages

from gatewayd.cli import learn
from gatewayd.common.errors import UserError
from gatewayd.model.storage import MANIFEST, load_model
from gatewayd.sim.vehicle import load_car

SMALL_VEHICLE = select_messages(load_car(), "Speed", "Driveline", "Dashboard")


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def run_expecting_error(*arguments, **options):
    run = run_gatewayd(*arguments, check=False, **options)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1), run.stderr
    return run.stderr


def test_learn_prints_a_summary_and_the_excluded_spans(drive, write_log, tmp_path):
    first = write_log(
        apply_attack(drive(12, 1, SMALL_VEHICLE), "flood", start=8, seconds=0.2).frames
    )
    second = (
        write_log(drive(3, 2, SMALL_VEHICLE), channels=["slcan0"]).read_text() + "a stray line\n"
    )
    run = run_gatewayd("learn", first, "-", "--model", tmp_path / "model", input=second)
    skipped, attacked, *summary = run.stderr.splitlines()
    assert "skipped" in skipped
    assert f"{first} from time 7.5 to 8.7 looks attacked (a flood of 000)" in attacked
    assert summary[0].startswith("Learned 3 IDs from 1,6")
    assert summary[1] == "3 are periodic, 2 have a counter and 2 a checksum."
    assert summary[3].startswith("That is short")
    assert summary[4] == f"The model is in {tmp_path / 'model'}."
    assert load_model(tmp_path / "model").channels == ["can0"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "No such file"),
        ("", "empty"),
        ("Dear diary,\nno frames today.\n", "format"),
        ("(1.0) can0 100#00\n(1.1) can0 100#00\n", "too few to learn from"),
    ],
)
def test_failed_learn_names_the_log_and_keeps_the_previous_model(model_dir, tmp_path, text, cause):
    model_directory, log = shutil.copytree(model_dir, tmp_path / "model"), tmp_path / "drive.log"
    if text is not None:
        log.write_text(text)
    stderr = run_expecting_error("learn", log, "--model", model_directory)
    assert str(log) in stderr
    assert cause in stderr
    assert read_directory(model_directory) == read_directory(model_dir)


@pytest.mark.parametrize("name", ["drive.log", MANIFEST])
def test_learn_never_overwrites_a_log(drive, write_log, tmp_path, name):
    log = write_log(drive(3, 1, SMALL_VEHICLE), name)
    before = read_directory(tmp_path)
    assert "--model a directory" in run_expecting_error(
        "learn", log, "--model", tmp_path if name == MANIFEST else log
    )
    assert read_directory(tmp_path) == before


def test_learn_requires_logs_or_a_bus(tmp_path):
    assert "either logs or --bus" in run_gatewayd("learn", "--model", tmp_path, check=False).stderr


def test_every_real_log_format_yields_a_model_or_a_one_line_error(real_data, tmp_path):
    samples = [path for path in real_data.glob("formats/*/*") if "LICENSE" not in path.name]
    learned_count = 0
    for index, path in enumerate(samples):
        directory = tmp_path / str(index)
        result = CliRunner().invoke(learn.command, [str(path), "--model", str(directory)])
        if result.exception is None:
            learned_count += bool(load_model(directory).messages)
        else:
            assert isinstance(result.exception, UserError), (path, result.exception)
            assert path.name in str(result.exception)
            assert "\n" not in str(result.exception)
            assert not directory.exists()
    assert learned_count >= 3


def test_inspect_lists_checks_and_coverage_per_id(model_dir):
    rows = [
        " ".join(line.split()) for line in run_gatewayd("inspect", model_dir).stdout.splitlines()
    ]
    [engine] = [row for row in rows if row.startswith("0A0 Engine can0 10 8 ")]
    assert "counter 6.0+4, sum 7.0+8" in engine
    assert "strong bad checksums, noise, jumps" in engine
    assert "predicts" in engine
    assert any(row.startswith("1A0 LaneKeeping") and "never: has check" in row for row in rows)
    assert any(row.startswith("400 Stalk can0 - ") and "weak: no sure" in row for row in rows)
    assert any(row.startswith("120 VehicleSpeed 1.0+16 big-endian 0 ") for row in rows)
    assert rows[-1].startswith("That is long enough")


def test_inspect_prints_json_and_exports_a_dbc(model_dir, model, tmp_path):
    dbc_path = tmp_path / "car.dbc"
    summary = json.loads(run_gatewayd("inspect", model_dir, "--json", "--dbc-out", dbc_path).stdout)
    assert [row["name"] for row in summary["messages"]] == [item.name for item in model.messages]
    assert [row["signal"] for row in summary["signals"]] == [item.name for item in model.signals]
    assert dbc_path.read_text().count("\nBO_ ") == len(model.messages)


def test_inspect_never_overwrites_a_model_file(model_dir, tmp_path):
    copy = shutil.copytree(model_dir, tmp_path / "model")
    assert "is also being read" in run_expecting_error(
        "inspect", copy, "--dbc-out", copy / MANIFEST
    )
    assert read_directory(copy) == read_directory(model_dir)


def test_inspect_reports_a_directory_without_a_model(tmp_path):
    assert f"{tmp_path} holds no model" in run_expecting_error("inspect", tmp_path)


@pytest.mark.parametrize("command", ["learn", "inspect"])
def test_write_failure_exits_non_zero_and_keeps_the_previous_output(
    command, model_dir, drive, write_log, tmp_path
):
    """RLIMIT_FSIZE makes a write fail part-way, as a full disk does."""
    output_directory = shutil.copytree(model_dir, tmp_path / "output")
    dbc_path = output_directory / "car.dbc"
    dbc_path.write_text("previous export")
    expected = read_directory(output_directory)
    arguments = {
        "learn": [write_log(drive(3, 1, SMALL_VEHICLE)), "--model", output_directory],
        "inspect": [model_dir, "--dbc-out", dbc_path],
    }[command]
    result = subprocess.run(
        ["prlimit", "--fsize=4096", *GATEWAYD_COMMAND, command, *arguments],
        capture_output=True,
        text=True,
        check=False,
    )
    assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
    assert str(output_directory) in result.stderr
    assert read_directory(output_directory) == expected
