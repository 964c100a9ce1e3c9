"""Enforcement levels follow from support, and a format 1 model gets safe ones."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders import build_message

from gatewayd.model.enforcement import (
    CHECKS,
    MIN_OPPORTUNITIES,
    OFF_MIN_FAILURES,
    OPPORTUNITIES_PER_FAILURE,
    Support,
    assess_support,
)
from gatewayd.model.migration import (
    LAYOUT_CHECKS,
    MIN_LAYOUT_SECONDS,
    Format1Message,
    upgrade_message,
)

REQUIRED = MIN_OPPORTUNITIES["jump"]
SUPPORTS = st.builds(Support, *[st.sampled_from([0, 1, 3, 50, 5000])] * 5)


@pytest.mark.parametrize(
    ("support", "expected_level"),
    [
        (Support(), "report"),
        (Support(REQUIRED - 1), "report"),
        (Support(REQUIRED), "enforce"),
        (Support(REQUIRED + OPPORTUNITIES_PER_FAILURE - 1, failures=1), "report"),
        (Support(REQUIRED + OPPORTUNITIES_PER_FAILURE, failures=1), "enforce"),
        (Support(10**6, training_failures=1), "report"),
        (Support(10, failures=OFF_MIN_FAILURES - 1), "report"),
        (Support(10, failures=OFF_MIN_FAILURES), "off"),
        (Support(1000, failures=OFF_MIN_FAILURES), "report"),
    ],
)
def test_level_follows_from_support(support, expected_level):
    assert assess_support("jump", support).level == expected_level


def test_restriction_outlasts_added_support():
    message = build_message(0x100)
    message.restrict_check("checksum", "too few payloads")
    message.add_support("checksum", Support(10**6))
    assert message.get_level("checksum") == "report"


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(SUPPORTS, SUPPORTS)
def test_support_added_in_parts_equals_support_added_at_once(first, second):
    in_parts, at_once = build_message(0x100), build_message(0x100)
    in_parts.add_support("rivals", second)
    in_parts.add_support("rivals", first)
    at_once.add_support("rivals", first + second)
    assert in_parts.checks == at_once.checks


def test_check_that_the_model_lacks_only_reports():
    assert build_message(0x100, checks={}).get_level("noise") == "report"


def upgrade_levels(training_seconds, frame_count=100_000, waived=()):
    message = build_message(0x100, checks={}, frame_count=frame_count)
    upgrade_message(message, Format1Message(dict.fromkeys(waived, "harmful")), training_seconds)
    return message


def list_enforced_checks(message):
    return {check for check in CHECKS if message.get_level(check) == "enforce"}


def test_format_1_model_enforces_layout_checks_only_after_long_training():
    assert list_enforced_checks(upgrade_levels(MIN_LAYOUT_SECONDS)) == set(CHECKS)
    short_message = upgrade_levels(MIN_LAYOUT_SECONDS - 1)
    assert list_enforced_checks(short_message) == set(CHECKS) - set(LAYOUT_CHECKS)


def test_format_1_model_does_not_enforce_second_senders_on_a_rare_id():
    assert "rivals" not in list_enforced_checks(upgrade_levels(600, frame_count=3))


def test_format_1_waiver_also_covers_structural_evidence():
    enforcement = upgrade_levels(600, waived=["rivals"]).get_enforcement("rivals")
    assert (enforcement.level, enforcement.is_exempt) == ("report", True)
