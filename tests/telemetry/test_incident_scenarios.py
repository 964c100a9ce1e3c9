"""Incidents of whole drives, through the pipeline and the shipped model."""

import pytest

from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.disturbances import DISTURBANCES
from gatewayd.sim.protection import get_vehicle_protections
from gatewayd.sim.vehicle import load_car


def collect_end_events(model, frames):
    pipeline = PipelineAdapter(Settings(), ["can0"], model)
    for frame in frames:
        pipeline.process_frame(frame)
    pipeline.finish()
    return [event for event in pipeline.take_events() if event.phase == "end"]


def test_suspension_during_a_spoof_is_a_second_incident(model, drive):
    speed, steering = (load_car().get_message(name).can_id for name in ("Speed", "Steering"))
    silenced = apply_attacks(drive(8), [Attack("suspension", 4, 2, steering)]).frames
    frames = apply_attacks(silenced, [Attack("spoof", 3, 4, speed)]).frames
    spoof, suspension = sorted(collect_end_events(model, frames), key=lambda event: event.began)
    assert (spoof.severity, int(spoof.targets[0].id, 16)) == ("attack", speed)
    assert (suspension.finding, int(suspension.targets[0].id, 16)) == ("suspension", steering)
    assert spoof.signal.unit
    assert spoof.signal.observed != spoof.signal.expected


@pytest.mark.parametrize("name", ["ignition", "wake-together"])
def test_key_off_and_wake_up_raise_no_incident(model, drive, name):
    frames = DISTURBANCES[name](drive(16), 5, get_vehicle_protections(load_car()))
    assert collect_end_events(model, frames) == []
