"""The xNN paper's further experiments: feature ranking and feature selection."""

import numpy as np

from gatewayd.lab.baselines.classifiers import TrainedModel
from gatewayd.lab.protocols import Split
from gatewayd.lab.results import Row, Tables, compute_macro_f1
from gatewayd.methods.nn.jax_training import train_classifier
from gatewayd.methods.nn.training import EpochCallback
from gatewayd.methods.xnn import XNN, compute_homogeneities

MAX_SHOWN_FEATURES = 15


def run_xnn_studies(split: Split, trained: TrainedModel, on_progress: EpochCallback) -> Tables:
    train, test = split.train, split.test
    scores = compute_homogeneities(train.rows, train.labels, split.seed)
    order = np.argsort(np.negative(scores), kind="stable")
    ranking: list[Row] = [
        {"feature": split.features[feature], "homogeneity": round(scores[feature], 3)}
        for feature in order[:MAX_SHOWN_FEATURES]
    ]
    top_half = order[: (len(order) + 1) // 2]
    selected = train_classifier(
        XNN, train.rows[:, top_half], train.labels, split.class_count, split.seed, on_progress
    )
    runs = [
        ("all", len(order), trained.predict_probabilities(test.rows)),
        ("the better half", len(top_half), selected.predict_probabilities(test.rows[:, top_half])),
    ]
    return {
        "features ranked by K-Means": ranking,
        "selecting features by that rank": [
            {
                "features": name,
                "columns": column_count,
                "macro F1": round(compute_macro_f1(test.labels, probabilities), 4),
            }
            for name, column_count, probabilities in runs
        ],
    }
