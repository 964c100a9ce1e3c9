"""Log lines on standard error: console format on a terminal, JSON otherwise."""

import functools
import os
import sys
from typing import TYPE_CHECKING, Any, Final

if TYPE_CHECKING:
    from structlog.typing import EventDict, Processor

LogLine = tuple[str, str, dict[str, Any]]  # level, message, fields

# Names come from users' logs and DBC files, and must not inject terminal escape sequences.
CONTROL_CHARACTER_TABLE: Final = {
    code: "?" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) != "\n"
}


def log_message(level: str, message: str, /, **fields: Any) -> None:
    """Write one line. `level` is "info", "warning" or "error"."""
    sys.stderr.write(render_line(level, message, fields))


def render_line(level: str, message: str, fields: dict[str, Any]) -> str:
    entry: Any = {"level": level, "event": message, **fields}
    for processor in _create_processors(sys.stderr.isatty()):
        entry = processor(None, level, entry)
    return f"{entry}\n"


@functools.cache
def _create_processors(is_terminal: bool) -> list[Processor]:
    import structlog  # the forwarding process imports this module but renders nothing

    if is_terminal:
        colors = not os.environ.get("NO_COLOR")
        renderer = structlog.dev.ConsoleRenderer(colors=colors, sort_keys=False, pad_event_to=0)
        return [_escape_control_characters, renderer]
    return [structlog.processors.TimeStamper("iso"), structlog.processors.JSONRenderer()]


def _escape_control_characters(_logger: object, _level: str, entry: EventDict) -> EventDict:
    return {key: str(value).translate(CONTROL_CHARACTER_TABLE) for key, value in entry.items()}
