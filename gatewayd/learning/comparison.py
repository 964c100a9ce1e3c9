"""Compares the protection of two models. The dataclass fields are JSON keys and headings."""

from dataclasses import dataclass

from gatewayd.learning.summary import MessageRow, describe_model
from gatewayd.model.enforcement import LEVELS
from gatewayd.model.schema import Model

PERIOD_TOLERANCE_RATIO = 0.1  # two estimates of one period differ by less
MAX_LISTED_IDS = 8
ABSENT = "-"

type MessageKey = tuple[str, str]  # the channel, or "" in a model of one channel, and the ID


@dataclass(frozen=True)
class Difference:
    id: str
    channel: str
    subject: str  # "id", "period", "framing", or the name of a check
    old: str
    new: str
    is_loss: bool


def compare_models(old: Model, new: Model) -> list[Difference]:
    old_rows, new_rows = _index_rows(old), _index_rows(new)
    differences = []
    for key in sorted(old_rows.keys() | new_rows.keys()):
        if key in old_rows and key in new_rows:
            changes = _compare_messages(*old_rows[key], *new_rows[key])
        elif key in old_rows:
            changes = [("id", "known", ABSENT, True)]
        else:
            changes = [("id", ABSENT, "known", False)]
        differences += [Difference(key[1], key[0], *change) for change in changes]
    return differences


def summarise_losses(differences: list[Difference]) -> str:
    """Return a sentence on what the new model loses, or "" if nothing."""
    losses = [item for item in differences if item.is_loss]
    unknown_ids = [item.id for item in losses if item.subject == "id"]
    demoted_ids = list(dict.fromkeys(item.id for item in losses if item.subject != "id"))
    parts = [
        f"{text} {', '.join(ids[:MAX_LISTED_IDS])}"
        + f" and {len(ids) - MAX_LISTED_IDS} more" * (len(ids) > MAX_LISTED_IDS)
        for text, ids in (("does not know", unknown_ids), ("enforces less on", demoted_ids))
        if ids
    ]
    return f"The new model {', and '.join(parts)}." if parts else ""


def _index_rows(model: Model) -> dict[MessageKey, tuple[MessageRow, dict[str, str]]]:
    """Return each message's row, and the levels of its checks."""
    summary, has_channels = describe_model(model), len(model.channels) > 1
    levels: dict[MessageKey, dict[str, str]] = {(row.channel, row.id): {} for row in summary.checks}
    for check in summary.checks:
        levels[check.channel, check.id][check.check] = check.level
    return {
        (row.channel * has_channels, row.id): (row, levels[row.channel, row.id])
        for row in summary.messages
    }


def _compare_messages(
    old: MessageRow, old_levels: dict[str, str], new: MessageRow, new_levels: dict[str, str]
) -> list[tuple[str, str, str, bool]]:
    changes = []
    old_period, new_period = old.period_ms or 0.0, new.period_ms or 0.0
    if abs(new_period - old_period) > PERIOD_TOLERANCE_RATIO * old_period:
        changes.append(("period", _format_period(old_period), _format_period(new_period), False))
    if old.framing != new.framing:
        changes.append(("framing", old.framing or ABSENT, new.framing or ABSENT, False))
    ranking = (ABSENT, *LEVELS)
    for check in old_levels | new_levels:
        before, after = old_levels.get(check, ABSENT), new_levels.get(check, ABSENT)
        if before != after:
            changes.append((check, before, after, ranking.index(after) < ranking.index(before)))
    return changes


def _format_period(period_ms: float) -> str:
    return f"{period_ms:g} ms" if period_ms else "aperiodic"
