"""Keeps a few earlier frames of one page, against which a ramp is measured."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS
from gatewayd.frames.frame import MILLISECOND, Frame

CHECKPOINT_INTERVAL_NS: Final[i64] = 50 * MILLISECOND
RAMP_WINDOW_NS: Final[i64] = 150 * MILLISECOND  # a 100 ms ramp lies within it at some checkpoint
CHECKPOINT_COUNT: Final[i64] = 4  # a power of two; they span RAMP_WINDOW_NS


@final
@mypyc_attr(acyclic=True)
class Checkpoints:
    """A ring buffer of frames that are at least CHECKPOINT_INTERVAL_NS apart."""

    def __init__(self, placeholder: Frame) -> None:
        self.next_time: i64 = MIN_TIMESTAMP_NS  # the first frame from then on is to be appended
        self._frames: Final = [placeholder] * CHECKPOINT_COUNT
        self._times: Final = vec[i64]([MIN_TIMESTAMP_NS] * CHECKPOINT_COUNT)
        self._oldest_index: i64 = 0

    def append(self, frame: Frame, now: i64) -> None:
        index = self._oldest_index
        self._frames[index], self._times[index] = frame, now
        self._oldest_index = (index + 1) & (CHECKPOINT_COUNT - 1)
        self.next_time = now + CHECKPOINT_INTERVAL_NS

    def find_index(self, time: i64) -> i64:
        """Returns the index of the latest checkpoint up to `time`, or else of the oldest."""
        index = self._oldest_index
        for _step in range(CHECKPOINT_COUNT - 1):
            later_index = (index + 1) & (CHECKPOINT_COUNT - 1)
            if self._times[later_index] > time:
                break
            index = later_index
        return index

    def get_frame(self, index: i64) -> Frame:
        return self._frames[index]

    def get_time(self, index: i64) -> i64:
        return self._times[index]
