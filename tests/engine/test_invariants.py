"""Invariants for arbitrary input: no exception, a consistent verdict and bounded memory."""

import gc
import math
import os
import subprocess
import sys
from pathlib import Path
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.engine import evaluate_frames, replace_fields
from support.fuzzing import PAYLOAD_LENGTHS, format_verdict_transcript, generate_fuzzed_drive
from support.vehicles import HELD_OUT_SEED, apply_attack, get_can_id

from gatewayd.engine.detectors.unknown_id import GENERATION_SIZE_IDS
from gatewayd.engine.engine import Engine
from gatewayd.engine.verdict import ATTACK, NO_REASON, OK, PASS, REPAIR, UNKNOWN_ID
from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    ERROR_FLAG,
    EXTENDED_FLAG,
    ID_MASK,
    LABELLED_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    UNTIMED_FLAG,
    make_frame,
)

CHECKOUT = Path(__file__).parents[2]


def assert_consistent(frame, verdict):
    assert (verdict.level == OK) == (verdict.reason is NO_REASON)
    assert (verdict.level == ATTACK) == (verdict.action != PASS)
    assert (verdict.action == REPAIR) == (verdict.repaired_frame is not None)
    assert all(map(math.isfinite, (verdict.score, verdict.expected, verdict.observed)))
    assert bool(verdict.format_explanation()) == (verdict.level != OK)
    assert not verdict.format_explanation().startswith(" "), "the explanation has no subject"
    if repaired := verdict.repaired_frame:
        assert (repaired.can_id, repaired.timestamp_ns, repaired.channel_index) == (
            frame.can_id,
            frame.timestamp_ns,
            frame.channel_index,
        )
        assert not repaired.has_same_payload(frame)


def assert_all_consistent(engine, frames):
    for frame in frames:
        assert_consistent(frame, engine.evaluate_frame(frame))


IDS = st.one_of(
    st.sampled_from([*map(get_can_id, ("Brake", "EngineDetail", "Stalk")), 0, 0x7E8]),
    st.builds(int.__or__, st.sampled_from([0, REMOTE_FLAG, ERROR_FLAG]), st.integers(0, 0x7FF)),
    st.integers(0, ID_MASK).map(EXTENDED_FLAG.__or__),
)
GAPS = st.one_of(st.integers(0, 20 * MILLISECOND), st.integers(-(1 << 56), 1 << 56))
PAYLOADS = st.sampled_from(PAYLOAD_LENGTHS).flatmap(
    lambda size: st.binary(min_size=size, max_size=size)
)
RUNS = st.tuples(IDS, GAPS, PAYLOADS, st.sampled_from([0, 0, UNTIMED_FLAG]), st.integers(0, 2))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(RUNS, min_size=5, max_size=30), st.booleans())
def test_arbitrary_frames_and_timestamps_get_a_consistent_verdict(model, runs, trusted):
    engine, time_ns = Engine(model, ["can0"]), 0
    if trusted:
        engine.enable_checks(0)
    for can_id, gap, data, flags, channel_index in runs:
        for _ in range(4):
            time_ns = min(max(time_ns + gap, 0), 1 << 61)
            assert_all_consistent(engine, [make_frame(time_ns, can_id, data, flags, channel_index)])
        assert all(verdict.action == PASS for _, verdict in engine.tick(time_ns))


@settings(max_examples=6, derandomize=True, deadline=None, database=None)
@given(seed=st.integers(0))
def test_fuzzed_drive_gets_consistent_verdicts(model, seed):
    assert_all_consistent(Engine(model, ["can0"]), generate_fuzzed_drive(seed))


def test_installed_engine_matches_the_interpreted_checkout(model_dir):
    """`make test` installs the compiled build. Scores agree to the precision of the output."""
    path = str(model_dir)
    program = f"from support import fuzzing; print(fuzzing.format_verdict_transcript({path!r}))"
    paths = os.pathsep.join(map(str, (CHECKOUT, CHECKOUT / "tests")))
    interpreted = subprocess.check_output(
        [sys.executable, "-c", program], env=os.environ | {"PYTHONPATH": paths}, text=True
    )
    installed = format_verdict_transcript(model_dir).splitlines()
    assert len(installed) > 5000
    assert installed == interpreted.splitlines()


def summarize_findings(run):
    return {index: finding[1:5] for index, finding in run.findings.items()}


def test_labels_do_not_affect_verdicts(model, drive):
    attacked = apply_attack(drive(2, HELD_OUT_SEED), "flam", "Engine", seconds=0.3)
    rng = Random(0)
    mislabelled = [
        replace_fields(frame, flags=LABELLED_FLAG | rng.choice([0, ATTACK_LABEL_FLAG]))
        for frame in attacked.frames
    ]
    unlabelled = evaluate_frames(model, attacked.frames)
    assert unlabelled.stopped
    assert (
        summarize_findings(evaluate_frames(model, attacked.get_labelled_frames()))
        == summarize_findings(evaluate_frames(model, mislabelled))
        == summarize_findings(unlabelled)
    )


def strip_timestamps(frames, gap):
    return [
        replace_fields(frame, timestamp_ns=index * gap, flags=UNTIMED_FLAG)
        for index, frame in enumerate(frames)
    ]


@pytest.mark.parametrize("gap", [1000, MILLISECOND])
def test_untimed_frames_raise_no_flood_or_suspension(model, drive, gap):
    frames = [*drive(2, HELD_OUT_SEED), *[make_frame(0, 0x001, bytes(8))] * 1000]
    run = evaluate_frames(model, strip_timestamps(frames, gap))
    assert (run.stopped, run.suspensions, len(run.filter_by_reason(UNKNOWN_ID))) == ([], [], 1000)


def test_random_payloads_are_repaired_without_timestamps(model, drive):
    attacked = apply_attack(drive(3, HELD_OUT_SEED), "garble", "Engine")
    run = evaluate_frames(model, strip_timestamps(attacked.frames, MILLISECOND))
    tally = run.compute_tally(attacked.truth)
    assert (tally.repaired > 0.9 * tally.forged, tally.harmed) == (True, 0)


def test_memory_is_bounded_under_random_ids(model):
    engine, rng, allocated_blocks = Engine(model, ["can0"]), Random(0), []
    engine.enable_checks(0)
    for round_index in range(3):
        for index in range(3 * GENERATION_SIZE_IDS):
            can_id = EXTENDED_FLAG | rng.getrandbits(29) if index % 3 else get_can_id("Engine")
            engine.evaluate_frame(
                make_frame(
                    round_index * 10 * SECOND + index * MILLISECOND, can_id, rng.randbytes(8)
                )
            )
        gc.collect()
        allocated_blocks.append(sys.getallocatedblocks())
    assert allocated_blocks[2] - allocated_blocks[1] < GENERATION_SIZE_IDS / 4


def test_model_returns_the_names_of_known_ids(model):
    assert (model.get_message_name(get_can_id("Brake")), model.get_message_name(0x7FF)) == (
        "Brake",
        "",
    )


def test_released_engine_is_freed_without_the_garbage_collector(model):
    def count_unreachable_objects(release):
        gc.collect()
        engine = Engine(model, ["can0"])
        if release:
            engine.close()
        del engine
        return gc.collect()

    assert count_unreachable_objects(release=True) < count_unreachable_objects(release=False) / 10
