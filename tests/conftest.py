"""Fixtures for every package: simulated drives, the shipped model, and logs on disk."""

import functools
import itertools
import os
import signal
from pathlib import Path

import pytest

from gatewayd.logs import writer
from gatewayd.shipped import MODELS_DIR
from gatewayd.sim.traffic import simulate_traffic

# A shell ignores SIGINT in a background job, and every gatewayd that we start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

_simulate = functools.lru_cache(maxsize=8)(simulate_traffic)


@pytest.fixture(scope="session")
def drive():
    """Takes the arguments of `simulate`, and returns a list that the test may modify."""

    def simulate_frames(seconds=10, seed=1, *vehicle, **manoeuvres):
        return list(_simulate(seconds, seed, *vehicle, **manoeuvres))

    return simulate_frames


@pytest.fixture(scope="session")
def model_dir():
    return MODELS_DIR / "car"


@pytest.fixture(scope="session")
def model(model_dir):
    from gatewayd.model.storage import load_model

    return load_model(model_dir)


@pytest.fixture
def write_log(tmp_path):
    """Saves frames in candump's log format, and returns the path."""
    indices = itertools.count(1)

    def write(frames, name=None, channels=("can0", "can1")):
        path = tmp_path / (name or f"drive-{next(indices)}.log")
        writer.write_log(path, frames, list(channels))
        return path

    return write


@pytest.fixture(scope="session")
def real_data():
    if "GATEWAYD_DATA" not in os.environ:
        pytest.skip("GATEWAYD_DATA does not name a directory of real captures")
    return Path(os.environ["GATEWAYD_DATA"])
