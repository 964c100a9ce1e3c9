"""Packs frames, features and verdicts into fixed-size records. `columns` unpacks them."""

import math
from typing import Final, final

from librt.strings import BytesWriter, write_f64_le, write_i64_le, write_u64_le
from mypy_extensions import i64, u8

from gatewayd.engine.scoring import Features
from gatewayd.engine.verdict import Verdict
from gatewayd.frames.frame import Frame

# NumPy dtypes, in the order in which the fields are written.
FRAME_FIELDS: Final = [
    ("timestamp_ns", "<i8"), ("head", "<u8"),
    ("can_id", "<u4"), ("flags", "<u2"), ("length", "u1"), ("channel_index", "u1"),
]  # fmt: skip
VERDICT_FIELDS: Final = [
    ("features", "(5,)<f8"), ("score", "<f8"), ("level", "u1"), ("action", "u1"), ("reason", "u1"),
]  # fmt: skip


def pack_frames(frames: list[Frame]) -> tuple[bytes, dict[int, bytes]]:
    """Returns the records, and by frame index the FD payload bytes after the eighth."""
    buffer, tails = BytesWriter(), {}
    for index, frame in enumerate(frames):
        write_i64_le(buffer, frame.timestamp_ns)
        write_u64_le(buffer, frame.head)
        sizes: i64 = frame.length | frame.channel_index << 8
        write_i64_le(buffer, frame.can_id | (frame.flags & 0xFFFF) << 32 | sizes << 48)
        if frame.tail:
            tails[index] = frame.tail
    return buffer.getvalue(), tails


@final
class VerdictRecorder:
    def __init__(self) -> None:
        self.repaired_payloads: Final[dict[int, bytes]] = {}  # by record index
        self.rule_names: Final[dict[int, str]] = {}
        self._buffer: Final = BytesWriter()
        self._record_count: i64 = 0
        self._missing_features: Final = Features()
        missing = self._missing_features
        missing.earliness = missing.surplus = missing.payload = math.nan
        missing.structure = missing.step = math.nan

    def add_verdict(self, verdict: Verdict, features: Features | None) -> None:
        buffer = self._buffer
        if features is None:
            features = self._missing_features
        write_f64_le(buffer, features.earliness)
        write_f64_le(buffer, features.surplus)
        write_f64_le(buffer, features.payload)
        write_f64_le(buffer, features.structure)
        write_f64_le(buffer, features.step)
        write_f64_le(buffer, verdict.score)
        buffer.append(u8(verdict.level))
        buffer.append(u8(verdict.action))
        buffer.append(u8(verdict.reason.index))
        if verdict.repaired_frame is not None:
            self.repaired_payloads[self._record_count] = verdict.repaired_frame.data
        if verdict.rule_name:
            self.rule_names[self._record_count] = verdict.rule_name
        self._record_count += 1

    def get_bytes(self) -> bytes:
        return self._buffer.getvalue()
