"""One rule of the owner: what it matches, and the state that its action needs."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.diagnostic_request import NO_ADDRESS, DiagnosticRequest
from gatewayd.engine.rules.conditions import UNKNOWN, FrameCondition, StateCondition
from gatewayd.engine.verdict import NO_REASON
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame
from gatewayd.model.checksum import ChecksumVerifier

RATE_LIMIT_BURST_NS: Final = 100 * MILLISECOND  # a compliant sender is this far ahead after a stall
CLOCK_STEP_NS: Final = SECOND  # a lead this far beyond the burst means that the clock stepped back
MAX_INTERVAL_NS: Final = 1e18  # keeps the interval of a tiny rate within an i64
NEVER_NS: Final = 9 * SECOND * SECOND  # in the year 2255, and within an i64


@final
class Rule:
    """An empty `channel_name` matches any channel. All matching frames share `rate`, per second."""

    def __init__(
        self, name: str, action: str, can_id: i64, mask: i64, channel_name: str, rate: float
    ) -> None:
        self.name = name
        self.action = action
        self.can_id = can_id
        self.mask = mask
        self.channel_name = channel_name
        self.rate = rate
        self.frame_conditions: list[FrameCondition] = []
        self.state_conditions: list[StateCondition] = []
        self.services: list[str] = []  # if any, it matches only these diagnostic requests
        self.ecu_address: i64 = NO_ADDRESS  # of those requests; NO_ADDRESS matches any
        self.expiry_time: i64 = NEVER_NS  # Unix time
        self.is_expired = False
        self.suppressed_reason = NO_REASON
        self.repairs_by_holding = False
        self.checksum_verifier: ChecksumVerifier | None = None
        self.match_count: i64 = 0
        self._interval_ns: i64 = int(min(SECOND / rate, MAX_INTERVAL_NS)) if rate else 0
        self._due_time: i64 = 0

    def matches_id(self, can_id: i64) -> bool:
        return can_id & self.mask == self.can_id

    def matches_frame(self, frame: Frame, channel_names: list[str], now: i64) -> bool:
        """Tests everything but the ID and the diagnostic request."""
        if self.is_expired:
            return False
        for condition in self.frame_conditions:
            if not condition.holds_for(frame):
                return False
        for state in self.state_conditions:
            if not state.holds_at(now):
                return False
        return not self.channel_name or self.channel_name == channel_names[frame.channel_index]

    def matches_request(self, request: DiagnosticRequest | None) -> bool:
        if request is None or request.service not in self.services:
            return False
        return self.ecu_address in (NO_ADDRESS, request.ecu_address)

    def expire_at(self, unix_time: i64) -> None:
        """Is final, so that a clock that steps back does not restore the rule."""
        self.is_expired = self.is_expired or unix_time >= self.expiry_time

    def count_match(self) -> None:
        self.match_count += 1

    def admit_frame(self, now: i64) -> bool:
        """Returns whether a frame at `now` is within `rate` (generic cell rate algorithm)."""
        lead = self._due_time - now
        if lead < 0 or lead > RATE_LIMIT_BURST_NS + self._interval_ns + CLOCK_STEP_NS:
            lead = 0
        if lead > RATE_LIMIT_BURST_NS:
            return False
        self._due_time = now + lead + self._interval_ns
        return True

    def build_repair(self, frame: Frame) -> Frame | None:
        """Rewrites the signal of the first condition. The frame keeps its slot, and so its counter.

        Returns None if there is no value to hold, or if a new checksum would validate a bad frame.
        """
        condition, verifier = self.frame_conditions[0], self.checksum_verifier
        holds = self.repairs_by_holding
        value = condition.accepted_value if holds else condition.clamp_value(frame)
        if value == UNKNOWN or (verifier is not None and not verifier.is_valid(frame)):
            return None
        repaired = condition.decoder.write_value(frame, value)
        return repaired if verifier is None else verifier.update_checksum(repaired)
