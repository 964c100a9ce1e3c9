"""Which verdicts open an incident, and what its events contain."""

from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatewayd.engine import verdict as v
from gatewayd.engine.incidents.incident import MAX_SERIES_POINTS, MAX_TARGETS
from gatewayd.engine.incidents.target import compute_hamming_distance
from gatewayd.engine.incidents.tracker import MAX_OPEN_INCIDENTS, IncidentTracker
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, make_frame
from gatewayd.model.schema import Model
from gatewayd.telemetry.event_builder import EventBuilder
from gatewayd.telemetry.events import decode_event, encode_event
from gatewayd.telemetry.latent import finalize_event

OK = (v.OK, v.PASS, v.NO_REASON)
INJECTED = (v.ATTACK, v.DROP, v.OFF_SCHEDULE)
FLOODED = (v.ATTACK, v.DROP, v.FLOOD)
SUSPECT_JUMP = (v.SUSPECT, v.PASS, v.JUMP)
UNKNOWN_ID = (v.SUSPECT, v.PASS, v.UNKNOWN_ID)
RULE_DROP = (v.ATTACK, v.DROP, v.RULE)
SILENT = (v.SUSPECT, v.PASS, v.SILENCE)


def build_rows(can_id, finding, start, stop, interval_ms=10, data=b"\xaa\xbb", channel_index=0):
    """Return verdict rows from `start` to `stop`, in milliseconds."""
    return [
        (time_ms, can_id, finding, data, channel_index)
        for time_ms in range(start, stop, interval_ms)
    ]


def collect_events(*streams, model=None, sort_by_time=True):
    tracker, event_builder, events = IncidentTracker(), EventBuilder(["can0", "can1"]), []
    event_builder.set_model(model or Model(channels=[], messages=[]), "protect")
    rows, last_tick_ms = [row for stream in streams for row in stream], 0
    for time_ms, can_id, finding, data, channel_index in sorted(
        rows, key=lambda row: row[0] * sort_by_time
    ):
        frame = make_frame(time_ms * MILLISECOND, can_id, data, 0, channel_index)
        verdict = v.Verdict()
        verdict.assign(*finding, time_ms / 2, float(time_ms))
        verdict.subject = "Speed"
        if verdict.action == v.REPAIR:
            verdict.repaired_frame = frame.with_data(b"\xaa\x00")
        if abs(time_ms - last_tick_ms) >= 100:
            last_tick_ms = time_ms
            events += event_builder.build_events(tracker.collect_reports(frame.timestamp_ns))
        if finding is SILENT:
            tracker.record_silence(frame.timestamp_ns, [(frame, verdict)])
        else:
            tracker.record_verdict(frame, verdict)
    return events + event_builder.build_events(tracker.close_all())


def collect_end_events(*streams, **options):
    return [event for event in collect_events(*streams, **options) if event.phase == "end"]


def test_attack_is_reported_at_once_updated_with_backoff_and_ended_after_idle_time():
    events = collect_events(
        build_rows(0x100, OK, 0, 70_000), build_rows(0x100, INJECTED, 1003, 61_003)
    )
    assert [event.phase for event in events] == ["start", "update", "update", "update", "end"]
    assert [event.sequence for event in events] == [0, 1, 2, 3, 4]
    assert len({event.incident for event in events}) == 1
    assert events[0].duration <= 0.1
    end = events[-1]
    assert (end.began, end.duration, end.actions) == (1.003, 59.99, {"drop": 6000})
    assert end.summary == "100: came 1003.00 ms after the last genuine frame; due at 501.50 ms"


@pytest.mark.parametrize(
    ("second_attack", "count"),
    [
        (build_rows(0x100, INJECTED, 2100, 3000), 1),
        (build_rows(0x100, INJECTED, 2400, 3000), 2),
        (build_rows(0x200, INJECTED, 1400, 3000), 1),
        (build_rows(0x200, INJECTED, 1600, 3000), 2),
        (build_rows(0x100, INJECTED, 0, 1000, channel_index=1), 2),
    ],
)
def test_attacks_are_separated_by_idle_time_id_and_channel(second_attack, count):
    clock = build_rows(0x300, OK, 0, 5000)
    assert (
        len(collect_end_events(clock, build_rows(0x100, INJECTED, 0, 1000), second_attack)) == count
    )


