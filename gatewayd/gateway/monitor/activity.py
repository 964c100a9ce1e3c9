"""Counts the frames and verdicts of each ID, in bounded memory."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.verdict import DROP, PASS, REPAIR, SUSPECT, Verdict
from gatewayd.frames.frame import ERROR_FLAG, Frame
from gatewayd.gateway.monitor.snapshot import IdRow, OpenIncident, Snapshot
from gatewayd.gateway.pipeline_adapter import PipelineAdapter

MAX_IDS: Final = 1024  # the busiest vehicles have a few hundred
OTHER_IDS: Final = -1  # the row of all further IDs


@final
class _IdActivity:
    def __init__(self, frame: Frame, can_id: i64) -> None:
        self.can_id = can_id
        self.last_frame = frame
        self.frame_count: i64 = 0
        self.suspect_count: i64 = 0
        self.dropped_count: i64 = 0
        self.repaired_count: i64 = 0


@final
class ActivityTable:
    def __init__(self) -> None:
        self._activities: Final[dict[int, _IdActivity]] = {}

    def record_frame(self, frame: Frame, verdict: Verdict) -> None:
        if frame.can_id & ERROR_FLAG:
            return
        key: int = frame.channel_index << 32 | frame.can_id
        activity = self._activities.get(key)
        if activity is None:
            can_id = frame.can_id
            if len(self._activities) >= MAX_IDS:
                key, can_id = ~frame.channel_index, OTHER_IDS
            activity = self._activities.setdefault(key, _IdActivity(frame, can_id))
        activity.last_frame = frame
        activity.frame_count += 1
        activity.suspect_count += i64(verdict.level >= SUSPECT and verdict.action == PASS)
        activity.dropped_count += i64(verdict.action == DROP)
        activity.repaired_count += i64(verdict.action == REPAIR)

    def create_snapshot(
        self, now: int, pipeline: PipelineAdapter, incidents: dict[str, OpenIncident]
    ) -> Snapshot:
        rows = [
            IdRow(
                activity.last_frame.channel_index,
                activity.can_id,
                activity.frame_count,
                activity.suspect_count,
                activity.dropped_count,
                activity.repaired_count,
                activity.last_frame.data,
            )
            for activity in self._activities.values()
        ]
        mode = "protect" if pipeline.policy.is_protect_mode else "shadow"
        digest, channels = pipeline.model.digest, list(pipeline.channels)
        return Snapshot(now, mode, digest, channels, rows, list(incidents.values()))
