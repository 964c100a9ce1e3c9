"""The role of each CSV column: from a header's names, or from the `--columns` option."""

import re
from string import digits
from typing import Final

from gatewayd.common.errors import UserError

IGNORED_COLUMN: Final = 0
TIME_COLUMN: Final = 1
ID_COLUMN: Final = 2
EXTENDED_COLUMN: Final = 3
CHANNEL_COLUMN: Final = 4
LENGTH_COLUMN: Final = 5
PAYLOAD_COLUMN: Final = 6  # the whole payload in one cell
BYTE_COLUMNS: Final = 7  # a run of cells, one for each byte
LABEL_COLUMN: Final = 8
FD_COLUMN: Final = 9
BRS_COLUMN: Final = 10
ESI_COLUMN: Final = 11
REMOTE_COLUMN: Final = 12
ERROR_COLUMN: Final = 13
TYPE_COLUMN: Final = 14  # words such as "extended" and "remote"

_TIME_UNIT_PATTERNS: Final = {
    "ms": r"ms|msec|milli(s|seconds)",
    "us": r"us|usec|micro(s|seconds)",
    "ns": r"ns|nsec|nano(s|seconds)",
    "s": r"s|secs?|seconds",
}
_TIME_NAME: Final = r"(?:abs|absolute|unix|epoch)?(?:timestamps?|time|ts|t)(?:epoch|unix|offset)?"

# Header names, lower-cased and without spaces or punctuation.
_HEADER_PATTERNS: Final = {
    TIME_COLUMN: rf"({_TIME_NAME})?({'|'.join(_TIME_UNIT_PATTERNS.values())})|{_TIME_NAME}",
    ID_COLUMN: r"((can|arbitration|arb|frame|message|msg)?id|identifier|addr)(hex|dec|decimal)?",
    EXTENDED_COLUMN: r"(is)?(extended|ext|xtd)(id|frame)?|ide",
    CHANNEL_COLUMN: r"(can)?(bus|channel)(id|no|number)?|buschannel|ch|chn|interface|network",
    LENGTH_COLUMN: r"dlc|len|length|datalength",
    PAYLOAD_COLUMN: r"(data|payload)(field|bytes|hex)?",
    BYTE_COLUMNS: r"(d|b|data|byte|databyte)\d\d?",
    LABEL_COLUMN: r"label|class|flag|(is)?attack|anomaly",
    FD_COLUMN: r"edl|fdf|(is|can)?fd",
    BRS_COLUMN: r"brs|bitrateswitch",
    ESI_COLUMN: r"esi|errorstateindicator",
    REMOTE_COLUMN: r"rtr|(is)?remote(frame)?",
    ERROR_COLUMN: r"(is)?errorframe|er|error",
    TYPE_COLUMN: r"(frame|id)?type|flags|(frame)?format",
}
_ROLE_BY_KEY: Final = {
    "time": TIME_COLUMN, "id": ID_COLUMN, "extended": EXTENDED_COLUMN, "channel": CHANNEL_COLUMN,
    "length": LENGTH_COLUMN, "dlc": LENGTH_COLUMN, "data": PAYLOAD_COLUMN, "label": LABEL_COLUMN,
    "fd": FD_COLUMN, "brs": BRS_COLUMN, "esi": ESI_COLUMN, "remote": REMOTE_COLUMN,
    "error": ERROR_COLUMN, "type": TYPE_COLUMN,
}  # fmt: skip

type ColumnMap = dict[int, tuple[str, str]]
"""Each role's first and last column, as a normalised name or a number from 1."""


def normalise_name(cell: str) -> str:
    name = re.sub(r"[\W_]", "", cell.lower().replace("µ", "u").replace("μ", "u"))
    return name.replace("candataframe", "")  # asammdf's prefix


def get_role(name: str) -> int:
    return next(
        (role for role, names in _HEADER_PATTERNS.items() if re.fullmatch(names, name)),
        IGNORED_COLUMN,
    )


def get_declared_time_unit(name: str) -> str | None:
    for unit, pattern in _TIME_UNIT_PATTERNS.items():
        if name not in ("ts", "timestamps") and re.fullmatch(f"({_TIME_NAME})?({pattern})", name):
            return unit
    return None


def parse_column_map(text: str) -> ColumnMap:
    """Parses `--columns`. An entry without `=` names the role of the column at its position."""
    column_map: ColumnMap = {}
    for number, entry in enumerate(text.split(","), 1):
        key, has_column, column = entry.partition("=")
        if not normalise_name(entry):
            continue
        role = _ROLE_BY_KEY.get(key.strip().lower())
        first, _, last = (column if has_column else str(number)).partition("..")
        if role is None or role in column_map or not normalise_name(first):
            raise UserError(
                f"--columns has the invalid or repeated entry {entry!r}; write ROLE=COLUMN, "
                f"where ROLE is one of {', '.join(_ROLE_BY_KEY)}"
            )
        column_map[role] = normalise_name(first), normalise_name(last)
    return column_map


def apply_column_map(column_map: ColumnMap, names: list[str], is_data_split: bool) -> list[int]:
    """Returns each column's role. Unmapped columns keep the roles that their `names` give.

    If `is_data_split`, a single data column is the first of a run. Raises LookupError if a column
    of `column_map` does not exist.
    """
    mapped_roles = {*column_map, *([BYTE_COLUMNS] if PAYLOAD_COLUMN in column_map else [])}
    roles = [IGNORED_COLUMN if role in mapped_roles else role for role in map(get_role, names)]
    for role, (first, _) in column_map.items():
        roles[find_column(first, names)] = role
    if PAYLOAD_COLUMN in column_map:
        first, last = column_map[PAYLOAD_COLUMN]
        start = find_column(first, names)
        end = find_column(last, names) + 1 if last else start + 1
        stem = names[start].rstrip(digits)
        while is_data_split and not last and end < len(names):
            if roles[end] != IGNORED_COLUMN or names[end].rstrip(digits) not in (stem, ""):
                break
            end += 1
        if end > start + 1:
            roles[start:end] = [BYTE_COLUMNS] * (end - start)
    return roles


def find_column(reference: str, names: list[str]) -> int:
    """Returns the index of a column's name or number, or raises LookupError."""
    if reference in names:
        return names.index(reference)
    if re.fullmatch(r"[0-9]{1,4}", reference) and 0 < int(reference) <= len(names):
        return int(reference) - 1
    raise LookupError(reference)
