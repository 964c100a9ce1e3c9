"""HE-MLP's cloud tier: three small classifiers with a learned weighted vote."""

import math
from dataclasses import dataclass

import numpy as np

from gatewayd.methods.nn.arrays import Floats, Indices, softmax, split_stratified
from gatewayd.methods.nn.graph import INPUT_NAME, OnnxGraph
from gatewayd.methods.nn.losses import CROSS_ENTROPY
from gatewayd.methods.nn.network import Network
from gatewayd.methods.nn.optimisers import Adam
from gatewayd.methods.nn.training import (
    EpochCallback,
    LossCurve,
    TrainingConfig,
    build_linear_decay,
    ignore_epoch,
    train_network,
)
from gatewayd.methods.scaling import Scaler, fit_standard_scaler
from gatewayd.methods.smote import oversample_classes

MEMBER_COUNT = 3
HIDDEN_SIZE = 64
LEARNING_RATE = 0.001
BATCH_SIZE = 32
CONFIDENCE_THRESHOLD = 0.9  # at this probability or less, the class is unknown
UNKNOWN = "unknown"

# The paper specifies no epoch count. A fixed step count suits both small and large tables.
TRAINING_STEPS = 30_000
MAX_EPOCHS = 100
VALIDATION_RATIO = 0.1  # held out before SMOTE; used to fit the vote weights
EM_ITERATIONS = 20


@dataclass(frozen=True)
class Ensemble:
    scaler: Scaler
    members: list[Network]
    vote_weights: Floats  # one per member; they sum to 1
    curves: list[LossCurve]

    def predict_member_probabilities(self, rows: Floats) -> Floats:
        """Indexed by member, row and class."""
        return _predict_members(self.members, self.scaler(rows))

    def predict_probabilities(self, rows: Floats) -> Floats:
        return np.tensordot(self.vote_weights, self.predict_member_probabilities(rows), 1)

    def to_onnx(self) -> bytes:
        """Export a graph from unscaled rows to `probabilities`, one column per class."""
        feature_count, _, class_count = self.members[0].sizes
        graph = OnnxGraph(feature_count)
        scaled = self.scaler.add_to_graph(graph, INPUT_NAME)
        votes = [
            graph.add_node(
                "Mul", graph.add_node("Softmax", member.add_to_graph(graph, scaled)[-1]), weight
            )
            for member, weight in zip(self.members, self.vote_weights[:, None], strict=True)
        ]
        return graph.export(probabilities=(graph.add_node("Sum", *votes), class_count))


def train_ensemble(
    rows: Floats,
    labels: Indices,
    class_count: int,
    seed: int = 0,
    *,
    balance: float = 1.0,
    steps: int = TRAINING_STEPS,
    on_epoch: EpochCallback = ignore_epoch,
) -> Ensemble:
    """`labels` are below `class_count`; `balance` goes to SMOTE; `steps` is per member."""
    rng = np.random.default_rng(seed)
    scaler = fit_standard_scaler(rows)
    rows, one_hot = scaler(rows), np.eye(class_count, dtype=np.float32)
    training_indices, validation_indices = split_stratified(labels, VALIDATION_RATIO, rng)
    if not len(validation_indices):
        validation_indices = training_indices
    inputs, targets = oversample_classes(
        rows[training_indices], labels[training_indices], rng, balance
    )
    examples, validation = (
        (inputs, one_hot[targets]),
        (rows[validation_indices], one_hot[labels[validation_indices]]),
    )
    epochs = min(math.ceil(steps * BATCH_SIZE / len(inputs)), MAX_EPOCHS)
    config = TrainingConfig(
        CROSS_ENTROPY, Adam, build_linear_decay(LEARNING_RATE, epochs), BATCH_SIZE
    )
    members = [Network((rows.shape[1], HIDDEN_SIZE, class_count), rng) for _ in range(MEMBER_COUNT)]
    curves: list[LossCurve] = []

    def report_progress(fraction: float) -> None:
        on_epoch((len(curves) + fraction) / MEMBER_COUNT)

    for member in members:
        curves.append(train_network(member, config, examples, validation, rng, report_progress))
    likelihoods = np.vecdot(_predict_members(members, validation[0]), validation[1])
    return Ensemble(scaler, members, _fit_vote_weights(likelihoods), curves)


def _predict_members(members: list[Network], scaled: Floats) -> Floats:
    return softmax(np.stack([member.predict(scaled) for member in members]))


def _fit_vote_weights(likelihoods: Floats) -> Floats:
    """Fit weights for frozen members by expectation-maximisation of the label likelihood."""
    weights = np.full(len(likelihoods), 1 / len(likelihoods), np.float32)
    for _ in range(EM_ITERATIONS):
        responsibilities = weights[:, None] * likelihoods + np.finfo(np.float32).tiny
        weights = (responsibilities / responsibilities.sum(axis=0)).mean(axis=1)
    return weights
