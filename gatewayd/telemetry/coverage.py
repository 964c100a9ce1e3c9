"""Summarises how much of the traffic the model describes, for the status and a replay's log."""

from collections.abc import Sequence

from gatewayd.frames.frame import format_can_id
from gatewayd.telemetry.counters import MAX_LISTED_GAPS, ChannelCounters
from gatewayd.telemetry.protocol import CoverageGap


def compute_coverage(channels: Sequence[ChannelCounters]) -> float | None:
    """Return the covered fraction of the frames, or None without frames.

    The model covers no frame of a channel that has not matched it.
    """
    frame_count = sum(channel.coverage.frame_count for channel in channels)
    covered_count = sum(
        channel.coverage.frame_count
        - channel.coverage.unknown_frame_count
        - sum(channel.coverage.novel_counts.values())
        for channel in channels
        if channel.coverage.is_matched
    )
    return round(covered_count / frame_count, 4) if frame_count else None


def count_unknown_ids(channels: Sequence[ChannelCounters]) -> int:
    return sum(channel.coverage.unknown_id_count for channel in channels)


def list_coverage_gaps(channels: Sequence[ChannelCounters]) -> list[CoverageGap]:
    """Return the IDs with the most uncovered frames."""
    gaps: list[CoverageGap] = []
    for channel in channels:
        for can_id, count in channel.coverage.unknown_counts.items():
            gaps.append(CoverageGap(format_can_id(can_id), "unknown-id", count))
        for can_id, count in channel.coverage.novel_counts.items():
            gaps.append(CoverageGap(format_can_id(can_id), "unseen-value", count))
    return sorted(gaps, key=lambda gap: -gap.count)[:MAX_LISTED_GAPS]
