"""Replays packed frames through an engine and records its findings."""

from typing import final

from librt.strings import BytesWriter, read_i32_le, read_i64_le, read_u64_le, write_f32_le
from mypy_extensions import i64

from gatewayd.engine.engine import Engine
from gatewayd.engine.monitors.message import MessageMonitor
from gatewayd.engine.verdict import ATTACK, Reason
from gatewayd.frames.frame import WORD_BYTES, Frame


@final
class FrameCursor:
    """Iterates over one ID's frames. `words` holds the payloads, `stride` bytes each."""

    def __init__(
        self,
        can_id: i64,
        channel_index: i64,
        times: bytes,
        lengths: bytes,
        words: bytes,
        stride: i64,
    ) -> None:
        self.can_id = can_id
        self.channel_index = channel_index
        self.times = times
        self.lengths = lengths
        self.words = words
        self.stride = stride
        self.position: i64 = 0
        self.monitor: MessageMonitor | None = None
        self.features = BytesWriter()  # five float32 values per frame
        self.max_burst = 0.0
        self.attacks: list[tuple[int, Reason, bool]] = []  # (time, reason, is_structural)

    def read_frame(self, flags: i64) -> Frame:
        row = self.position
        self.position += 1
        offset, length = row * self.stride, i64(self.lengths[row])
        tail = (
            self.words[offset + WORD_BYTES : offset + (length + 7 & ~7)]
            if length > WORD_BYTES
            else b""
        )
        time, head = read_i64_le(self.times, 8 * row), read_u64_le(self.words, offset)
        return Frame(time, self.can_id, length, head, tail, flags, self.channel_index)


def replay_frames(engine: Engine, cursors: list[FrameCursor], order: bytes, flags: i64) -> None:
    """`order` holds one int32 per frame: the index of its cursor."""
    for offset in range(i64(0), i64(len(order)), 4):
        cursor = cursors[read_i32_le(order, offset)]
        frame = cursor.read_frame(flags)
        verdict = engine.evaluate_frame(frame)
        if verdict.level == ATTACK:
            cursor.attacks.append(
                (frame.timestamp_ns, verdict.reason, engine.evidence.is_structural)
            )
        monitor = cursor.monitor
        if monitor is not None:
            features = monitor.features
            write_f32_le(cursor.features, features.earliness)
            write_f32_le(cursor.features, features.surplus)
            write_f32_le(cursor.features, features.payload)
            write_f32_le(cursor.features, features.structure)
            write_f32_le(cursor.features, features.step)
            cursor.max_burst = max(cursor.max_burst, monitor.burst_frames)
