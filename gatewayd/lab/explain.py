"""SHAP and LIME: global and local feature importance for the classifiers and repair networks."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import shap
from lime.lime_tabular import LimeTabularExplainer

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress
from gatewayd.frames.frame import format_can_id
from gatewayd.lab.baselines.classifiers import BASELINES
from gatewayd.lab.can_logs import BYTE_COLUMNS
from gatewayd.lab.dataset import Dataset, load_dataset
from gatewayd.lab.oracle_repair import RecordingRepairer
from gatewayd.lab.protocols import NO_LEAKS, generate_splits
from gatewayd.lab.repair import DEPLOYED, PUBLISHED, RepairDataset, build_repair_dataset
from gatewayd.lab.results import Row
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.methods.am_ddae import train_published
from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.runtime import OnnxSession

REPAIRER = "am-ddae"
DEFAULT_CLASSIFIERS = ("he-mlp", "xnn")
MAX_TRAINING_ROWS = 50_000  # bounds the training time
# Kernel SHAP makes as many predictions as the product of these three.
BACKGROUND_ROWS = 20
EXPLAINED_ROWS = 60
SHAP_COALITION_COUNT = 300
MAX_SHOWN_FEATURES = 12
MAX_SHOWN_NETWORKS = 3


@dataclass(frozen=True)
class Explanation:
    title: str
    outputs: list[str]
    features: list[str]  # the most important first
    importance: Floats  # the mean absolute SHAP value, by feature and output
    case: str  # the row and output that LIME explains
    weights: list[tuple[str, float]]

    def to_rows(self) -> list[Row]:
        lime_weights = dict(self.weights)
        return [
            {
                "feature": name,
                "SHAP": round(float(magnitudes.sum()), 4),
                "LIME": lime_weights.get(name),
            }
            for name, magnitudes in zip(self.features, self.importance, strict=True)
        ]


def explain_methods(
    paths: Sequence[Path],
    methods: Sequence[str],
    seed: int,
    progress: Progress,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
) -> tuple[list[Explanation], list[str]]:
    """Empty `methods` selects two classifiers for data with attacks, and AM-DDAE for CAN logs."""
    dataset = load_dataset(paths, progress, read_options)
    if REPAIRER in methods and not dataset.logs:
        raise UserError(f"{REPAIRER} repairs CAN frames; pass a CAN log")
    defaults = DEFAULT_CLASSIFIERS if dataset.labels.any() or not dataset.logs else ()
    classifiers = [name for name in dict.fromkeys(methods or defaults) if name != REPAIRER]
    explanations = [_explain_classifier(name, dataset, seed, progress) for name in classifiers]
    notes = list(dataset.notes)
    if REPAIRER in methods or (dataset.logs and not methods):
        try:
            explanations += _explain_repair_networks(
                build_repair_dataset(dataset.logs, seed, progress), seed, progress
            )
        except UserError as error:
            if not explanations:
                raise
            notes.append(f"skipped {REPAIRER}: {error}")
    return explanations, notes


def _explain_classifier(name: str, dataset: Dataset, seed: int, progress: Progress) -> Explanation:
    """Samples test rows evenly by class. LIME explains the most confidently predicted attack."""
    baseline = BASELINES[name]
    dataset = dataset.to_binary() if baseline.binary else dataset
    (split,) = generate_splits(dataset, NO_LEAKS, seed, MAX_TRAINING_ROWS)
    predict = baseline.train(split, partial(progress, name)).predict_probabilities
    test = split.test
    sampling_weights = 1 / np.bincount(test.labels)[test.labels]
    sample_indices = np.random.default_rng(seed).choice(
        len(sampling_weights), EXPLAINED_ROWS, p=sampling_weights / sampling_weights.sum()
    )
    rows, labels = test.rows[sample_indices], test.labels[sample_indices]
    case = int((predict(rows)[np.arange(len(rows)), labels] + (labels > 0)).argmax())
    progress(f"explaining {name}", 0)
    explainer = _Explainer(name, predict, split.features, dataset.classes, split.train.rows, seed)
    return explainer.explain(
        rows, case, int(labels[case]), "the probability of {}, for one such row"
    )


def _explain_repair_networks(
    dataset: RepairDataset, seed: int, progress: Progress
) -> list[Explanation]:
    """Explains the published network, and the deployed ones that improve most on hold-last."""
    progress("explaining am-ddae", 0)
    random, model = np.random.default_rng(seed), dataset.model
    network, _ = train_published(dataset.training_inputs, dataset.training_inputs, seed)
    explainer = _Explainer(
        PUBLISHED, network.predict, BYTE_COLUMNS, BYTE_COLUMNS, dataset.training_inputs, seed
    )
    rows = random.choice(dataset.get_forged_payloads("garble"), EXPLAINED_ROWS)
    explanations = [explainer.explain(rows, 0, 0, "its {}, for one garbled payload")]

    recorders = {
        message_index: RecordingRepairer(deployed, deployed.onnx)
        for message_index, deployed in model.repair_networks.items()
    }
    dataset.repair_payloads(dict(recorders))
    candidates = [
        (repair, format_can_id(model.messages[message_index].can_id), recorder)
        for message_index, recorder in recorders.items()
        if (repair := model.messages[message_index].repair) and np.any(recorder.inputs)
    ]
    candidates.sort(key=lambda candidate: candidate[0].error_vs_hold)
    for repair, name, recorder in candidates[:MAX_SHOWN_NETWORKS]:
        inputs = _get_signal_names(dataset, repair.inputs)
        outputs = _get_signal_names(dataset, repair.outputs)
        changes, predict = np.array(recorder.inputs, np.float32), _create_predictor(recorder.onnx)
        rows = random.choice(changes, EXPLAINED_ROWS)
        case = int(np.abs(predict(rows)[:, 0]).argmax())
        explainer = _Explainer(f"{DEPLOYED}, ID {name}", predict, inputs, outputs, changes, seed)
        explanations.append(explainer.explain(rows, case, 0, "the largest correction of {}"))
    return explanations


def _get_signal_names(dataset: RepairDataset, signal_indices: Sequence[int]) -> list[str]:
    return [
        f"{format_can_id(dataset.model.messages[signal.message_index].can_id)} {signal.name}"
        for signal in map(dataset.model.signals.__getitem__, signal_indices)
    ]


def _create_predictor(onnx: bytes) -> Callable[[Floats], Floats]:
    session = OnnxSession(onnx)
    return lambda rows: session.run(rows)[0]


@dataclass(frozen=True)
class _Explainer:
    title: str
    predict: Callable[[Floats], Floats]
    features: list[str]
    outputs: list[str]
    background_rows: Floats  # the distribution from which a masked input is drawn
    seed: int

    def explain(self, rows: Floats, case: int, output: int, caption: str) -> Explanation:
        importance = self._compute_shap_importance(rows)
        order = np.argsort(-importance.sum(axis=1))[:MAX_SHOWN_FEATURES]
        return Explanation(
            self.title,
            self.outputs,
            [self.features[feature] for feature in order],
            importance[order],
            caption.format(self.outputs[output]),
            self._compute_lime_weights(rows[case], output),
        )

    def _compute_shap_importance(self, rows: Floats) -> Floats:
        background = np.random.default_rng(self.seed).choice(self.background_rows, BACKGROUND_ROWS)
        np.random.seed(self.seed)  # shap takes no generator
        with warnings.catch_warnings(action="ignore"):  # shap warns of every singular system
            explainer = shap.KernelExplainer(self._predict, background)
            values = explainer.shap_values(rows, nsamples=SHAP_COALITION_COUNT, silent=True)
        magnitudes: Floats = np.abs(values).reshape(*rows.shape, -1).mean(axis=0)
        return magnitudes

    def _compute_lime_weights(self, row: Floats, output: int) -> list[tuple[str, float]]:
        """Each weight is the effect of one standard deviation of its input, near this row."""
        explainer = LimeTabularExplainer(
            self.background_rows,
            "regression",
            discretize_continuous=False,
            sample_around_instance=True,
            random_state=self.seed,
        )
        explanation = explainer.explain_instance(
            row, lambda rows: self._predict(rows)[:, output], num_features=MAX_SHOWN_FEATURES
        )
        return [
            (self.features[index], round(float(weight), 4))
            for index, weight in explanation.local_exp[1]
        ]

    def _predict(self, rows: Floats) -> Floats:
        return self.predict(rows.astype(np.float32))
