"""The number and size of incidents are bounded for any number of attacked IDs."""

from gatewayd.engine import verdict as v
from gatewayd.engine.incidents.streak import MIN_STREAK_DURATION_NS
from gatewayd.engine.incidents.tracker import (
    CORRELATION_WINDOW_NS,
    MAX_OPEN_INCIDENTS,
    MAX_STREAKS,
    IncidentTracker,
)
from gatewayd.frames.frame import MILLISECOND, make_frame

GAP = 50 * MILLISECOND


def record_verdict(tracker, time_ns, can_id, level, reason):
    verdict = v.Verdict()
    verdict.assign(level, v.DROP if level == v.ATTACK else v.PASS, reason, 0.0, 0.0)
    tracker.record_verdict(make_frame(time_ns, can_id, b""), verdict)


def close_incidents(tracker):
    return list({id(incident): incident for _, incident in tracker.close_all()}.values())


def record_suspect_streak(tracker, can_id, start=0):
    for time_ns in range(start, start + 2 * MIN_STREAK_DURATION_NS, GAP):
        record_verdict(tracker, time_ns, can_id, v.SUSPECT, v.JUMP)


def test_number_of_tracked_suspect_ids_is_bounded():
    for other_id_count, expected_count in ((MAX_STREAKS - 1, 1), (MAX_STREAKS, 0)):
        tracker = IncidentTracker()
        for can_id in range(other_id_count):
            record_verdict(tracker, 0, can_id, v.SUSPECT, v.UNKNOWN_ID)
        record_suspect_streak(tracker, 0x7FF)
        assert len(close_incidents(tracker)) == expected_count


def test_number_of_open_incidents_is_bounded():
    tracker = IncidentTracker()
    for number in range(MAX_OPEN_INCIDENTS + 3):
        record_suspect_streak(tracker, number, start=2 * number * CORRELATION_WINDOW_NS)
    assert len(close_incidents(tracker)) == MAX_OPEN_INCIDENTS


def test_diagnostic_request_during_fuzzing_joins_the_fuzzing_incident():
    tracker = IncidentTracker()
    record_verdict(tracker, 0, 0x123, v.ATTACK, v.FUZZING)
    record_verdict(tracker, MILLISECOND, 0x7E0, v.ATTACK, v.DIAGNOSTIC)
    assert len(close_incidents(tracker)) == 1


def test_most_severe_verdict_of_each_reason_is_retained():
    tracker = IncidentTracker()
    record_suspect_streak(tracker, 0x100)
    record_verdict(tracker, 2 * MIN_STREAK_DURATION_NS, 0x100, v.ATTACK, v.JUMP)
    [incident] = close_incidents(tracker)
    assert incident.reason_summaries[v.JUMP.index].verdict.level == v.ATTACK
