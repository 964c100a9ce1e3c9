"""The statistics that an incident keeps, and which incident a verdict joins."""

import pytest

from gatewayd.engine import verdict as v
from gatewayd.engine.incidents import streak
from gatewayd.engine.incidents import tracker as thresholds
from gatewayd.engine.incidents.incident import MAX_SERIES_POINTS, MAX_TARGETS
from gatewayd.engine.incidents.tracker import UPDATE, IncidentTracker
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame

CAN_ID, OTHER_ID = 0x100, 0x200
OK = (v.OK, v.PASS, v.NO_REASON)
INJECTED = (v.ATTACK, v.DROP, v.OFF_SCHEDULE)
ANOMALOUS = (v.SUSPECT, v.PASS, v.UNUSUAL)
REPAIRED = (v.ATTACK, v.REPAIR, v.NOISE)
GAP = 50 * MILLISECOND


def record_verdict(tracker, time_ns, finding, can_id=CAN_ID, data=b"", channel_index=0):
    verdict = v.Verdict()
    verdict.assign(*finding, 0.0, 0.0)
    tracker.record_verdict(make_frame(time_ns, can_id, data, 0, channel_index), verdict)


def close_incidents(tracker):
    return [incident for phase, incident in tracker.close_all() if phase == thresholds.END]


def build_incident(*rows):
    tracker = IncidentTracker()
    for row in rows:
        record_verdict(tracker, *row)
    [incident] = close_incidents(tracker)
    return incident


def record_suspect_streak(tracker, start, can_id=CAN_ID, channel_index=0):
    for time_ns in range(start, start + streak.MIN_STREAK_DURATION_NS + 1, GAP):
        record_verdict(tracker, time_ns, ANOMALOUS, can_id, channel_index=channel_index)


def test_every_forged_frame_is_counted_once_by_reason_and_by_id():
    rows = [(0, INJECTED, can_id) for can_id in range(MAX_TARGETS + 3)]
    incident = build_incident(*rows, (1, INJECTED, 0), (2, OK, 0))
    assert incident.reason_summaries[v.OFF_SCHEDULE.index].count == MAX_TARGETS + 4
    assert (
        incident.targets[0].flagged_count,
        incident.targets[1].flagged_count,
        incident.untracked_frame_count,
    ) == (2, 1, 3)


def test_forged_frames_are_compared_with_each_other_and_with_genuine_frames():
    rows = [
        (0, INJECTED, 0x10), (30, OK, 0x60), (40, INJECTED, 0x10), (80, OK, 0x70),
        (90, INJECTED, 0x70), (100, INJECTED, 0xF0), (110, OK, 0x40), (120, OK, 0x40),
    ]  # fmt: skip
    target = build_incident(
        *((time_ns, finding, CAN_ID, bytes([byte])) for time_ns, finding, byte in rows)
    ).targets[CAN_ID]
    forged = target.flagged
    assert (forged.frame_count, forged.repeat_count, forged.copy_count) == (4, 1, 1)
    assert (forged.novel_bit_count, forged.differing_mask, forged.transition_bit_count) == (
        1,
        0xF0,
        3 + 2 + 1 + 3,
    )
    assert (forged.transition_count, forged.total_gap_ns, forged.total_gap_asymmetry) == (
        4,
        30 + 40 + 10 + 10,
        30 / 50,
    )
    assert (target.genuine_transition_count, target.genuine_bit_count, target.changing_mask) == (
        3,
        1 + 2,
        0x30,
    )
    assert (target.span_frame_count, target.span_ns) == (6, 110)


def test_only_the_most_severe_verdicts_count_as_forged():
    suspect = (v.SUSPECT, v.PASS, v.OFF_SCHEDULE)
    first = build_incident((0, INJECTED))
    assert first.reason_summaries[v.OFF_SCHEDULE.index].max_level_count == 1
    assert (first.targets[CAN_ID].span_frame_count, first.targets[CAN_ID].span_ns) == (0, 0)
    tracker = IncidentTracker()
    for number, finding in enumerate([suspect] * 20 + [INJECTED, suspect, INJECTED]):
        record_verdict(tracker, number * GAP, finding)
    [incident] = close_incidents(tracker)
    evidence, target = incident.reason_summaries[v.OFF_SCHEDULE.index], incident.targets[CAN_ID]
    assert (evidence.max_level_count, target.flagged.frame_count, incident.level_start_time) == (
        2,
        2,
        20 * GAP,
    )


@pytest.mark.parametrize("can_id", [0, CAN_ID, thresholds.ID_FILTER_BITS - 1])
def test_sample_is_paired_with_the_next_genuine_frame(can_id):
    incident = build_incident((0, INJECTED, can_id), (1, OK, can_id, b"1"), (2, OK, can_id, b"2"))
    assert incident.samples[0].genuine.timestamp_ns == 1


