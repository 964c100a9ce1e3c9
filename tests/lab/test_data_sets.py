import json

import numpy as np
import pytest
from support.cli import run_gatewayd

from gatewayd.frames.frame import SECOND
from gatewayd.lab.data_files import expand_directories
from gatewayd.lab.dataset import load_dataset
from gatewayd.lab.protocols import BY_RECORDING, generate_splits
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.vehicle import load_truck

DETECTOR_SOURCE = """\
from gatewayd.api import Evidence

class ZeroId:
    def __init__(self, model):
        pass

    def evaluate_frame(self, frame):
        return Evidence("attack") if frame.id == 0 else None
"""


@pytest.fixture
def road_directory(drive, write_log, tmp_path):
    """ROAD's layout, with three attacked recordings and an edited copy of each."""
    for name in ("ambient", "attacks", "signal_extractions"):
        (tmp_path / "road" / name).mkdir(parents=True)
    for name in ("data_table.csv", "readme.txt", "signal_extractions/a.csv"):
        (tmp_path / "road" / name).write_text("not a log\n")
    write_log(drive(4, 9, load_truck()), "road/ambient/ambient_drive.log")
    write_log(drive(1, 8, load_truck()), "road/attacks/accelerator_attack_drive_1.log")
    metadata = {"accelerator_attack_drive_1": {"injection_interval": None}}
    for number in (1, 2, 3):
        frames = apply_attacks(drive(4, number, load_truck()), [Attack("flood", 3, 0.2)]).frames
        for suffix, log in (("", frames), ("_masquerade", frames[:-5])):
            name = f"flood_attack_{number}{suffix}"
            write_log(log, f"road/attacks/{name}.log")
            metadata[name] = {"injection_interval": [2, 4], "injection_id": "0x0"}
    (tmp_path / "road/attacks/capture_metadata.json").write_text(json.dumps(metadata))
    return tmp_path / "road"


def test_road_directory_is_compared_by_recording(road_directory, tmp_path):
    (tmp_path / "mine.py").write_text(DETECTOR_SOURCE)
    options = "--method", "tree", "--detector", f"{tmp_path}/mine.py:ZeroId", "--binary"
    run = run_gatewayd("methods", "compare", road_directory, *options, "--json", "-")
    results = {result["method"]: result for result in json.loads(run.stdout)}
    assert list(results) == ["tree", "gatewayd", "ZeroId"]
    assert len({(result["protocol"], result["test_rows"]) for result in results.values()}) == 1
    assert (results["ZeroId"]["protocol"], results["ZeroId"]["accuracy"]) == ("by recording", 1)
    assert "accelerator_attack_drive_1 as an attack with no injected frame" in run.stderr


def test_copies_of_a_recording_are_in_one_set(road_directory):
    dataset = load_dataset(expand_directories([road_directory]))
    assert set(dataset.classes) == {"benign", "flood", "flood_masquerade"}
    for seed in range(4):
        (split,) = generate_splits(dataset, BY_RECORDING, seed, 10**6)
        names = np.repeat(
            [log.name.replace("_masquerade", "") for log in dataset.logs],
            [len(log.frames) for log in dataset.logs],
        )
        train, test = set(names[split.train.indices]), set(names[split.test.indices])
        assert (len(train), len(test), train & test) == (3, 1, set())


def test_only_recording_of_a_class_is_cut_with_a_gap(tmp_path):
    rows = (
        f"{index / 100:.6f},{'0000' if index % 5 == 0 else '01a0'},1,{index % 256:02x},"
        f"{'T' if index % 5 == 0 else 'R'}"
        for index in range(2000)
    )
    (tmp_path / "DoS_dataset.csv").write_text("\n".join(rows))
    dataset = load_dataset(expand_directories([tmp_path]))
    (split,) = generate_splits(dataset, BY_RECORDING, 0, 10**6)
    frames = dataset.logs[0].frames
    last_train, first_test = frames[split.train.indices.max()], frames[split.test.indices.min()]
    assert first_test.timestamp_ns - last_train.timestamp_ns >= 2 * SECOND
    assert len(split.test.indices) == 600
