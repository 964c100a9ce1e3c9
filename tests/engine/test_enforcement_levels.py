"""The policy acts on evidence only as far as the check's enforcement level allows."""

import pytest
from support.builders import build_message, build_model, create_trusted_engine

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.policy import CHECK_BY_REASON
from gatewayd.engine.verdict import ATTACK, DROP, OK, PASS, SUSPECT, WRONG_SIDE, Verdict
from gatewayd.frames.frame import make_frame
from gatewayd.model.enforcement import CHECKS, Enforcement, Support

CAN_ID = 0x100
DROPPED, REPORTED, IGNORED = (ATTACK, DROP), (SUSPECT, PASS), (OK, PASS)


def decide_on_evidence(message, reason, strength):
    evidence, verdict = Evidence(), Verdict()
    getattr(evidence, f"record_{strength}")(reason, 1.0, 2.0)
    [monitor] = create_trusted_engine(build_model(message)).monitors
    monitor.policy.decide_verdict(make_frame(0, CAN_ID, bytes(8)), evidence, verdict)
    return verdict.level, verdict.action


@pytest.mark.parametrize(
    ("level", "strength", "expected"),
    [
        ("enforce", "suspected", REPORTED),
        ("enforce", "confirmed", DROPPED),
        ("enforce", "structural", DROPPED),
        ("report", "suspected", REPORTED),
        ("report", "confirmed", REPORTED),
        ("report", "structural", DROPPED),
        ("off", "suspected", IGNORED),
        ("off", "confirmed", IGNORED),
        ("off", "structural", DROPPED),
    ],
)
def test_level_limits_learned_evidence_only(level, strength, expected):
    for reason, check in CHECK_BY_REASON.items():
        message = build_message(CAN_ID, levels={check: level})
        assert decide_on_evidence(message, reason, strength) == expected, reason.name


def test_level_of_one_check_does_not_affect_another():
    for reason, check in CHECK_BY_REASON.items():
        message = build_message(CAN_ID, levels=dict.fromkeys(set(CHECKS) - {check}, "off"))
        assert decide_on_evidence(message, reason, "confirmed") == DROPPED


def test_structural_evidence_that_trusted_traffic_produced_is_only_reported():
    enforcement = Enforcement("report", Support(training_failures=1, structural_failures=1))
    for reason, check in CHECK_BY_REASON.items():
        message = build_message(CAN_ID, checks={check: enforcement})
        assert decide_on_evidence(message, reason, "structural") == REPORTED


def test_reason_without_a_check_is_always_enforced():
    assert decide_on_evidence(build_message(CAN_ID, checks={}), WRONG_SIDE, "confirmed") == DROPPED
