"""Classification metrics of a method."""

from dataclasses import dataclass

import numpy as np
from msgspec import Struct
from sklearn import metrics

from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.training import LossCurve

ROC_POINT_COUNT = 200

Row = dict[str, str | int | float | None]
Tables = dict[str, list[Row]]
"""Tables, by title."""


@dataclass(frozen=True)
class Trial:
    """One method on one fold."""

    labels: Indices
    probabilities: Floats
    training_seconds: float
    seconds_per_row: float
    size_bytes: int


class Result(Struct):
    """Precision, recall, F1 and AUC are macro averages. The field names are `--json` keys."""

    method: str
    protocol: str
    accuracy: float
    precision: float
    recall: float
    macro_f1: float
    auc: float
    training_seconds: float
    microseconds_per_row: float
    model_bytes: int
    test_rows: int
    classes: list[str]
    confusion: list[list[int]]  # true class by predicted class
    roc: list[tuple[float, float]]  # any attack against normal: false and true positive rates
    curves: dict[str, LossCurve] = {}
    studies: Tables = {}

    def get_study_tables(self) -> Tables:
        return {f"{self.method}: {title}": rows for title, rows in self.studies.items()}

    def to_row(self) -> Row:
        return {
            "method": self.method,
            "protocol": self.protocol,
            "classes": len(self.classes),
            "accuracy": round(self.accuracy, 4),
            "precision": round(self.precision, 4),
            "recall": round(self.recall, 4),
            "macro F1": round(self.macro_f1, 4),
            "AUC": round(self.auc, 4),
            "train s": round(self.training_seconds, 3),
            "us/row": round(self.microseconds_per_row, 2),
            "kB": round(self.model_bytes / 1000, 1),
        }


def compute_macro_f1(labels: Indices, probabilities: Floats) -> float:
    return float(metrics.f1_score(labels, probabilities.argmax(axis=1), average="macro"))


def score_trials(method: str, protocol: str, classes: list[str], trials: list[Trial]) -> Result:
    """The folds' predictions are scored together, and their costs are averaged."""
    labels = np.concatenate([trial.labels for trial in trials])
    probabilities = np.concatenate([trial.probabilities for trial in trials])
    predicted = probabilities.argmax(axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        labels, predicted, average="macro", zero_division=0
    )
    areas = [
        metrics.roc_auc_score(labels == label, probabilities[:, label]) for label in set(labels)
    ]
    return Result(
        method,
        protocol,
        accuracy=float(np.mean(predicted == labels)),
        precision=float(precision),
        recall=float(recall),
        macro_f1=float(f1),
        auc=float(np.mean(areas)),
        training_seconds=float(np.mean([trial.training_seconds for trial in trials])),
        microseconds_per_row=1e6 * float(np.mean([trial.seconds_per_row for trial in trials])),
        model_bytes=max(trial.size_bytes for trial in trials),
        test_rows=len(labels),
        classes=classes,
        confusion=metrics.confusion_matrix(labels, predicted, labels=range(len(classes))).tolist(),
        roc=_compute_roc(labels > 0, -probabilities[:, 0]),
    )


def _compute_roc(
    is_attack: np.typing.NDArray[np.bool_], scores: Floats
) -> list[tuple[float, float]]:
    if is_attack.all():
        return []
    false_positive_rates, true_positive_rates, _ = metrics.roc_curve(is_attack, scores)
    # Samples evenly along the curve, which bounds the error at a corner to one step.
    point_indices = np.unique(
        np.searchsorted(
            false_positive_rates + true_positive_rates, np.linspace(0, 2, ROC_POINT_COUNT)
        )
    )
    return [
        (round(float(false_positive_rates[point]), 5), round(float(true_positive_rates[point]), 5))
        for point in point_indices
    ]
