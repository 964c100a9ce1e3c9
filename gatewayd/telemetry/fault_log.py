"""Counts every occurrence of a fault, and logs only the first of each episode."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Final

REPORTER_FAULTS: Final = (
    "events-write", "spool-write", "spool-full", "spool-damaged", "spool-row-corrupt",
    "broker-lost", "cloud-silent", "bad-ack", "bad-event",
)  # fmt: skip


class FaultLog:
    """An episode ends at `clear_fault`, or after `suppression_seconds` without an occurrence.

    `log_message` takes a level and a message.
    """

    def __init__(
        self,
        log_message: Callable[[str, str], None],
        names: Iterable[str] = REPORTER_FAULTS,
        suppression_seconds: float = math.inf,
    ) -> None:
        self.log_message = log_message
        # Prometheus computes no increase for a new series, so each count is exported from 0.
        self.counts = Counter(dict.fromkeys(names, 0))
        self._suppression_seconds = suppression_seconds
        self._last_occurrences: dict[str, float] = {}

    def record_fault(self, name: str, message: str) -> None:
        self.counts[name] += 1
        self.warn_once(name, message)

    def warn_once(self, key: str, message: str) -> bool:
        """Log `message`, without counting, if it begins an episode. Return whether it did."""
        now = time.monotonic()
        is_new = now - self._last_occurrences.get(key, -math.inf) >= self._suppression_seconds
        self._last_occurrences[key] = now
        if is_new:
            self.log_message("warning", message)
        return is_new

    def clear_fault(self, name: str, message: str) -> None:
        if self._last_occurrences.pop(name, None) is not None:
            self.log_message("info", message)
