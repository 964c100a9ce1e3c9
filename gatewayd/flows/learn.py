"""Trains a flow model: the filter on normal flows, and the classifier on all flows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.flows.features import fit_features
from gatewayd.flows.model import FlowModel
from gatewayd.flows.reader import read_flows
from gatewayd.flows.table import (
    NORMAL_CLASS,
    UNLABELLED,
    encode_classes,
    find_leaking_columns,
    pop_labels,
    select_rows,
)
from gatewayd.methods.autoencoder import FALSE_POSITIVE_RATE, Autoencoder, train_autoencoder
from gatewayd.methods.ensemble import train_ensemble
from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.losses import SQUARED_ERROR
from gatewayd.methods.nn.training import EpochCallback, ignore_epoch

# The latent vector must fit a small event. A hidden layer on each side recovers most accuracy.
LATENT_SIZE = 32
HIDDEN_SIZES = (128,)
SMOTE_BALANCE = 0.5  # full SMOTE lets a class of ten rows absorb its neighbours
MIN_NORMAL_FLOWS = 100  # 20 % are held out, and 5.5 % of those must be at least one flow
MAX_CLASSES = 100
MAX_FLOWS_PER_CLASS = 100_000  # training has a fixed step count, so more would be unused


@dataclass(frozen=True)
class ClassSummary:
    label: str
    flows: int
    percent_anomalous: float


@dataclass(frozen=True)
class LearningResult:
    model: FlowModel
    classes: list[ClassSummary]
    warnings: list[str]


def train_filter(
    normal: Floats,
    seed: int = 0,
    share_passed: float = FALSE_POSITIVE_RATE,
    on_epoch: EpochCallback = ignore_epoch,
) -> Autoencoder:
    """Trains HE-MLP's autoencoder in its deployed configuration."""
    return train_autoencoder(
        normal,
        LATENT_SIZE,
        seed,
        hidden_sizes=HIDDEN_SIZES,
        loss=SQUARED_ERROR,
        false_positive_rate=share_passed,
        on_epoch=on_epoch,
    )


def learn_flow_model(
    paths: Sequence[Path],
    share_passed: float = FALSE_POSITIVE_RATE,
    seed: int = 0,
    progress: Progress = ignore_progress,
) -> LearningResult:
    """Unlabelled flows are treated as normal."""
    table, warnings = read_flows(paths, progress)
    names = pop_labels(table)
    classes, labels = encode_classes(np.where(names == UNLABELLED, NORMAL_CLASS, names))
    class_sizes = np.bincount(labels)
    _check_class_sizes(class_sizes, ", ".join(map(str, paths)))
    if leaking_columns := find_leaking_columns(table, labels):
        warnings.append(
            f"not learned, since they identify or label a flow: {', '.join(leaking_columns)}"
        )
    table = {name: column for name, column in table.items() if name not in leaking_columns}
    if not table:
        raise UserError(f"{paths[0]} has no column that measures a flow; see docs/flows.md")
    rng = np.random.default_rng(seed)
    sampled_rows = np.flatnonzero(
        rng.random(len(labels)) * class_sizes[labels] < MAX_FLOWS_PER_CLASS
    )
    table, labels = select_rows(table, sampled_rows), labels[sampled_rows]

    features = fit_features(table)
    rows = features.encode_table(table)
    autoencoder = train_filter(rows[labels == 0], seed, share_passed, partial(progress, "filter"))
    classifier = b""
    if len(classes) > 1:
        codes, on_classifier_epoch = (
            autoencoder.encode_with_loss(rows),
            partial(progress, "classifier"),
        )
        classifier = train_ensemble(
            codes, labels, len(classes), seed, balance=SMOTE_BALANCE, on_epoch=on_classifier_epoch
        ).to_onnx()
    is_anomalous = autoencoder.encode(rows)[1] > autoencoder.threshold
    return LearningResult(
        FlowModel(
            features,
            autoencoder.threshold,
            classes if classifier else [],
            autoencoder.to_onnx(with_errors=True),
            classifier,
        ),
        [
            ClassSummary(
                name, int(class_sizes[label]), 100 * float(is_anomalous[labels == label].mean())
            )
            for label, name in enumerate(classes)
        ],
        warnings,
    )


def _check_class_sizes(class_sizes: Indices, input_names: str) -> None:
    if class_sizes[0] < MIN_NORMAL_FLOWS:
        raise UserError(
            f"{input_names}: only {class_sizes[0]} normal flows (unlabelled, BENIGN, Normal or 0); "
            f"provide at least {MIN_NORMAL_FLOWS}"
        )
    if len(class_sizes) > MAX_CLASSES:
        raise UserError(
            f"{input_names}: {len(class_sizes):,} labels; merge them into at most {MAX_CLASSES}"
        )
