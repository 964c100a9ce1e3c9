"""State that all IDs share: monotonic time, stalls, the bus-wide alarm and vehicle transients."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from gatewayd.frames.frame import MILLISECOND, SECOND

MIN_TIMESTAMP_NS: Final = -SECOND * SECOND  # "never"; differences with it still fit an i64

# Channels interleave this loosely; a larger step backwards is a clock discontinuity.
MAX_REORDERING_NS: Final[i64] = 50 * MILLISECOND
MIN_ECU_PERIOD_NS: Final[i64] = 5 * MILLISECOND  # so a longer gap on the bus may queue frames
MAX_STALL_NS: Final = SECOND  # after a longer gap the vehicle was asleep, with nothing queued
INITIAL_STALL_NS: Final = 100 * MILLISECOND  # a log may start with a batch of equal timestamps
SETTLING_TIME_NS: Final = SECOND  # after a discontinuity, signals may have any value

ALARM_ID_COUNT: Final = 3  # IDs under injection at once; a fault of one ECU does not cause that
ALARM_DURATION_NS: Final = SECOND  # bridges the gaps between an attack's contradictions
TRANSIENT_DURATION_NS: Final = 500 * MILLISECOND  # related signals react within this time


@final
class RecentIds:
    """The last ALARM_ID_COUNT distinct IDs that had an event, with its time."""

    def __init__(self) -> None:
        self._ids: Final = vec[i64]([-1] * ALARM_ID_COUNT)
        self._times: Final = vec[i64]([MIN_TIMESTAMP_NS] * ALARM_ID_COUNT)

    def record(self, can_id: i64, now: i64) -> None:
        """Overwrites the entry of `can_id`, or else the oldest entry."""
        ids, times = self._ids, self._times
        target: i64 = 0
        for index in range(i64(ALARM_ID_COUNT)):
            if ids[target] != can_id and (ids[index] == can_id or times[index] < times[target]):
                target = index
        ids[target], times[target] = can_id, now

    def count_others_since(self, can_id: i64, since: i64) -> i64:
        count: i64 = 0
        for index in range(i64(ALARM_ID_COUNT)):
            count += self._ids[index] != can_id and self._times[index] > since
        return count


@final
class BusState:
    """All times are in nanoseconds: frame timestamps plus `time_offset`."""

    def __init__(self) -> None:
        self.now: i64 = 0
        self.latest_time: i64 = MIN_TIMESTAMP_NS
        self.settled_time: i64 = 0  # from then on, signals are continuous with their last values
        self.alarm_until: i64 = MIN_TIMESTAMP_NS
        self.time_offset: i64 = 0  # the sum of the clock's steps backwards
        self._stall_duration: i64 = 0
        self._catch_up_until: i64 = MIN_TIMESTAMP_NS
        self._injected_ids = RecentIds()
        self._transient_ids = RecentIds()

    def advance_time(self, timestamp_ns: i64) -> i64:
        """Returns the engine time for a frame's `timestamp_ns`."""
        now = timestamp_ns + self.time_offset
        gap = now - self.latest_time
        if gap > 0:
            self.latest_time = now
            if gap > MIN_ECU_PERIOD_NS:
                self._record_gap(now, gap)
        elif gap < -MAX_REORDERING_NS:
            self.time_offset -= gap
            now = self.latest_time
            self.record_discontinuity(now)
        self.now = now
        return now

    def record_discontinuity(self, now: i64) -> None:
        self.settled_time = now + SETTLING_TIME_NS
        self._record_stall(now, INITIAL_STALL_NS)

    def estimate_queued_frames(self) -> float:
        """Returns how many frames of one ID a stall that just ended may have delayed."""
        if self.now > self._catch_up_until:
            return 0.0
        return float(self._stall_duration) / float(MIN_ECU_PERIOD_NS)

    def raise_alarm(self) -> None:
        self.alarm_until = self.now + ALARM_DURATION_NS

    def record_injection(self, can_id: i64) -> None:
        self._injected_ids.record(can_id, self.now)
        other_count = self._injected_ids.count_others_since(can_id, self.now - ALARM_DURATION_NS)
        if other_count >= ALARM_ID_COUNT - 1:
            self.raise_alarm()

    def record_transient(self, can_id: i64) -> None:
        self._transient_ids.record(can_id, self.now)

    def is_steady_except(self, can_id: i64) -> bool:
        """Whether the signals of all other IDs change as they did in learning.

        If not, the vehicle is in an unlearned manoeuvre, such as an emergency stop.
        """
        return self.now > self.settled_time and not self._transient_ids.count_others_since(
            can_id, self.now - TRANSIENT_DURATION_NS
        )

    def _record_gap(self, now: i64, gap: i64) -> None:
        if gap > MAX_STALL_NS:
            self.record_discontinuity(now)
        else:
            self._record_stall(now, gap)

    def _record_stall(self, now: i64, duration: i64) -> None:
        if duration > self._stall_duration or now > self._catch_up_until:
            self._stall_duration, self._catch_up_until = duration, now + duration
