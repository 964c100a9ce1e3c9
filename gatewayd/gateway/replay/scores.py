"""Scores verdicts against a log's labels. An `attack` verdict is a positive."""

from dataclasses import astuple, dataclass
from typing import Any


@dataclass(frozen=True)
class Score:
    """A confusion matrix. A ratio with a zero denominator is None."""

    true_positives: int = 0
    false_positives: int = 0
    false_negatives: int = 0
    true_negatives: int = 0

    def __add__(self, other: Score) -> Score:
        return Score(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float | None:
        return _compute_ratio(self.true_positives, self.false_positives)

    @property
    def recall(self) -> float | None:
        return _compute_ratio(self.true_positives, self.false_negatives)

    @property
    def f1(self) -> float | None:
        return _compute_ratio(2 * self.true_positives, self.false_positives + self.false_negatives)


def score_column(columns: dict[str, Any], verdict_column: str) -> Score:
    """Error frames and frames without a label are not counted."""
    is_positive = columns[verdict_column] == "attack"
    is_attack, is_genuine = (
        (columns["label"] == label) & ~columns["is_error"] for label in ("attack", "normal")
    )
    return Score(
        *(
            int((has_label & has_verdict).sum())
            for has_verdict in (is_positive, ~is_positive)
            for has_label in (is_attack, is_genuine)
        )
    )


def _compute_ratio(part: int, remainder: int) -> float | None:
    return round(part / (part + remainder), 6) if part + remainder else None
