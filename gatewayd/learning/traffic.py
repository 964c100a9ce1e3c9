"""The training frames as arrays, one series per ID and channel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
from numpy.typing import NDArray

from gatewayd.common.progress import Progress
from gatewayd.frames.frame import REMOTE_FLAG, SECOND, WORD_BYTES
from gatewayd.learning.collector import UNTIMED_GAP_NS, FrameBuffer, FrameCollector, Segment
from gatewayd.learning.recording import Recording
from gatewayd.model.schema import Field

Ints = NDArray[np.int64]
Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
Reals = NDArray[np.float64]
Span = tuple[int, int]  # start and end on the timeline, in ns

MAX_FOLD_IMBALANCE_RATIO = 0.2  # each fold keeps at least 30 % of the duration


@dataclass(frozen=True)
class Series:
    can_id: int
    channel: int
    times: Ints
    lengths: Bytes
    payloads: Bytes  # one row per frame, zero-padded to the longest
    runs: NDArray[np.int32]  # frames are contiguous only within one run

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: Mask | Ints | slice) -> Series:
        return replace(
            self,
            times=self.times[rows],
            lengths=self.lengths[rows],
            payloads=self.payloads[rows],
            runs=self.runs[rows],
        )

    @cached_property
    def contiguous(self) -> Mask:
        """For each frame after the first: whether it is in the same run as its predecessor."""
        contiguous: Mask = self.runs[1:] == self.runs[:-1]
        return contiguous

    def read(self, field: Field) -> Ints:
        return read_field(self.payloads, field)


def read_field(payloads: Bytes, field: Field) -> Ints:
    first, last = field.shift // 8, (field.shift + field.width - 1) // 8
    values = np.zeros(len(payloads), np.int64)
    for word_byte in range(first, last + 1):
        byte = field.start + (WORD_BYTES - 1 - word_byte if field.big_endian else word_byte)
        values |= payloads[:, byte].astype(np.int64) << 8 * (word_byte - first)
    return values >> field.shift % 8 & (1 << field.width) - 1


def locate_lowest_bit(field: Field) -> tuple[int, int]:
    """Return the byte index and bit index of the least significant bit."""
    word_byte, bit = divmod(field.shift, 8)
    return field.start + (WORD_BYTES - 1 - word_byte if field.big_endian else word_byte), bit


def sample_evenly(rows: Ints, max_count: int) -> Ints:
    """Return at most `max_count` evenly spaced elements of `rows`."""
    return (
        rows
        if len(rows) <= max_count
        else rows[np.linspace(0, len(rows) - 1, max_count).astype(int)]
    )


def sample_randomly(rows: Ints, max_count: int) -> Ints:
    """As `sample_evenly`, but random: a fixed stride can alias with a counter."""
    if len(rows) <= max_count:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, max_count, replace=False))


@dataclass(frozen=True)
class Traffic:
    channels: list[str]
    series: list[Series]
    segments: list[Segment]
    spans: list[Span]  # the parts of the timeline that are not excluded
    timed: bool
    labelled_count: int  # frames excluded because their log labels them as attacks

    @property
    def seconds(self) -> float:
        return sum(end - start for start, end in self.spans) / SECOND

    def exclude_spans(self, excluded: list[Span]) -> Traffic:
        spans = self.spans
        for first, last in excluded:
            parts = [((start, min(end, first)), (max(start, last), end)) for start, end in spans]
            spans = [(start, end) for pair in parts for start, end in pair if start < end]
        return replace(
            self, spans=spans, series=[_restrict_to_spans(item, spans) for item in self.series]
        )

    @cached_property
    def recording_starts(self) -> list[int]:
        """The time at which each recording starts on the timeline."""
        recordings = groupby(self.segments, lambda segment: segment.recording_index)
        return [next(segments).start for _, segments in recordings]

    def count_recordings(self, times: Ints) -> int:
        return len(np.unique(np.searchsorted(self.recording_starts, times, "right")))

    def select_span(self, start: int, end: int) -> Traffic:
        """Return the traffic from `start` to just before `end`."""
        return self.exclude_spans([(-1, start), (end - 1, self.segments[-1].end + 1)])

    def split_by_recording(self) -> Iterator[Traffic]:
        for start, end in pairwise([*self.recording_starts, self.segments[-1].end + 1]):
            yield self.select_span(start, end)

    def split_into_folds(self) -> tuple[Traffic, Traffic]:
        """Split between two recordings if that gives balanced folds, else at half the duration."""
        starts, ends = np.array(self.spans).T
        elapsed = np.cumsum(ends - starts) - (ends - starts)  # at the start of each span
        total = self.seconds * SECOND
        middle = int(np.searchsorted(elapsed, total / 2, "right")) - 1
        boundary = int(starts[middle] + total / 2 - elapsed[middle])
        imbalances = np.abs(elapsed / total - 0.5) + ~np.isin(starts, self.recording_starts)
        if imbalances.min() <= MAX_FOLD_IMBALANCE_RATIO:
            boundary = int(starts[imbalances.argmin()])
        return self.select_span(0, boundary), self.select_span(boundary, int(ends[-1]) + 1)

    def describe_span(self, span: Span) -> str:
        """Return `span` as a log name and the log's own timestamps or frame numbers."""
        segment = next(item for item in self.segments if item.end >= span[0])
        start, end = (
            segment.log_time + min(max(time, segment.start), segment.end) - segment.start
            for time in span
        )
        if not self.timed:
            return f"{segment.name} from frame {start // UNTIMED_GAP_NS} to {end // UNTIMED_GAP_NS}"
        return f"{segment.name} from time {start / SECOND:.1f} to {end / SECOND:.1f}"


