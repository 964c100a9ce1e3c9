"""Signal conditions, state conditions and the actions of rules, through the pipeline."""

import random

import pytest
from support.builders import ONSET, PERIOD, build_protected_payload, build_stream
from support.engine import merge_by_time
from support.rules import (
    SPEED_ID,
    TORQUE_ID,
    create_rule_pipeline,
    make_speed_frame,
    parse_settings,
)

from gatewayd.engine.rules.table import CACHE_SLOTS, MAX_ENTRIES
from gatewayd.frames.frame import (
    EXTENDED_FLAG,
    REMOTE_FLAG,
    SECOND,
    UNTIMED_FLAG,
    make_frame,
)

AT_SPEED = 'id = 0x2E4, action = "drop", while = {signal = "Brake.Speed", above = 10%s}'


def make_torque_frame(slot, torque, checksum_error=0):
    content = round(2 * torque).to_bytes(2, "big", signed=True)
    payload = build_protected_payload(content, slot * PERIOD, checksum_error)
    return make_frame(slot * PERIOD, TORQUE_ID, payload)


def forward_torques(pipeline, torques):
    """Returns each forwarded torque or None, after checking its counter and checksum."""
    results = []
    for slot, torque in enumerate(torques):
        sent = pipeline.process_frame(make_torque_frame(slot, torque))
        results.append(sent and int.from_bytes(sent.data[:2], "big", signed=True) / 2)
        assert sent is None or sent.data == make_torque_frame(slot, results[-1]).data
    return results


def is_torque_forwarded(pipeline, slot):
    return pipeline.process_frame(make_torque_frame(slot, 0)) is not None


@pytest.mark.parametrize(
    ("comparison", "expected"),
    [
        ("above = 3", [3.5]),
        ("above = 2.9", [3, 3.5]),
        ("below = -3", [-3.5]),
        ("within = [-3, 0]", [-3, 0]),
        ("outside = [-3, 3]", [-3.5, 3.5]),
        ("equals = -3", [-3]),
        ("equals = 0.1", []),
        ("equals = 0x8000, mask = 0x8000", [-3.5, -3]),
        ("above = 1e300", []),
    ],
)
def test_comparison_matches_in_physical_units(comparison, expected):
    pipeline = create_rule_pipeline(f'action = "drop", if = {{signal = "Torque", {comparison}}}')
    torques = [-3.5, -3, 0, 3, 3.5]
    assert forward_torques(pipeline, torques) == [None if t in expected else t for t in torques]


@pytest.mark.parametrize(
    ("comparison", "is_satisfiable"),
    [
        ("above = 16383", True),
        ("above = 16383.5", False),
        ("equals = 0.5", True),
        ("equals = 0.1", False),
        ("equals = 3, mask = 1", False),
    ],
)
def test_comparison_is_satisfiable_only_by_a_value_of_its_signal(comparison, is_satisfiable):
    pipeline = create_rule_pipeline(f'action = "drop", if = {{signal = "Torque", {comparison}}}')
    [condition] = pipeline.policy.rule_table.rules[0].frame_conditions
    assert condition.test.is_satisfiable() == is_satisfiable


def test_bits_match_raw_values_and_a_frame_without_them_does_not_match():
    pipeline = create_rule_pipeline('id = 5, action = "drop", if = {bits = "12|8@1-", below = 1}')
    payloads = ["00F00F", "001000", "00F0", ""]
    frames = [make_frame(0, 5, bytes.fromhex(payload)) for payload in payloads]
    frames.append(make_frame(0, 5 | REMOTE_FLAG, bytes(8)))
    assert [frame for frame in frames if not pipeline.process_frame(frame)] == frames[:1]


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ('if = {signal = "Torque", outside = [-5, 5]}', [5, 2, -5, 1]),
        ('if = {signal = "Torque", outside = [-5, 5]}, repair = "hold"', [None, 2, 2, 1]),
        ('if = {signal = "Torque", equals = -9}', [9, 2, 2, 1]),
    ],
)
def test_repair_clamps_or_holds_with_a_valid_counter_and_checksum(keys, expected):
    pipeline = create_rule_pipeline(f'action = "repair", {keys}')
    assert forward_torques(pipeline, [9, 2, -9, 1]) == expected


