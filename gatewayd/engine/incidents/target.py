"""Running statistics for one CAN ID of an incident, from which features are computed."""

from typing import final

from mypy_extensions import i64, u64

from gatewayd.engine.verdict import OK
from gatewayd.frames.frame import Frame
from gatewayd.model.bit_field import count_set_bits, count_words


def compute_hamming_distance(first: Frame, second: Frame) -> i64:
    total: i64 = 0
    for index in range(count_words(max(first.length, second.length))):
        total += count_set_bits(first.get_word(index) ^ second.get_word(index))
    return total


@final
class FlaggedFrameStatistics:
    """Compares flagged frames with each other, and with the adjacent frames of their ID."""

    def __init__(self, first_frame: Frame) -> None:
        self.frame_count: i64 = 1
        self.last_frame = first_frame
        self.repeat_count: i64 = 0  # payloads equal to the previous flagged payload
        self.copy_count: i64 = 0  # payloads equal to the last genuine payload
        self.novel_bit_count: i64 = 0  # bits that differ from both of those payloads
        self.differing_mask: u64 = 0  # bits that have differed from the genuine payload
        # A transition leads from a flagged frame to the ID's next frame. The sums cover these.
        self.transition_count: i64 = 0
        self.total_gap_ns: i64 = 0
        self.total_gap_asymmetry = 0.0  # each term is 0 for equal consecutive gaps, and at most 1
        self.transition_bit_count: i64 = 0

    def add_frame(self, frame: Frame, genuine: Frame | None) -> None:
        self.frame_count += 1
        self.repeat_count += frame.has_same_payload(self.last_frame)
        novel_mask = frame.head ^ self.last_frame.head
        self.last_frame = frame
        if genuine is not None:
            self.compare_with_genuine(genuine)
            novel_mask &= frame.head ^ genuine.head
        self.novel_bit_count += count_set_bits(novel_mask)

    def compare_with_genuine(self, genuine: Frame) -> None:
        self.copy_count += self.last_frame.has_same_payload(genuine)
        self.differing_mask |= self.last_frame.head ^ genuine.head

    def add_transition(self, frame: Frame, previous_gap: i64) -> None:
        gap = frame.timestamp_ns - self.last_frame.timestamp_ns
        if self.transition_count and gap + previous_gap > 0:
            self.total_gap_asymmetry += abs(float(gap - previous_gap)) / float(gap + previous_gap)
        self.transition_count += 1
        self.total_gap_ns += gap
        self.transition_bit_count += compute_hamming_distance(frame, self.last_frame)


@final
class TargetStatistics:
    """One CAN ID of an incident. Bit masks cover the first eight payload bytes."""

    def __init__(self, frame: Frame, level: i64) -> None:
        self.flagged_count: i64 = 1  # frames at any level above OK
        self.level = level  # the highest so far; `flagged` covers only frames at this level
        self.flagged = FlaggedFrameStatistics(frame)
        self.last_genuine_frame: Frame | None = None  # for features; may be an isolated suspect
        self.last_ok_frame: Frame | None = None  # for samples; judged genuine
        self.genuine_transition_count: i64 = 0
        self.genuine_bit_count: i64 = 0  # bit changes in those transitions
        self.changing_mask: u64 = 0  # bits that changed in any of them
        # The span runs from the first flagged frame to the last, and includes frames at any level.
        self.span_frame_count: i64 = 0
        self.span_ns: i64 = 0
        self._frame_count: i64 = 0
        self._start_time = frame.timestamp_ns
        self._last_frame = frame
        self._last_gap_ns: i64 = 0

    def add_frame(self, frame: Frame, level: i64) -> None:
        self._frame_count += 1
        if self._last_frame is self.flagged.last_frame:
            self.flagged.add_transition(frame, self._last_gap_ns)
            self.span_frame_count = self._frame_count
            self.span_ns = frame.timestamp_ns - self._start_time
        self._last_gap_ns = frame.timestamp_ns - self._last_frame.timestamp_ns
        self._last_frame = frame
        if level == OK:
            self._add_genuine_frame(frame)
            return
        self.flagged_count += 1
        if level > self.level:
            self.level, self.flagged = level, FlaggedFrameStatistics(frame)
        elif level == self.level:
            self.flagged.add_frame(frame, self.last_genuine_frame)

    def _add_genuine_frame(self, frame: Frame) -> None:
        if self.last_genuine_frame is None:
            self.flagged.compare_with_genuine(frame)
        else:
            changed = frame.head ^ self.last_genuine_frame.head
            self.changing_mask |= changed
            self.genuine_transition_count += 1
            self.genuine_bit_count += count_set_bits(changed)
        self.last_genuine_frame = frame