def test_sparse_injection_across_ids_is_one_incident():
    sparse = [(1000 * index, 0x100 + index, INJECTED, b"", 0) for index in range(30)]
    assert len(collect_end_events(build_rows(0x300, OK, 0, 30_000), sparse)) == 1


def test_flood_of_random_ids_is_one_small_incident():
    rng = Random(1)
    flood = [
        (index, EXTENDED_FLAG | rng.getrandbits(29), FLOODED, b"", 0) for index in range(20_000)
    ]
    (end,) = collect_end_events(
        flood,
        build_rows(0x100, SUSPECT_JUMP, 10, 19_000),
        build_rows(0x101, SILENT, 600, 19_000, 100),
    )
    assert (end.count, end.target_count) == (20_000, MAX_TARGETS)
    assert "over 127 other IDs" in end.summary
    assert len(encode_event(end)) < 2000


def test_only_sustained_suspect_frames_open_a_suspect_incident():
    traffic = build_rows(0x100, OK, 0, 20_000)
    assert not collect_end_events(traffic, build_rows(0x100, SUSPECT_JUMP, 5, 20_000, 50))
    assert not collect_end_events(traffic, build_rows(0x200, SUSPECT_JUMP, 0, 400))
    (end,) = collect_end_events(traffic, build_rows(0x100, SUSPECT_JUMP, 5005, 7000))
    assert (end.severity, end.action, end.began) == ("suspect", "pass", 5.005)


def test_confirming_a_suspicion_continues_the_same_incident():
    events = collect_events(
        build_rows(0x100, SUSPECT_JUMP, 0, 1000), build_rows(0x100, INJECTED, 1000, 1200)
    )
    assert [(event.phase, event.severity) for event in events] == [
        ("start", "suspect"), ("update", "attack"), ("end", "attack"),
    ]  # fmt: skip
    assert events[-1].finding == "off-schedule"


@pytest.mark.parametrize("persistent", [SUSPECT_JUMP, UNKNOWN_ID, RULE_DROP, SILENT])
def test_persistent_incident_does_not_mask_a_new_attack(persistent):
    attack, other = collect_end_events(
        build_rows(0x100, persistent, 0, 20_000), build_rows(0x200, INJECTED, 9000, 9500)
    )
    assert (attack.began, attack.count, attack.target_count) == (9, 50, 1)
    assert other.duration > 19


def test_features_are_computed_from_confirmed_frames_only():
    genuine = build_rows(0x100, OK, 0, 2000, data=b"\xaa\x00")
    spoof = build_rows(0x100, INJECTED, 1005, 2000, interval_ms=100, data=b"\xaa\xff")
    (alone,) = collect_end_events(genuine, spoof)
    (among,) = collect_end_events(
        genuine,
        build_rows(0x100, SUSPECT_JUMP, 3, 2000),
        build_rows(0x200, SUSPECT_JUMP, 0, 2000),
        spoof,
    )
    assert among.count > 10 * alone.count
    assert among.features["convicted"] < 0.1 < alone.features["convicted"]
    for name, value in {"surplus": 1, "focus": 1, "fixed": 1, "alien": 0.5, "pace": 0.26}.items():
        assert among.features[name] == alone.features[name] == value


def test_invented_bits_feature_separates_replay_from_flam():
    def build_counter_rows(finding, start, first, marker):
        return [
            (start + 10 * index, 1, finding, bytes([first + index, marker]), 0)
            for index in range(100)
        ]

    (flam,) = collect_end_events(
        build_counter_rows(OK, 0, 0, 0), build_counter_rows(INJECTED, 1, 0, 255)
    )
    (replay,) = collect_end_events(
        build_counter_rows(OK, 0, 0, 0), build_counter_rows(INJECTED, 1, 77, 0)
    )
    assert "invented" not in flam.features
    assert 0.3 < replay.features["invented"] < 0.7


def test_silent_id_is_reported_as_a_suspension():
    (end,) = collect_end_events(build_rows(0x100, SILENT, 0, 3000, 100))
    assert (end.finding, end.count, end.samples) == ("suspension", 0, [])


def test_backward_clock_jump_ends_an_incident():
    before, after = build_rows(0x100, INJECTED, 90_000, 90_500), build_rows(0x100, OK, 0, 500)
    assert (
        len(
            collect_end_events(
                before, after, build_rows(0x100, INJECTED, 500, 600), sort_by_time=False
            )
        )
        == 2
    )


