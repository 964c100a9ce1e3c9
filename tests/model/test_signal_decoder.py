"""SignalDecoder agrees with cantools on simulated traffic."""

import cantools
import pytest

from gatewayd.model.signal_decoder import SignalDecoder
from gatewayd.shipped import DBC_DIR


@pytest.mark.parametrize("name", ["VehicleSpeed", "SteeringAngle"], ids=["unsigned", "signed"])
def test_physical_values_match_cantools(model, drive, name):
    database = cantools.database.load_file(DBC_DIR / "car.dbc")
    signal = next(signal for signal in model.signals if signal.name == name)
    can_id = model.messages[signal.message_index].can_id
    frames = [frame for frame in drive(5, 1) if frame.can_id == can_id]
    expected = [database.decode_message(can_id, frame.data)[name] for frame in frames]
    assert expected
    assert list(map(SignalDecoder(signal).get_physical_value, frames)) == pytest.approx(expected)
