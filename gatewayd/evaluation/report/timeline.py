"""The most severe outcome per CAN ID and time interval, in constant memory."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gatewayd.engine.verdict import DROP, OK, REPAIR
from gatewayd.evaluation.outcomes import Outcome, Outcomes
from gatewayd.frames.frame import ERROR_FLAG, MILLISECOND, REMOTE_FLAG, Frame, format_can_id
from gatewayd.methods.nn.arrays import Integers

STATES = ("ok", "suspect", "dropped", "repaired")  # a cell shows the last of these that occurred
COLUMN_COUNT = 1024  # about one per pixel
MAX_IDS = 4096  # unknown IDs that are tracked; a fuzzer generates more, which share one row
MAX_UNKNOWN_ID_ROWS = 24  # keeps a fuzzing attack from filling the page
MIN_UNKNOWN_ID_FRAMES = 25  # a rarer unknown ID gets no row of its own
OTHERS_KEY = -1  # the shared row; no CAN ID is negative

_STATE_INDEX_BY_ACTION = {DROP: STATES.index("dropped"), REPAIR: STATES.index("repaired")}


@dataclass(frozen=True)
class TimelineRow:
    id: str
    name: str
    counts: list[int]  # frames per state
    runs: list[list[tuple[int, int]]]  # per state, the first column and the width of each run


def get_state_index(outcome: Outcome) -> int:
    return _STATE_INDEX_BY_ACTION.get(outcome.action, int(outcome.level != OK))


class Timeline:
    def __init__(self, names_by_id: dict[int, str]) -> None:
        self.column_duration_ns = MILLISECOND  # doubles whenever the log outgrows the columns
        self._names_by_id = names_by_id
        self._row_by_id = {can_id: row for row, can_id in enumerate([OTHERS_KEY, *names_by_id])}
        row_count = len(self._row_by_id) + MAX_IDS
        # A cell holds a state index plus 1, or 0 if its interval has no frame.
        self._cells = np.zeros((row_count, COLUMN_COUNT), np.uint8)
        self._counts = np.zeros((row_count, len(STATES)), np.int64)

    def add_frames(self, frames: Sequence[Frame], elapsed_ns: Integers, outcomes: Outcomes) -> None:
        while elapsed_ns[-1] >= COLUMN_COUNT * self.column_duration_ns:
            merged = np.maximum(self._cells[:, ::2], self._cells[:, 1::2])
            self._cells = np.hstack([merged, np.zeros_like(merged)])
            self.column_duration_ns *= 2
        can_ids, inverse = np.unique([frame.can_id for frame in frames], return_inverse=True)
        id_rows = [self._assign_row(can_id & ~REMOTE_FLAG) for can_id in can_ids.tolist()]
        rows, columns = np.array(id_rows)[inverse], elapsed_ns // self.column_duration_ns
        states = np.zeros(len(frames), np.uint8)
        states[list(outcomes)] = [get_state_index(outcome) for outcome in outcomes.values()]
        np.maximum.at(self._cells.ravel(), rows * COLUMN_COUNT + columns, states + 1)
        np.add.at(self._counts.ravel(), rows * len(STATES) + states, 1)

    def build_rows(self) -> list[TimelineRow]:
        frame_counts = {
            can_id: count
            for can_id, row in self._row_by_id.items()
            if (count := int(self._counts[row].sum()))
        }
        unknown_ids = [
            can_id
            for can_id, count in frame_counts.items()
            if can_id not in self._names_by_id
            and can_id != OTHERS_KEY
            and count >= MIN_UNKNOWN_ID_FRAMES
        ]
        unknown_ids.sort(key=lambda can_id: -frame_counts[can_id])
        known_ids = frame_counts.keys() & self._names_by_id
        shown_ids = sorted([*known_ids, *unknown_ids[:MAX_UNKNOWN_ID_ROWS]])
        rows = [
            self._merge_rows(
                format_can_id(can_id), self._names_by_id.get(can_id, "not in the model"), [can_id]
            )
            for can_id in shown_ids
        ]
        if other_ids := frame_counts.keys() - shown_ids:
            rows.append(self._merge_rows("others", "", list(other_ids)))
        return rows

    def _assign_row(self, can_id: int) -> int:
        is_full = len(self._row_by_id) == len(self._cells)
        if can_id & ERROR_FLAG or (is_full and can_id not in self._row_by_id):
            return self._row_by_id[OTHERS_KEY]
        return self._row_by_id.setdefault(can_id, len(self._row_by_id))

    def _merge_rows(self, label: str, name: str, can_ids: list[int]) -> TimelineRow:
        rows = [self._row_by_id[can_id] for can_id in can_ids]
        cells = self._cells[rows].max(axis=0)
        runs = [_find_runs(cells == state + 1) for state in range(len(STATES))]
        return TimelineRow(label, name, self._counts[rows].sum(axis=0).tolist(), runs)


def _find_runs(mask: np.typing.NDArray[np.bool_]) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(edges[::2].tolist(), np.diff(edges)[::2].tolist(), strict=True))