def test_repair_does_not_validate_a_frame_with_a_wrong_checksum():
    pipeline = create_rule_pipeline('action = "repair", if = {signal = "Torque", above = 5}')
    assert pipeline.process_frame(make_torque_frame(0, 9, checksum_error=1)) is None


def test_repair_of_a_message_without_a_checksum_changes_only_the_signal():
    pipeline = create_rule_pipeline('action = "repair", if = {signal = "Brake.Speed", above = 255}')
    assert pipeline.process_frame(make_speed_frame(0, 433)).data == make_speed_frame(0, 255).data


def test_rate_of_change_is_clamped_until_the_value_is_reached():
    pipeline = create_rule_pipeline('action = "repair", if = {signal = "Torque", rate-above = 100}')
    assert forward_torques(pipeline, [0, 1, 6, 6, 6, 6, 6]) == [0, 1, 3, 4, 5, 6, 6]


def test_bunched_frames_do_not_exceed_a_rate_that_their_signal_respects():
    pipeline = create_rule_pipeline('action = "drop", if = {signal = "Torque", rate-above = 100}')
    jitter = random.Random(1)
    for slot in range(200):
        time_ns = slot * PERIOD + jitter.randrange(PERIOD)
        assert pipeline.process_frame(make_torque_frame(slot, slot).with_timestamp(time_ns))


def test_rate_of_change_ignores_untimed_and_short_frames():
    pipeline = create_rule_pipeline('action = "drop", if = {signal = "Torque", rate-above = 1}')
    frames = [make_frame(0, TORQUE_ID, bytes([n] * 8), UNTIMED_FLAG) for n in (0, 99)]
    assert all(map(pipeline.process_frame, [*frames, make_frame(0, TORQUE_ID, b"")]))


def test_state_condition_follows_the_latest_value():
    pipeline = create_rule_pipeline(AT_SPEED % "")
    assert is_torque_forwarded(pipeline, 0)
    for slot, speed in enumerate([10, 10.01, 3], 1):
        pipeline.process_frame(make_speed_frame(slot, speed))
        pipeline.process_frame(make_frame(slot * PERIOD, SPEED_ID, b""))
        assert is_torque_forwarded(pipeline, slot) == (speed <= 10)


@pytest.mark.parametrize(
    ("keys", "is_forwarded"),
    [("", False), (", if-unknown = false", True), (", timeout-ms = 500", True)],
)
def test_stale_state_keeps_a_restriction_unless_the_owner_decides_otherwise(keys, is_forwarded):
    pipeline = create_rule_pipeline(AT_SPEED % keys)
    pipeline.process_frame(make_speed_frame(0, 0))
    assert is_torque_forwarded(pipeline, 10)
    assert is_torque_forwarded(pipeline, 11) == is_forwarded


def test_stale_state_does_not_grant_an_exception():
    exception = 'id = 0x2E4, action = "pass", while = {id = 7, bits = "0|8@1+", equals = 0}'
    pipeline = create_rule_pipeline(exception, 'id = 0x2E4, action = "drop"')
    pipeline.process_frame(make_frame(0, 7, bytes(1)))
    assert is_torque_forwarded(pipeline, 100)
    assert not is_torque_forwarded(pipeline, 101)


