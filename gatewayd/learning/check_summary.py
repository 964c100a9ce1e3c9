"""Explains a check's enforcement level, and which recording would raise it."""

import math
from dataclasses import dataclass

from gatewayd.model.enforcement import Check, Enforcement, count_missing_opportunities

MAX_SECONDS_AS_TEXT = 120  # a longer duration is given in minutes

# The traffic that gives each check opportunities.
_TRAFFIC_BY_CHECK: dict[Check, str] = {
    "checksum": "in which its payload varies",
    "jump": "in which its signals move",
    "slide": "in which its signals move",
}


@dataclass(frozen=True)
class CheckRow:
    """The fields are JSON keys and headings."""

    id: str
    channel: str
    check: str
    level: str
    opportunities: int
    failures: int
    recordings: int
    why: str
    to_raise: str


def describe_check(id_text: str, channel: str, check: Check, enforcement: Enforcement) -> CheckRow:
    support = enforcement.support
    return CheckRow(
        id_text,
        channel,
        check,
        enforcement.level,
        support.opportunities,
        support.failures + support.training_failures,
        support.recordings,
        *_explain_level(check, enforcement),
    )


def _explain_level(check: Check, enforcement: Enforcement) -> tuple[str, str]:
    """Return the reason for the level, and the recording that would raise it."""
    support = enforcement.support
    if enforcement.level == "enforce":
        return f"validated on {_format_duration(support.opportunities)} held out", ""
    if support.training_failures:
        return "it would harm the learning logs", "none: this is the ID's normal behaviour"
    if enforcement.restriction:
        return enforcement.restriction, "learn again, with five minutes of varied driving"
    held_out_text = _format_duration(support.opportunities)
    missing_text = _format_duration(count_missing_opportunities(check, support))
    advice = f"{missing_text} more {_TRAFFIC_BY_CHECK.get(check, 'in which this ID is sent')}"
    if support.failures:
        return (
            f"it harmed frames in {support.failures} s of {held_out_text} held out",
            f"each vehicle state in two recordings, or {advice}",
        )
    return f"only {held_out_text} of held-out traffic tested it", advice


def _format_duration(seconds: int) -> str:
    return f"{seconds} s" if seconds <= MAX_SECONDS_AS_TEXT else f"{math.ceil(seconds / 60)} min"
