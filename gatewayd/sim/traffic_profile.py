"""What an attacker learns from a log: its time base, its IDs and a signal to forge per ID."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import mode
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gatewayd.frames.frame import ERROR_FLAG, REMOTE_FLAG, SECOND, Frame, make_frame
from gatewayd.methods.nn.arrays import Integers
from gatewayd.model.bit_field import BitField
from gatewayd.model.schema import Field

MAX_REORDERING_NS = SECOND  # loggers misorder their channels by less; more is a clock jump
MAX_GAP_NS = 10 * SECOND  # a longer gap is a pause in the recording
MAX_SAMPLE_PAIRS = 2000  # consecutive payload pairs per ID; bounds the cost of `select_field`
MAX_MEAN_STEP_FRACTION = 0.03  # of the range; a physical signal changes smoothly
MIN_DISTINCT_VALUES = 16  # a field with fewer values is a state, not a measurement
COUNTER_FLIP_RATE = 0.9  # a bit that flips more often is the low bit of a counter

type ByteOrder = Literal["big", "little"]

_FIELD_WEIGHTS: list[tuple[ByteOrder, list[int]]] = [
    ("big", [1]),
    ("big", [256, 1]),
    ("little", [1, 256]),
]


@dataclass(frozen=True)
class ByteField:
    """One or two bytes of a payload, and their observed range."""

    byte_order: ByteOrder
    offset: int
    size: int
    low: int
    high: int
    mean_step: float = 0  # mean change between frames; 0 if the bytes are not a varying signal

    @property
    def value_range(self) -> int:
        return self.high - self.low

    def read(self, data: bytes) -> int:
        return int.from_bytes(data[self.offset : self.offset + self.size], self.byte_order)

    def write(self, data: bytes, value: float) -> bytes:
        """Return `data` with the field set to `value`, rounded and clamped."""
        raw = min(max(round(value), 0), 256**self.size - 1).to_bytes(self.size, self.byte_order)
        return (data[: self.offset] + raw + data[self.offset + self.size :])[: len(data)]


@dataclass(frozen=True, kw_only=True)
class SignalField(ByteField):
    """A signal at any bit position. Its values count up from the raw value `origin`."""

    position: Field
    origin: int = 0

    @property
    def max_value(self) -> int:
        return (1 << self.position.width) - 1

    def read(self, data: bytes) -> int:
        return (BitField(self.position).read(make_frame(0, 0, data)) - self.origin) & self.max_value

    def write(self, data: bytes, value: float) -> bytes:
        raw = min(max(round(value), 0), self.max_value) + self.origin
        return BitField(self.position).write(make_frame(0, 0, data), raw).data


def create_signal_field(
    position: Field, origin: int, low: int, high: int, mean_step: float = 0
) -> SignalField:
    byte_order: ByteOrder = "big" if position.big_endian else "little"
    size = -(-position.width // 8)
    return SignalField(
        byte_order, position.start, size, low, high, mean_step, position=position, origin=origin
    )


def is_clock_jump(gaps_ns: Integers) -> NDArray[np.bool_]:
    return (gaps_ns < -MAX_REORDERING_NS) | (gaps_ns > MAX_GAP_NS)


class TrafficProfile:
    """An index of a log. Offsets in seconds are in elapsed time, which excludes clock jumps."""

    def __init__(self, frames: Sequence[Frame]) -> None:
        self.frames = frames
        timestamps: Integers = np.fromiter(
            (frame.timestamp_ns for frame in frames), np.int64, len(frames)
        )
        gaps_ns = timestamps[1:] - timestamps[:-1]
        is_jump = is_clock_jump(gaps_ns)
        self._segment_ends = np.append(np.flatnonzero(is_jump) + 1, len(frames))
        self.elapsed_ns: Integers = np.maximum.accumulate(
            np.append(0, np.cumsum(gaps_ns * ~is_jump))
        )
        self.duration_seconds = int(self.elapsed_ns[-1]) / SECOND
        self._fields: dict[int, ByteField] = {}

    def find_index(self, seconds: float) -> int:
        """Return the index of the first frame at least `seconds` into the log."""
        offset_ns = round(min(seconds, self.duration_seconds + 1) * SECOND)
        return int(np.searchsorted(self.elapsed_ns, offset_ns))

    def find_window(self, start: float, seconds: float) -> range:
        """Return the frame indices from `start` for `seconds`, or up to the next clock jump."""
        first = self.find_index(start)
        segment_end = self._segment_ends[self._segment_ends > first].min(initial=len(self.frames))
        return range(first, min(self.find_index(start + seconds), int(segment_end)))

    def find_longest_segment(self) -> range:
        """Return the longest range of frame indices without a clock jump."""
        starts = [0, *self._segment_ends[:-1]]
        return max(map(range, starts, self._segment_ends, strict=True), key=len)

    def get_timestamp(self, seconds: float) -> int:
        """Return the time on the log's clock at `seconds` into the log."""
        index = min(self.find_index(seconds), len(self.frames) - 1)
        origin_ns = self.frames[index].timestamp_ns - int(self.elapsed_ns[index])
        return origin_ns + round(seconds * SECOND)

    @cached_property
    def frames_by_id(self) -> dict[int, list[Frame]]:
        """The data frames that have a payload, by CAN ID."""
        groups = defaultdict(list)
        for frame in self.frames:
            if frame.length and not frame.can_id & (REMOTE_FLAG | ERROR_FLAG):
                groups[frame.can_id].append(frame)
        return dict(groups)

    def select_field(self, can_id: int) -> ByteField:
        """Return the widest smooth signal of `can_id`, or else its least changing byte."""
        if can_id not in self._fields:
            before, after = _sample_payload_pairs(self.frames_by_id[can_id])
            steadiest_offset = int((before != after).sum(axis=0).argmin())
            self._fields[can_id] = max(
                _find_smooth_fields(before, after),
                key=lambda field: (field.size, field.value_range),
                default=ByteField("big", steadiest_offset, 1, 0, 255),
            )
        return self._fields[can_id]


