"""The classifiers, each as a function from a data split to a trained model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from gatewayd.flows.learn import SMOTE_BALANCE
from gatewayd.lab import protocols
from gatewayd.lab.protocols import Protocol, Split
from gatewayd.methods import pd_ml
from gatewayd.methods.autoencoder import LATENT_SIZE, Autoencoder, train_autoencoder
from gatewayd.methods.deep_autoencoder import DEEP_AUTOENCODER
from gatewayd.methods.ensemble import Ensemble, train_ensemble
from gatewayd.methods.lstm import LSTM
from gatewayd.methods.nn.arrays import Floats, Indices
from gatewayd.methods.nn.jax_training import Architecture, train_classifier
from gatewayd.methods.nn.training import EpochCallback, LossCurve, ignore_epoch
from gatewayd.methods.smote import oversample_classes
from gatewayd.methods.xnn import XNN


@dataclass(frozen=True)
class TrainedModel:
    predict_probabilities: Callable[[Floats], Floats]  # one column per class
    size_bytes: int  # of the parameters that prediction needs
    curves: dict[str, LossCurve] = field(default_factory=dict)
    estimator: Any = None  # the method's own objects, which its studies inspect


@dataclass(frozen=True)
class Baseline:
    train: Callable[[Split, EpochCallback], TrainedModel]
    protocol: Protocol  # as published
    binary: bool = False


def _train_pd_ml(distance: str, split: Split, on_progress: EpochCallback) -> TrainedModel:
    """The paper fits the centroid to all rows; the default protocol uses only normal rows."""
    rows = split.train.rows
    detector = pd_ml.fit_detector(
        rows if split.protocol.published else rows[split.train.labels == 0], distance
    )

    def predict_probabilities(rows: Floats) -> Floats:
        distances = detector.compute_distances(rows)
        attack_probability = distances / np.maximum(
            distances + detector.threshold, np.finfo(np.float32).tiny
        )
        return np.column_stack([1 - attack_probability, attack_probability])

    arrays = (detector.centroid, detector.spread, detector.whitening)
    return TrainedModel(
        predict_probabilities, sum(array.nbytes for array in arrays if array is not None)
    )


def train_split_autoencoder(
    split: Split, latent_size: int, on_progress: EpochCallback = ignore_epoch
) -> Autoencoder:
    normal = split.train.rows[split.train.labels == 0]
    return train_autoencoder(normal, latent_size, split.seed, on_epoch=on_progress)


def train_split_ensemble(
    split: Split, rows: Floats, labels: Indices, on_progress: EpochCallback = ignore_epoch
) -> Ensemble:
    balance = 1.0 if split.protocol.published else SMOTE_BALANCE
    return train_ensemble(
        rows, labels, split.class_count, split.seed, balance=balance, on_epoch=on_progress
    )


def _train_he_mlp(split: Split, on_progress: EpochCallback) -> TrainedModel:
    """Predicts a class for every row. The filter and the `unknown` class are in its studies."""
    autoencoder = train_split_autoencoder(
        split, LATENT_SIZE, lambda fraction: on_progress(fraction / 2)
    )
    encodings = autoencoder.encode_with_loss(split.train.rows)
    ensemble = train_split_ensemble(
        split, encodings, split.train.labels, lambda fraction: on_progress((1 + fraction) / 2)
    )
    members = {f"member {number}": curve for number, curve in enumerate(ensemble.curves, 1)}
    return TrainedModel(
        lambda rows: ensemble.predict_probabilities(autoencoder.encode_with_loss(rows)),
        len(autoencoder.to_onnx()) + len(ensemble.to_onnx()),
        {"autoencoder": autoencoder.curve, **members},
        (autoencoder, ensemble),
    )


def _train_network(
    architecture: Architecture, split: Split, on_progress: EpochCallback
) -> TrainedModel:
    rows, labels = split.train.rows, split.train.labels
    model = train_classifier(architecture, rows, labels, split.class_count, split.seed, on_progress)
    model.predict_probabilities(rows[:1])  # keeps JIT compilation out of the time per row
    return TrainedModel(
        model.predict_probabilities, model.size_bytes, {"classifier": model.curve}, model
    )


def _fit_estimator(estimator: Any, get_size_bytes: Callable[[], int], split: Split) -> TrainedModel:
    rows, labels = split.train.rows, split.train.labels
    if split.protocol is protocols.HE_MLP:
        rows, labels = oversample_classes(rows, labels, np.random.default_rng(split.seed))
    present_classes, labels = np.unique(labels, return_inverse=True)
    estimator.fit(rows, labels)

    def predict_probabilities(rows: Floats) -> Floats:
        probabilities = np.zeros((len(rows), split.class_count), np.float32)
        probabilities[:, present_classes] = estimator.predict_proba(rows)
        return probabilities

    return TrainedModel(predict_probabilities, get_size_bytes(), estimator=estimator)


def _get_tree_bytes(tree: Any) -> int:
    state = tree.tree_.__getstate__()
    return int(state["nodes"].nbytes + state["values"].nbytes)


def _train_knn(split: Split, on_progress: EpochCallback) -> TrainedModel:
    return _fit_estimator(KNeighborsClassifier(), lambda: split.train.rows.nbytes, split)


def _train_tree(split: Split, on_progress: EpochCallback) -> TrainedModel:
    tree = DecisionTreeClassifier(random_state=split.seed)
    return _fit_estimator(tree, lambda: _get_tree_bytes(tree), split)


def _train_random_forest(split: Split, on_progress: EpochCallback) -> TrainedModel:
    forest = RandomForestClassifier(random_state=split.seed)
    return _fit_estimator(forest, lambda: sum(map(_get_tree_bytes, forest.estimators_)), split)


def _train_xgboost(split: Split, on_progress: EpochCallback) -> TrainedModel:
    booster = XGBClassifier(random_state=split.seed, n_jobs=1)
    return _fit_estimator(booster, lambda: len(booster.get_booster().save_raw()), split)


BASELINES = {
    **{
        f"pd-ml-{distance}".removesuffix("-euclidean"): Baseline(
            partial(_train_pd_ml, distance), protocols.PD_ML, binary=True
        )
        for distance in pd_ml.NORM_ORDERS
    },
    "he-mlp": Baseline(_train_he_mlp, protocols.HE_MLP),
    "xnn": Baseline(partial(_train_network, XNN), protocols.XNN),
    "knn": Baseline(_train_knn, protocols.DEEP_AUTOENCODER),
    "tree": Baseline(_train_tree, protocols.DEEP_AUTOENCODER),
    "lstm": Baseline(partial(_train_network, LSTM), protocols.DEEP_AUTOENCODER),
    "deep-autoencoder": Baseline(
        partial(_train_network, DEEP_AUTOENCODER), protocols.DEEP_AUTOENCODER
    ),
    "random-forest": Baseline(_train_random_forest, protocols.HE_MLP),
    "xgboost": Baseline(_train_xgboost, protocols.HE_MLP),
}
