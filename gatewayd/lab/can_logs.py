"""A CAN log with a class label per frame, and the feature table that the papers use."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gatewayd.flows.table import NORMAL_CLASS, Column, Table
from gatewayd.frames.frame import ATTACK_LABEL_FLAG, ERROR_FLAG, ID_MASK, SECOND, WORD_BYTES, Frame
from gatewayd.gateway.replay.in_memory import load_log
from gatewayd.gateway.replay.label_files import load_labeller
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions

TIME_COLUMN = "CAN time"
BYTE_COLUMNS = [f"byte {index}" for index in range(WORD_BYTES)]


@dataclass(frozen=True)
class CanLog:
    name: str
    channels: list[str]
    frames: list[Frame]
    labels: Column
    notes: list[str]

    def get_genuine_frames(self, end: int | None = None) -> list[Frame]:
        return [self.frames[index] for index in np.flatnonzero(self.labels[:end] == NORMAL_CLASS)]

    def to_table(self) -> Table:
        return {
            TIME_COLUMN: np.array([frame.timestamp_ns / SECOND for frame in self.frames]),
            "CAN ID": np.array([frame.can_id & ID_MASK for frame in self.frames], float),
            "CAN length": np.array([frame.length for frame in self.frames], np.float32),
            **dict(zip(BYTE_COLUMNS, extract_payload_bytes(self.frames).T, strict=True)),
        }


def extract_payload_bytes(frames: list[Frame]) -> Column:
    """The first eight bytes of each frame, padded with zeros."""
    first_words = np.array([frame.head for frame in frames], "<u8")
    return first_words.view(np.uint8).reshape(-1, WORD_BYTES).astype(np.float32)


def read_can_log(path: Path, read_options: ReadOptions = DEFAULT_READ_OPTIONS) -> CanLog:
    """Takes class labels from the label file beside `path`. Otherwise a flagged frame's class is
    the file name, because HCRL stores one attack kind per file."""
    labeller = load_labeller(path)
    log = load_log(path, read_options, labeller)
    kind = path.name.partition(".")[0].casefold()
    kind = "attack" if kind in ("", NORMAL_CLASS) else kind
    kinds = labeller.kinds if labeller else {}
    indices = [index for index, frame in enumerate(log.frames) if not frame.can_id & ERROR_FLAG]
    frames = [log.frames[index] for index in indices]
    labels = [
        kinds.get(index, kind) if frame.flags & ATTACK_LABEL_FLAG else NORMAL_CLASS
        for index, frame in zip(indices, frames, strict=True)
    ]
    return CanLog(log.name, log.channels, frames, np.array(labels, object), log.notes)