def _restrict_to_spans(series: Series, spans: list[Span]) -> Series:
    edges = np.array([(start, end + 1) for start, end in spans], np.int64).ravel()
    span_indices = np.searchsorted(edges, series.times, "right").astype(np.int32)
    rows = np.flatnonzero(span_indices % 2)
    is_contiguous = len(rows) and rows[-1] - rows[0] + 1 == len(rows)  # a view avoids a copy
    return replace(series, runs=span_indices)[
        slice(rows[0], rows[-1] + 1) if is_contiguous else rows
    ]


def collect_traffic(recordings: Iterable[Recording], progress: Progress) -> Traffic:
    collector = FrameCollector()
    for recording in recordings:
        collector.begin_recording(recording.name)
        for frames in recording:
            collector.add_frames(frames, recording.channels)
            progress(f"reading {recording.name}", recording.fraction_read)
    spans = [(segment.start, segment.end) for segment in collector.segments]
    series = [_restrict_to_spans(_unpack_buffer(buffer), spans) for buffer in collector.buffers]
    timed = not collector.untimed
    return Traffic(
        collector.channels, series, collector.segments, spans, timed, collector.labelled_count
    )


def _unpack_buffer(buffer: FrameBuffer) -> Series:
    times = np.frombuffer(buffer.times.getvalue(), "<i8")
    lengths = np.frombuffer(buffer.lengths.getvalue(), np.uint8)
    payloads = np.frombuffer(buffer.heads.getvalue(), np.uint8).reshape(-1, WORD_BYTES)
    max_length = 0 if buffer.can_id & REMOTE_FLAG else int(lengths.max())
    if buffer.tails:
        width = max(map(len, buffer.tails))
        padded = b"".join(tail.ljust(width, b"\0") for tail in buffer.tails)
        tails = np.frombuffer(padded.rjust(width * len(times), b"\0"), np.uint8)
        payloads = np.hstack([payloads, tails.reshape(-1, width)])
    runs = np.zeros(len(times), np.int32)
    return Series(buffer.can_id, buffer.channel, times, lengths, payloads[:, :max_length], runs)
