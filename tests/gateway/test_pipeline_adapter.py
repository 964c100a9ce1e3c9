"""Rules, the diagnostics policy and `on-error`, as the settings configure them."""

import pytest

from gatewayd.engine.verdict import DROP, REPAIR
from gatewayd.frames.frame import (
    EXTENDED_FLAG,
    FD_FLAG,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    Frame,
    make_frame,
)
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.rules.settings import RuleSetting
from gatewayd.sim import transfers
from gatewayd.sim.attacks import Attack, apply_attacks


def create_pipeline(*rules, model=None, mode="protect", **settings):
    settings = Settings(mode=mode, rule=tuple(RuleSetting(**rule) for rule in rules), **settings)
    return PipelineAdapter(settings, ["can0", "can1"], model)


def get_forwarded(pipeline, frames):
    return [sent for frame in frames if (sent := pipeline.process_frame(frame))]


def parse_frames(*lines, channel_index=0):
    frames = []
    for index, line in enumerate(lines):
        digits, payload = line.split("#")
        can_id = int(digits, 16) | (EXTENDED_FLAG if len(digits) == 8 else 0)
        data = bytes.fromhex(payload)
        frames.append(
            make_frame(index * SECOND, can_id, data, FD_FLAG * (len(data) > 8), channel_index)
        )
    return frames


def test_first_rule_matching_id_mask_and_side_decides():
    pipeline = create_pipeline(
        {"id": 0x123, "action": "pass"},
        {"id": 0x100, "mask": 0x700, "side": "can0", "action": "drop"},
    )
    frames = parse_frames("123#", "100#", "1FF#", "200#", "0FF#", "00000100#")
    assert get_forwarded(pipeline, frames) == [frames[0], *frames[3:]]
    assert not get_forwarded(pipeline, [make_frame(9 * SECOND, 0x100 | REMOTE_FLAG, b"")])
    assert get_forwarded(pipeline, parse_frames("100#", channel_index=1))


def test_rule_only_reports_in_shadow_mode():
    pipeline = create_pipeline({"action": "drop"}, mode="shadow")
    assert get_forwarded(pipeline, parse_frames("100#"))
    pipeline.finish()
    assert {(e.finding, e.action, e.mode) for e in pipeline.take_events()} == {
        ("rule", "drop", "shadow")
    }


@pytest.mark.parametrize(("gap_ms", "min_count", "max_count"), [(10, 1000, 1000), (2, 200, 212)])
def test_rate_limit_drops_only_frames_above_the_rate(gap_ms, min_count, max_count):
    timestamps = [(n * gap_ms + n % 3) * MILLISECOND for n in range(1000)]
    frames = [make_frame(time, 0x100, b"") for time in sorted(timestamps)]
    assert (
        min_count
        <= len(get_forwarded(create_pipeline({"action": "limit", "rate": 100}), frames))
        <= max_count
    )


def test_rate_limit_tolerates_timestamps_going_backwards():
    pipeline = create_pipeline({"action": "limit", "rate": 1})
    assert (
        len(get_forwarded(pipeline, [make_frame(t * SECOND, 1, b"") for t in (500, 1, 2, 3)])) == 4
    )


@pytest.fixture(scope="module")
def garbled(drive, repairable_id):
    return apply_attacks(
        drive(3), [Attack("garble", start=2, seconds=0.5, can_id=repairable_id)]
    ).frames


def test_pass_and_no_repair_rules_override_the_engine(model, garbled):
    baseline = create_pipeline(model=model)
    repaired = [
        f for f in garbled if baseline.process_frame(f) and baseline.verdict.action == REPAIR
    ]
    assert repaired
    rule = {"id": repaired[0].can_id}
    assert (
        get_forwarded(create_pipeline(rule | {"action": "pass"}, model=model), garbled) == garbled
    )
    forwarded = get_forwarded(create_pipeline(rule | {"action": "no-repair"}, model=model), garbled)
    assert set(garbled) - set(forwarded) >= set(repaired)
    assert set(forwarded) < set(garbled)


def test_untrusted_model_is_not_enforced(model, garbled):
    pipeline = create_pipeline()
    pipeline.set_model(model, trusted=False)
    assert get_forwarded(pipeline, garbled) == garbled
    assert {event.mode for event in pipeline.take_events()} == {"shadow"}


