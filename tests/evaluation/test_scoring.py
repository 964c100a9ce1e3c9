"""Scoring, on cases small enough to verify by arithmetic."""

import pytest

from gatewayd.engine.verdict import ATTACK, DROP, PASS, REPAIR, SUSPECT
from gatewayd.evaluation.outcomes import Outcome
from gatewayd.evaluation.scoring import CLEAN_SEGMENT, Segment, score_outcomes
from gatewayd.evaluation.tally import sum_tallies
from gatewayd.evaluation.truth_file import read_truth, write_truth
from gatewayd.frames.frame import MILLISECOND, make_frame
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.sim.attacks import GroundTruth
from gatewayd.sim.traffic_profile import ByteField

DROPPED, SUSPECTED = Outcome(ATTACK, DROP), Outcome(SUSPECT, PASS)
FIELD = ByteField("big", 0, 2, 0, 100)


def make_payload(value, last_byte=0):
    return value.to_bytes(2) + bytes([last_byte])


def make_frames(*values, interval_ms=10):
    return [
        make_frame(index * interval_ms * MILLISECOND, 0x100, make_payload(value))
        for index, value in enumerate(values)
    ]


def test_harm_is_a_genuine_frame_dropped_or_changed():
    outcomes = {
        0: DROPPED,
        1: Outcome(ATTACK, REPAIR, make_payload(9)),
        2: SUSPECTED,
        4: Outcome(ATTACK, REPAIR, make_payload(5)),
    }
    tally = score_outcomes(make_frames(1, 2, 3, 4, 5, 6, interval_ms=400), {}, outcomes)[
        CLEAN_SEGMENT
    ]
    assert (tally.genuine, tally.harmed, tally.suspected, tally.false_alarms) == (6, 2, 4, 2)
    assert tally.harmed_ids == {0x100: 2}


def test_episode_delay_and_harm_are_counted_from_its_first_frame():
    truth = dict.fromkeys([1, 2, 4], GroundTruth("spoof", 7))
    tallies = score_outcomes(
        make_frames(1, 9, 9, 2, 9, 3), truth, {2: DROPPED, 3: DROPPED, 4: DROPPED}
    )
    spoof = tallies[Segment("spoof", 7)]
    assert (spoof.injected, spoof.stopped, spoof.milliseconds_to_detect) == (3, 2, 10)
    assert (spoof.genuine, spoof.harmed, tallies[CLEAN_SEGMENT].genuine) == (2, 1, 1)


@pytest.mark.parametrize(("kind", "injected"), [("replay", 0), ("copy-flood", 1)])
def test_delivered_duplicate_substitutes_for_a_dropped_genuine_frame(kind, injected):
    tally = sum_tallies(
        score_outcomes(make_frames(1, 2, 2), {1: GroundTruth(kind, 1)}, {2: DROPPED}).values()
    )
    assert (tally.injected, tally.stopped, tally.harmed) == (injected, 0, 0)


def test_masquerade_error_uses_the_last_delivered_payload():
    truth = {
        index: GroundTruth("plateau", 1, make_payload(10 + 10 * index), FIELD)
        for index in (1, 2, 3)
    }
    outcomes = {2: Outcome(ATTACK, REPAIR, make_payload(25, last_byte=1)), 3: DROPPED}
    tally = score_outcomes(make_frames(10, 90, 90, 90), truth, outcomes)[Segment("plateau", 1)]
    assert (tally.forged, tally.flagged, tally.repaired, tally.corrupted_bytes) == (3, 2, 1, 1)
    assert tally.residual_error_ratio == pytest.approx((70 + 5 + 15) / (70 + 60 + 50))
    assert (tally.repair_error, tally.error_held) == (0.05, 0.2)


@pytest.mark.parametrize(("length", "caught"), [(10, 1), (11, 0)])
def test_masquerade_is_caught_if_a_tenth_of_its_frames_is_flagged(length, caught):
    truth = dict.fromkeys(range(length), GroundTruth("drift", 1))
    tally = sum_tallies(
        score_outcomes(make_frames(*[1] * length), truth, {0: DROPPED, 1: SUSPECTED}).values()
    )
    assert (tally.caught, tally.noticed) == (caught, 1)


@pytest.mark.parametrize(
    ("log", "name"), [("a.log", "a.truth.csv"), ("a.log.gz", "a.truth.csv.gz")]
)
def test_truth_file_round_trips(tmp_path, log, name):
    truth = {
        3: GroundTruth("flood", 1),
        9: GroundTruth("drift", 2, b"\1\2", ByteField("little", 4, 2, 0, 77)),
    }
    write_truth(get_truth_path(tmp_path / log), truth)
    assert read_truth(tmp_path / name) == truth
