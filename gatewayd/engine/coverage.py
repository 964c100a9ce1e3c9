"""Counts, per ID, the frames that the model does not describe. These are not incidents."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.verdict import (
    DRIFT,
    JUMP,
    LENGTH,
    NEW_CONTROLLER,
    NEW_SENDER,
    SUSPECT,
    UNKNOWN_ID,
    UNUSUAL,
    Reason,
    Verdict,
)

MAX_UNKNOWN_IDS: Final = 256  # more than a real bus carries; bounds memory under an ID scan


def is_unknown_id(reason: Reason) -> bool:
    return reason is UNKNOWN_ID or reason is NEW_SENDER or reason is NEW_CONTROLLER


def is_novelty(reason: Reason) -> bool:
    """Whether `reason` says only that a frame is unlike the learning logs."""
    return reason is UNKNOWN_ID or reason is UNUSUAL or reason is LENGTH


@final
class Coverage:
    """For one channel and one model. `start_frame_count` frames preceded that model."""

    def __init__(self, start_frame_count: i64) -> None:
        self.start_frame_count: Final = start_frame_count
        self.unknown_frame_count: i64 = 0  # includes the frames of evicted IDs
        self.unknown_counts: dict[int, int] = {}  # frames by ID, for IDs that the model lacks
        self.novel_counts: dict[int, int] = {}  # frames with unseen values, by ID of the model

    def count_verdict(self, can_id: i64, verdict: Verdict) -> None:
        if verdict.level != SUSPECT:
            return
        reason = verdict.reason
        if is_unknown_id(reason):
            self.unknown_frame_count += 1
            count = self.unknown_counts.get(can_id, 0)
            if count == 0 and len(self.unknown_counts) == MAX_UNKNOWN_IDS:
                self.unknown_counts = dict(
                    list_most_frequent(self.unknown_counts, MAX_UNKNOWN_IDS // 2)
                )
            self.unknown_counts[can_id] = count + 1
        elif is_novelty(reason) or (
            (reason is JUMP or reason is DRIFT) and not verdict.is_corroborated
        ):
            self.novel_counts[can_id] = self.novel_counts.get(can_id, 0) + 1


def list_most_frequent(counts: dict[int, int], limit: int) -> list[tuple[int, int]]:
    """Returns up to `limit` (ID, count) pairs, the highest count first."""
    can_ids = sorted(counts, key=counts.__getitem__, reverse=True)
    return [(can_id, counts[can_id]) for can_id in can_ids[:limit]]
