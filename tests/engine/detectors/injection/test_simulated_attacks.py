"""Injection attacks on the simulated car, with valid counters and checksums."""

import re

import pytest
from support.engine import evaluate_frames
from support.vehicles import HELD_OUT_SEED, apply_attack, get_can_id, slice_by_seconds

from gatewayd.engine import verdict
from gatewayd.engine.detectors.injection.gate import GATE_HOLD_NS
from gatewayd.evaluation.outcomes import create_protect_pipeline
from gatewayd.evaluation.tally import sum_tallies
from gatewayd.frames.frame import SECOND, format_can_id
from gatewayd.sim.attackers import ATTACK_KINDS, MASQUERADE_KINDS, REPLAY_LAG_SECONDS

# With a counter and a checksum, with neither, and multiplexed.
TARGETS = ("Engine", "Accelerator", "EngineDetail")
ANY_TARGET = (None,)
MAX_EVASIVE_HARM = 2000  # genuine frames per million

# By kind: targets, duration in seconds, minimum stopped ratio, maximum harm per million frames.
EXPECTED_RESULTS = {
    "flood": (ANY_TARGET, 0.5, 0.993, 0),
    "fuzz": (ANY_TARGET, 2, 0.98, 0),
    "spoof": (TARGETS, 1, 0.993, 200),
    "flam": (TARGETS[:1], 2.5, 0.99, 200),
    "replay": (ANY_TARGET, 1, 0.95, 200),
    "lone-fuzz": (TARGETS[:1], 7.5, 0.6, 0),
    "just-after": (TARGETS, 1.5, 0.9, MAX_EVASIVE_HARM),
    "just-before": (TARGETS, 1.5, 0.9, MAX_EVASIVE_HARM),
    "copy-flood": (TARGETS, 0.5, 0.9, MAX_EVASIVE_HARM),
    "diagnostic-flood": (ANY_TARGET, 0.5, 0.9, 0),
    "transport-flood": (ANY_TARGET, 0.5, 0.9, 0),
    "diagnostic-fuzz": (ANY_TARGET, 1, 0.9, 0),
    "stall": (TARGETS[:1], 2.5, 0.9, MAX_EVASIVE_HARM),
    "wrong-side": (TARGETS[:1], 0.5, 1, 0),
}


def test_every_attack_kind_is_covered():
    assert {*EXPECTED_RESULTS, "lone-replay", "suspension", *MASQUERADE_KINDS} == set(ATTACK_KINDS)


@pytest.mark.parametrize("kind", EXPECTED_RESULTS)
def test_injected_frames_are_stopped_and_genuine_frames_pass(model, drive, kind):
    targets, seconds, min_stopped_ratio, max_harm = EXPECTED_RESULTS[kind]
    lead_seconds = REPLAY_LAG_SECONDS if kind == "replay" else 0  # the attacker records first
    frames, tallies = drive(lead_seconds + seconds + 2, HELD_OUT_SEED), []
    for name in targets:
        attacked = apply_attack(
            frames, kind, name, lead_seconds + 1.5, seconds, first_second=lead_seconds
        )
        tallies.append(evaluate_frames(model, attacked.frames).compute_tally(attacked.truth))
    assert min(tally.stopped_ratio for tally in tallies) >= min_stopped_ratio
    assert sum_tallies(tallies).harm_per_million <= max_harm


def test_sparse_replay_is_stopped_from_the_third_frame(model, drive):
    attacked = apply_attack(drive(8, HELD_OUT_SEED), "lone-replay", "Engine", start=3, seconds=4.5)
    forged = [attacked.frames[index] for index in attacked.truth]
    assert evaluate_frames(model, attacked.frames).stopped_frames == forged[2:]


@pytest.mark.parametrize("kind", ["spoof", "just-before", "fuzz", "garble"])
def test_engine_stops_dropping_soon_after_an_attack(model, drive, kind):
    attacked = apply_attack(
        drive(4, HELD_OUT_SEED), kind, None if kind == "fuzz" else "Engine", seconds=0.5
    )
    stopped = evaluate_frames(model, attacked.frames).stopped_frames
    assert abs(stopped[-1].timestamp_ns - attacked.episodes[0].end) < SECOND // 10


def test_extra_frame_passes_after_attack_evidence_expires(model, drive):
    expiry_seconds = 2.5 + GATE_HOLD_NS / SECOND
    first = apply_attack(drive(9, HELD_OUT_SEED), "flam", "Engine", seconds=0.5)
    second = apply_attack(first.frames, "lone-fuzz", "Engine", expiry_seconds, 0.5)
    assert len(second.truth) == 1
    assert slice_by_seconds(evaluate_frames(model, second.frames).stopped_frames, 2.1, 9) == []


@pytest.mark.parametrize(
    ("kind", "name", "reason", "pattern"),
    [
        ("flood", None, verdict.FLOOD, r"[\d.]+ frames at flood rate; the limit is \d+"),
        ("fuzz", None, verdict.FUZZING, r"[\d.]+ new IDs with random payloads; the limit is \d+"),
        (
            "flam",
            "Engine",
            verdict.OFF_SCHEDULE,
            r"came 0\.\d\d ms after .* due at (9|10)\.\d\d ms",
        ),
        ("wrong-side", "Engine", verdict.WRONG_SIDE, "from the other side"),
        ("garble", "WheelSpeeds", verdict.NOISE, r"has \d\d+ bits of surprisal; .* at most \d+"),
    ],
)
def test_explanation_states_the_evidence(model, drive, kind, name, reason, pattern):
    run = evaluate_frames(
        model, apply_attack(drive(2, HELD_OUT_SEED), kind, name, seconds=0.2).frames
    )
    assert re.search(pattern, run.filter_by_reason(reason)[-1].explanation)


def collect_events(model, frames):
    pipeline = create_protect_pipeline(model, ["can0"])
    for frame in frames:
        pipeline.process_frame(frame)
    pipeline.finish()
    return pipeline.take_events()


@pytest.mark.parametrize(("kind", "name"), [("fuzz", None), ("flam", "Engine")])
def test_attack_produces_one_incident(model, drive, kind, name):
    frames = apply_attack(drive(3, HELD_OUT_SEED), kind, name).frames
    assert len({event.began for event in collect_events(model, frames)}) == 1


def test_silenced_ecu_raises_a_suspension_incident(model, drive):
    frames = apply_attack(drive(4, HELD_OUT_SEED), "suspension", "Brake", seconds=2).frames
    found = {
        (event.finding, target.id)
        for event in collect_events(model, frames)
        for target in event.targets
    }
    assert found == {("suspension", format_can_id(get_can_id("Brake")))}
