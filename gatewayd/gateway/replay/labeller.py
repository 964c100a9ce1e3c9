"""Applies ground truth from another file to the frames of a log."""

from typing import Final, final

from mypy_extensions import i64, u64

from gatewayd.frames.frame import ATTACK_LABEL_FLAG, ID_MASK, LABELLED_FLAG, Frame

ANY_ID: Final = -1


@final
class InjectionPattern:
    """Matches frames by time since the log's first frame, by ID, and by masked payload."""

    def __init__(
        self, kind: str, start_ns: i64, end_ns: i64, can_id: i64, mask: u64, value: u64
    ) -> None:
        self.kind: Final = kind
        self._start_ns: Final = start_ns
        self._end_ns: Final = end_ns
        self._can_id: Final = can_id
        self._mask: Final = mask
        self._value: Final = value

    def matches_frame(self, frame: Frame, elapsed_ns: i64) -> bool:
        return (
            self._start_ns <= elapsed_ns <= self._end_ns
            and (self._can_id == ANY_ID or self._can_id == frame.can_id & ID_MASK)
            and frame.head & self._mask == self._value
        )


@final
class FrameLabeller:
    """`kinds` maps the index of each attack frame to its kind. `pattern` adds to it."""

    def __init__(
        self, source: str, kinds: dict[int, str], pattern: InjectionPattern | None = None
    ) -> None:
        self.source: Final = source
        self.kinds: Final = kinds
        self._pattern: Final = pattern
        self._frame_count: i64 = 0
        self._first_timestamp_ns: i64 = 0

    def label_frames(self, frames: list[Frame]) -> list[Frame]:
        """Takes the log's batches in order. Returns copies, so that learning sees no label."""
        if frames and not self._frame_count:
            self._first_timestamp_ns = frames[0].timestamp_ns
        pattern, labelled = self._pattern, []
        for frame in frames:
            elapsed_ns = frame.timestamp_ns - self._first_timestamp_ns
            if pattern is not None and pattern.matches_frame(frame, elapsed_ns):
                self.kinds[self._frame_count] = pattern.kind
            flags = frame.flags | LABELLED_FLAG
            if self._frame_count in self.kinds:
                flags |= ATTACK_LABEL_FLAG
            self._frame_count += 1
            labelled.append(
                Frame(
                    frame.timestamp_ns,
                    frame.can_id,
                    frame.length,
                    frame.head,
                    frame.tail,
                    flags,
                    frame.channel_index,
                )
            )
        return labelled

    def describe_mismatch(self) -> str:
        """Call at the end of the log. Returns "" if the log has every labelled frame."""
        last_index = max(self.kinds, default=-1)
        if last_index < self._frame_count:
            return ""
        return (
            f"{self.source} does not match its log: it labels frame {last_index}, and the log has"
            f" {self._frame_count} frames; remove or regenerate it"
        )
