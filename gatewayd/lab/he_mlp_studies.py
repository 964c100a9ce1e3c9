"""The HE-MLP paper's further experiments: filter, vote, unknown classes and input size."""

import time

import numpy as np

from gatewayd.flows.learn import LATENT_SIZE as DEPLOYED_LATENT
from gatewayd.flows.learn import train_filter
from gatewayd.lab.baselines.classifiers import (
    BASELINES,
    TrainedModel,
    train_split_autoencoder,
    train_split_ensemble,
)
from gatewayd.lab.protocols import Split
from gatewayd.lab.results import Row, Tables, compute_macro_f1
from gatewayd.methods.autoencoder import FALSE_POSITIVE_RATE, LATENT_SIZE, Autoencoder
from gatewayd.methods.ensemble import CONFIDENCE_THRESHOLD, Ensemble
from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.training import EpochCallback, ignore_epoch

SMALLER_LATENT_SIZES = (17, 64)
RETAINED_IMPORTANCE_FRACTION = 0.9


def run_he_mlp_studies(split: Split, trained: TrainedModel, on_progress: EpochCallback) -> Tables:
    autoencoder, ensemble = trained.estimator
    deployed = train_filter(split.train.rows[split.train.labels == 0], split.seed)
    filters = {
        f"latent {LATENT_SIZE}": autoencoder,
        f"as deployed, latent {DEPLOYED_LATENT}": deployed,
    }
    encoders = {
        f"latent {size}": train_split_autoencoder(split, size) for size in SMALLER_LATENT_SIZES
    }
    input_results = []
    for step, (name, encoder) in enumerate((encoders | filters).items(), 1):
        train, test = (
            encoder.encode_with_loss(split.train.rows),
            encoder.encode_with_loss(split.test.rows),
        )
        input_results.append(_score_inputs(name, split, train, test))
        on_progress(step / (len(encoders | filters) + 2))
    selected = _select_features(split)
    input_results.append(
        _score_inputs(
            "selected features", split, split.train.rows[:, selected], split.test.rows[:, selected]
        )
    )
    studies = {
        "rows that the filter passes, %": [
            row
            for name, autoencoder_filter in filters.items()
            for row in _measure_pass_rates(name, autoencoder_filter, split)
        ],
        "the learned vote and its members": _score_vote(ensemble, autoencoder, split),
        "one class held out of training, % of the rows that pass": _score_held_out_class(
            autoencoder, split
        ),
        "latent sizes and feature selection": input_results,
    }
    return {title: rows for title, rows in studies.items() if rows}


def _compute_percentage(mask: np.typing.NDArray[np.bool_]) -> float | None:
    return round(100 * float(mask.mean()), 1) if len(mask) else None


def _measure_pass_rates(name: str, autoencoder: Autoencoder, split: Split) -> list[Row]:
    """At the trained threshold, and at the threshold with the paper's false positive rate."""
    losses = autoencoder.encode(split.test.rows)[1]
    normal, flows = split.test.labels == 0, split.test.indices >= split.dataset.frame_count
    if not normal.any():
        return []
    passed = losses > autoencoder.threshold
    passed_at_published_rate = losses > np.quantile(losses[normal], 1 - FALSE_POSITIVE_RATE)
    return [
        {
            "filter": name,
            "rows": kind,
            "normal": _compute_percentage(passed[rows & normal]),
            "attacks": _compute_percentage(passed[rows & ~normal]),
            f"attacks at {100 * FALSE_POSITIVE_RATE:g} % of normal": _compute_percentage(
                passed_at_published_rate[rows & ~normal]
            ),
        }
        for kind, rows in (("CAN", ~flows), ("flows", flows))
        if rows.any()
    ]


def _compute_scores(labels: Indices, probabilities: Floats) -> Row:
    accuracy = float(np.mean(probabilities.argmax(axis=1) == labels))
    return {
        "accuracy": round(accuracy, 4),
        "macro F1": round(compute_macro_f1(labels, probabilities), 4),
    }


def _score_vote(ensemble: Ensemble, autoencoder: Autoencoder, split: Split) -> list[Row]:
    encodings, labels = autoencoder.encode_with_loss(split.test.rows), split.test.labels
    members = zip(
        ensemble.vote_weights.tolist(),
        ensemble.predict_member_probabilities(encodings),
        strict=True,
    )
    rows: list[Row] = [
        {
            "model": f"member {number}",
            "weight": round(weight, 3),
            **_compute_scores(labels, probabilities),
        }
        for number, (weight, probabilities) in enumerate(members, 1)
    ]
    return [
        *rows,
        {
            "model": "vote",
            "weight": 1,
            **_compute_scores(labels, ensemble.predict_probabilities(encodings)),
        },
    ]


def _score_held_out_class(autoencoder: Autoencoder, split: Split) -> list[Row]:
    """Holds out the attack class of median size, which avoids selection bias."""
    train, test = split.train, split.test
    attacks = sorted(
        set(train.labels) & set(test.labels) - {0}, key=np.bincount(train.labels).__getitem__
    )
    if len(attacks) < 2:
        return []
    held_out = attacks[len(attacks) // 2]
    is_trained = train.labels != held_out
    ensemble = train_split_ensemble(
        split, autoencoder.encode_with_loss(train.rows[is_trained]), train.labels[is_trained]
    )
    encodings = autoencoder.encode_with_loss(test.rows)
    probabilities = ensemble.predict_probabilities(encodings)
    passed = encodings[:, -1] > autoencoder.threshold
    is_confident, is_correct = (
        probabilities.max(axis=1) > CONFIDENCE_THRESHOLD,
        probabilities.argmax(1) == test.labels,
    )
    groups = {
        f"held out: {split.dataset.classes[held_out]}": passed & (test.labels == held_out),
        "trained on": passed & (test.labels != held_out),
    }
    return [
        {
            "classes": name,
            "rows": int(rows.sum()),
            "unknown": _compute_percentage(~is_confident[rows]),
            "named rightly": _compute_percentage((is_confident & is_correct)[rows]),
            "named wrongly": _compute_percentage((is_confident & ~is_correct)[rows]),
        }
        for name, rows in groups.items()
    ]


def _select_features(split: Split) -> Indices:
    """The fewest features that reach RETAINED_IMPORTANCE_FRACTION of the mean importance."""
    baselines = [
        BASELINES[name].train(split, ignore_epoch) for name in ("random-forest", "xgboost")
    ]
    importance = np.mean(
        [baseline.estimator.feature_importances_ for baseline in baselines], axis=0
    )
    order: Indices = np.argsort(-importance)
    return order[: np.searchsorted(importance[order].cumsum(), RETAINED_IMPORTANCE_FRACTION) + 1]


def _score_inputs(name: str, split: Split, train: Floats, test: Floats) -> Row:
    start = time.process_time()
    ensemble = train_split_ensemble(split, train, split.train.labels)
    seconds = round(time.process_time() - start, 1)
    scores = _compute_scores(split.test.labels, ensemble.predict_probabilities(test))
    return {"ensemble's input": name, "columns": train.shape[1], **scores, "train s": seconds}
