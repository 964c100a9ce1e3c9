"""A token bucket that delays and abridges suspect incidents, but never discards one.

Every event is spooled first. An attack is released at once, with every suspect within a minute of
it. Any other suspect waits in the spool for credit as its latest event, which contains the earlier
ones.
"""

import heapq
from typing import Final, NamedTuple

from gatewayd.telemetry.events import (
    MODEL_MISMATCH_FINDING,
    SUSPENSION_FINDING,
    Event,
    abridge_event,
    encode_event,
)
from gatewayd.telemetry.uplink.spool import Spool

MINUTE_SECONDS: Final = 60.0
BYTES_PER_MINUTE: Final = 1400  # of 2 kB; the remainder is for connections and heartbeats
MAX_CREDIT_BYTES: Final = 30 * BYTES_PER_MINUTE  # enough for a burst of about ten incidents
MQTT_OVERHEAD_BYTES: Final = 50  # the PUBLISH header, with the topic
ATTACK_CONTEXT_SECONDS: Final = 60.0  # suspects this close to an attack may be part of it


class DelayedEvent(NamedTuple):
    """Sorts by release order: suspensions, then the longest incidents, then the oldest."""

    rank: tuple[bool, float]
    submit_time: float
    event_id: str
    incident_id: str
    is_end: bool
    is_suspension: bool
    full_bytes: int
    abridged_bytes: int


class BandwidthBudget:
    """Reads no clock: `now` is monotonic seconds. Methods return the released event IDs."""

    def __init__(self, spool: Spool, now: float) -> None:
        self.delayed_incident_total = 0  # incidents of this run that had to wait for credit
        self._spool = spool
        self._credit_bytes = float(BYTES_PER_MINUTE)  # the first minute's credit, in advance
        self._now = now
        self._elapsed_seconds = 0.0  # in a replay, follows the log's clock
        self._traffic_origin: float | None = None  # the log's clock at `_elapsed_seconds` 0
        self._exempt_until = -1.0
        self._delayed: dict[str, DelayedEvent] = {}  # by incident ID, in order of `submit_time`
        self._release_heap: list[DelayedEvent] = []  # may hold entries no longer in `_delayed`
        self._reserved_bytes: dict[str, int] = {}  # for the end of each released open incident
        for event in spool.read_delayed_events():
            self._enqueue_event(event, -2 * ATTACK_CONTEXT_SECONDS)

    def submit_event(self, event: Event, now: float) -> list[str]:
        if event.source != "can" or event.finding == MODEL_MISMATCH_FINDING:
            self._spool.add_event(event)
            return [event.id]
        self._advance_clock(now, event.began + event.duration)
        previous = self._delayed.pop(event.incident, None)
        previous_id = previous.event_id if previous else ""
        if event.severity == "attack":
            self._exempt_until = self._elapsed_seconds + ATTACK_CONTEXT_SECONDS
        if self._elapsed_seconds <= self._exempt_until:
            self._release_event(event, supersedes=previous_id)
            return [event.id, *self._release_attack_context()]
        if event.phase == "end" and event.incident in self._reserved_bytes:
            # The cloud shows the incident as open, so its end is sent even on negative credit.
            if _measure_bytes(event) > self._credit_bytes + self._reserved_bytes[event.incident]:
                event = abridge_event(event)
            self._credit_bytes -= _measure_bytes(event)
            self._release_event(event, supersedes=previous_id)
            return [event.id, *self.release_affordable(now)]

        self._spool.add_event(event, delayed=True, supersedes=previous_id)
        self._enqueue_event(event, self._elapsed_seconds)
        released_ids = self.release_affordable(now)
        self.delayed_incident_total += previous is None and event.id not in released_ids
        return released_ids

    def release_affordable(self, now: float) -> list[str]:
        """Release the delayed events that the credit at `now` covers."""
        self._advance_clock(now)
        released_ids = []
        while self._release_heap:
            entry = self._release_heap[0]
            if self._is_pending(entry):
                is_new = entry.incident_id not in self._reserved_bytes
                event_count = 2 if is_new and not entry.is_end else 1  # reserves for the end
                must_abridge = event_count * entry.full_bytes > self._credit_bytes
                size = entry.abridged_bytes if must_abridge else entry.full_bytes
                # A suspension may be an attack, yet is never confirmed, so it may overdraw.
                overdraft = MAX_CREDIT_BYTES if is_new and entry.is_suspension else 0
                if event_count * size > self._credit_bytes + overdraft:
                    break
                if event := self._spool.read_event(entry.event_id):
                    self._credit_bytes -= event_count * size
                    event = abridge_event(event) if must_abridge else event
                    self._release_event(event, reserve_bytes=(event_count - 1) * size)
                    released_ids.append(event.id)
            heapq.heappop(self._release_heap)
            if self._delayed.get(entry.incident_id) is entry:
                del self._delayed[entry.incident_id]
        return released_ids

    def _release_attack_context(self) -> list[str]:
        released_ids = []
        cutoff = self._elapsed_seconds - ATTACK_CONTEXT_SECONDS
        while self._delayed and next(reversed(self._delayed.values())).submit_time >= cutoff:
            _, entry = self._delayed.popitem()
            if event := self._spool.read_event(entry.event_id):
                self._release_event(event)
                released_ids.append(event.id)
        return released_ids[::-1]

    def _release_event(self, event: Event, reserve_bytes: int = 0, supersedes: str = "") -> None:
        self._spool.add_event(event, supersedes=supersedes)
        self._reserved_bytes.setdefault(event.incident, reserve_bytes)
        if event.phase == "end":
            self._credit_bytes += self._reserved_bytes.pop(event.incident)

    def _enqueue_event(self, event: Event, submit_time: float) -> None:
        is_suspension = event.finding == SUSPENSION_FINDING
        entry = self._delayed[event.incident] = DelayedEvent(
            rank=(not is_suspension, -event.duration),
            submit_time=submit_time,
            event_id=event.id,
            incident_id=event.incident,
            is_end=event.phase == "end",
            is_suspension=is_suspension,
            full_bytes=_measure_bytes(event),
            abridged_bytes=_measure_bytes(abridge_event(event)),
        )
        heapq.heappush(self._release_heap, entry)
        if len(self._release_heap) > 2 * len(self._spool.delayed_ids):  # mostly stale entries
            pending = filter(self._is_pending, self._delayed.values())
            self._delayed = {entry.incident_id: entry for entry in pending}
            self._release_heap = sorted(self._delayed.values())

    def _is_pending(self, entry: DelayedEvent) -> bool:
        """False after the event was released, superseded or shed."""
        is_latest = self._delayed.get(entry.incident_id) is entry
        return is_latest and entry.event_id in self._spool.delayed_ids

    def _advance_clock(self, now: float, traffic_time: float | None = None) -> None:
        elapsed = self._elapsed_seconds + now - self._now
        if traffic_time is not None:
            if self._traffic_origin is None:
                self._traffic_origin = traffic_time - elapsed
            elapsed = max(elapsed, traffic_time - self._traffic_origin)
        unpaid_seconds = max(elapsed, MINUTE_SECONDS) - max(self._elapsed_seconds, MINUTE_SECONDS)
        earned_bytes = unpaid_seconds / MINUTE_SECONDS * BYTES_PER_MINUTE
        self._credit_bytes = min(self._credit_bytes + earned_bytes, MAX_CREDIT_BYTES)
        self._now, self._elapsed_seconds = now, elapsed


def _measure_bytes(event: Event) -> int:
    return len(encode_event(event)) + MQTT_OVERHEAD_BYTES
