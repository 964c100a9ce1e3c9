"""Masquerade attacks on the simulated car, and the repair of the forged frames."""

import re

import numpy as np
import pytest
from support.engine import evaluate_frames
from support.receiver import find_rejections
from support.vehicles import (
    HELD_OUT_SEED,
    apply_attack,
    decode_signal,
    forge_signal,
    get_can_id,
    slice_by_seconds,
)

from gatewayd.engine.policy import MAX_REPAIR_DURATION_NS
from gatewayd.engine.verdict import DRIFT, DROP, JUMP, REPAIR
from gatewayd.evaluation.tally import sum_tallies
from gatewayd.frames.frame import MILLISECOND
from gatewayd.sim.vehicle import load_car

TARGETS = ("Engine", "Speed")
FORGERIES = {
    JUMP: lambda genuine, _: genuine[0] + 50,
    DRIFT: lambda genuine, seconds: genuine + 40 * seconds,
}


def score_masquerade(model, drive, kind):
    """The attack starts late so that the attacker has enough traffic to select a signal."""
    episodes = [
        apply_attack(drive(25, HELD_OUT_SEED), kind, name, 22.5, 2, first_second=21)
        for name in TARGETS
    ]
    return sum_tallies(
        evaluate_frames(model, attacked.frames).compute_tally(attacked.truth)
        for attacked in episodes
    )


@pytest.mark.parametrize("kind", ["plateau", "noisy-plateau", "garble"])
def test_masquerade_is_detected_and_repaired(model, drive, kind):
    result = score_masquerade(model, drive, kind)
    assert result.caught == len(TARGETS)
    assert result.harmed <= len(TARGETS) * (kind == "garble")  # first genuine frame after noise
    assert result.residual_error_ratio <= 0.3
    assert result.repaired >= 0.5 * result.flagged
    assert result.error_repaired <= 0.65 * result.error_held
    assert result.corrupted_bytes <= result.scored_repairs


@pytest.mark.parametrize("kind", ["masquerade", "drift"])
def test_masquerade_resembling_a_fault_or_manoeuvre_is_at_least_reported(model, drive, kind):
    result = score_masquerade(model, drive, kind)
    assert (result.noticed, result.harmed) == (len(TARGETS), 0)


@pytest.mark.parametrize(("name", "reason"), [("Speed", JUMP), ("Brake", JUMP), ("Cruise", JUMP)])
def test_repair_changes_one_signal_and_drops_no_frame(model, drive, name, reason):
    genuine = drive(4.5, HELD_OUT_SEED)
    run = evaluate_frames(
        model, forge_signal(genuine, name, "VehicleSpeed", FORGERIES[reason], 1.5, 4)
    )
    assert {(finding.action, finding.reason) for finding in run.stopped} == {(REPAIR, reason)}
    assert find_rejections(load_car(), run.delivered) == []
    assert slice_by_seconds(run.stopped_frames, 4, 4.5) == []
    delivered, expected = slice_by_seconds(run.delivered, 2.5, 4), slice_by_seconds(genuine, 2.5, 4)
    for signal in load_car().get_message(name).signals:
        error = np.abs(
            decode_signal(delivered, name, signal.name) - decode_signal(expected, name, signal.name)
        )
        assert error.max() <= (3 if signal.name == "VehicleSpeed" else 0), signal.name


def test_explanation_names_the_signal_in_physical_units(model, drive):
    genuine = drive(3, HELD_OUT_SEED)
    forged = forge_signal(genuine, "Speed", "VehicleSpeed", FORGERIES[JUMP], 1.5, 3)
    explanation = evaluate_frames(model, forged).stopped[-1].explanation
    assert explanation.startswith("VehicleSpeed (km/h) ")
    observed, expected = map(float, re.findall(r"\d[\d.]*", explanation))
    assert observed == pytest.approx(decode_signal(forged, "Speed", "VehicleSpeed")[-1])
    assert expected == pytest.approx(decode_signal(genuine, "Speed", "VehicleSpeed")[-1], abs=3)


@pytest.mark.parametrize("name", ["Steering", "TorqueRequest", "SteeringAssist"])
def test_receiver_accepts_every_repair_of_a_random_payload(model, drive, name):
    run = evaluate_frames(model, apply_attack(drive(3, HELD_OUT_SEED), "garble", name).frames)
    repaired = [finding.repaired for finding in run.stopped]
    after = slice_by_seconds(run.delivered, 2.5, 3)
    assert len(repaired) > 40
    assert find_rejections(load_car(), repaired + after) == []


@pytest.mark.parametrize("start", [1.5, 1.525, 1.55])
def test_each_page_is_rebuilt_from_its_own_signals(model, drive, start):
    genuine = drive(3, HELD_OUT_SEED)
    run = evaluate_frames(model, apply_attack(genuine, "garble", "EngineDetail", start).frames)
    last_page = [finding.repaired for finding in run.stopped if finding.repaired.data[0] & 3 == 3]
    assert set(decode_signal(last_page, "EngineDetail", "Variant")) == {4711}


def test_jump_on_one_page_leaves_other_pages_unchanged(model, drive):
    genuine = drive(3, HELD_OUT_SEED)
    message_frames = [frame for frame in genuine if frame.can_id == get_can_id("EngineDetail")]
    page_frames = [
        frame for frame in slice_by_seconds(message_frames, 1.5, 3) if frame.data[0] & 3 == 1
    ]
    forged_by_original = {
        frame: frame.with_data(frame.data[:3] + b"\x96" + frame.data[4:]) for frame in page_frames
    }
    run = evaluate_frames(model, [forged_by_original.get(frame, frame) for frame in genuine])
    assert run.stopped_frames == list(forged_by_original.values())[-len(run.stopped) :]
    assert len(run.stopped) > 10
    assert all(
        finding.explanation.startswith("ManifoldPressure (kPa) jumped to 150")
        for finding in run.filter_by_reason(JUMP)
    )


def test_repair_turns_into_dropping_after_its_time_limit(model, drive):
    run = evaluate_frames(
        model, apply_attack(drive(6.5, HELD_OUT_SEED), "garble", "Speed", seconds=4.6).frames
    )
    stopped = run.stopped
    start_ns = stopped[0].frame.timestamp_ns
    expired = [
        finding
        for finding in stopped
        if finding.frame.timestamp_ns - start_ns > MAX_REPAIR_DURATION_NS
    ]
    assert {finding.action for finding in stopped[: -len(expired)]} == {REPAIR}
    assert {finding.action for finding in expired} == {DROP}
    assert expired[-1].frame.timestamp_ns - expired[0].frame.timestamp_ns > 400 * MILLISECOND


def test_frame_with_a_mac_is_dropped_instead_of_repaired(model, drive):
    run = evaluate_frames(
        model, apply_attack(drive(3, HELD_OUT_SEED), "garble", "LaneKeeping").frames
    )
    assert {(finding.frame.can_id, finding.action) for finding in run.stopped} == {
        (get_can_id("LaneKeeping"), DROP)
    }
