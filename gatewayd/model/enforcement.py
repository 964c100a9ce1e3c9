"""Enforcement levels: how far each learned check of an ID may act, given its support.

`engine.policy` applies the levels. Structural evidence, which holds on any vehicle, needs none.
"""

from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import astuple

Check = Literal["flood", "rivals", "checksum", "noise", "jump", "slide"]
Level = Literal["off", "report", "enforce"]

CHECKS: tuple[Check, ...] = get_args(Check)
LEVELS: tuple[Level, ...] = get_args(Level)  # in ascending order

# Opportunities without a failure that a check needs for `enforce`. A ten-second log suffices for
# a sender's timing and framing, but shows too little of a signal's range and relations.
MIN_OPPORTUNITIES: dict[Check, int] = {
    "flood": 8,
    "rivals": 8,
    "checksum": 8,
    "noise": 8,
    "jump": 30,
    "slide": 30,
}
OPPORTUNITIES_PER_FAILURE = 3600  # each validation failure adds an hour to the requirement
# A check that fails this often on clean traffic would only raise false alarms.
OFF_MIN_FAILURES = 3
OFF_MIN_FAILURE_RATIO = 0.1


class Support(Struct, frozen=True, omit_defaults=True):
    """The record of one check on clean traffic. Records of different recordings add up.

    Counts are in one-second windows, because consecutive frames are not independent.
    """

    opportunities: int = 0  # held-out windows in which the check could have failed
    failures: int = 0  # held-out windows in which it would have harmed a frame
    recordings: int = 0  # that contributed opportunities
    training_failures: int = 0  # windows in which the final model would harm its own training data
    structural_failures: int = 0  # those of `training_failures` with structural evidence

    def __add__(self, other: Support) -> Support:
        return Support(*map(sum, zip(astuple(self), astuple(other), strict=True)))


class Enforcement(Struct, frozen=True, omit_defaults=True):
    level: Level = "report"
    support: Support = Support()
    restriction: str = ""  # why the check is at most `report`, whatever its support

    @property
    def is_exempt(self) -> bool:
        """Whether not even structural evidence acts, because the owner's traffic produced it."""
        return self.support.structural_failures > 0


def count_missing_opportunities(check: Check, support: Support) -> int:
    required_count = MIN_OPPORTUNITIES[check] + OPPORTUNITIES_PER_FAILURE * support.failures
    return max(required_count - support.opportunities, 0)


def assess_support(check: Check, support: Support, restriction: str = "") -> Enforcement:
    """Return the enforcement that `support` justifies."""
    level: Level = "enforce"
    failure_count = max(support.failures, support.training_failures)
    if failure_count >= max(OFF_MIN_FAILURES, OFF_MIN_FAILURE_RATIO * support.opportunities):
        level = "off"
    elif restriction or support.training_failures or count_missing_opportunities(check, support):
        level = "report"
    return Enforcement(level, support, restriction)


def enforce_all_checks() -> dict[Check, Enforcement]:
    """Return the levels of a model under validation, where every failure must show."""
    return dict.fromkeys(CHECKS, Enforcement("enforce"))
