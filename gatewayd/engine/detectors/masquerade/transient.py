"""Reports an ID's large signal steps as evidence that the whole vehicle is in a transient."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, TRANSIENT_DURATION_NS, BusState
from gatewayd.engine.state.leaky_bucket import LeakyBucket
from gatewayd.frames.frame import SECOND

MAX_TRANSIENT_COUNT: Final = 12.0  # each TRANSIENT_DURATION_NS long: more than an emergency stop
TRANSIENT_LEAK_INTERVAL_NS: Final = 3.0 * SECOND  # real manoeuvres are rarer than this


@final
class TransientReporter:
    """Mutes an ID that is always in a transient, which would mask forgeries on all other IDs."""

    def __init__(self, bus: BusState, can_id: i64) -> None:
        self._bus: Final = bus
        self._can_id = can_id
        self._bucket: Final = LeakyBucket(TRANSIENT_LEAK_INTERVAL_NS, MAX_TRANSIENT_COUNT)
        self._start_time: i64 = MIN_TIMESTAMP_NS
        self._is_muted = False

    def report_step(self, now: i64) -> None:
        if now - self._start_time > TRANSIENT_DURATION_NS:
            self._is_muted = self._bucket.add(float(now - self._start_time), 0.0)
            self._start_time = now
        if not self._is_muted:
            self._bus.record_transient(self._can_id)