@pytest.mark.parametrize("neighbour", [(ANOMALOUS, CAN_ID, b"other"), (OK, CAN_ID, b"forged")])
def test_suspect_or_identical_neighbour_is_never_a_genuine_sample(neighbour):
    forged = (INJECTED, CAN_ID, b"forged")
    rows = [(0, *forged), (300 * MILLISECOND, *neighbour)]
    rows += [(400 * MILLISECOND + index, *forged) for index in range(3)]
    assert [sample.genuine for sample in build_incident(*rows).samples] == [None, None]


@pytest.mark.parametrize(("frames", "stride"), [(MAX_SERIES_POINTS, 1), (MAX_SERIES_POINTS + 5, 2)])
def test_full_series_is_downsampled_evenly(frames, stride):
    series = build_incident(*((time_ns, REPAIRED) for time_ns in range(frames))).series
    assert [frame.timestamp_ns for frame, _, _ in series.points] == list(range(0, frames, stride))


def test_dropped_frames_without_a_genuine_neighbour_produce_no_series():
    assert build_incident((0, INJECTED)).series is None


def test_incidents_are_numbered_from_one():
    tracker = IncidentTracker()
    for channel_index in range(2):
        record_verdict(tracker, 0, INJECTED, channel_index=channel_index)
    assert [incident.number for incident in close_incidents(tracker)] == [1, 2]


@pytest.mark.parametrize(
    ("finding", "can_id", "is_new"),
    [(INJECTED, CAN_ID, False), (INJECTED, OTHER_ID, True), (REPAIRED, CAN_ID, True)],
)
def test_new_id_or_reason_brings_the_next_update_forward(finding, can_id, is_new):
    tracker, updates = IncidentTracker(), []
    for second in range(30):
        record_verdict(
            tracker, second * SECOND, *((finding, can_id) if second == 15 else (INJECTED, CAN_ID))
        )
        updates += [
            second for phase, _ in tracker.collect_reports(second * SECOND) if phase == UPDATE
        ]
    assert updates == [2, 10] + [10 + thresholds.CHANGE_UPDATE_INTERVAL_NS // SECOND] * is_new


@pytest.mark.parametrize("shortfall", [0, 1])
def test_suspect_incident_requires_a_minimum_frame_count(shortfall):
    tracker = IncidentTracker()
    record_verdict(tracker, 0, ANOMALOUS)
    record_verdict(tracker, 0, OK)
    for _ in range(streak.MIN_STREAK_POINTS // streak.SUSPECT_FRAME_POINTS - shortfall):
        record_verdict(tracker, streak.MIN_STREAK_DURATION_NS, ANOMALOUS)
    assert len(close_incidents(tracker)) == 1 - shortfall


@pytest.mark.parametrize(
    ("start", "channel_index", "count"),
    [
        (thresholds.CORRELATION_WINDOW_NS - 1, 0, 1),
        (thresholds.CORRELATION_WINDOW_NS, 0, 2),
        (0, 1, 2),
    ],
)
def test_simultaneous_suspicions_on_one_channel_are_one_incident(start, channel_index, count):
    tracker = IncidentTracker()
    record_suspect_streak(tracker, 0)
    record_suspect_streak(tracker, start, OTHER_ID, channel_index)
    assert len(close_incidents(tracker)) == count


@pytest.mark.parametrize(("other_id_count", "count"), [(3, 1), (4, 2)])
def test_resumed_attack_joins_its_incident_if_its_id_had_a_quarter_of_the_frames(
    other_id_count, count
):
    tracker = IncidentTracker()
    for can_id in range(CAN_ID, CAN_ID + 1 + other_id_count):
        record_verdict(tracker, 0, INJECTED, can_id)
    record_verdict(tracker, thresholds.ATTACK_IDLE_TIMEOUT_NS + 1, INJECTED)
    assert len(close_incidents(tracker)) == count


def test_further_ids_join_the_most_recently_confirmed_incident():
    tracker, confirmed_ns = IncidentTracker(), 5 * SECOND
    record_suspect_streak(tracker, 0)
    record_verdict(tracker, 2 * SECOND, INJECTED, OTHER_ID)
    record_verdict(tracker, confirmed_ns, INJECTED)
    record_verdict(tracker, confirmed_ns, INJECTED, OTHER_ID + 1)
    assert sorted(list(incident.targets) for incident in close_incidents(tracker)) == [
        [CAN_ID, OTHER_ID + 1],
        [OTHER_ID],
    ]
