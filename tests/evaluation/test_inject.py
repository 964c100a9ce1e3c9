import gc
import json

import pytest
from support.cli import run_gatewayd
from support.receiver import find_rejections

from gatewayd.common.errors import UserError
from gatewayd.common.progress import ignore_progress
from gatewayd.evaluation.clean_log import read_clean_log
from gatewayd.evaluation.truth_file import read_truth
from gatewayd.frames import frame as frame_module
from gatewayd.sim.vehicle import load_car


def read_frames(path):
    return read_clean_log(path, ignore_progress).frames


def test_truth_file_lists_every_attack_frame(drive, write_log):
    log = write_log(drive(), "town.log.gz")
    run = run_gatewayd("inject", log, "--attack", "flood", "--attack", "Wrong-Side", "--json")
    frames = read_frames(log.with_name("town-attacked.log"))
    truth = read_truth(log.with_name("town-attacked.truth.csv"))
    assert truth.keys() == {
        index for index, frame in enumerate(frames) if frame.can_id == 0 or frame.channel_index == 1
    }
    assert len(frames) == len(drive()) + len(truth)
    assert sum(episode["false_frames"] for episode in json.loads(run.stdout)["attacks"]) == len(
        truth
    )


def test_compiled_frames_are_not_tracked_by_the_garbage_collector(drive, write_log):
    """Otherwise each full collection would traverse the whole log that is held in memory."""
    is_interpreted = frame_module.__file__.endswith(".py")
    assert gc.is_tracked(read_frames(write_log(drive(1)))[0]) == is_interpreted


def test_piped_log_gets_the_default_duration_of_each_kind(drive, write_log, tmp_path):
    arguments = "--attack", "lone-fuzz", "--attack", "spoof", "-o", tmp_path / "out.log", "--json"
    run = run_gatewayd("inject", "-", *arguments, input=write_log(drive(30)).read_text())
    assert [episode["seconds"] for episode in json.loads(run.stdout)["attacks"]] == [20, 2]


def test_forged_frames_have_valid_checksums_with_a_model(drive, write_log, model_dir, tmp_path):
    out = tmp_path / "out.log"
    arguments = "--attack", "plateau", "--id", "0A0", "--model", model_dir, "-o", out
    assert "plateau" in run_gatewayd("inject", write_log(drive()), *arguments).stdout
    assert len(read_truth(tmp_path / "out.truth.csv")) == pytest.approx(200, abs=1)
    assert find_rejections(load_car(), read_frames(out)) == []


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--id", "7AB"], "7AB does not send"),
        (["--id", "brake"], "is not a CAN ID"),
        (["--start", "99"], "10.0 s long"),
        (["--start", "nan"], "number of seconds"),
        (["--start", "1e300"], "10.0 s long"),
        (["-o", "drive.log"], "also being read"),
        (["-o", "-"], "must name a file"),
    ],
)
def test_invalid_option_prints_one_line_and_writes_nothing(
    drive, write_log, tmp_path, arguments, cause
):
    log = write_log(drive(), "drive.log")
    original = log.read_bytes()
    run = run_gatewayd("inject", log, "--attack", "spoof", *arguments, check=False, cwd=tmp_path)
    assert (run.returncode, run.stderr.count("\n")) == (1, 1)
    assert cause in run.stderr
    assert (list(tmp_path.iterdir()), log.read_bytes()) == ([log], original)


def test_frames_labelled_as_attacks_are_skipped(tmp_path):
    path = tmp_path / "hcrl.csv"
    path.write_text("".join(f"1.{index:06},0316,1,05,{'RT'[index % 2]}\n" for index in range(10)))
    log = read_clean_log(path, ignore_progress)
    assert len(log.frames) == 5
    assert "skipped 5 frames" in log.notes[-1]


def test_log_without_timestamps_is_rejected(tmp_path):
    path = tmp_path / "untimed.txt"
    path.write_text("  can0  123   [2]  11 22\n" * 50)
    with pytest.raises(UserError, match="no usable timestamps"):
        read_frames(path)


def test_log_over_the_frame_limit_is_rejected(drive, write_log):
    with pytest.raises(UserError, match="exceeds the total limit"):
        read_clean_log(write_log(drive()), ignore_progress, max_frames=100)
