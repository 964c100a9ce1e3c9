"""Learning with a DBC, and exporting a model as a DBC."""

from itertools import islice
from random import Random

import cantools
import pytest
from support.builders import PERIOD, build_stream
from support.cli import run_gatewayd
from support.engine import merge_by_time
from support.vehicles import (
    decode_signal,
    get_can_id,
    learn_from_frames,
    learn_vehicle_model,
    select_messages,
)

from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, REMOTE_FLAG, SECOND
from gatewayd.learning.dbc.export import export_dbc
from gatewayd.learning.dbc.loader import load_dbc
from gatewayd.learning.summary import describe_model
from gatewayd.logs.reader import open_log
from gatewayd.model.storage import load_model
from gatewayd.shipped import DBC_DIR
from gatewayd.sim.vehicle import load_car, load_truck

SMALL_VEHICLE = select_messages(load_car(), "Speed", "Steering", "EngineDetail")
MESSAGES_PER_DBC = 4


def export_and_reload(model):
    return cantools.database.load_string(export_dbc(model), "dbc", strict=True)


def test_names_and_units_come_from_the_dbc(drive, write_log, tmp_path):
    frames = drive(12, 1, SMALL_VEHICLE)
    log = write_log(merge_by_time(frames, build_stream(0x555, 12 * SECOND, period=10 * PERIOD)))
    run = run_gatewayd("learn", log, "--dbc", DBC_DIR / "car.dbc", "--model", tmp_path / "model")
    assert "1 IDs are not in the DBC: 555" in run.stderr
    model = load_model(tmp_path / "model")
    assert model.get_message_name(get_can_id("Speed")) == "Speed"
    rows = {(row.id, row.signal): row for row in describe_model(model).signals}
    for name, signal, unit in (
        ("Speed", "VehicleSpeed", "km/h"),
        ("Steering", "SteeringAngle", "deg"),
    ):
        row, expected = rows[f"{get_can_id(name):03X}", signal], decode_signal(frames, name, signal)
        assert (row.low, row.high, row.unit) == pytest.approx(
            (expected.min(), expected.max(), unit)
        )
    assert ("230", "FuelFlow") in rows


@pytest.mark.parametrize(
    ("size", "signal", "note"),
    [
        (6, "7|16@0+ (0.01,0) [0|300]", "Speed (120) has 8 bytes, not 6"),
        (8, "7|16@0+ (0.01,0) [0|1]", "Wrong (120) leaves its range, 0 to 1"),
        (8, "0|16@1+ (1,0) [0|0]", "Wrong (120) has its bytes in the other order"),
        (8, "8|6@1+ (1,0) [0|0]", "Wrong (120) cuts across a quantity"),
    ],
)
def test_dbc_mismatch_is_reported_and_the_inferred_layout_is_kept(
    drive, tmp_path, size, signal, note
):
    path, vehicle = tmp_path / "wrong.dbc", select_messages(load_car(), "Speed")
    path.write_text(f'VERSION ""\nBO_ 288 Speed: {size} X\n SG_ Wrong : {signal} "" X\n')
    model = learn_from_frames(drive(12, 1, vehicle), dbc=load_dbc(path))
    assert any(note in text for text in model.notes), model.notes
    assert [s.field for s in model.signals] == [
        s.field for s in learn_vehicle_model(vehicle, 12).signals
    ]


def test_exported_dbc_decodes_like_the_original(model, drive):
    exported, expected = export_and_reload(model), cantools.database.load_file(DBC_DIR / "car.dbc")
    compared = set()
    for frame in drive(0.5, 1):
        actual, reference = (
            item.decode_message(frame.can_id, frame.data) for item in (exported, expected)
        )
        shared = actual.keys() & reference.keys()
        assert {name: actual[name] for name in shared} == pytest.approx(
            {n: reference[n] for n in shared}
        )
        compared |= {(frame.can_id, name) for name in shared}
    assert len(compared) > 0.8 * len(model.signals)


def test_export_keeps_extended_ids_and_fd_lengths():
    vehicle = select_messages(load_truck(), "Engine", "Motion", "Steering")
    exported = {
        candidate.frame_id: (candidate.is_extended_frame, candidate.length)
        for candidate in export_and_reload(learn_vehicle_model(vehicle, 5)).messages
    }
    assert exported == {
        candidate.can_id & ID_MASK: (candidate.can_id >= EXTENDED_FLAG, candidate.length)
        for candidate in vehicle.messages
    }


def generate_traffic(message, rng):
    """Every byte is a random walk, except the first, which cycles through four pages."""
    byte_values = [rng.randrange(60, 200) for _ in range(message.length)]

    def build_payload(time):
        byte_values[:] = [(value + rng.randint(-2, 2)) % 256 for value in byte_values]
        return bytes([time // PERIOD % 4 * 4, *byte_values[1:]])[: message.length]

    return build_stream(
        message.frame_id | EXTENDED_FLAG * message.is_extended_frame, 3 * SECOND // 2, build_payload
    )


def test_learning_accepts_every_real_dbc(real_data):
    paths, rng = sorted(real_data.glob("dbc/*/*.dbc")), Random(0)
    for path in paths:
        dbc = load_dbc(path)
        messages = [candidate for candidate in dbc.database.messages if candidate.length <= 64]
        messages = sorted(messages, key=lambda candidate: -len(candidate.signals))[
            :MESSAGES_PER_DBC
        ]
        streams = [
            build_stream(EXTENDED_FLAG | 0x1234_5678, 2 * SECOND),
            *(generate_traffic(candidate, rng) for candidate in messages),
        ]
        model = learn_from_frames(merge_by_time(*streams), dbc=dbc)
        assert {item.name for item in model.messages} == {"", *(item.name for item in messages)}, (
            path
        )
        assert len(export_and_reload(model).messages) == len(streams), path
    assert paths


@pytest.mark.parametrize("frames", [6000, pytest.param(None, marks=pytest.mark.soak)])
def test_every_real_vehicle_exports_a_strictly_valid_dbc(real_data, frames):
    directories = sorted(real_data.glob("vehicles/*/learn"))
    for directory in directories:
        with open_log(min(directory.iterdir())) as log:
            model = learn_from_frames(
                list(islice((frame for batch in log for frame in batch), frames))
            )
        ids = {item.can_id for item in model.messages if not item.can_id & REMOTE_FLAG} - {0xFFF}
        assert len(export_and_reload(model).messages) == len(ids), directory
    assert directories