def test_repair_incident_keeps_samples_and_a_series_over_its_duration():
    (end,) = collect_end_events(build_rows(0x100, (v.ATTACK, v.REPAIR, v.JUMP), 1000, 5000))
    assert [(sample.data, sample.repaired) for sample in end.samples] == [("AABB", "AA00")] * 4
    series = end.series
    assert MAX_SERIES_POINTS // 2 <= len(series.offsets) <= MAX_SERIES_POINTS
    assert series.offsets[-1] > 3.7
    assert (series.signal, series.forged[0], series.repaired[0]) == ("Speed", 1000, 500)


def test_events_of_a_short_late_confirmed_fd_incident_fit_in_8_kb():
    data, confirmed = b"\xaa" * 64, (v.ATTACK, v.REPAIR, v.JUMP)
    events = collect_events(
        build_rows(0x100, OK, 5, 4000, data=data),
        build_rows(0x100, SUSPECT_JUMP, 0, 4000, data=data),
        build_rows(0x100, confirmed, 4000, 9000, data=data),
    )
    assert [event.phase for event in events] == ["start", "update", "update", "end"]
    assert [len(event.samples) for event in events[1:]] == [1, 1, 4]
    assert sum(len(encode_event(finalize_event(event, "van"))) for event in events) < 7500


def test_sample_of_a_dropped_frame_includes_a_genuine_payload():
    (end,) = collect_end_events(
        build_rows(0x100, OK, 0, 99, data=b"\xaa\x01"), build_rows(0x100, INJECTED, 15, 16)
    )
    assert (end.samples[0].data, end.samples[0].genuine) == ("AABB", "AA01")


@pytest.mark.parametrize(
    ("can_id", "data"),
    [
        (0x7E8, b"WVWZZZ1K"),
        (EXTENDED_FLAG | 0x18DAF110, b"WVWZZZ1K"),
        (EXTENDED_FLAG | 0x1CEBFF00, b"\x61WVWZZZ1"),
        (0x6B6, b"\x21WVWZZZ1"),
        (0x24B, b"\x06\x27\x02\xde\xad\xbe\xef"),
        (0x6F1, b"\x60\x21WVWZZZ"),
    ],
)
def test_diagnostic_payloads_are_redacted_from_events(can_id, data):
    (end,) = collect_end_events(
        build_rows(can_id, FLOODED, 0, 99, data=data), build_rows(can_id, OK, 5, 99, data=data)
    )
    assert end.samples
    assert data.hex().upper().encode() not in encode_event(end)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.randoms(use_true_random=True))
def test_arbitrary_verdicts_produce_valid_ordered_events_and_few_open_incidents(rng):
    findings = [
        OK,
        OK,
        INJECTED,
        FLOODED,
        SUSPECT_JUMP,
        SUSPECT_JUMP,
        SUSPECT_JUMP,
        UNKNOWN_ID,
        RULE_DROP,
        SILENT,
    ]
    findings, rows, time_ms = rng.sample(findings, 4), [], 10**6
    for _ in range(500):
        time_ms += rng.choices([0, 5, 40, 900, -700], [20, 60, 20, 1, 1])[0]
        payload = rng.randbytes(rng.choice([0, 8, 64]))
        rows.append((time_ms, rng.randrange(6), rng.choice(findings), payload, time_ms % 2))
    open_sequences = {}
    for event in collect_events(rows, sort_by_time=False):
        assert decode_event(encode_event(event)) == event
        assert event.sequence == open_sequences.pop(event.incident, -1) + 1
        assert (event.phase == "start") == (event.sequence == 0)
        if event.phase != "end":
            open_sequences[event.incident] = event.sequence
        assert len(open_sequences) <= MAX_OPEN_INCIDENTS + 10
    assert not open_sequences


@settings(derandomize=True, deadline=None)
@given(st.binary(max_size=64), st.binary(max_size=64))
def test_hamming_distance_matches_integer_xor(left, other):
    expected = (int.from_bytes(left, "little") ^ int.from_bytes(other, "little")).bit_count()
    assert compute_hamming_distance(make_frame(0, 1, left), make_frame(0, 1, other)) == expected