@pytest.mark.parametrize("mode", ["shadow", "protect"])
def test_one_way_forwards_one_channel_in_both_modes(mode):
    pipeline = create_pipeline(one_way="can1", mode=mode)
    assert not get_forwarded(pipeline, parse_frames("100#"))
    assert get_forwarded(pipeline, parse_frames("200#", channel_index=1))
    first, second = pipeline.get_counters().channels
    assert (first.forwarded, first.losses, second.forwarded) == (0, {"one-way": 1}, 1)


READ_ONLY_FRAMES = [
    "7DF#02010C0000000000", "7DF#0103", "7E0#0322F190AAAAAAAA", "7E0#0319020855555555",
    "7E0#023E80", "7E0#021003", "7E0#043103FF00", "7E0#3000000000000000", "7E0#00", "7E0#",
    "7E8#025101", "7E8#037F1133", "7E8#101462F190574442", "7E8#2111112E2E313134",
    "18DA10F1#0322F190", "18EA00F9#CAFE00", "18D900F9#0113000000000000",
    # Ordinary messages that only begin like a request.
    "123#0211010000000000", "620#02110155A3170942", "720#0104000000000000",
]  # fmt: skip
STATE_CHANGING_REQUESTS = [
    "7E0#021101", "7DF#0211810000000000", "7DF#0104", "7E7#0414FFFFFF", "7E0#021002", "7E0#021082",
    "7E0#022701", "7E0#042EF19001", "7E0#052F01020301", "7E0#043101FF00", "7E0#03280301",
    "7E0#100B340044000000", "7E0#1000000010003601", "7E0#000A2EF19001020304050607",
    "18DA10F1#021101", "18DB33F1#0104", "720#021101CCCCCCCCCC", "750#4002110100000000",
    "18EAFFF9#D3FE00", "18D900F9#0115000000000000",
]  # fmt: skip


def test_read_only_diagnostic_requests_pass():
    assert get_forwarded(create_pipeline(), frames := parse_frames(*READ_ONLY_FRAMES)) == frames


@pytest.mark.parametrize("request_", STATE_CHANGING_REQUESTS)
def test_state_changing_diagnostic_request_is_dropped_and_reported(request_):
    pipeline, frames = create_pipeline(), parse_frames(request_)
    assert not get_forwarded(pipeline, frames)
    pipeline.finish()
    assert pipeline.take_events()[0].finding == "diagnostic"
    assert get_forwarded(create_pipeline(diagnostics="all"), frames)
    assert get_forwarded(create_pipeline(mode="shadow"), frames)


def test_multi_frame_write_is_dropped_and_the_next_read_passes():
    write = ["7E0#100A2EF190010203", "7E0#2104050607"]
    frames = parse_frames(*write, "7E0#100922F190F191F1", "7E0#2192F193")
    assert get_forwarded(create_pipeline(), frames) == frames[2:]


def test_multi_frame_transfers_pass_intact():
    frames = transfers.generate_isotp_transfers(
        0, 0x7E0, 0x7E8, 1
    ) + transfers.generate_isotp_transfers(9 * SECOND, 0x720, 0x728, 1)
    frames += transfers.generate_j1939_connection(20 * SECOND)
    assert get_forwarded(create_pipeline(), frames) == frames


def test_diagnostic_id_extends_the_policy():
    assert get_forwarded(create_pipeline(), parse_frames("3B6#021101"))
    assert not get_forwarded(create_pipeline(diagnostic_id=("3B6",)), parse_frames("3B6#021101"))


def test_learned_id_is_not_treated_as_diagnostic(model):
    from msgspec.structs import replace

    model = replace(model, messages=[replace(model.messages[0], can_id=0x720), *model.messages[1:]])
    assert get_forwarded(create_pipeline(model=model), parse_frames("720#0211010000000000"))


@pytest.mark.parametrize(("policy", "forwarded"), [("pass", 3), ("drop", 1)])
def test_evaluation_exception_is_counted_and_logged_once(policy, forwarded):
    pipeline = create_pipeline({"side": "can1", "action": "pass"}, on_error=policy)
    unknown_channel_frame = Frame(0, 0x100, 0, 0, b"", 0, 2)
    assert (
        len(
            get_forwarded(
                pipeline, [unknown_channel_frame, unknown_channel_frame, *parse_frames("100#")]
            )
        )
        == forwarded
    )
    assert pipeline.get_counters().faults == {"judging-failed": 2}
    assert sum("IndexError" in notice for notice in pipeline.take_notices()) == 1
    assert pipeline.verdict.action != DROP
