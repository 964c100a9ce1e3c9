"""Counts what the pipeline did with the frames of one channel."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.coverage import Coverage
from gatewayd.engine.verdict import NO_REASON, OK, PASS, REASONS, Reason, Verdict

# An outcome is packed into one integer key, so that counting allocates nothing.
_FIELD_BITS: Final = 2  # holds a level or an action
_FIELD_MASK: Final = 0b11


@final
class ChannelStatistics:
    """Written only by `Pipeline`."""

    def __init__(self) -> None:
        self.frame_count: i64 = 0
        self.error_frame_count: i64 = 0
        self.dropped_count: i64 = 0
        self.one_way_count: i64 = 0  # frames that the `one-way` setting stopped
        self.coverage = Coverage(0)
        self._outcome_counts: dict[int, int] = {}

    def count_verdict(self, can_id: i64, verdict: Verdict) -> None:
        """Only for a verdict that has a reason; clean frames are counted by subtraction."""
        key: int = (
            verdict.reason.index << _FIELD_BITS | verdict.level
        ) << _FIELD_BITS | verdict.action
        self._outcome_counts[key] = self._outcome_counts.get(key, 0) + 1
        self.coverage.count_verdict(can_id, verdict)

    def count_evaluated_frames(self) -> i64:
        return self.frame_count - self.error_frame_count

    def reset_coverage(self) -> None:
        self.coverage = Coverage(self.count_evaluated_frames())

    def count_forwarded_frames(self) -> int:
        return self.count_evaluated_frames() - self.dropped_count - self.one_way_count

    def list_outcomes(self) -> list[tuple[int, int, Reason, int]]:
        """Returns the level, action, reason and frame count of each outcome, clean frames first."""
        flagged_count = sum(self._outcome_counts.values())
        clean_count: int = self.count_evaluated_frames() - flagged_count
        outcomes = [(OK, PASS, NO_REASON, clean_count)]
        for key, count in self._outcome_counts.items():
            level, action = key >> _FIELD_BITS & _FIELD_MASK, key & _FIELD_MASK
            outcomes.append((level, action, REASONS[key >> 2 * _FIELD_BITS], count))
        return outcomes
