"""An event names the falsified signal, with its false and true values in physical units."""

import pytest
from support.builders import build_message, build_model
from support.reference_signals import TARGET_ID, build_signal

from gatewayd.engine import verdict as v
from gatewayd.engine.incidents.tracker import IncidentTracker
from gatewayd.frames.frame import MILLISECOND, make_frame
from gatewayd.model.schema import Field
from gatewayd.telemetry.event_builder import EventBuilder
from gatewayd.telemetry.events import ForgedSignal

SPEED = {"name": "Speed", "unit": "km/h", "scale": 0.01, "field": Field(0, 0, 16)}
TORQUE = {"name": "Torque", "unit": "Nm", "field": Field(0, 16, 16)}
MODEL = build_model(
    build_message(TARGET_ID), signals=[build_signal(0, **TORQUE), build_signal(0, **SPEED)]
)
OK, INJECTED = (v.OK, v.PASS, v.NO_REASON), (v.ATTACK, v.DROP, v.RIVAL_PAYLOAD)


def encode_payload(speed, torque=2000, last_byte=0):
    return (speed | torque << 16 | last_byte << 56).to_bytes(8, "little")


def build_end_event(rows, model=MODEL):
    """`rows` are (finding, payload) pairs, which are repeated. A repair has a speed of 3000."""
    tracker, builder = IncidentTracker(), EventBuilder(["can0"])
    builder.set_model(model, "protect")
    for index, (finding, payload) in enumerate(rows * 100):
        frame, verdict = make_frame(index * 10 * MILLISECOND, TARGET_ID, payload), v.Verdict()
        verdict.assign(*finding, 30.0, 49.0)
        verdict.subject = "Speed (km/h)"
        if verdict.action == v.REPAIR:
            verdict.repaired_frame = frame.with_data(encode_payload(3000))
        tracker.record_verdict(frame, verdict)
    return builder.build_events(tracker.close_all())[-1]


@pytest.mark.parametrize(
    ("rows", "baseline"),
    [
        ([(OK, encode_payload(3000)), (INJECTED, encode_payload(4900, 2050))], "genuine"),
        ([((v.ATTACK, v.REPAIR, v.CHECKSUM), encode_payload(4900, 2050))], "repaired"),
        ([((v.ATTACK, v.REPAIR, v.JUMP), encode_payload(4900))], "repaired"),
        ([((v.SUSPECT, v.PASS, v.JUMP), encode_payload(4900))], "predicted"),
    ],
)
def test_event_names_the_signal_with_its_values_and_unit(rows, baseline):
    event = build_end_event(rows)
    assert event.signal == ForgedSignal(
        id="100", name="Speed", unit="km/h", observed=49, expected=30, baseline=baseline
    )
    assert event.series.signal == "Speed (km/h)"
    assert set(zip(event.series.forged, event.series.repaired, strict=True)) == {(49, 30)}


def test_spoof_of_a_flag_names_no_signal():
    rows = [(OK, encode_payload(3000)), (INJECTED, encode_payload(3010, last_byte=1))]
    assert build_end_event(rows).signal is None


@pytest.mark.parametrize(("genuine_page", "name"), [(1, "Speed"), (0, None)])
def test_multiplexed_signal_is_compared_within_its_page(genuine_page, name):
    model = build_model(
        build_message(TARGET_ID, pages=2, selector=Field(0, 56, 8)),
        signals=[build_signal(0, **TORQUE), build_signal(0, page_index=1, **SPEED)],
    )
    rows = [
        (OK, encode_payload(3000, 1000, genuine_page)),
        (INJECTED, encode_payload(3500, 5000, 1)),
    ]
    signal = build_end_event(rows, model).signal
    assert (signal and signal.name) == name
