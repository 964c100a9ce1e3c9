"""ISO 15765-2 (ISO-TP), on classic CAN and CAN FD.

`pci_index` is the offset of the protocol control information (PCI): 0 with normal addressing, and
1 with extended or mixed addressing, where an address byte of any value comes first.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.transport.budget import TransferBudget
from gatewayd.engine.transport.conformance import (
    EXPECTED,
    ORDINARY,
    PLAUSIBLE,
    VALID,
    is_padded_from,
)
from gatewayd.frames.frame import SECOND, WORD_BYTES, Frame

# Frame types: the high nibble of the PCI.
SINGLE_FRAME: Final = 0
FIRST_FRAME: Final = 1
CONSECUTIVE_FRAME: Final = 2
FLOW_CONTROL_FRAME: Final = 3

FLOW_CONTROL_BYTES: Final = 3  # status, block size and separation time
MAX_FLOW_STATUS: Final = 2  # continue, wait or overflow
MAX_SEPARATION_MS: Final = 0x7F
MIN_SEPARATION_US_CODE: Final = 0xF1  # 100 to 900 microseconds
MAX_SEPARATION_US_CODE: Final = 0xF9
MIN_PADDING_BYTES: Final = 2  # one byte is always uniform
TRANSFER_TIMEOUT_NS: Final = 5 * SECOND  # the standard's 1 s, extended by wait frames
RESPONSE_BIT: Final = 0x40  # of a service ID


def get_frame_type(frame: Frame, pci_index: i64) -> i64:
    return frame.get_byte(pci_index) >> 4


def find_message_start(frame: Frame, pci_index: i64) -> i64:
    """Returns the offset of the message in a single or first frame, or -1 for any other frame."""
    pci = frame.get_byte(pci_index)
    if pci >> 4 == SINGLE_FRAME:  # CAN FD escapes to a second length byte
        start = pci_index + (i64(2) if pci == 0 and frame.length > WORD_BYTES else i64(1))
    elif pci >> 4 == FIRST_FRAME:  # a size of 0 escapes to 32 bits
        start = pci_index + (i64(2) if pci & 0xF or frame.get_byte(pci_index + 1) else i64(6))
    else:
        return -1
    return start if start < frame.length else i64(-1)


def read_message_size(frame: Frame, pci_index: i64, start: i64) -> i64:
    """`start` is the result of `find_message_start`. An escaped size starts with zero bits."""
    size = frame.get_byte(pci_index) & 0xF
    for index in range(pci_index + 1, start):
        size = size << 8 | frame.get_byte(index)
    return size


def has_legal_size(frame: Frame, pci_index: i64, start: i64, size: i64) -> bool:
    """A single frame holds its message. A first frame is full, and does not."""
    if get_frame_type(frame, pci_index) == SINGLE_FRAME:
        return 0 < size <= frame.length - start
    return frame.length >= WORD_BYTES and size > frame.length - pci_index - 2


def is_flow_control(frame: Frame, pci_index: i64) -> bool:
    pci, separation = frame.get_byte(pci_index), frame.get_byte(pci_index + 2)
    return (
        pci >> 4 == FLOW_CONTROL_FRAME
        and pci & 0xF <= MAX_FLOW_STATUS
        and frame.length >= pci_index + FLOW_CONTROL_BYTES
        and (
            separation <= MAX_SEPARATION_MS
            or MIN_SEPARATION_US_CODE <= separation <= MAX_SEPARATION_US_CODE
        )
    )


def is_service_id(value: i64) -> bool:
    """Whether OBD-II, UDS, KWP2000 or GMLAN has such a request or response."""
    service = value & ~RESPONSE_BIT
    return 0x01 <= service <= 0x3F or 0x81 <= service <= 0x87 or 0xA0 <= service <= 0xAF


@final
class IsoTpTracker:
    """Tracks the transfers on one ID, in one addressing mode."""

    def __init__(self, budget: TransferBudget, pci_index: i64) -> None:
        self._budget: Final = budget
        self._pci_index: Final = pci_index
        self._address: i64 = 0  # of the transfer in progress; always 0 with normal addressing
        self._remaining_bytes: i64 = 0
        self._next_sequence: i64 = -1
        self._is_started = False  # whether a consecutive frame followed the first frame
        self._last_time: i64 = 0

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`."""
        pci_index = self._pci_index
        address = frame.get_byte(0) if pci_index else i64(0)
        frame_type = get_frame_type(frame, pci_index)
        if frame_type == CONSECUTIVE_FRAME:
            return self._track_consecutive_frame(frame, address, now)
        if is_flow_control(frame, pci_index):
            if not is_padded_from(frame, pci_index + FLOW_CONTROL_BYTES):
                return PLAUSIBLE
            return EXPECTED if self._budget.consume_reply() else PLAUSIBLE
        was_unanswered = self._remaining_bytes > 0 and not self._is_started
        if address == self._address:
            self._remaining_bytes = 0
        start = find_message_start(frame, pci_index)
        size = read_message_size(frame, pci_index, start)
        if start < 0 or not has_legal_size(frame, pci_index, start, size):
            return ORDINARY
        has_service = is_service_id(frame.get_byte(start))
        if frame_type == SINGLE_FRAME:
            return _grade_single_frame(frame, start + size, has_service)
        self._address, self._remaining_bytes = address, size - (frame.length - start)
        self._next_sequence, self._is_started, self._last_time = 1, False, now
        self._budget.expect_reply()
        return PLAUSIBLE if has_service or not was_unanswered else ORDINARY

    def _track_consecutive_frame(self, frame: Frame, address: i64, now: i64) -> i64:
        sequence = frame.get_byte(self._pci_index) & 0xF
        is_in_order = sequence == self._next_sequence and address == self._address
        is_open = self._remaining_bytes > 0 and now - self._last_time < TRANSFER_TIMEOUT_NS
        # A log may lack frames, so a transfer that has started resumes after a gap.
        if not (is_open and address == self._address and (is_in_order or self._is_started)):
            self._address, self._remaining_bytes = address, 0
            self._next_sequence = (sequence + 1) & 0xF
            return PLAUSIBLE if is_in_order else ORDINARY
        self._remaining_bytes -= max(frame.length - self._pci_index - 1, i64(1))
        self._next_sequence, self._is_started, self._last_time = (sequence + 1) & 0xF, True, now
        self._budget.expect_reply()
        return EXPECTED if is_in_order else PLAUSIBLE


def _grade_single_frame(frame: Frame, end: i64, has_service: bool) -> i64:
    is_padded = is_padded_from(frame, end)
    is_delimited = frame.length - end >= MIN_PADDING_BYTES or end == frame.length < WORD_BYTES
    if has_service and is_padded and is_delimited:
        return VALID
    return PLAUSIBLE if has_service or is_padded else ORDINARY
