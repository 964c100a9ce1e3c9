import os
import subprocess
import sys

import numpy as np
import pytest

from gatewayd.methods import am_ddae
from gatewayd.methods.nn import losses
from gatewayd.methods.nn.network import Network
from gatewayd.methods.nn.optimisers import AdaptiveMomentum
from gatewayd.methods.nn.runtime import BLOCK_ROWS, OnnxSession


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("biased", [True, False])
@pytest.mark.parametrize(
    "loss",
    [
        losses.SQUARED_ERROR,
        losses.LOG_MEAN_SQUARE,
        losses.CROSS_ENTROPY,
        losses.create_huber_loss(0.5),
    ],
)
def test_gradient_matches_finite_differences(loss, biased):
    network = Network((4, 6, 5, 3), np.random.default_rng(1), biased=biased)
    network.parameters += 0.1 * sample_normal(len(network.parameters))
    rows, targets = sample_normal(6, 4), np.eye(3, dtype=np.float32)[[0, 1, 2, 0, 1, 2]]
    activations = network.compute_activations(rows)
    gradient = network.compute_gradient(activations, loss.gradient(activations[-1], targets))
    for index, derivative in enumerate(gradient):
        totals = []
        for step in (1e-3, -1e-3):
            network.parameters[index] += step
            totals.append(loss.per_row(network.predict(rows), targets).sum(dtype=float))
            network.parameters[index] -= step
        assert (totals[0] - totals[1]) / 2e-3 == pytest.approx(derivative, abs=0.02, rel=0.02)


def test_momentum_follows_the_validation_loss_within_its_limits():
    optimiser = AdaptiveMomentum(np.zeros(1, np.float32))
    observed = []
    for loss in [2, 1, *range(2, 11), 0]:
        optimiser.end_epoch(loss)
        observed.append(optimiser.momentum)
    assert observed[:3] == pytest.approx([0.979, 0.99, 0.891])
    assert observed[-2:] == pytest.approx([0.5, 0.55])


def test_the_published_network_reproduces_its_input():
    payloads = np.random.default_rng(0).random((2000, 8), np.float32) ** 3
    network, curve = am_ddae.train_published(payloads, payloads)
    assert network.sizes == (8, 64, 32, 8, 8)
    assert len(curve.validation) == 30
    assert np.abs(network.predict(payloads) - payloads).mean() < 0.05


def test_deployed_network_beats_least_squares_with_outliers():
    changes = sample_normal(4000, 8)
    expected = changes @ sample_normal(8, 8, seed=1) / 3
    observed = expected + 0.05 * sample_normal(4000, 8, seed=2)
    observed[::50] += 30
    coefficients = np.linalg.lstsq(changes, observed)[0]
    error = np.abs(am_ddae.train_deployed(changes, observed).predict(changes) - expected).mean()
    assert error < 0.2 * np.abs(changes @ coefficients - expected).mean()


def test_deployed_network_learns_a_nonlinearity_and_maps_zero_to_zero():
    changes = sample_normal(4000, 2)
    network = am_ddae.train_deployed(changes, np.abs(changes))
    assert np.abs(network.predict(changes) - np.abs(changes)).mean() < 0.1
    assert not network.predict(np.zeros((1, 2))).any()


@pytest.mark.parametrize("count", [0, 1, 2 * BLOCK_ROWS + 1])
def test_onnxruntime_output_matches_numpy(count):
    network = am_ddae.train_deployed(sample_normal(200, 3), np.abs(sample_normal(200, 3))[:, :2])
    session, rows = OnnxSession(network.to_onnx()), sample_normal(count, 3)
    np.testing.assert_allclose(session.run(rows)[0], network.predict(rows), atol=1e-5)
    predict = session.create_row_predictor()
    row_results = [predict(row) for row in rows[:3].tolist()]
    np.testing.assert_allclose(
        np.reshape(row_results, (-1, 2)), network.predict(rows[:3]), atol=1e-5
    )


def test_a_damaged_model_is_a_value_error():
    with pytest.raises(ValueError, match="ONNX"):
        OnnxSession(b"not a model")


def test_onnxruntime_is_imported_late_and_with_telemetry_off():
    script = """
import os, sys, numpy
from gatewayd.methods import am_ddae, autoencoder, ensemble, pd_ml
from gatewayd.methods.nn import runtime
assert not {"onnx", "onnxruntime", "jax", "sklearn"} & set(sys.modules)
runtime.OnnxSession(am_ddae.Network((1, 1), numpy.random.default_rng()).to_onnx())
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
"""
    environment = {name: value for name, value in os.environ.items() if "ORT_" not in name}
    subprocess.run([sys.executable, "-P", "-c", script], check=True, env=environment)
