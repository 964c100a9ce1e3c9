"""The recent suspect frames of one ID, and whether they justify an incident."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.coverage import is_novelty
from gatewayd.engine.incidents.alarm_budget import STATE_CHANGE_DELAY_NS, AlarmBudget
from gatewayd.engine.verdict import Verdict
from gatewayd.frames.frame import MILLISECOND

# A streak is sustained when over a third of an ID's frames are suspect for this long.
MIN_STREAK_DURATION_NS: Final = 500 * MILLISECOND
SUSPECT_FRAME_POINTS: Final = 2  # an OK frame subtracts 1
MIN_STREAK_POINTS: Final = 10  # five consecutive suspect frames
MAX_STREAK_POINTS: Final = 20  # so that 20 OK frames end any streak


@final
class SuspectStreak:
    """A leaky score of the suspect frames of `can_id`."""

    def __init__(self, can_id: i64, start_time: i64) -> None:
        self.can_id: Final = can_id
        self.start_time: Final = start_time
        self.last_time = start_time
        self.points: i64 = 0
        self._frame_count: i64 = 0
        self._finding_count: i64 = 0  # frames with a more specific reason than novelty
        self._corroborated_count: i64 = 0
        self._is_state_change = False

    def add_frame(self, now: i64, verdict: Verdict) -> None:
        self.last_time = now
        self.points = min(self.points + SUSPECT_FRAME_POINTS, MAX_STREAK_POINTS)
        self._frame_count += 1
        self._finding_count += not is_novelty(verdict.reason)
        self._corroborated_count += verdict.is_corroborated

    def is_sustained(self) -> bool:
        return (
            self.points >= MIN_STREAK_POINTS
            and self.last_time - self.start_time >= MIN_STREAK_DURATION_NS
        )

    def request_incident(self, budget: AlarmBudget) -> bool:
        """Returns whether a sustained streak may open an incident, and if so charges `budget`."""
        now = self.last_time
        if 2 * self._finding_count < self._frame_count:
            return False
        excess_ns = now - self.start_time
        if not budget.is_alert(now):
            is_corroborated = 2 * self._corroborated_count >= self._finding_count
            excess_ns -= budget.compute_required_duration(is_corroborated)
        if excess_ns < 0:
            return False
        if excess_ns < STATE_CHANGE_DELAY_NS and (
            self._is_state_change or budget.is_state_change(self.can_id, self.start_time)
        ):
            self._is_state_change = True
            return False
        return budget.take_token(now)
