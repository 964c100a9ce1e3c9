import shutil

import pytest
from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from support.cli import run_gatewayd

from gatewayd import api
from gatewayd.evaluation.clean_log import CleanLog
from gatewayd.evaluation.held_out import measure_moving_signals, select_held_out_logs
from gatewayd.evaluation.requirements import describe_evidence, find_data_objections
from gatewayd.evaluation.tally import Tally
from gatewayd.frames.frame import SECOND
from gatewayd.model.schema import Provenance
from gatewayd.sim.traffic_profile import TrafficProfile
from gatewayd.sim.vehicle import load_truck


@pytest.fixture(scope="module")
def training_frames(drive):
    return drive(12, 1, load_truck())


@pytest.fixture(scope="module")
def other_frames(drive):
    return drive(11, 2, load_truck())


@pytest.fixture(scope="module")
def truck_model(training_frames):
    return api.learn(api.Log("monday.log", ["can0"], training_frames))


def get_uses(model, *frame_lists):
    logs = [CleanLog("drive.log", ["can0"], frames, []) for frames in frame_lists]
    return [row.use for row in select_held_out_logs(logs, model).rows]


def shift_frames(frames, offset_ns):
    return [frame.with_timestamp(frame.timestamp_ns + offset_ns) for frame in frames]


def test_training_data_is_recognised_after_editing(truck_model, training_frames, other_frames):
    frames = training_frames
    variants = [
        frames,
        [frame.with_timestamp(frame.timestamp_ns // 10**6 * 10**6) for frame in frames],
        shift_frames(frames[len(frames) // 3 : len(frames) // 2], 1000 * SECOND),
        other_frames + shift_frames(frames, 100 * SECOND),
    ]
    assert get_uses(truck_model, *variants) == ["training"] * len(variants)


def test_repeated_traffic_counts_once(truck_model, other_frames):
    half = other_frames[: len(other_frames) // 2]
    uses = get_uses(truck_model, other_frames, other_frames, half, other_frames[:3])
    assert uses == ["held out", "duplicate", "duplicate", "held out"]


def test_model_without_provenance_is_matched_by_duration(
    truck_model, training_frames, other_frames
):
    model = replace(truck_model, provenance=Provenance())
    assert get_uses(model, training_frames, other_frames) == ["training", "held out"]


def test_constant_signals_are_not_driving(drive, model):
    frames, first_frames = drive(30), {}
    parked = [
        frame.with_payload_of(first_frames.setdefault(frame.can_id, frame)) for frame in frames
    ]
    parked_ratio, driving_ratio = (
        measure_moving_signals(model, [TrafficProfile(log)]) for log in (parked, frames)
    )
    assert "parked" in find_data_objections(1800, parked_ratio, 30)[0]
    assert find_data_objections(1800, driving_ratio, 30) == []
    assert find_data_objections(1799, 1, 30)[0].startswith("only 29 minutes")


@pytest.mark.parametrize(
    ("clean", "seconds", "expected"),
    [
        (Tally(), 41 * 60, "no harm in 41 minutes: under 4.4 episodes an hour at 95 %"),
        (Tally(harmed=7, false_alarms=2), 1800, "in 30 minutes: 4.0 episodes an hour"),
        (Tally(mismatched_channels=["can0"]), 1800, "the model does not match the traffic"),
    ],
)
def test_evidence_states_a_rate(clean, seconds, expected):
    assert describe_evidence(clean, seconds).endswith(expected)


def test_training_log_is_not_ready_and_the_audit_page_says_so(
    truck_model, training_frames, write_log, tmp_path
):
    model_directory, page_path = tmp_path / "model", tmp_path / "audit.html"
    api.save_model(truck_model, model_directory)
    log = write_log(training_frames, "<b>copy.log")
    options = "--model", model_directory, "--min-minutes", 0, "--html", page_path
    run = run_gatewayd("evaluate", log, *options, check=False)
    assert run.returncode == 3
    assert run.stdout.endswith("every log is the model's training data.\n")
    assert "the model learned monday.log" in run.stderr
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(page_path.as_uri())
        assert page.inner_text("#conclusion h2") == "Not ready"
        assert page.inner_text("#model") == api.load_model(model_directory).digest
        assert page.locator("#logs td").all_inner_texts()[:2] == ["<b>copy.log", "training"]
        assert truck_model.provenance.recordings[0].sha256 in page.inner_text("#training")
        assert page.locator("#signals tbody tr").count() == len(truck_model.signals) > 0
