"""No part of an event identifies or locates the vehicle."""

import pytest
from msgspec.structs import replace
from support.cli import run_gatewayd

from gatewayd.engine.incidents.tracker import IncidentTracker
from gatewayd.engine.verdict import ATTACK, CHECKSUM, DRIFT, JUMP, OUT_OF_RANGE, REPAIR, Verdict
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, make_frame
from gatewayd.telemetry.event_builder import EventBuilder
from gatewayd.telemetry.events import decode_event, encode_event
from gatewayd.telemetry.reporter.base import format_incident_line

VIN = b"1M8GDM9AXKP042788"
BINARY_PAYLOAD = bytes.fromhex("C1D2E3F48596A7B8")
OBSERVED, EXPECTED = 48.1173, 11.5167


@pytest.fixture
def build_event(model):
    def build(can_id, payloads, reason=JUMP, diagnostic_ids=(), model=model):
        """Return the end event of an incident in which every frame is repaired."""
        tracker, builder = IncidentTracker(), EventBuilder(["can0"])
        builder.set_model(model, "protect", diagnostic_ids)
        for index in range(70):
            frame = make_frame(index * MILLISECOND, can_id, payloads[index % len(payloads)])
            verdict = Verdict()
            verdict.assign(ATTACK, REPAIR, reason, EXPECTED, OBSERVED)
            verdict.subject, verdict.repaired_frame = "signal", frame
            tracker.record_verdict(frame, verdict)
        return builder.build_events(tracker.close_all())[-1]

    return build


def assert_samples_redacted(event):
    assert len(event.samples) == 4
    assert not any(sample.data or sample.repaired or sample.genuine for sample in event.samples)


def assert_id_redacted(event):
    assert_samples_redacted(event)
    assert event.series is event.signal is None
    assert (event.evidence[0].expected, event.evidence[0].observed) == (None, None)
    text = encode_event(event).decode() + repr(format_incident_line(event))
    assert not any(value in text for value in ("48.11", "11.51", "is 48"))


@pytest.mark.parametrize("can_id", [0x0A0, EXTENDED_FLAG | 0x0CF00400, EXTENDED_FLAG | 0x09F80201])
def test_ordinary_payloads_and_values_are_reported(build_event, can_id):
    event = build_event(can_id, [BINARY_PAYLOAD])
    assert {sample.data for sample in event.samples} == {BINARY_PAYLOAD.hex().upper()}
    assert set(event.series.forged) == {48.117}
    assert str(OBSERVED) in event.summary


@pytest.mark.parametrize(
    "reason", [JUMP, DRIFT, CHECKSUM, OUT_OF_RANGE], ids=lambda reason: reason.name
)
@pytest.mark.parametrize(
    "can_id",
    [0x18FEF31C, 0x0CFEF300, 0x09F80102, 0x0DF80502, 0x11F80E2B, 0x18EEFF00, 0x1DEF0102],
    ids=hex,
)
def test_position_and_identification_pgns_are_redacted(build_event, can_id, reason):
    assert_id_redacted(build_event(EXTENDED_FLAG | can_id, [BINARY_PAYLOAD], reason))


def test_configured_diagnostic_id_is_redacted(build_event):
    assert_id_redacted(build_event(0x1F8, [BINARY_PAYLOAD], diagnostic_ids={0x1F8}))


@pytest.mark.parametrize(
    "payloads",
    [
        [VIN[1:9]],
        [VIN.lower()[:8]],
        [VIN + bytes(3)],
        [b"\x00\x91\xa2\xb3\xc4" + VIN[:3], b"\x01" + VIN[3:10], b"\x02" + VIN[10:]][::-1],
    ],
)
def test_id_with_text_payloads_is_redacted(build_event, payloads):
    assert_id_redacted(build_event(0x111, payloads))


@pytest.mark.parametrize(
    "payload",
    [
        VIN[16:],
        VIN[16:] + bytes(7),
        b"\x02" + VIN[14:] + b"\xff" * 4,
        b"\x00\x91\xa2\xb3\xc4" + VIN[:3],
        b"Jo's Car",
    ],
)
def test_text_fragment_is_redacted(build_event, payload):
    assert_samples_redacted(build_event(0x111, [payload]))


@pytest.mark.parametrize(
    ("name", "is_redacted"),
    [("GPS_Latitude", True), ("NavLongitude", True), ("VIN1", True), ("LongitudinalAccel", False)],
)
def test_dbc_signal_name_decides_redaction(build_event, model, name, is_redacted):
    signal = replace(model.signals[0], name=name)
    can_id = model.messages[signal.message_index].can_id
    event = build_event(can_id, [BINARY_PAYLOAD], model=replace(model, signals=[signal]))
    assert (event.series is None) == (event.signal is None) == is_redacted


def test_diagnostic_id_option_redacts_binary_payloads(write_log, model_dir):
    log_path = write_log(
        [make_frame(index * MILLISECOND // 4, 0x1F8, BINARY_PAYLOAD) for index in range(400)]
    )

    def replay_payloads(*options):
        result = run_gatewayd("--replay", log_path, "--model", model_dir, "--events", "-", *options)
        events = map(decode_event, result.stdout.splitlines())
        return {sample.data for event in events for sample in event.samples}

    assert replay_payloads() == {BINARY_PAYLOAD.hex().upper()}
    assert replay_payloads("--diagnostic-id", "1F8") == {None}