def test_flooded_state_signal_does_not_lift_a_restriction_and_recovers():
    pipeline = create_rule_pipeline(AT_SPEED % "")
    pipeline.engine.enable_checks(0)
    end = ONSET + SECOND // 2
    genuine = build_stream(SPEED_ID, end, make_speed_frame(0, 50).data)
    forged = build_stream(SPEED_ID, end, bytes(8), start=ONSET + 1, period=PERIOD // 20)
    for frame in merge_by_time(genuine, forged):
        pipeline.process_frame(frame)
        if frame.timestamp_ns > ONSET + 5 * PERIOD:
            assert (
                pipeline.policy.rule_table.rules[0].state_conditions[0].holds_at(frame.timestamp_ns)
            )
    for slot in range(end // PERIOD, end // PERIOD + 800):
        pipeline.process_frame(make_speed_frame(slot, 0))
    assert is_torque_forwarded(pipeline, slot)


def test_alert_raises_a_named_incident_and_does_not_shadow_a_later_rule():
    pipeline = create_rule_pipeline(
        'name = "high", action = "alert", if = {signal = "Torque", above = 1}',
        'name = "too-high", action = "drop", if = {signal = "Torque", above = 5}',
    )
    assert forward_torques(pipeline, [0, 2, 9]) == [0, 2, None]
    assert pipeline.verdict.rule_name == "too-high"
    assert pipeline.get_counters().rule_matches == {"high": 2, "too-high": 1}
    pipeline.finish()
    assert "rule high" in pipeline.take_events()[-1].summary


def test_alert_and_repair_leave_a_dropped_frame_dropped():
    pipeline = create_rule_pipeline(
        'action = "alert"', 'action = "repair", if = {signal = "Torque", above = 1}'
    )
    pipeline.engine.enable_checks(0)
    flood = build_stream(TORQUE_ID, SECOND, make_torque_frame(0, 9).data, period=PERIOD // 50)
    assert sum(pipeline.process_frame(frame) is None for frame in flood) > 0.9 * len(flood)


@pytest.mark.parametrize(("reason", "is_suppressed"), [("flood", True), ("checksum", False)])
def test_suppress_discards_only_its_reason_and_counts_it(reason, is_suppressed):
    pipeline = create_rule_pipeline(f'id = 0, action = "suppress", reason = "{reason}"')
    flood = build_stream(0, SECOND // 2, period=PERIOD // 40)
    assert all(list(map(pipeline.process_frame, flood))) == is_suppressed
    pipeline.finish()
    assert any(event.finding == "flood" for event in pipeline.take_events()) != is_suppressed
    assert (pipeline.get_counters().rule_matches["#1"] > 1000) == is_suppressed


@pytest.mark.parametrize("is_suppressed", [True, False])
def test_suppress_silences_a_suspension(is_suppressed):
    reason = "silence" if is_suppressed else "flood"
    pipeline = create_rule_pipeline(f'id = 0x300, action = "suppress", reason = "{reason}"')
    pipeline.engine.enable_checks(0)
    torques = [make_torque_frame(slot, 0) for slot in range(2000)]
    streams = build_stream(SPEED_ID, 20 * SECOND), build_stream(0x300, 10 * SECOND), torques
    for frame in merge_by_time(*streams):
        pipeline.process_frame(frame)
    assert bool(pipeline.get_counters().rule_matches["#1"]) == is_suppressed
    assert any(event.finding == "suspension" for event in pipeline.take_events()) != is_suppressed


def test_reconfiguration_keeps_the_count_of_a_named_rule():
    rule = 'name = "steer", id = 0x2E4, action = "drop"'
    pipeline = create_rule_pipeline(rule)
    forward_torques(pipeline, [0, 0])
    pipeline.configure(parse_settings('id = 1, action = "pass"', rule))
    assert pipeline.get_counters().rule_matches == {"#1": 0, "steer": 2}


def test_hold_does_not_store_a_value_that_an_earlier_rule_let_through():
    pipeline = create_rule_pipeline(
        'action = "pass", if = {signal = "Torque", equals = 8}',
        'action = "repair", repair = "hold", if = {signal = "Torque", above = 5}',
    )
    assert forward_torques(pipeline, [2, 8, 9]) == [2, 8, 2]


def test_ids_that_share_a_cache_slot_keep_their_own_rules():
    table = create_rule_pipeline('id = 0x2E4, action = "drop"').policy.rule_table
    frames = [make_frame(0, can_id, b"") for can_id in (TORQUE_ID, TORQUE_ID + CACHE_SLOTS)]
    assert [table.get_entry(frame).is_empty for frame in 2 * frames] == 2 * [False, True]


def test_rules_still_match_after_more_ids_than_the_table_holds():
    table = create_rule_pipeline('id = 0x2E4, action = "drop"').policy.rule_table
    for can_id in range(MAX_ENTRIES + 1):
        assert table.get_entry(make_frame(0, can_id | EXTENDED_FLAG, b"")).is_empty
    assert table.get_entry(make_torque_frame(0, 0)).rules == table.rules
