"""Frames and verdicts as one-dimensional NumPy arrays. The names are public: see docs/api.md."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatewayd.engine.verdict import ACTION_NAMES, LEVEL_NAMES, NO_REASON, REASONS
from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    LABELLED_FLAG,
    REMOTE_FLAG,
    SECOND,
    UNTIMED_FLAG,
    WORD_BYTES,
    Frame,
)
from gatewayd.gateway.replay.recorder import (
    FRAME_FIELDS,
    VERDICT_FIELDS,
    VerdictRecorder,
    pack_frames,
)
from gatewayd.model.schema import FEATURES

type Column = NDArray[Any]
type Columns = dict[str, Column]


def build_frame_columns(frames: list[Frame], channels: list[str], first_index: int = 0) -> Columns:
    content, tails = pack_frames(frames)
    records = np.frombuffer(content, FRAME_FIELDS)
    can_ids, flags = records["can_id"].copy(), records["flags"].copy()
    seconds, nanoseconds = np.divmod(records["timestamp_ns"], SECOND)
    label_indices = np.where(flags & ATTACK_LABEL_FLAG, 2, flags & LABELLED_FLAG != 0)
    payloads = _unpack_payloads(records, tails)
    return {
        "frame": np.arange(first_index, first_index + len(frames)),
        "time": np.where(flags & UNTIMED_FLAG, np.nan, seconds + nanoseconds / SECOND),
        "channel": select_names(channels, records["channel_index"]),
        "id": (can_ids & ID_MASK).astype(np.int64),
        "is_extended": can_ids & EXTENDED_FLAG != 0,
        "is_remote": can_ids & REMOTE_FLAG != 0,
        "is_error": can_ids & ERROR_FLAG != 0,
        "is_fd": flags & FD_FLAG != 0,
        "length": records["length"].copy(),
        **{f"byte_{index}": column for index, column in enumerate(payloads.T.copy())},
        "label": select_names(("", "normal", "attack"), label_indices),
    }


def build_verdict_columns(recorder: VerdictRecorder) -> Columns:
    records = np.frombuffer(recorder.get_bytes(), VERDICT_FIELDS)
    reason_names = ["" if reason is NO_REASON else reason.name for reason in REASONS]
    return {
        **dict(zip(FEATURES, records["features"].T.copy(), strict=True)),
        "score": records["score"].copy(),
        "verdict": select_names(LEVEL_NAMES, records["level"]),
        "action": select_names(ACTION_NAMES, records["action"]),
        "reason": select_names(reason_names, records["reason"]),
        "rule": _expand_sparse(recorder.rule_names, "", len(records)),
        "repaired": _expand_sparse(recorder.repaired_payloads, None, len(records)),
    }


def select_names(names: Sequence[str], indices: Column) -> Column:
    """Rows share the string objects, so a text column costs eight bytes a row."""
    column: Column = np.array(names, object).take(indices)
    return column


def _expand_sparse(values: Mapping[int, object], default: object, row_count: int) -> Column:
    column = np.empty(row_count, object)
    column.fill(default)
    for index, value in values.items():
        column[index] = value
    return column


def _unpack_payloads(records: Column, tails: dict[int, bytes]) -> Column:
    """Returns one row of bytes per frame, zero-padded to the longest payload."""
    payloads = records["head"].copy().view(np.uint8).reshape(-1, WORD_BYTES)
    if not tails:
        return payloads
    width = max(map(len, tails.values()))
    padded = b"".join(tail.ljust(width, b"\0") for tail in tails.values())
    payloads = np.pad(payloads, ((0, 0), (0, width)))
    payloads[list(tails), WORD_BYTES:] = np.frombuffer(padded, np.uint8).reshape(-1, width)
    return payloads[:, : records["length"].max()]