def _sample_payload_pairs(frames: list[Frame]) -> tuple[Integers, Integers]:
    """Return evenly spaced payloads and their successors, padded or cut to the modal length."""
    indices = range(0, len(frames), 1 + len(frames) // MAX_SAMPLE_PAIRS)
    length = mode(frames[index].length for index in indices)

    def stack_payloads(shift: int) -> Integers:
        payloads = (frames[min(index + shift, len(frames) - 1)].data for index in indices)
        return np.array([list(data.ljust(length, b"\0")[:length]) for data in payloads])

    return stack_payloads(0), stack_payloads(1)


def _find_smooth_fields(before: Integers, after: Integers) -> Iterator[ByteField]:
    flip_rates = np.unpackbits((before ^ after).astype(np.uint8), axis=1).mean(axis=0)
    is_counter_byte = (flip_rates > COUNTER_FLIP_RATE).reshape(-1, 8).any(axis=1)
    for byte_order, weights in _FIELD_WEIGHTS:
        size = len(weights)
        for offset in range(len(is_counter_byte) - size + 1):
            columns = slice(offset, offset + size)
            old, new = before[:, columns] @ weights, after[:, columns] @ weights
            steps, span = np.abs(new - old), np.ptp(old)
            is_smooth = steps.mean() < MAX_MEAN_STEP_FRACTION * span and steps.max() < span / 2
            # Two bytes form one integer if the high byte changes by a carry from the low byte.
            carry_steps = steps[old >> 8 != new >> 8]
            is_integer = size == 1 or (len(carry_steps) > 0 and np.median(carry_steps) < 128)
            if (
                is_smooth
                and is_integer
                and len(set(old)) >= MIN_DISTINCT_VALUES
                and not is_counter_byte[columns].any()
            ):
                low, high = int(old.min()), int(old.max())
                yield ByteField(byte_order, offset, size, low, high, float(steps.mean()))
