"""The limits that all protocols share, so that none is a way around the flood or fuzzing check."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.leaky_bucket import LeakyBucket
from gatewayd.frames.frame import MILLISECOND

TRANSFER_BURST_FRAMES: Final = 2400.0  # four maximum-size ISO-TP transfers at full bus speed
TRANSFER_GAP_NS: Final = 0.45 * MILLISECOND  # after that burst, half of the bus speed
# Transfers on IDs that win arbitration against control traffic, and unsolicited messages.
SMALL_BURST_FRAMES: Final = 600.0  # one maximum-size transfer, or two claims from every address
SMALL_GAP_NS: Final = 2.0 * MILLISECOND  # the limit of any single unknown ID
MAX_PENDING_REPLIES: Final = 4  # concurrent transfers


@final
class RateLimit:
    """Rejected frames count too, so a sustained overload gets no exemption at all."""

    def __init__(self, gap_ns: float, burst_frames: float) -> None:
        self._bucket: Final = LeakyBucket(gap_ns, burst_frames)
        self._last_time: i64 = 0

    def admit_frame(self, now: i64) -> bool:
        gap, self._last_time = float(max(now - self._last_time, i64(0))), now
        return not self._bucket.add(gap, 0.0)


@final
class TransferBudget:
    """The limits are separate, so that exhausting one does not abort transfers under another."""

    def __init__(self) -> None:
        self.transfers: Final = RateLimit(TRANSFER_GAP_NS, TRANSFER_BURST_FRAMES)
        self.priority_transfers: Final = RateLimit(SMALL_GAP_NS, SMALL_BURST_FRAMES)
        self.unsolicited_messages: Final = RateLimit(SMALL_GAP_NS, SMALL_BURST_FRAMES)
        self._pending_replies: i64 = 0

    def expect_reply(self) -> None:
        """Allows one flow control frame, on any ID."""
        self._pending_replies = min(self._pending_replies + 1, i64(MAX_PENDING_REPLIES))

    def consume_reply(self) -> bool:
        """Returns whether a flow control frame was expected."""
        if not self._pending_replies:
            return False
        self._pending_replies -= 1
        return True
