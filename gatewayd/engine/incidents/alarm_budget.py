"""Decides which unconfirmed findings open an incident. All IDs and checks share one budget.

Healthy vehicles keep doing things that the learning logs lacked, at a rate that falls with the
length of those logs. A finding must therefore last longer the less was learned, and must not be
part of a change of the vehicle's state. A token bucket bounds the false alarms that remain.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.frames.frame import MILLISECOND, SECOND

MAX_TOKENS: Final = 3.0  # incidents
TOKEN_INTERVAL_NS: Final[i64] = 1800 * SECOND
# After a confirmed attack the traffic is not clean, so a suspicion needs no support or token.
ALERT_DURATION_NS: Final[i64] = 60 * SECOND

# A streak's required duration times the learning time, both in seconds.
CORROBORATED_SUPPORT: Final = 60.0  # half a second after two minutes of learning
UNCORROBORATED_SUPPORT: Final = 7200.0  # two seconds after an hour of learning
MIN_LEARNING_SECONDS: Final = 10.0  # bounds the required duration

# The vehicle is changing state (key-off, wake-up, a manoeuvre) when several IDs deviate together.
STATE_CHANGE_ID_COUNT: Final = 3  # besides the suspect one
STATE_CHANGE_LEAD_NS: Final[i64] = 1500 * MILLISECOND  # ECUs react to the key within this time
STATE_CHANGE_LAG_NS: Final[i64] = 600 * MILLISECOND
STATE_CHANGE_DELAY_NS: Final[i64] = 10 * SECOND  # only a delay, since an attacker can provoke one
ONSET_GAP_NS: Final[i64] = 10 * SECOND  # an ID that deviates more often has only one onset
MAX_TRACKED_IDS: Final = 512  # bounds memory under an ID scan


@final
class _Deviation:
    def __init__(self, onset_time: i64) -> None:
        self.onset_time = onset_time
        self.last_time = onset_time


@final
class AlarmBudget:
    """Times are frame timestamps, which may jump backwards."""

    def __init__(self, learning_seconds: float) -> None:
        self.learning_seconds = learning_seconds
        self._tokens = MAX_TOKENS
        self._refill_time: i64 = MIN_TIMESTAMP_NS
        self._attack_time: i64 = MIN_TIMESTAMP_NS
        self._deviations: dict[int, _Deviation] = {}

    def record_attack(self, now: i64) -> None:
        self._attack_time = now

    def record_deviation(self, can_id: i64, now: i64) -> None:
        """Call for every suspect frame, and for an ID whose silence was dismissed."""
        deviation = self._deviations.get(can_id)
        if deviation is None:
            if len(self._deviations) == MAX_TRACKED_IDS:
                self._deviations.clear()
            self._deviations[can_id] = _Deviation(now)
            return
        if abs(now - deviation.last_time) > ONSET_GAP_NS:
            deviation.onset_time = now
        deviation.last_time = now

    def is_alert(self, now: i64) -> bool:
        return 0 <= now - self._attack_time < ALERT_DURATION_NS

    def is_state_change(self, can_id: i64, onset_time: i64) -> bool:
        """Whether several other IDs began to deviate around `onset_time`."""
        count: i64 = 0
        for other_id, deviation in self._deviations.items():
            offset = deviation.onset_time - onset_time
            count += other_id != can_id and -STATE_CHANGE_LEAD_NS < offset < STATE_CHANGE_LAG_NS
        return count >= STATE_CHANGE_ID_COUNT

    def compute_required_duration(self, is_corroborated: bool) -> i64:
        """Returns how long a suspect streak must last, in nanoseconds."""
        support = CORROBORATED_SUPPORT if is_corroborated else UNCORROBORATED_SUPPORT
        return i64(support / max(self.learning_seconds, MIN_LEARNING_SECONDS) * SECOND)

    def take_token(self, now: i64) -> bool:
        """Returns whether the budget allows another incident, and if so charges for it."""
        if self.is_alert(now):
            return True
        elapsed = float(max(now - self._refill_time, i64(0)))
        self._tokens = min(self._tokens + elapsed / float(TOKEN_INTERVAL_NS), MAX_TOKENS)
        self._refill_time = now
        if self._tokens < 1.0:
            return False
        self._tokens -= 1.0
        return True
