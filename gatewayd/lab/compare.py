"""Trains and tests methods side by side."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.gateway.replay.user_detectors import DetectorFactories
from gatewayd.lab.baselines.classifiers import BASELINES
from gatewayd.lab.baselines.gateway import run_gateway_trials
from gatewayd.lab.dataset import Dataset
from gatewayd.lab.he_mlp_studies import run_he_mlp_studies
from gatewayd.lab.protocols import BY_RECORDING, NO_LEAKS, Protocol, Split, generate_splits
from gatewayd.lab.results import Result, Trial, score_trials
from gatewayd.lab.xnn_studies import run_xnn_studies
from gatewayd.methods import xnn

GATEWAYD = "gatewayd"
STUDIES = {"he-mlp": run_he_mlp_studies, "xnn": run_xnn_studies}


@dataclass(frozen=True)
class ComparisonOptions:
    binary: bool = False
    as_published: bool = False
    studies: bool = True
    seed: int = 0
    rows: int = 200_000
    split: str = "time"
    detectors: DetectorFactories = field(default_factory=dict)

    def get_protocol(self, dataset: Dataset) -> Protocol:
        return BY_RECORDING if self.split == "recording" and dataset.logs else NO_LEAKS


@dataclass
class Comparison:
    results: list[Result] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    ridges: list[xnn.Ridge] = field(default_factory=list)
    features: list[str] = field(default_factory=list)  # the inputs of the ridges' projections


def compare_methods(
    dataset: Dataset,
    methods: Sequence[str],
    options: ComparisonOptions,
    progress: Progress = ignore_progress,
) -> Comparison:
    """Empty `methods` selects all that apply to the data. `pd-ml` selects its five distances."""
    if GATEWAYD in methods and dataset.has_flows:
        raise UserError("the method gatewayd takes CAN logs only; omit it or the flow CSVs")
    if options.detectors and dataset.has_flows:
        raise UserError("--detector takes CAN logs only; omit it or the flow CSVs")
    comparison = Comparison(notes=list(dataset.notes))
    # Threads gain little on matrices this small, and one thread makes the times comparable.
    with threadpool_limits(1):
        for name in BASELINES:
            if not methods or ("pd-ml" if name.startswith("pd-ml") else name) in methods:
                _run_baseline(name, dataset, options, comparison, progress)
        if GATEWAYD in methods or options.detectors or not (methods or dataset.has_flows):
            try:
                _run_gatewayd(dataset.to_binary(), options, comparison, progress)
            except UserError as error:
                if set(methods) == {GATEWAYD} or options.detectors:
                    raise
                comparison.notes.append(f"skipped gatewayd: {error}")
    comparison.notes = list(dict.fromkeys(comparison.notes))
    return comparison


def _run_baseline(
    name: str,
    dataset: Dataset,
    options: ComparisonOptions,
    comparison: Comparison,
    progress: Progress,
) -> None:
    baseline = BASELINES[name]
    protocol = baseline.protocol if options.as_published else options.get_protocol(dataset)
    dataset = dataset.to_binary() if options.binary or baseline.binary else dataset
    trials = []
    for fold, split in enumerate(generate_splits(dataset, protocol, options.seed, options.rows), 1):
        on_progress = partial(progress, f"{name}, fold {fold}" if protocol.folds > 1 else name)
        on_progress(0)
        start = time.process_time()
        trained = baseline.train(split, on_progress)
        training_end = time.process_time()
        probabilities = trained.predict_probabilities(split.test.rows)
        seconds_per_row = (time.process_time() - training_end) / len(probabilities)
        trials.append(
            Trial(
                split.test.labels,
                probabilities,
                training_end - start,
                seconds_per_row,
                trained.size_bytes,
            )
        )
    result = score_trials(name, protocol.name, dataset.classes, trials)
    result.curves = trained.curves
    if options.studies and name in STUDIES:
        result.studies = STUDIES[name](split, trained, partial(progress, f"{name}, studies"))
    if name == "xnn":
        comparison.ridges = xnn.extract_ridges(trained.estimator, split.train.rows)
        comparison.features = split.features
    comparison.results.append(result)
    comparison.notes += _describe_split(split, options)


def _run_gatewayd(
    dataset: Dataset, options: ComparisonOptions, comparison: Comparison, progress: Progress
) -> None:
    (split,) = generate_splits(dataset, options.get_protocol(dataset), options.seed, options.rows)
    for name, trial in run_gateway_trials(split, options.detectors, progress).items():
        comparison.results.append(score_trials(name, split.protocol.name, dataset.classes, [trial]))
    comparison.notes += _describe_split(split, options)


def _describe_split(split: Split, options: ComparisonOptions) -> list[str]:
    dataset, protocol, notes = split.dataset, split.protocol, []
    if protocol is BY_RECORDING:
        for log, (train_end, test_start) in zip(dataset.logs, split.log_splits, strict=True):
            if not test_start:
                notes.append(f"test recording: {log.name}")
            elif train_end < len(log.frames):
                notes.append(f"{log.name} is cut in time: no other recording has its classes")
    if split.is_sampled:
        notes.append(f"sampled about {options.rows:,} rows; --rows sets the limit")
    if split.duplicate_count:
        notes.append(
            f"removed {split.duplicate_count:,} duplicates among {len(dataset.labels):,} rows"
        )
    for role in dict.fromkeys(dataset.leaks.values()):
        names = ", ".join(
            name for name, column_role in dataset.leaks.items() if column_role is role
        )
        verb = "removed" if role in protocol.dropped_roles else "kept"
        notes.append(f"{protocol.name}: {verb} {role.value}s: {names}")
    if len(unseen := np.setdiff1d(split.test.labels, split.train.labels)):
        names = ", ".join(dataset.classes[label] for label in unseen)
        notes.append(f"these classes occur only in the test set, so they score zero: {names}")
    return notes
