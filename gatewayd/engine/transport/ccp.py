"""The packets of the CAN Calibration Protocol (CCP) 2.1. `calibration` tracks its sessions.

A command is eight bytes: a code, a counter that the response repeats, and parameters.
"""

from typing import Final

from mypy_extensions import i64

from gatewayd.engine.transport.conformance import is_padded_from
from gatewayd.frames.frame import WORD_BYTES, Frame

CONNECT: Final = 0x01
CONNECT_BYTES: Final = 4  # with a 16-bit station address
MAX_COMMAND: Final = 0x23
ACKNOWLEDGEMENT: Final = 0x00FF  # packet ID 0xFF, then error code 0


def get_counter(frame: Frame) -> i64:
    return frame.get_byte(1)


def is_command(frame: Frame) -> bool:
    return frame.length == WORD_BYTES and CONNECT <= frame.get_byte(0) <= MAX_COMMAND


def is_connect(frame: Frame) -> bool:
    is_complete = frame.get_byte(0) == CONNECT and frame.length == WORD_BYTES
    return is_complete and is_padded_from(frame, CONNECT_BYTES)


def is_acknowledgement(frame: Frame, counter: i64) -> bool:
    is_positive = frame.length == WORD_BYTES and frame.head & 0xFFFF == ACKNOWLEDGEMENT
    return is_positive and frame.get_byte(2) == counter
