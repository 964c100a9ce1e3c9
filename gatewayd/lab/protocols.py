"""Evaluation protocols: how a data set is cleaned, split and scaled."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.flows.features import fit_features
from gatewayd.flows.table import ColumnRole, Table, factorise_column, is_text, select_rows
from gatewayd.lab.dataset import Dataset
from gatewayd.lab.log_splits import LogSplit, split_by_recording, split_by_time
from gatewayd.methods.nn.arrays import Floats, Indices, split_stratified
from gatewayd.methods.scaling import fit_min_max_scaler, fit_standard_scaler

MIN_NORMAL_ROWS = 10  # in the training set; fewer cannot define normal traffic


@dataclass(frozen=True)
class Protocol:
    """A paper's protocol removes only what the paper says that it removes."""

    name: str
    published: bool = True  # keeps duplicates, and fits the scaler to all rows
    dropped_roles: tuple[ColumnRole, ...] = ()
    test_fraction: float = 0.3
    folds: int = 1
    can_split: Literal["row", "time", "recording"] = "row"


NO_LEAKS = Protocol(
    "no leaks",
    published=False,
    dropped_roles=(ColumnRole.IDENTIFIER, ColumnRole.TIME, ColumnRole.LABEL),
    can_split="time",
)
BY_RECORDING = replace(NO_LEAKS, name="by recording", can_split="recording")
PD_ML = Protocol("70/30 in order", dropped_roles=(ColumnRole.TIME,), can_split="time")
HE_MLP = Protocol("70/30, SMOTE")
XNN = Protocol("5-fold", dropped_roles=(ColumnRole.IDENTIFIER,), folds=5)
DEEP_AUTOENCODER = Protocol("80/20", test_fraction=0.2)


@dataclass(frozen=True)
class Subset:
    rows: Floats
    labels: Indices
    indices: Indices  # in the data set


@dataclass(frozen=True)
class Split:
    train: Subset
    test: Subset
    features: list[str]
    dataset: Dataset
    protocol: Protocol
    seed: int
    duplicate_count: int  # rows removed
    is_sampled: bool
    log_splits: list[LogSplit]  # parallel to `dataset.logs`; empty if frames are split at random

    @property
    def class_count(self) -> int:
        return len(self.dataset.classes)


def generate_splits(
    dataset: Dataset, protocol: Protocol, seed: int, max_rows: int
) -> Iterator[Split]:
    """Yields one split per fold. Above `max_rows`, both subsets are sampled."""
    if dataset.labels.all() or not dataset.labels.any():
        raise UserError(
            f"no row is labelled {'normal' if dataset.labels.all() else 'as an attack'}; "
            "use data with both, such as a log from `gatewayd inject`"
        )
    random = np.random.default_rng(seed)
    table = {
        name: column
        for name, column in dataset.table.items()
        if dataset.leaks.get(name) not in protocol.dropped_roles
    }
    if not table:
        raise UserError("every column is an identifier, a time or a label; no feature remains")
    if protocol.published:
        table = {
            name: factorise_column(column)[1] if is_text(column) else column
            for name, column in table.items()
        }
        usable = np.arange(len(dataset.labels))
    else:
        usable = _find_unique_rows(dataset, table)
    log_splits = _split_logs(dataset, protocol, seed)
    for train, test in _generate_folds(dataset, usable, protocol, log_splits, random):
        sample_fraction = max_rows / len(usable)
        train, test = (
            _sample_rows(indices, dataset.labels, sample_fraction, random)
            for indices in (train, test)
        )
        _check_split_size(dataset.labels[train], dataset.labels[test])
        fitting_rows = select_rows(
            table, np.concatenate([train, test]) if protocol.published else train
        )
        features = fit_features(fitting_rows)
        logarithmic = dataset.has_flows and not protocol.published
        fit_scaler = fit_min_max_scaler if protocol.published else fit_standard_scaler
        scaler = fit_scaler(features.encode_table(fitting_rows, logarithmic=logarithmic))
        subsets = [
            Subset(
                scaler(features.encode_table(select_rows(table, indices), logarithmic=logarithmic)),
                dataset.labels[indices],
                indices,
            )
            for indices in (train, test)
        ]
        duplicate_count = len(dataset.labels) - len(usable)
        yield Split(
            subsets[0],
            subsets[1],
            features.names,
            dataset,
            protocol,
            seed,
            duplicate_count,
            sample_fraction < 1,
            log_splits,
        )


def _split_logs(dataset: Dataset, protocol: Protocol, seed: int) -> list[LogSplit]:
    if protocol.can_split == "recording":
        return split_by_recording(dataset.logs, protocol.test_fraction, seed)
    if protocol.can_split == "time":
        return split_by_time(dataset.logs, protocol.test_fraction)
    return []


def _find_unique_rows(dataset: Dataset, table: Table) -> Indices:
    """Keeps the first of rows with equal features. CAN frames repeat by design, so a frame is a
    duplicate only if its timestamp is equal too."""
    rows = fit_features(table).encode_table(table)
    times = np.zeros(len(rows), np.int64)
    times[: dataset.frame_count] = [
        frame.timestamp_ns for log in dataset.logs for frame in log.frames
    ]
    records = np.hstack([rows.view(np.uint8), times[:, None].view(np.uint8)])
    return np.sort(np.unique(records.view(f"V{records.shape[1]}"), return_index=True)[1])


def _generate_folds(
    dataset: Dataset,
    usable: Indices,
    protocol: Protocol,
    log_splits: list[LogSplit],
    random: np.random.Generator,
) -> Iterator[tuple[Indices, Indices]]:
    if protocol.folds > 1:
        shuffled = random.permutation(usable)
        by_class = shuffled[np.argsort(dataset.labels[shuffled], kind="stable")]
        for fold in range(protocol.folds):
            test = by_class[fold :: protocol.folds]
            yield np.setdiff1d(usable, test), np.sort(test)
        return
    in_test, start = np.zeros(len(dataset.labels), bool), 0
    is_unused = np.zeros_like(in_test)
    for log, (train_end, test_start) in zip(dataset.logs, log_splits, strict=False):
        end = start + len(log.frames)
        is_unused[start + train_end : start + test_start] = True
        in_test[start + test_start : end] = True
        start = end
    usable = usable[~is_unused[usable]]
    remaining = usable[usable >= start]
    _, test_positions = split_stratified(dataset.labels[remaining], protocol.test_fraction, random)
    in_test[remaining[test_positions]] = True
    yield usable[~in_test[usable]], usable[in_test[usable]]


def _sample_rows(
    indices: Indices, labels: Indices, sample_fraction: float, random: np.random.Generator
) -> Indices:
    if sample_fraction >= 1:
        return indices
    return indices[split_stratified(labels[indices], 1 - sample_fraction, random)[0]]


def _check_split_size(train: Indices, test: Indices) -> None:
    normal_count = np.count_nonzero(train == 0)
    if normal_count < MIN_NORMAL_ROWS or not train.any() or len(set(test)) < 2:
        raise UserError(
            f"too few distinct rows to split: {normal_count} normal and "
            f"{len(train) - normal_count} attack rows to train on, "
            f"{len(test)} of {len(set(test))} class(es) to test on; use more data"
        )
