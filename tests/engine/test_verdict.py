"""A reused verdict holds no values from an earlier frame."""

import pytest
from support import builders
from support.builders import ONSET, build_burst, build_message, build_stream, create_trusted_engine
from support.engine import merge_by_time, replace_fields

from gatewayd.engine import verdict as v
from gatewayd.engine.detectors.diagnostics.detector import DiagnosticsDetector
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.policy import apply_diagnostics, apply_rule
from gatewayd.engine.rules.rule import Rule
from gatewayd.frames.frame import UNTIMED_FLAG, make_frame

CAN_ID = 0x100
KNOWN_FRAME, UNKNOWN_FRAME = make_frame(0, CAN_ID, bytes(8)), make_frame(0, 0x400, b"")
MODEL = builders.build_model(build_message(CAN_ID))


def get_values(verdict):
    return verdict.score, verdict.expected, verdict.observed


def test_new_or_cleared_verdict_has_zero_values():
    verdict = v.Verdict()
    assert get_values(verdict) == (0, 0, 0)
    verdict.assign(v.ATTACK, v.DROP, v.FLOOD, 4.0, 5.0)
    verdict.clear()
    assert get_values(verdict) == (0, 0, 0)


@pytest.mark.parametrize(
    ("frame", "reason"),
    [
        (UNKNOWN_FRAME, v.UNKNOWN_ID),
        (replace_fields(UNKNOWN_FRAME, flags=UNTIMED_FLAG), v.UNKNOWN_ID),
        (replace_fields(KNOWN_FRAME, channel_index=1, head=1), v.WRONG_SIDE),
    ],
)
def test_reason_without_measurements_has_zero_values(frame, reason):
    engine = create_trusted_engine(MODEL)
    engine.evaluate_frame(KNOWN_FRAME)
    verdict = engine.evaluate_frame(frame)
    assert (verdict.reason, get_values(verdict)) == (reason, (0, 0, 0))


def test_rule_and_diagnostic_verdicts_have_zero_values():
    rule_verdict, diagnostic_verdict = v.Verdict(), v.Verdict()
    apply_rule(Rule("none", "drop", CAN_ID, 0x7FF, "", 0.0), KNOWN_FRAME, rule_verdict)
    evidence = Evidence()
    DiagnosticsDetector().evaluate_frame(make_frame(0, 0x7E0, b"\x02\x11\x01"), evidence)
    apply_diagnostics(evidence, diagnostic_verdict)
    assert (rule_verdict.reason, get_values(rule_verdict)) == (v.RULE, (0, 0, 0))
    assert (diagnostic_verdict.reason, get_values(diagnostic_verdict)) == (v.DIAGNOSTIC, (0, 0, 0))


def test_ok_verdict_between_dropped_frames_has_zero_values():
    engine, levels = create_trusted_engine(MODEL), set()
    engine.monitors[0].injection.gate.force_open()
    for frame in merge_by_time(build_stream(CAN_ID, ONSET), build_burst(CAN_ID, [bytes(8)] * 100)):
        verdict = engine.evaluate_frame(frame)
        levels.add(verdict.level)
        assert verdict.level != v.OK or (verdict.expected, verdict.observed) == (0, 0)
    assert levels >= {v.OK, v.ATTACK}
