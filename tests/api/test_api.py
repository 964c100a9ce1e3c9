import queue
import re
import subprocess
import sys
from pathlib import Path

import can
import pytest
from support.cli import run_gatewayd
from support.replay import add_attacks, read_verdict_rows

from gatewayd.api import Guard, UserError, load_model
from gatewayd.evaluation.truth_file import write_truth
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.sim.attacks import Attack, apply_attacks

API_DOC_PATH = Path(__file__).parents[2] / "docs/api.md"


@pytest.fixture(scope="module")
def attacked_drive(drive):
    return add_attacks(drive(6))


def get_example(title):
    """Returns the code block of docs/api.md whose docstring starts with `title`."""
    return re.search(f'```python\n("""{title}.*?)```', API_DOC_PATH.read_text(), re.DOTALL)[1]


def run_example(title, *arguments):
    command = [sys.executable, "-P", "-c", get_example(title), *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_documented_guard_example_runs(attacked_drive, write_log, model_dir):
    stdout = run_example("Prints what", model_dir, write_log(attacked_drive.frames))
    assert "drop 000: " in stdout
    assert "repair " in stdout


def test_documented_detector_example_is_scored(drive, write_log):
    attacked = apply_attacks(drive(6), [Attack("spoof", 3, 1)])
    attacked_log = write_log(attacked.frames)
    write_truth(get_truth_path(attacked_log), attacked.truth)
    stdout = run_example("Scores a detector", write_log(drive(10, 2)), attacked_log)
    recalls = dict(re.findall(r"^(\w+): precision \S+, recall (\S+)$", stdout, re.MULTILINE))
    assert list(recalls) == ["gatewayd", "EarlyFrames"]
    assert all(float(recall) > 0.8 for recall in recalls.values())


def test_guard_verdicts_match_a_replay(attacked_drive, write_log, model_dir, tmp_path):
    log, guard = write_log(attacked_drive.frames), Guard(load_model(str(model_dir)))
    run_gatewayd("--replay", log, "--model", model_dir, "--verdicts", tmp_path / "verdicts.csv")
    for message, row in zip(
        can.LogReader(log), read_verdict_rows(tmp_path / "verdicts.csv"), strict=True
    ):
        judgement = guard.judge(message)
        assert (judgement.verdict, judgement.action, judgement.reason) == (
            row["verdict"],
            row["action"],
            row["reason"],
        )
        if judgement.action == "repair":
            assert (judgement.forward.data.hex().upper(), judgement.forward.channel) == (
                row["data"],
                "can0",
            )
        else:
            assert judgement.forward is (message if judgement.action == "pass" else None)


def test_guard_works_as_a_bus_listener(model):
    received = queue.Queue()
    with (
        can.Bus("guard", "virtual", ignore_config=True) as sender,
        can.Bus("guard", "virtual", ignore_config=True) as bus,
        can.Notifier(bus, [Guard(model, received.put)], timeout=0.05),
    ):
        sender.send(can.Message(arbitration_id=0x6A0, is_extended_id=False, data=b"\x01"))
        judgement = received.get(timeout=60)
    assert (judgement.action, judgement.forward.data) == ("pass", b"\x01")


@pytest.mark.parametrize(
    "fields", [{"data": bytes(9)}, {"arbitration_id": 1 << 29}, {"timestamp": float("nan")}]
)
def test_invalid_message_raises_value_error(model, fields):
    with pytest.raises(ValueError, match=r"length|invalid"):
        Guard(model).judge(can.Message(**fields))


def test_integer_message_flags_are_accepted(model):
    message = can.Message(timestamp=1, is_extended_id=0, is_remote_frame=0, is_fd=1, data=bytes(12))
    assert Guard(model).judge(message).forward is message


def test_missing_model_raises_user_error(tmp_path):
    with pytest.raises(UserError):
        load_model(tmp_path / "absent")
