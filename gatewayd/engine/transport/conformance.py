"""How strongly a frame conforms to a protocol. Every tracker returns one of these grades."""

from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import Frame

ORDINARY: Final = 0  # no protocol explains it
PLAUSIBLE: Final = 1  # it has a legal header, as some random payloads do
VALID: Final = 2  # a complete message by itself, which random payloads almost never are
EXPECTED: Final = 3  # a transfer or session in progress predicted it


def is_padded_from(frame: Frame, start_index: i64) -> bool:
    """Whether all bytes from `start_index` on, if any, are equal."""
    padding = frame.get_byte(start_index)
    index = start_index + 1
    while index < frame.length and frame.get_byte(index) == padding:
        index += 1
    return index >= frame.length
