"""Assigns absolute timestamps where a log has none, or has deltas or negative values."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import MICROSECOND, MILLISECOND, SECOND, UNTIMED_FLAG, Frame
from gatewayd.logs.diagnostics import ReadDiagnostics

MINUTE: Final[i64] = 60 * SECOND
HOUR: Final[i64] = 3_600 * SECOND
DAY: Final[i64] = 86_400 * SECOND

TIMING_DISABLED: Final = "so timing evidence is off"

_SAMPLE_FRAMES: Final = 200  # enough to classify a log's timestamps
_NOMINAL_FRAMES_PER_SECOND: Final = 2_000  # a typical 500 kbit/s bus
_MIN_FRAME_NS: Final = 47 * MICROSECOND  # with no data, at 1 Mbit/s
_NOMINAL_FRAME_NS: Final = 250 * MICROSECOND  # with 8 bytes, at 500 kbit/s
_BURST_FRAMES: Final = 16  # a larger read means that frames were queued in the pipe
_FULL_PIPE_FRAMES: Final = 600  # half a pipe buffer: the writer may have blocked too
_UNTIMED_HOLD_NS: Final = 250 * MILLISECOND  # for a backlog to drain


@final
class TimestampUnwrapper:
    """Makes times that wrap, as at midnight, increase. A gap of a whole period is lost."""

    def __init__(self) -> None:
        self._previous_ns: i64 = -1

    def unwrap_timestamps(self, frames: list[Frame], period_ns: i64) -> None:
        max_reordering_ns = period_ns // 60  # channels are not logged in strict order
        for frame in frames:
            if self._previous_ns >= 0:
                step_ns = frame.timestamp_ns - self._previous_ns + max_reordering_ns
                frame.timestamp_ns = self._previous_ns + step_ns % period_ns - max_reordering_ns
            if frame.timestamp_ns < 0:  # the first frame was just after a wrap
                frame.timestamp_ns = 0
            self._previous_ns = frame.timestamp_ns


class Timestamper:
    """Sets timestamps in place, before the reader yields the frames."""

    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        self.diagnostics = diagnostics

    def assign_timestamps(self, frames: list[Frame]) -> None:
        raise NotImplementedError


@final
class RecordedTimestamper(Timestamper):
    """Uses the log's timestamps. Its first frames determine whether they need conversion."""

    def __init__(self, diagnostics: ReadDiagnostics, may_be_deltas: bool) -> None:
        super().__init__(diagnostics)
        self._may_be_deltas = may_be_deltas
        self._sample: list[int] = []
        self._timestamp_id_pairs: set[tuple[int, int]] = set()
        self._has_deltas = False
        self._is_coarse = False
        self._origin_ns: i64 = 0
        self._elapsed_ns: i64 = 0

    def assign_timestamps(self, frames: list[Frame]) -> None:
        if frames and len(self._sample) < _SAMPLE_FRAMES:
            self._analyse_sample(frames[:_SAMPLE_FRAMES])
        if not (self._has_deltas or self._is_coarse or self._origin_ns):
            return
        for frame in frames:
            if self._has_deltas:
                frame.timestamp_ns = self._elapsed_ns = self._elapsed_ns + frame.timestamp_ns
            frame.timestamp_ns -= self._origin_ns
            if self._is_coarse:
                frame.flags |= UNTIMED_FLAG

    def _analyse_sample(self, frames: list[Frame]) -> None:
        timestamps: list[int] = [frame.timestamp_ns for frame in frames]
        self._timestamp_id_pairs.update([(frame.timestamp_ns, frame.can_id) for frame in frames])
        if self._may_be_deltas and not self._has_deltas and _are_deltas(self._sample + timestamps):
            self._has_deltas = True
            self._elapsed_ns = sum(self._sample)
        self._sample += timestamps
        # Frames of different IDs may share a tenth of a second; frames of one ID do not.
        is_whole_seconds = _are_truncated(self._sample, SECOND, len(set(self._sample)))
        is_tenths = _are_truncated(self._sample, SECOND // 10, len(self._timestamp_id_pairs))
        self._is_coarse = not self._has_deltas and (is_whole_seconds or is_tenths)
        if self._is_coarse:
            resolution = "whole seconds" if is_whole_seconds else "tenths of a second"
            self.diagnostics.add_warning(
                f"times are truncated to {resolution}, as when a spreadsheet saves them, "
                f"{TIMING_DISABLED}; use the original file to enable it"
            )
        if self._sample[0] < 0:  # SavvyCAN writes negative system-clock timestamps
            self._origin_ns = self._sample[0] // SECOND * SECOND
            self.diagnostics.add_warning("times are negative, so they are shifted to start at 0")


def _are_deltas(timestamps: list[int]) -> bool:
    """Deltas fluctuate or stay constant, whereas absolute timestamps increase."""
    steps = [later - earlier for earlier, later in pairwise(timestamps[1:])]
    if len(steps) < 3 or not any(timestamps) or (timestamps[0] and max(timestamps) > SECOND):
        return False
    total_variation = sum(abs(step) for step in steps)
    decrease_count = len([step for step in steps if step < 0])
    return total_variation == 0 or (
        5 * decrease_count >= len(steps) and 2 * sum(steps) < total_variation
    )


def _are_truncated(timestamps: list[int], step: int, distinct_count: int) -> bool:
    """Returns whether at least 90 % are multiples of `step`, and at least 25 % are duplicates."""
    finer_count = len([timestamp for timestamp in timestamps if timestamp % step])
    return (
        len(timestamps) > 3
        and 10 * finer_count <= len(timestamps)
        and 4 * distinct_count <= 3 * len(timestamps)
    )


@final
class SyntheticTimestamper(Timestamper):
    """For a file without timestamps. Advances in whole seconds, so that incidents still end."""

    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        super().__init__(diagnostics)
        self._frame_count: i64 = 0
        diagnostics.add_warning(
            f"it has no usable times, {TIMING_DISABLED}; candump -L records them, and --columns "
            "names a CSV's time column"
        )

    def assign_timestamps(self, frames: list[Frame]) -> None:
        for frame in frames:
            frame.timestamp_ns = self._frame_count // _NOMINAL_FRAMES_PER_SECOND * SECOND
            frame.flags |= UNTIMED_FLAG
            self._frame_count += 1


@final
class ArrivalTimestamper(Timestamper):
    """For a pipe without timestamps. Frames that arrive faster than bus rate are untimed."""

    def __init__(self, diagnostics: ReadDiagnostics, monotonic: Callable[[], int]) -> None:
        super().__init__(diagnostics)
        self._monotonic = monotonic
        self._epoch_ns: i64 = time.time_ns() - monotonic()
        self._last_read_ns: i64 = self._get_time_ns()
        self._backlog_ns: i64 = 0
        # Frames queued during start-up have no meaningful arrival time.
        self._untimed_until_ns: i64 = self._last_read_ns + _UNTIMED_HOLD_NS

    def _get_time_ns(self) -> i64:
        return (self._epoch_ns + self._monotonic()) // MICROSECOND * MICROSECOND

    def assign_timestamps(self, frames: list[Frame]) -> None:
        now_ns, count = self._get_time_ns(), i64(len(frames))
        gap_ns, self._last_read_ns = now_ns - self._last_read_ns, now_ns
        if not frames:
            return
        backlog_ns = max(self._backlog_ns + count * _MIN_FRAME_NS - gap_ns, 0)
        if backlog_ns > _BURST_FRAMES * _MIN_FRAME_NS or count > _FULL_PIPE_FRAMES:
            self._untimed_until_ns, backlog_ns = now_ns + _UNTIMED_HOLD_NS, 0
        self._backlog_ns = backlog_ns
        spacing_ns = gap_ns // count // MICROSECOND * MICROSECOND
        if count <= _BURST_FRAMES:
            spacing_ns = min(spacing_ns, _NOMINAL_FRAME_NS)
        is_untimed = now_ns < self._untimed_until_ns
        for frame in frames:
            count -= 1
            frame.timestamp_ns = now_ns - count * spacing_ns
            frame.flags |= UNTIMED_FLAG if is_untimed else 0
        if is_untimed:
            self.diagnostics.untimed_count += len(frames)
