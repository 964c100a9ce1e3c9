"""The state of one incident, in bounded memory regardless of its duration."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.incidents.target import TargetStatistics
from gatewayd.engine.verdict import (
    ATTACK,
    DRIFT,
    FLOOD,
    FUZZING,
    JUMP,
    OK,
    REASONS,
    REPAIR,
    Reason,
    Verdict,
)
from gatewayd.frames.frame import MILLISECOND, Frame

MAX_TARGETS: Final = 128  # more IDs than a real bus carries; further IDs are only counted
MAX_SAMPLES: Final = 4  # keeps a short incident under 8 kB
SAMPLE_SPACING_FACTOR: Final = 4  # frames 1, 4, 16 and 64 show the onset and the steady state
MAX_SERIES_POINTS: Final = 32  # enough to plot a drift or a plateau, in about 600 bytes
STARVING_GAP_NS: Final[i64] = 6 * MILLISECOND // 10  # frames this close fill a 250 kbit/s bus


@final
class ReasonSummary:
    """The verdict count for one reason, and its first verdict at the highest level."""

    def __init__(self, can_id: i64, verdict: Verdict) -> None:
        self.count: i64 = 0
        self.max_level_count: i64 = 0  # verdicts at the level of `verdict`
        self.reason: Reason = verdict.reason
        self.can_id = can_id
        self.verdict = _copy_verdict(verdict)


@final
class FrameSample:
    """A flagged frame, with its repair or else the nearest genuine frame of its ID."""

    def __init__(self, frame: Frame, verdict: Verdict, genuine: Frame | None) -> None:
        self.frame = frame
        self.action: i64 = verdict.action
        self.reason: Reason = verdict.reason
        self.repaired = verdict.repaired_frame
        self.genuine = genuine


@final
class FrameSeries:
    """Flagged frames of one ID, evenly spaced over the incident. Decimated by 2 when full."""

    def __init__(self, can_id: i64, level: i64) -> None:
        self.can_id = can_id
        self.level = level  # the highest of its points
        # Each frame, its verdict, and for an injected frame the last genuine one.
        self.points: list[tuple[Frame, Verdict, Frame | None]] = []
        self._frame_count: i64 = 0
        self._stride: i64 = 1

    def add_point(self, frame: Frame, verdict: Verdict, genuine: Frame | None) -> None:
        if self._frame_count % self._stride == 0:
            if len(self.points) == MAX_SERIES_POINTS:
                self.points = self.points[::2]
                self._stride *= 2
            self.points.append((frame, _copy_verdict(verdict), genuine))
        self._frame_count += 1


@final
class Incident:
    """`start_time` and `last_time` are the timestamps of its first and latest flagged frames."""

    def __init__(self, number: i64, channel_index: i64, category: i64, start_time: i64) -> None:
        self.number = number
        self.category = category
        self.channel_index = channel_index
        self.start_time = start_time
        self.last_time = start_time
        self.last_attack_time = start_time
        self.level: i64 = 0
        self.level_start_time = start_time
        self.frame_count: i64 = 0
        self.action_counts = [0, 0, 0]
        self.reason_summaries: list[ReasonSummary | None] = [None] * len(REASONS)
        self.targets: dict[int, TargetStatistics] = {}
        self.untracked_frame_count: i64 = 0  # frames of IDs beyond MAX_TARGETS
        self.samples: list[FrameSample] = []
        self.series: FrameSeries | None = None
        self.report_count: i64 = 0
        self.last_report_time = start_time
        self.reported_level: i64 = 0
        self.has_unreported_change = False  # a reason or an ID that is in no report yet
        self.mismatch_description = ""  # set only for a model mismatch, which has no frames
        self._next_sample_count: i64 = 1

    def add_flagged_frame(self, frame: Frame, verdict: Verdict, timestamp: i64) -> None:
        self.last_time = timestamp
        if verdict.level == ATTACK:
            self.last_attack_time = timestamp
        if verdict.level > self.level:
            self.level, self.level_start_time = verdict.level, timestamp
        self.frame_count += 1
        self.action_counts[verdict.action] += 1
        self.add_reason(frame, verdict)

        target = self.targets.get(frame.can_id)
        if target is not None:
            target.add_frame(frame, verdict.level)
        elif len(self.targets) < MAX_TARGETS:
            self.targets[frame.can_id] = TargetStatistics(frame, verdict.level)
            self.has_unreported_change = True
        else:
            self.untracked_frame_count += 1

        genuine = None if target is None else target.last_ok_frame
        if self.frame_count == self._next_sample_count and len(self.samples) < MAX_SAMPLES:
            self._next_sample_count *= SAMPLE_SPACING_FACTOR
            self.samples.append(FrameSample(frame, verdict, genuine))
        if verdict.action == REPAIR or verdict.reason is JUMP or verdict.reason is DRIFT:
            self._add_series_point(frame, verdict, None)
        elif verdict.level == ATTACK and genuine is not None:
            self._add_series_point(frame, verdict, genuine)

    def add_reason(self, frame: Frame, verdict: Verdict) -> None:
        summary = self.reason_summaries[verdict.reason.index]
        if summary is None:
            summary = ReasonSummary(frame.can_id, verdict)
            self.reason_summaries[verdict.reason.index] = summary
            self.has_unreported_change = True
        elif verdict.level > summary.verdict.level:
            summary.can_id = frame.can_id
            summary.verdict = _copy_verdict(verdict)
            summary.max_level_count = 0
        summary.count += 1
        summary.max_level_count += verdict.level == summary.verdict.level

    def add_context_frame(self, frame: Frame, level: i64) -> None:
        """Adds a frame that is in no incident: its `level` is OK, or it is an isolated suspect."""
        target = self.targets.get(frame.can_id)
        if target is None:
            return
        # A forged frame that escaped detection usually equals the flagged ones.
        if level == OK and not frame.has_same_payload(target.flagged.last_frame):
            if target.last_ok_frame is None:
                for sample in self.samples:
                    if sample.frame.can_id == frame.can_id:
                        sample.genuine = frame
            target.last_ok_frame = frame
        target.add_frame(frame, OK)

    def is_main_target(self, can_id: i64) -> bool:
        """Whether `can_id` has at least a quarter of the flagged frames."""
        target = self.targets.get(can_id)
        return target is not None and 4 * target.flagged_count >= self.frame_count

    def loads_bus(self) -> bool:
        return self.has_reason(FLOOD) or self.has_reason(FUZZING)

    def starves_bus(self) -> bool:
        """Whether the attack explains a silent ID. A fast spoof does not, despite its FLOOD."""
        flood = self.reason_summaries[FLOOD.index]
        if flood is None or self.has_reason(FUZZING):
            return self.has_reason(FUZZING)
        target = self.targets.get(flood.can_id)
        has_genuine_sender = target is not None and target.last_ok_frame is not None
        duration_ns = self.last_time - self.start_time
        return not has_genuine_sender or duration_ns < self.frame_count * STARVING_GAP_NS

    def has_reason(self, reason: Reason) -> bool:
        return self.reason_summaries[reason.index] is not None

    def _add_series_point(self, frame: Frame, verdict: Verdict, genuine: Frame | None) -> None:
        """The series follows the first ID that reached the highest level."""
        series = self.series
        if series is None or (series.can_id != frame.can_id and verdict.level > series.level):
            series = self.series = FrameSeries(frame.can_id, verdict.level)
        if series.can_id == frame.can_id:
            series.level = max(series.level, verdict.level)
            series.add_point(frame, verdict, genuine)


def _copy_verdict(verdict: Verdict) -> Verdict:
    """The engine reuses its Verdict for the next frame."""
    copy = Verdict()
    copy.assign(verdict.level, verdict.action, verdict.reason, verdict.expected, verdict.observed)
    copy.subject = verdict.subject
    copy.repaired_frame = verdict.repaired_frame
    return copy
