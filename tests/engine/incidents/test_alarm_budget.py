"""Which suspicions open an incident within the false-alarm budget."""

from itertools import chain

import pytest

from gatewayd.engine import verdict as v
from gatewayd.engine.incidents import alarm_budget as limits
from gatewayd.engine.incidents.alarm_budget import AlarmBudget
from gatewayd.engine.incidents.tracker import END, IncidentTracker
from gatewayd.engine.pipeline import TICK_INTERVAL_NS
from gatewayd.frames.frame import SECOND, make_frame

CAN_ID, OTHER_ID, MINUTE, HOUR = 0x100, 0x200, 60, 3600


def build_rows(reason, start, stop, can_id=CAN_ID, level=v.SUSPECT, is_corroborated=False, gap=0.1):
    """Return (timestamp, frame, verdict) rows from `start` to `stop`, in seconds."""
    verdict = v.Verdict()
    verdict.assign(level, v.DROP if level == v.ATTACK else v.PASS, reason, 0.0, 0.0)
    verdict.is_corroborated = is_corroborated
    times = range(round(start * SECOND), round(stop * SECOND), round(gap * SECOND))
    return [(time, make_frame(time, can_id, bytes([level])), verdict) for time in times]


def build_silence(start, stop, can_id=CAN_ID):
    last_frame = make_frame(round(start * SECOND), can_id, b"")
    rows = build_rows(v.SILENCE, start + 0.6, stop)
    return [(time, last_frame, verdict) for time, _, verdict in rows]


def build_contradiction(start, stop, can_id=CAN_ID):
    return build_rows(v.JUMP, start, stop, can_id, is_corroborated=True)


def build_state_change(start, id_count=limits.STATE_CHANGE_ID_COUNT):
    return [
        row
        for index in range(id_count)
        for row in build_rows(v.UNUSUAL, start, start + 0.1, 0x300 + index)
    ]


def collect_incidents(*streams, learning_seconds=10 * MINUTE):
    tracker, reports, tick_time = IncidentTracker(AlarmBudget(learning_seconds)), [], 0
    for time, frame, verdict in sorted(chain(*streams), key=lambda row: row[0]):
        if time - tick_time >= TICK_INTERVAL_NS:
            tick_time = time
            reports += tracker.collect_reports(time) + tracker.collect_reports(time)
        if verdict.reason is v.SILENCE:
            tracker.record_silence(time, [(frame, verdict)])
        else:
            tracker.record_verdict(frame, verdict)
    return [incident for phase, incident in reports + tracker.close_all() if phase == END]


@pytest.mark.parametrize("reason", [v.UNKNOWN_ID, v.UNUSUAL, v.LENGTH])
def test_novelty_never_opens_an_incident(reason):
    attack = build_rows(v.OFF_SCHEDULE, 0, 0.2, OTHER_ID, v.ATTACK)
    assert len(collect_incidents(attack, build_rows(reason, 5, 100), learning_seconds=HOUR)) == 1


@pytest.mark.parametrize(
    ("is_corroborated", "learning_seconds", "required_seconds"),
    [(True, HOUR, 0.5), (True, 30, 2), (True, 0, 6), (False, HOUR, 2), (False, 10 * MINUTE, 12)],
)
def test_required_duration_falls_with_learning_time_and_corroboration(
    is_corroborated, learning_seconds, required_seconds
):
    for excess, count in ((-0.05, 0), (0.15, 1)):
        rows = build_rows(v.JUMP, 0, required_seconds + excess, is_corroborated=is_corroborated)
        assert len(collect_incidents(rows, learning_seconds=learning_seconds)) == count


@pytest.mark.parametrize(("id_count", "count"), [(2, 1), (3, 0)])
@pytest.mark.parametrize("build", [build_contradiction, build_silence])
def test_change_of_vehicle_state_explains_a_suspicion(build, id_count, count):
    assert len(collect_incidents(build_state_change(19, id_count), build(20, 25))) == count


def test_state_change_only_delays_a_contradiction():
    (incident,) = collect_incidents(build_state_change(20), build_contradiction(20, 31))
    assert incident.start_time == 20 * SECOND


def test_ids_that_always_deviate_are_no_state_change():
    chronic = [row for start in range(0, 30, 5) for row in build_state_change(start)]
    assert len(collect_incidents(chronic, build_contradiction(20, 22))) == 1
    assert not collect_incidents(chronic, build_state_change(40), build_contradiction(40, 42))


def test_ecus_that_stop_one_by_one_at_key_off_raise_nothing():
    silences = [build_silence(20 + index / 3, 70, CAN_ID + index) for index in range(12)]
    assert not collect_incidents(build_state_change(20), *silences)


def test_silence_at_a_single_tick_raises_nothing():
    assert not collect_incidents(build_silence(20, 20.65))
    assert collect_incidents(build_silence(20, 20.75))


def test_all_ids_and_checks_share_one_budget():
    def build_new_sender(start, stop, can_id):
        return build_rows(v.NEW_SENDER, start, stop, can_id)

    builders = [build_contradiction, build_silence, build_new_sender] * 40
    streams = [
        build(index * MINUTE, index * MINUTE + 2, index) for index, build in enumerate(builders)
    ]
    start_minutes = [item.start_time // (MINUTE * SECOND) for item in collect_incidents(*streams)]
    assert start_minutes == pytest.approx([0, 1, 2, 30, 60, 90], abs=1)


@pytest.mark.parametrize(
    ("reason", "level"), [(v.OFF_SCHEDULE, v.ATTACK), (v.NEW_CONTROLLER, v.SUSPECT)]
)
def test_attack_and_new_controller_are_outside_the_budget(reason, level):
    spent = [build_contradiction(20 * index, 20 * index + 1, index) for index in range(5)]
    incidents = collect_incidents(*spent, build_rows(reason, 100, 100.1, level=level))
    assert len(incidents) == limits.MAX_TOKENS + 1
    assert incidents[-1].has_reason(reason)


@pytest.mark.parametrize(("start", "count"), [(50, 2), (61, 1)])
def test_any_sustained_finding_is_reported_for_a_minute_after_an_attack(start, count):
    attack = build_rows(v.OFF_SCHEDULE, 0, 0.2, OTHER_ID, v.ATTACK)
    assert len(collect_incidents(attack, build_rows(v.DRIFT, start, start + 1))) == count


@pytest.mark.parametrize(
    ("gap", "has_genuine_sender", "count"), [(0.001, True, 2), (0.0003, True, 1), (0.001, False, 1)]
)
def test_silence_is_its_own_incident_unless_the_attack_starves_the_bus(
    gap, has_genuine_sender, count
):
    attack = build_rows(v.FLOOD, 1, 4, OTHER_ID, v.ATTACK, gap=gap)
    genuine = build_rows(v.NO_REASON, 0, 4 * has_genuine_sender, OTHER_ID, v.OK)
    assert (
        len(collect_incidents(attack, genuine, build_state_change(2), build_silence(2, 4))) == count
    )


def test_id_scan_uses_bounded_memory():
    budget = AlarmBudget(HOUR)
    for can_id in range(limits.MAX_TRACKED_IDS + 1):
        budget.record_deviation(can_id, 0)
    assert not budget.is_state_change(CAN_ID, 0)
