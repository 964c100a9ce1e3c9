"""Confirms causally that transmitted frames return to the gateway.

ECUs repeat payloads too, so repeats only trigger a probe. A probe holds one frame for a few
milliseconds, several times, and checks that each time its copy is delayed as well.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import MILLISECOND

ROUND_TRIP_NS: Final[i64] = 4 * MILLISECOND  # through another gateway, on uncongested buses
CONFIRMATION_ROUNDS: Final = 3  # each with a longer hold, which a periodic sender cannot match
COOLDOWN_NS: Final[i64] = 50 * MILLISECOND  # lets the queue drain between probes
THRESHOLD_BACKOFF_FACTOR: Final = 4  # so that a sender that only repeats itself is rarely probed
MAX_THRESHOLD_FRAMES: Final = 1 << 15  # a loop that forms later is still found within seconds
BACKOFF_RESET_FRAMES: Final = 1000  # this many frames with no return reset the threshold
SAMPLE_FRAMES: Final = 256  # a third of these must return for a confirmation to remain valid
NO_KEY: Final = -1


@final
class LoopProbe:
    """Tests one return path. It is due once returned frames exceed the others by `threshold`."""

    def __init__(self, threshold: i64) -> None:
        self.is_confirmed = False
        self._initial_threshold = threshold
        self._threshold = threshold
        self._excess_returns: i64 = 0
        self._unreturned_streak: i64 = 0
        self._sent_count: i64 = 0
        self._returned_count: i64 = 0
        self._key: i64 = NO_KEY  # of the held frame
        self._passed_rounds: i64 = 0
        self._return_window_ns: i64 = 0
        self._settled_ns: i64 = 0  # copies that were already in flight have arrived by then
        self._released_ns: i64 = 0
        self._busy_until_ns: i64 = 0

    def is_due(self, now: i64) -> bool:
        if self._key != NO_KEY and now >= self._busy_until_ns:
            self.reject(now)
        return (
            self._excess_returns >= self._threshold
            and not self.is_confirmed
            and now >= self._busy_until_ns
        )

    def is_holding(self) -> bool:
        return self._key != NO_KEY and not self._released_ns

    def start_round(self, key: i64, now: i64, round_trip_ns: i64) -> i64:
        """Returns how long to hold the frame."""
        hold_ns = (self._passed_rounds + 1) * ROUND_TRIP_NS + 2 * round_trip_ns
        self._key = key
        self._return_window_ns = ROUND_TRIP_NS + round_trip_ns // 2
        self._settled_ns = now + hold_ns // 2
        self._released_ns = 0
        self._busy_until_ns = now + hold_ns + COOLDOWN_NS
        return hold_ns

    def record_sent(self, key: i64, now: i64) -> None:
        if key == self._key and not self._released_ns:
            self._released_ns = now
        if self._excess_returns:
            self._excess_returns -= 1
            self._unreturned_streak = 0
        elif self._unreturned_streak < BACKOFF_RESET_FRAMES:
            self._unreturned_streak += 1
        else:
            self._threshold = self._initial_threshold
            self._passed_rounds = 0
        self._sent_count += 1
        if self._sent_count == SAMPLE_FRAMES:
            if self.is_confirmed and 3 * self._returned_count < SAMPLE_FRAMES:
                self.is_confirmed = False
                self._excess_returns = 0
            self._sent_count = self._returned_count = 0

    def record_returned(self, is_evidence: bool) -> None:
        """Unless `is_evidence`, the return only cancels the decrement for its transmission."""
        self._returned_count += 1
        self._excess_returns = min(
            self._excess_returns + 1 + i64(is_evidence), self._threshold + SAMPLE_FRAMES
        )

    def record_received(self, key: i64, timestamp_ns: i64) -> None:
        """Uses only kernel timestamps, so a late read does not change the result."""
        if key != self._key or timestamp_ns < self._settled_ns:
            return
        if not self._released_ns or not (
            0 <= timestamp_ns - self._released_ns < self._return_window_ns
        ):
            self.reject(timestamp_ns)
            return
        self._key = NO_KEY
        self._busy_until_ns = 0
        self._passed_rounds += 1
        if self._passed_rounds == CONFIRMATION_ROUNDS:
            self.is_confirmed = True
            self._passed_rounds = self._sent_count = self._returned_count = 0
            self._threshold = self._initial_threshold

    def reject(self, now: i64) -> None:
        self._key = NO_KEY
        self._passed_rounds = self._excess_returns = 0
        self._threshold = min(self._threshold * THRESHOLD_BACKOFF_FACTOR, MAX_THRESHOLD_FRAMES)
        self._busy_until_ns = now + COOLDOWN_NS
