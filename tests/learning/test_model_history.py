"""Provenance, the previous model, `gatewayd model diff` and `gatewayd model rollback`."""

import hashlib
import json

import pytest
from support.cli import run_gatewayd
from support.engine import replace_fields
from support.vehicles import learn_from_frames, select_messages

from gatewayd import __version__
from gatewayd.common.errors import UserError
from gatewayd.frames.frame import SECOND
from gatewayd.learning.comparison import compare_models, summarise_losses
from gatewayd.learning.dbc.loader import load_dbc
from gatewayd.model.history import replace_model, roll_back_model
from gatewayd.model.storage import MANIFEST, load_model, save_model
from gatewayd.shipped import DBC_DIR
from gatewayd.sim.vehicle import load_car

LARGER_VEHICLE = select_messages(load_car(), "Speed", "Driveline", "Dashboard")
SMALLER_VEHICLE = select_messages(load_car(), "Speed", "Driveline")


@pytest.fixture(scope="module")
def small_model(drive):
    return learn_from_frames(drive(3, 1, SMALLER_VEHICLE))


def test_learn_reports_losses_and_rollback_restores_the_model(drive, write_log, tmp_path):
    directory = tmp_path / "model"
    run_gatewayd("learn", write_log(drive(20, 1, LARGER_VEHICLE), "long.log"), "--model", directory)
    first_digest = load_model(directory).digest
    run = run_gatewayd("learn", write_log(drive(3, 1, SMALLER_VEHICLE)), "--model", directory)
    assert "The new model does not know 200, and enforces less on 120, 160." in run.stderr

    run = run_gatewayd("model", "diff", directory / "previous", directory, "--json")
    losses = {(row["id"], row["subject"]) for row in json.loads(run.stdout) if row["is_loss"]}
    assert {("200", "id"), ("120", "noise")} <= losses

    assert first_digest in run_gatewayd("model", "rollback", directory).stderr
    output = run_gatewayd("inspect", directory).stdout
    assert "long.log" in output
    assert f"Learned by gatewayd {__version__} on 20" in output
    assert str(tmp_path) not in output


def test_second_rollback_undoes_the_first(model, small_model, tmp_path):
    save_model(model, tmp_path)
    first_digest = replace_model(small_model, tmp_path).digest
    second_digest = load_model(tmp_path).digest
    assert [roll_back_model(tmp_path).digest for _ in range(2)] == [first_digest, second_digest]


def test_damaged_model_never_displaces_the_previous_one(model, small_model, tmp_path):
    save_model(model, tmp_path)
    first_digest = replace_model(small_model, tmp_path).digest
    (tmp_path / MANIFEST).write_text("{")
    assert replace_model(small_model, tmp_path) is None
    (tmp_path / MANIFEST).write_text("{")
    assert [roll_back_model(tmp_path).digest for _ in range(2)] == [first_digest] * 2


def test_rollback_without_a_previous_model_is_refused(small_model, tmp_path):
    replace_model(small_model, tmp_path)
    with pytest.raises(UserError, match="has no previous model"):
        roll_back_model(tmp_path)


def test_provenance_has_the_digest_of_each_database(drive):
    path = DBC_DIR / "car.dbc"
    model = learn_from_frames(drive(3, 1, SMALLER_VEHICLE), dbc=load_dbc(path))
    assert model.provenance.databases == {"car.dbc": hashlib.sha256(path.read_bytes()).hexdigest()}


def test_model_does_not_differ_from_itself(model):
    assert compare_models(model, model) == []
    assert summarise_losses([]) == ""


def test_recording_digest_ignores_the_time_origin_and_other_recordings(drive, small_model):
    frames = drive(3, 1, SMALLER_VEHICLE)
    shifted = [replace_fields(item, timestamp_ns=item.timestamp_ns + SECOND) for item in frames]
    other, same = learn_from_frames(drive(4, 2, LARGER_VEHICLE), shifted).provenance.recordings
    [expected] = small_model.provenance.recordings
    assert (same.sha256, same.seconds, same.frames) == (expected.sha256, 3.0, len(frames))
    assert other.sha256 != expected.sha256
