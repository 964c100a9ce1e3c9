"""Parses a DBC or SYM with cantools, skipping only the statements that cantools rejects."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cantools.database import Database

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK

MAX_SKIPPED_LINES = 2_000  # bounds the bisection time
MAX_SKIPPED_SYM_LINES = 50  # each one costs two parses of the file

_KEYWORD = re.compile(r"\s*([A-Z][A-Z_]*_|VERSION)[\s:]")
_PREAMBLE = re.compile(r"\s*(VERSION|NS_|BS_|BU_)[\s:]|\s*([A-Z_]+|//.*)?\s*$")
_MESSAGE_ID = re.compile(
    r"\s*(?:BO_|VAL_|SIG_VALTYPE_|SG_MUL_VAL_|SIG_GROUP_|BO_TX_BU_|CM_\s+(?:BO|SG)_"
    r'|BA_\s+"[^"]*"\s+(?:BO|SG)_|BA_REL_\s.*?\sSG_)\s+(\d{1,10})\b'
)
_TERMINATOR = re.compile(r'["\d]\s*;\s*$')
_DIGIT_NAME = re.compile(r"^(\s*(?:BO_\s+\d+|SG_)\s+)(?=\d)")
_LEADING_POINT = re.compile(r"(?<=[(\[,|\s+-])\.(?=\d)")
_SYNTAX_ERROR_LINE = re.compile(r"at line (\d+)")
_UNDEFINED_SIGNAL = re.compile(r"Signal '(.*)' is not defined")
# Follows each trial, so that a statement that would consume the next one is rejected.
_SENTINEL = "BO_ 3221225472 VECTOR__INDEPENDENT_SIG_MSG: 0 Vector__XXX"


class Statement(NamedTuple):
    line: int
    text: str


def parse_dbc(text: str, path: Path) -> tuple[Database, list[Statement]]:
    """Return the database, and the statements that were skipped."""
    if (database := _parse_text(text)) is not None:
        return database, []
    accepted, rejected = _partition_statements(text, path)
    if (database := _parse_statements(accepted)) is None:
        raise UserError(f"{path}: cantools cannot read it; export it again")
    return database, sorted(rejected)


def parse_sym(text: str, path: Path) -> tuple[Database, list[Statement]]:
    """Return the database, and the lines that were skipped."""
    lines, rejected = text.splitlines(), list[Statement]()
    while isinstance(result := _parse_sym_lines(lines), int):
        if len(rejected) == MAX_SKIPPED_SYM_LINES:
            raise UserError(f"{path}: over {len(rejected)} lines are unreadable; export it again")
        # The syntax error of an incomplete line is reported at the next one.
        candidates = [index for index in range(result + 1) if lines[index].strip()][-2:]
        index = max(candidates, key=lambda index: _measure_progress_without(lines, index))
        rejected.append(Statement(index + 1, lines[index]))
        lines[index] = ""
    return result, sorted(rejected)


def _parse_sym_lines(lines: list[str]) -> Database | int:
    """Return the database, or the index of the line at which cantools fails."""
    database = Database(strict=False)
    try:
        database.add_sym_string("\n".join([*lines, ""]))
    except Exception as error:
        if location := _SYNTAX_ERROR_LINE.search(str(error)):
            return min(int(location[1]), len(lines)) - 1
        if signal := _UNDEFINED_SIGNAL.search(str(error)):  # its definition may have been skipped
            for index, line in enumerate(lines):
                if line.replace('"', "").split()[:1] == [f"Sig={signal[1]}"]:
                    return index
        raise
    return database


def _measure_progress_without(lines: list[str], index: int) -> int:
    """Return the number of lines that cantools accepts if the line at `index` is blank."""
    try:
        result = _parse_sym_lines([*lines[:index], "", *lines[index + 1 :]])
    except Exception:  # cantools raises arbitrary types on malformed input
        return -1
    return result if isinstance(result, int) else len(lines)


def _parse_text(text: str) -> Database | None:
    database = Database(strict=False)
    try:
        database.add_dbc_string(text)
    except Exception:  # cantools raises arbitrary types on malformed input
        return None
    return database


def _parse_statements(statements: list[Statement]) -> Database | None:
    texts = [statement.text for statement in statements]
    return _parse_text("\n".join(['VERSION ""', *texts, _SENTINEL]))


def _partition_statements(text: str, path: Path) -> tuple[list[Statement], list[Statement]]:
    """Return the accepted and the rejected statements, found by bisection."""
    rejected: list[Statement] = []

    def bisect(context: list[Statement], groups: list[list[Statement]]) -> list[Statement]:
        """Groups are independent; a statement may depend on earlier ones in its group."""
        statements = [statement for group in groups for statement in group]
        if not statements or _parse_statements(context + statements) is not None:
            return statements
        if len(groups) > 1:
            half = len(groups) // 2
            return bisect(context, groups[:half]) + bisect(context, groups[half:])
        if len(statements) > 1:
            half = len(statements) // 2
            first = bisect(context, [statements[:half]])
            return first + bisect(context + first, [statements[half:]])
        rejected.extend(statements)
        if len(rejected) > MAX_SKIPPED_LINES:
            raise UserError(
                f"{path}: over {MAX_SKIPPED_LINES:,} lines are unreadable; export it again"
            )
        return []

    general, messages = _group_statements(text, rejected)
    general = bisect([], [general])
    definitions = [statement for statement in general if "BA_DEF" in statement.text[:20]]
    return general + bisect(definitions, messages), rejected


def _group_statements(
    text: str, orphans: list[Statement]
) -> tuple[list[Statement], list[list[Statement]]]:
    """Return the global statements, and one group per message with its BO_ and SG_ first."""
    general: list[Statement] = []
    layouts: dict[int, list[Statement]] = {}
    annotations: dict[int, list[Statement]] = defaultdict(list)
    signals = orphans  # so a signal is never attached to the preceding message
    for line, statement in _iter_statements(text):
        keyword = statement.split()[0]
        statement = _DIGIT_NAME.sub(r"\1_", statement)
        if keyword in ("SG_", "BA_", "BA_DEF_", "BA_DEF_DEF_"):
            statement = _LEADING_POINT.sub("0.", statement)
        if keyword == "SG_":
            signals.append(Statement(line, statement))
            continue
        signals = orphans
        if keyword != "BO_" and not statement.rstrip().endswith(";"):
            statement += ";"
        id_match = _MESSAGE_ID.match(statement)
        if id_match is None:
            general.append(Statement(line, statement))
            continue
        # Many files omit the flag that marks a 29-bit ID, or set bit 30 in its place.
        can_id = int(id_match[1])
        can_id = can_id & ID_MASK | EXTENDED_FLAG if can_id > 0x7FF else can_id
        normalised = Statement(
            line, f"{statement[: id_match.start(1)]}{can_id}{statement[id_match.end(1) :]}"
        )
        if keyword == "BO_":
            signals = layouts.setdefault(can_id, [])
            signals.append(normalised)
        else:
            annotations[can_id].append(normalised)
    groups = [layout + annotations.pop(can_id, []) for can_id, layout in layouts.items()]
    orphans += (statement for unmatched in annotations.values() for statement in unmatched)
    return general, groups


def _iter_statements(text: str) -> Iterator[Statement]:
    """Comments and value tables may span several lines. The preamble is omitted."""
    start, lines = 0, list[str]()
    for line_number, line in enumerate(text.splitlines(), 1):
        is_continued = lines and lines[0].split()[0] not in ("BO_", "SG_")
        if is_continued and not _KEYWORD.match(line) and not _TERMINATOR.search(lines[-1]):
            lines += [line] if line.strip() else []
            continue
        if lines:
            yield Statement(start, "\n".join(lines))
        start, lines = line_number, [] if _PREAMBLE.match(line) else [line]
    if lines:
        yield Statement(start, "\n".join(lines))
