"""Labelled CAN logs and flow CSVs as one table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.flows import table as tables
from gatewayd.flows.learn import MAX_CLASSES
from gatewayd.flows.reader import NoFlowsError, read_flows
from gatewayd.flows.table import NORMAL_CLASS, UNLABELLED, Column, ColumnRole, Table
from gatewayd.gateway.replay.label_files import LabelFileError, NoFrameLabelsError
from gatewayd.lab.can_logs import TIME_COLUMN, CanLog, read_can_log
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.methods.nn.arrays import Indices

IS_FLOW_COLUMN = "is a flow"


@dataclass(frozen=True)
class Dataset:
    """The frames of `logs` are the first rows, in order. Any flows follow them."""

    table: Table
    labels: Indices
    classes: list[str]  # the normal class first
    leaks: dict[str, ColumnRole]
    logs: list[CanLog]
    notes: list[str]

    @property
    def frame_count(self) -> int:
        return sum(len(log.frames) for log in self.logs)

    @property
    def has_flows(self) -> bool:
        return self.frame_count < len(self.labels)

    def to_binary(self) -> Dataset:
        return replace(self, labels=np.sign(self.labels), classes=[NORMAL_CLASS, "attack"])


def load_dataset(
    paths: Sequence[Path],
    progress: Progress = ignore_progress,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> Dataset:
    logs, log_errors, notes = [], {}, []
    for index, path in enumerate(paths):
        progress("reading", index / len(paths))
        try:
            logs.append(read_can_log(path, read_options))
        except NoFrameLabelsError as error:
            notes.append(f"skipped {path}: {error}")
        except LabelFileError:
            raise
        except UserError as error:
            log_errors[path] = error
    if not logs and not log_errors:
        raise UserError(f"no data remains; {'; '.join(notes)}")
    parts, class_names = [log.to_table() for log in logs], [log.labels for log in logs]
    leaks = {TIME_COLUMN: ColumnRole.TIME} if logs else {}
    notes += [note for log in logs for note in log.notes]
    if log_errors:
        try:
            flows, flow_notes = read_flows(list(log_errors), progress)
        except NoFlowsError as error:
            raise UserError(f"{log_errors[Path(error.name)]}; nor is it a flow CSV") from None
        flows, flow_class_names = _drop_unlabelled(flows, flow_notes)
        leaks |= tables.find_leaking_columns(flows, tables.encode_classes(flow_class_names)[1])
        parts.append(flows | ({IS_FLOW_COLUMN: np.ones(len(flow_class_names))} if logs else {}))
        class_names.append(flow_class_names)
        notes += flow_notes
    classes, labels = tables.encode_classes(np.concatenate(class_names))
    if len(classes) > MAX_CLASSES:
        raise UserError(f"{len(classes):,} labels; merge them into at most {MAX_CLASSES}")
    return Dataset(_concatenate_tables(parts), labels, classes, leaks, logs, notes)


def _drop_unlabelled(flows: Table, notes: list[str]) -> tuple[Table, Column]:
    class_names = tables.pop_labels(flows)
    is_labelled = class_names != UNLABELLED
    if not is_labelled.any():
        raise UserError("the flows have no labels; name their column Label or attack_cat")
    if not is_labelled.all():
        notes.append(f"skipped {np.count_nonzero(~is_labelled):,} flow(s) with no label")
    return tables.select_rows(flows, is_labelled), class_names[is_labelled]


def _concatenate_tables(parts: list[Table]) -> Table:
    """As in HE-MLP, a frame is zero in the flow columns, and a flow in the CAN columns."""
    columns = {name: column for part in parts for name, column in part.items()}

    def create_blank_column(template: Column, row_count: int) -> Column:
        return np.full(row_count, "" if tables.is_text(template) else 0, template.dtype)

    return {
        name: np.concatenate(
            [
                part[name]
                if name in part
                else create_blank_column(template, tables.count_rows(part))
                for part in parts
            ]
        )
        for name, template in columns.items()
    }
