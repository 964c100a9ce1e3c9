"""`learn` believes its owner: a model harms none of the traffic that it was learned from."""

import os
from pathlib import Path
from random import Random

import pytest
from support.builders import build_burst
from support.engine import evaluate_frames, merge_by_time
from support.vehicles import apply_attack, learn_from_frames, select_messages

from gatewayd.common.progress import ignore_progress
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.learning.summary import describe_model
from gatewayd.learning.traffic import collect_traffic
from gatewayd.logs.reader import open_log
from gatewayd.sim.vehicle import load_car

SMALL_VEHICLE = select_messages(load_car(), "Speed", "Driveline", "Accelerator", "Dashboard")
DRIVE_SECONDS = 12
MAX_QUICK_CAPTURE_BYTES = 30_000  # compressed; larger captures run under `make soak`


@pytest.fixture
def frames(drive):
    return drive(DRIVE_SECONDS, 1, SMALL_VEHICLE)


@pytest.mark.parametrize(
    ("kind", "name"),
    [("flood", None), ("fuzz", None), ("spoof", "Speed"), ("flam", "Speed"), ("garble", "Speed")],
)
def test_trusted_log_is_kept_whole_and_replays_unharmed(frames, kind, name):
    attacked = apply_attack(frames, kind, name, start=8, seconds=0.2).frames
    model = learn_from_frames(attacked, is_trusted=True)
    assert (model.notes, round(model.seconds)) == ([], DRIVE_SECONDS)
    assert evaluate_frames(model, attacked).stopped == []


def test_payloads_unlike_the_rest_of_the_log_are_kept_and_demote_the_check(frames):
    garbled = apply_attack(frames, "garble", "Speed", start=8).frames
    model = learn_from_frames(garbled)
    assert model.notes == []
    assert evaluate_frames(model, garbled).stopped == []
    rows = {(row.id, row.check): row for row in describe_model(model).checks}
    assert rows["120", "noise"].level != "enforce"
    assert rows["120", "noise"].to_raise
    assert rows["160", "noise"].level == "enforce"


def test_burst_of_data_is_not_left_out_as_a_flood(frames):
    rng = Random(1)
    burst = build_burst(0x333, [rng.randbytes(8) for _ in range(400)], start=5 * SECOND)
    recording = merge_by_time(frames, burst)
    model = learn_from_frames(recording)
    assert model.notes == []
    assert evaluate_frames(model, recording).stopped == []


def test_ids_that_are_sent_once_at_wake_up_are_not_left_out_as_fuzzing(frames):
    rng = Random(2)
    announcements = [
        make_frame(5 * SECOND + index * MILLISECOND, 0x400 + index, rng.randbytes(8))
        for index in range(80)
    ]
    recording = merge_by_time(frames, announcements)
    model = learn_from_frames(recording)
    assert model.notes == []
    assert evaluate_frames(model, recording).stopped == []


@pytest.mark.parametrize(
    ("durations", "expected_seconds"), [((4, 6), [4, 6]), ((3, 3, 4), [6, 4]), ((1, 9), [5, 5])]
)
def test_folds_hold_whole_recordings_if_that_is_balanced(drive, durations, expected_seconds):
    recordings = [
        InMemoryRecording("drive", ["can0"], drive(seconds, 1, SMALL_VEHICLE))
        for seconds in durations
    ]
    folds = collect_traffic(recordings, ignore_progress).split_into_folds()
    assert [round(fold.seconds) for fold in folds] == expected_seconds


def list_clean_captures():
    """Return a parameter for every capture under GATEWAYD_DATA that has no truth file."""
    if "GATEWAYD_DATA" not in os.environ:
        return []
    root = Path(os.environ["GATEWAYD_DATA"])
    patterns = ("vehicles/**/*.log.gz", "drives/**/*.log.gz", "cases/healthy/*.log.gz")
    return [
        pytest.param(
            path,
            id=str(path.relative_to(root)),
            marks=[pytest.mark.soak] * (path.stat().st_size > MAX_QUICK_CAPTURE_BYTES),
        )
        for pattern in patterns
        for path in sorted(root.glob(pattern, recurse_symlinks=True))
        if not path.with_name(path.name.replace(".log.gz", ".truth.csv.gz")).exists()
    ]


@pytest.mark.parametrize("path", list_clean_captures())
def test_real_capture_replays_unharmed_under_its_own_model(path):
    with open_log(path) as log:
        frames = [frame for batch in log for frame in batch]
    model = learn_from_frames(frames, channels=log.channels)
    assert [note for note in model.notes if "looks attacked" in note] == []
    assert evaluate_frames(model, frames, log.channels).stopped == []
