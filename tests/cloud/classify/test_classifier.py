"""The incident classifier, on attacks against a vehicle that is not in its training set."""

import pytest
from msgspec.structs import replace
from support.reports import make_event

from gatewayd.cloud.classify.classifier import (
    MANIFEST_FILE,
    IncidentClassifier,
    load_shipped_classifier,
)
from gatewayd.cloud.classify.training import (
    load_shipped_examples,
    train_classifier,
    train_with_corrections,
)
from gatewayd.common.errors import UserError
from gatewayd.frames.frame import SECOND
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.telemetry.features import FEATURES

CLASS_OF_KIND = {
    "flood": "flood", "fuzz": "fuzz", "spoof": "spoof", "flam": "spoof", "replay": "replay",
    "garble": "masquerade", "suspension": "suspension",
}  # fmt: skip


@pytest.fixture(scope="module")
def classifier():
    return load_shipped_classifier()


@pytest.fixture(scope="module")
def simulate_incident(drive, model):
    def simulate(kind, shift=0):
        pipeline = PipelineAdapter(Settings(), ["can0"], model)
        for frame in apply_attacks(drive(6), [Attack(kind, 3, 1.5)]).frames:
            pipeline.process_frame(frame.with_timestamp(frame.timestamp_ns + shift))
        pipeline.finish()
        return max(pipeline.take_events(), key=lambda event: (event.count, event.sequence))

    return simulate


@pytest.mark.parametrize(("kind", "name"), CLASS_OF_KIND.items())
def test_each_attack_is_classified_and_explained(classifier, simulate_incident, kind, name):
    event = simulate_incident(kind)
    [(label, probability)] = classifier.classify([event])
    assert (label, probability > 0.9) == (name, True)
    reasons = classifier.explain_event(event)
    assert reasons[0][0] in FEATURES.values()
    assert 0.5 < sum(weight for _, weight in reasons) < 1.5


def test_features_do_not_depend_on_the_clock(simulate_incident):
    assert (
        simulate_incident("flam").features
        == simulate_incident("flam", shift=10**9 * SECOND).features
    )


def test_outliers_are_classified_as_unknown(classifier):
    outliers = [{}, {"other": 1.0}, dict.fromkeys(FEATURES, 1e30), dict.fromkeys(FEATURES, 0.5)]
    names = classifier.classify([make_event(features=features) for features in outliers])
    assert [label for label, _ in names] == ["unknown"] * 4
    assert classifier.classify([]) == []


def test_class_held_out_of_training_is_mostly_unknown():
    rows, labels = load_shipped_examples()
    floods = labels == 0
    is_confident = (
        train_classifier(rows[~floods], labels[~floods])
        .predict_probabilities(rows[floods])
        .max(axis=1)
        > 0.9
    )
    assert is_confident.mean() < 0.5


def test_one_correction_reclassifies_only_similar_incidents(simulate_incident):
    flam, fuzz = simulate_incident("flam"), simulate_incident("fuzz")
    corrected = IncidentClassifier(train_with_corrections([(flam, "benign")]).files)
    assert [label for label, _ in corrected.classify([flam, fuzz])] == ["benign", "fuzz"]
    with pytest.raises(UserError, match="no CAN incident"):
        train_with_corrections([(replace(flam, source="flow"), "benign")])


@pytest.mark.parametrize("content", [b"", b'{"format": 2, "features": [], "typical": []}'])
def test_corrupt_or_newer_classifier_is_rejected(classifier, content):
    with pytest.raises(UserError, match="cloud train"):
        IncidentClassifier(classifier.files | {MANIFEST_FILE: content})
