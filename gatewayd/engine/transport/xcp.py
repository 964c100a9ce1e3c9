"""The packets of ASAM XCP on CAN. `calibration` tracks its sessions."""

from typing import Final

from mypy_extensions import i64

from gatewayd.engine.transport.conformance import is_padded_from
from gatewayd.frames.frame import WORD_BYTES, Frame

CONNECT: Final = 0xFF
CONNECT_BYTES: Final = 2
MAX_CONNECT_MODE: Final = 1  # normal, or user-defined
MIN_COMMAND: Final = 0xC0  # lower packet IDs are stimulation data
POSITIVE_RESPONSE: Final = 0xFF
MAX_PACKET_BYTES: Final = 64
MAJOR_VERSION: Final = 1  # of the protocol layer, and of the transport layer


def is_connect(frame: Frame) -> bool:
    return (
        frame.get_byte(0) == CONNECT
        and frame.length >= CONNECT_BYTES
        and frame.get_byte(1) <= MAX_CONNECT_MODE
        and is_padded_from(frame, CONNECT_BYTES)
    )


def is_connect_response(frame: Frame) -> bool:
    """Its bytes are: 0xFF, resources, mode, packet sizes (one byte, then two) and two versions."""
    return (
        frame.get_byte(0) == POSITIVE_RESPONSE
        and WORD_BYTES <= frame.get_byte(3) <= MAX_PACKET_BYTES
        and frame.get_byte(6) == MAJOR_VERSION
        and frame.get_byte(7) == MAJOR_VERSION
    )


def is_command(frame: Frame) -> bool:
    code: i64 = frame.get_byte(0)
    return code >= MIN_COMMAND
