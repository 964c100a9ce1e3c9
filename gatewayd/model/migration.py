"""Upgrades the messages of a format 1 model, which has waivers instead of enforcement levels."""

import msgspec

from gatewayd.frames.frame import SECOND
from gatewayd.model.enforcement import CHECKS, Check, Support, assess_support
from gatewayd.model.schema import Message

# Format 1 has no record of how well the data identified a checksum or a field. Its layouts were
# wrong on real vehicles only with shorter training logs than this.
MIN_LAYOUT_SECONDS = 240
LAYOUT_CHECKS: tuple[Check, ...] = ("checksum", "noise", "jump", "slide")
SHORT_TRAINING_RESTRICTION = "a format 1 model of under four minutes may have a wrong layout"


class Format1Message(msgspec.Struct):
    """The keys that format 2 no longer has."""

    waived: dict[Check, str] = {}  # checks that were not enforced, each with the reason


def upgrade_message(message: Message, stored: Format1Message, training_seconds: float) -> None:
    """Format 1 was cross-validated on all its traffic, and waived each check that failed."""
    active_seconds = message.frame_count * min(message.period, SECOND) / SECOND
    opportunities = round(min(active_seconds, training_seconds or active_seconds))
    for check in CHECKS:
        restriction = stored.waived.get(check, "")
        # A waiver does not say whether the evidence was structural, so assume that it was.
        support = Support(opportunities, structural_failures=int(check in stored.waived))
        if check in LAYOUT_CHECKS and training_seconds < MIN_LAYOUT_SECONDS:
            restriction = restriction or SHORT_TRAINING_RESTRICTION
        message.checks[check] = assess_support(check, support, restriction)
