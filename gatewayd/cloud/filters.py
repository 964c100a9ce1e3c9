"""Parses filter values as a person types them, for the console, the API and the command line."""

from collections.abc import Collection
from datetime import UTC, datetime

from gatewayd.cloud.store.indexing import normalize_can_id
from gatewayd.cloud.store.search import IncidentFilter
from gatewayd.common.errors import UserError

MAX_TEXT_LENGTH = 2048
MAX_INT64 = 2**63 - 1
BOOLEANS = {"yes": True, "no": False, "true": True, "false": False}


def parse_incident_filter(
    vehicle: str = "",
    label: str = "",
    severity: str = "",
    source: str = "",
    acknowledged: str = "",
    can_id: str = "",
    campaign: str = "",
    since: str = "",
    until: str = "",
) -> IncidentFilter:
    since_ns, until_ns = _parse_time_ns("since", since), _parse_time_ns("until", until)
    if since_ns is not None and until_ns is not None and since_ns > until_ns:
        raise UserError("the time range ends before it starts")
    criteria = IncidentFilter(
        vehicle=parse_text("vehicle", vehicle) or None,
        label=parse_text("class", label).lower() or None,
        severity=parse_choice("severity", severity, ("attack", "suspect")),
        source=parse_choice("source", source, ("can", "flow")),
        acknowledged=parse_boolean("acknowledged", acknowledged),
        can_id=_parse_can_id(can_id.strip()),
        campaign=parse_text("campaign", campaign).lower() or None,
        since_ns=since_ns,
        until_ns=until_ns,
    )
    if criteria.can_id and criteria.campaign:
        raise UserError("filter by CAN ID or by campaign, not both")
    return criteria


def parse_text(name: str, text: str) -> str:
    if len(text) > MAX_TEXT_LENGTH or "\0" in text:
        raise UserError(f"{name} must be printable text of at most {MAX_TEXT_LENGTH} characters")
    return text.strip()


def parse_choice[Choice: str](name: str, text: str, choices: Collection[Choice]) -> Choice | None:
    if not (value := text.strip().lower()):
        return None
    for choice in choices:
        if choice == value:
            return choice
    raise UserError(f"{name} must be one of: {', '.join(choices)}")


def parse_boolean(name: str, text: str) -> bool | None:
    return BOOLEANS.get(parse_choice(name, text, BOOLEANS) or "")


def parse_integer(name: str, text: str, minimum: int = 0, maximum: int = MAX_INT64) -> int | None:
    if not (text := text.strip()):
        return None
    if not (text.isdecimal() and len(text) < 20 and minimum <= int(text) <= maximum):
        limits = (
            f"from {minimum} to {maximum:,}" if maximum < MAX_INT64 else f"of {minimum} or more"
        )
        raise UserError(f"{name} must be a whole number {limits}")
    return int(text)


def _parse_can_id(text: str) -> str | None:
    can_id = normalize_can_id(text)
    if text and not can_id:
        raise UserError("a CAN ID is 1 to 8 hexadecimal digits, such as 0B4 or 0x18FEF100")
    return can_id


def _parse_time_ns(name: str, text: str) -> int | None:
    if not (text := text.strip()):
        return None
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UserError(f"{name} must be a time such as 2027-01-31 or 2027-01-31T14:30") from None
    seconds = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    return min(max(round(seconds * 1e6) * 1000, 0), MAX_INT64)
