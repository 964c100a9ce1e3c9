"""`inject` forges a named signal to a requested value."""

import numpy as np
import pytest
from support.cli import run_gatewayd
from support.receiver import find_rejections
from support.vehicles import decode_signal, get_can_id

from gatewayd.common.errors import UserError
from gatewayd.common.progress import ignore_progress
from gatewayd.evaluation.clean_log import read_clean_log
from gatewayd.evaluation.forgery import ForgeryRequest
from gatewayd.evaluation.truth_file import read_truth
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.protection import get_model_protections
from gatewayd.sim.vehicle import load_car


def decode_speeds(frames, truth):
    """Return the forged and the genuine speeds, in km/h."""
    forged = [frames[index] for index in truth]
    genuine = [frames[index].with_data(entry.original_payload) for index, entry in truth.items()]
    return (decode_signal(items, "Speed", "VehicleSpeed") for items in (forged, genuine))


def forge_speed(model, frames, kind, **values):
    request = ForgeryRequest("vehiclespeed", **values)
    can_id, options = request.resolve_target(model, get_can_id("Speed"))
    attack = Attack(kind, 1, 1, can_id, options)
    attacked = apply_attacks(frames, [attack], protections=get_model_protections(model))
    assert find_rejections(load_car(), attacked.frames) == []
    return decode_speeds(attacked.frames, attacked.truth)


def test_offset_is_in_physical_units_and_fades_in(drive, write_log, model_dir, tmp_path):
    options = "--attack offset --id 120 --signal VehicleSpeed --offset 30 --ramp-ms 100 --start 1"
    output_path = tmp_path / "out.log"
    run_gatewayd(
        "inject", write_log(drive(4)), *options.split(), "--model", model_dir, "-o", output_path
    )
    frames = read_clean_log(output_path, ignore_progress).frames
    truth = read_truth(tmp_path / "out.truth.csv")
    forged, genuine = decode_speeds(frames, truth)
    assert np.diff(forged - genuine)[:4] == pytest.approx(6, abs=0.5)
    assert (forged - genuine)[6:] == pytest.approx(30)
    assert [entry.field.read(frames[i].data) for i, entry in truth.items()] == pytest.approx(
        forged * 100
    )


@pytest.mark.parametrize(("kind", "expected"), [("plateau", 123), ("zero", 0), ("freeze", None)])
def test_constant_forgery_has_the_expected_value(model, drive, kind, expected):
    forged, genuine = forge_speed(model, drive(4), kind, value=123)
    assert forged == pytest.approx(genuine[0] if expected is None else expected)


def test_playback_repeats_values_from_another_time(model, drive):
    forged, genuine = forge_speed(model, drive(4), "playback")
    assert set(forged) <= set(decode_signal(drive(4), "Speed", "VehicleSpeed"))
    assert (forged != genuine).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("Missing",), "has no signal Missing"),
        (("VehicleSpeed",), "select one with --id"),
        ((None, 1, 1), "give only one"),
        ((None, float("nan")), "finite number"),
    ],
)
def test_invalid_request_names_its_cause(model, arguments, message):
    with pytest.raises(UserError, match=message):
        ForgeryRequest(*arguments).resolve_target(model, None)


def test_multiplexed_signal_is_refused(model):
    with pytest.raises(UserError, match="is multiplexed"):
        ForgeryRequest("FuelFlow").resolve_target(model, get_can_id("EngineDetail"))


def test_signal_name_needs_a_model():
    with pytest.raises(UserError, match="needs --model"):
        ForgeryRequest("VehicleSpeed").resolve_target(None, None)
