"""NMEA 2000 fast packets: up to 223 bytes in 32 frames of one ID.

The first byte holds a 3-bit message counter and a 5-bit frame index. Frame 0 holds the size.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, PLAUSIBLE, VALID
from gatewayd.engine.transport.identifiers import get_pdu_format
from gatewayd.frames.frame import MILLISECOND, WORD_BYTES, Frame

MIN_PDU_FORMAT: Final = 0x1ED  # PGNs 126208 to 131071
MAX_PDU_FORMAT: Final = 0x1FF
MAX_MESSAGE_BYTES: Final = 223
FIRST_FRAME_BYTES: Final = 6
LATER_FRAME_BYTES: Final = 7
INDEX_MASK: Final = 0x1F
# Frames are sent back to back. A single-frame PGN, whose first byte also counts, is slower.
MAX_FRAME_GAP_NS: Final = 20 * MILLISECOND


def is_fast_packet_id(can_id: i64) -> bool:
    return MIN_PDU_FORMAT <= get_pdu_format(can_id) <= MAX_PDU_FORMAT


@final
class FastPacketTracker:
    """Tracks one ID."""

    def __init__(self) -> None:
        self._last_header: i64 = 0
        self._final_header: i64 = 0  # of the message in progress
        self._last_time: i64 = 0

    def track_frame(self, frame: Frame, now: i64) -> i64:
        """Returns the conformance grade of `frame`."""
        header, size = frame.get_byte(0), frame.get_byte(1)
        gap, self._last_time = now - self._last_time, now
        if self._last_header < header <= self._final_header:  # a log may lack frames
            self._last_header = header
            return EXPECTED if gap < MAX_FRAME_GAP_NS else PLAUSIBLE
        self._last_header = self._final_header = header
        if header & INDEX_MASK or frame.length != WORD_BYTES or not 0 < size <= MAX_MESSAGE_BYTES:
            return ORDINARY
        self._final_header += (
            size - FIRST_FRAME_BYTES + LATER_FRAME_BYTES - 1
        ) // LATER_FRAME_BYTES
        return VALID if size > FIRST_FRAME_BYTES else PLAUSIBLE
