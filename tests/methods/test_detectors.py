import numpy as np
import pytest
from scipy.spatial.distance import cdist

from gatewayd.methods import pd_ml
from gatewayd.methods.autoencoder import train_autoencoder
from gatewayd.methods.ensemble import _fit_vote_weights, train_ensemble
from gatewayd.methods.nn.arrays import split_stratified
from gatewayd.methods.nn.runtime import OnnxSession
from gatewayd.methods.smote import oversample_classes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("distance", pd_ml.NORM_ORDERS)
def test_pd_ml_distances_match_scipy(distance, rng):
    rows = (rng.normal(size=(500, 4)) @ rng.normal(size=(4, 4))).astype(np.float32)
    scaled = (rows - rows.min(axis=0)) / np.ptp(rows, axis=0)
    options = {"minkowski": {"p": 3}, "mahalanobis": {"VI": np.linalg.inv(np.cov(scaled.T))}}
    metric = distance.replace("manhattan", "cityblock")
    expected = cdist(scaled, [scaled.mean(axis=0)], metric, **options.get(distance, {}))[:, 0]
    detector = pd_ml.fit_detector(rows, distance)
    np.testing.assert_allclose(detector.compute_distances(rows), expected, rtol=0.01)
    assert detector.threshold == pytest.approx(expected.mean(), rel=0.01)


@pytest.mark.parametrize("distance", pd_ml.NORM_ORDERS)
def test_calibrated_threshold_accepts_all_clean_rows(distance, rng):
    rows = np.column_stack([rng.normal(size=(2000, 3)), np.full(2000, 8)]).astype(np.float32)
    detector = pd_ml.fit_detector(rows[:1000], distance)
    distances = detector.compute_distances(rows[1000:])
    assert 0.4 < np.mean(distances > detector.threshold) < 0.6
    assert not np.any(distances > detector.calibrate_threshold(rows[1000:]).threshold)


def test_smote_fills_rare_classes_from_their_own_rows(rng):
    labels = np.repeat([0, 1, 3], [100, 4, 1])
    rows = (10 * labels[:, None] + rng.random((105, 2))).astype(np.float32)
    oversampled, oversampled_labels = oversample_classes(rows, labels, rng)
    assert np.bincount(oversampled_labels).tolist() == [100, 100, 0, 100]
    assert (oversampled // 10 == oversampled_labels[:, None]).all()
    assert len(np.unique(oversampled[oversampled_labels == 1], axis=0)) == 100
    assert np.bincount(oversample_classes(rows, labels, rng, 0.5)[1]).tolist() == [
        100,
        20,
        0,
        10,
    ]


def test_stratified_split_keeps_training_rows_of_every_class(rng):
    labels = np.repeat([0, 1, 2], [100, 10, 1])
    first, second = split_stratified(labels, 0.7, rng)
    assert np.bincount(labels[first]).tolist() == [30, 3, 1]
    assert sorted([*first, *second]) == list(range(111))


@pytest.mark.parametrize("hidden_sizes", [(), (16,)])
def test_autoencoder_flags_rows_that_violate_a_correlation(hidden_sizes, rng):
    rows = (rng.normal(size=(2000, 2)) @ rng.normal(size=(2, 6))).astype(np.float32)
    autoencoder = train_autoencoder(rows[:400], 4, hidden_sizes=hidden_sizes)
    assert np.mean(autoencoder.encode(rows[400:])[1] > autoencoder.threshold) < 0.15
    shuffled = rng.permuted(rows, axis=0)
    assert np.mean(autoencoder.encode(shuffled)[1] > autoencoder.threshold) > 0.95
    exported = np.hstack(OnnxSession(autoencoder.to_onnx()).run(shuffled))
    np.testing.assert_allclose(exported, autoencoder.encode_with_loss(shuffled), atol=1e-3)


def test_ensemble_classifies_and_its_onnx_export_matches(rng):
    labels = rng.choice(3, 600, p=[0.8, 0.15, 0.05])
    rows = (100 * (5 * np.eye(3)[labels] + rng.normal(size=(600, 3)))).astype(np.float32)
    ensemble = train_ensemble(rows[:300], labels[:300], 3, steps=1500)
    probabilities = ensemble.predict_probabilities(rows[300:])
    assert np.mean(probabilities.argmax(axis=1) == labels[300:]) > 0.97
    (exported,) = OnnxSession(ensemble.to_onnx()).run(rows[300:])
    np.testing.assert_allclose(exported, probabilities, atol=1e-5)


def test_vote_weights_favour_the_best_member():
    weights = _fit_vote_weights(np.array([[0.9] * 5, [0.3] * 5, [0.0] * 5], np.float32))
    assert weights == pytest.approx([1, 0, 0], abs=0.01)
