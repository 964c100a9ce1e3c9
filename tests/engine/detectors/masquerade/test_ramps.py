"""Forged steps that are spread over several frames, or are no faster than the genuine signal."""

from struct import pack

import pytest
from support.builders import (
    ONSET,
    PERIOD,
    build_protected_payload,
    build_stream,
    evaluate_streams,
    get_timestamps,
)
from support.reference_signals import (
    NOMINAL_VALUE,
    TARGET_ID,
    TIGHT_BAND,
    TOLERANCE,
    VALUE_RANGE,
    build_vehicle_model,
    evaluate_waveforms,
    make_ramp,
    read_value,
)

from gatewayd.engine.detectors.masquerade import plausibility as thresholds
from gatewayd.engine.state.checkpoints import CHECKPOINT_INTERVAL_NS
from gatewayd.engine.verdict import JUMP
from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.model.schema import Field

SIZE = VALUE_RANGE // 4
END = ONSET + SECOND
SLOW_SIGNAL = {"max_step": 200.0, "max_change": 200.0}
FAST_SIGNAL = {"max_step": float(VALUE_RANGE), "max_change": float(VALUE_RANGE)}


def evaluate_ramp(size, ramp_ms, *references, start=ONSET, **model_fields):
    ramp, model = make_ramp(size, start, ramp_ms * MILLISECOND), build_vehicle_model(**model_fields)
    return evaluate_waveforms(ramp, *references, model=model, end=END)


@pytest.mark.parametrize("phase_ms", [0, 20, 40])
@pytest.mark.parametrize("ramp_ms", [20, 60, 100])
@pytest.mark.parametrize("size", [SIZE, -SIZE])
def test_short_ramp_is_repaired_to_its_origin(size, ramp_ms, phase_ms):
    run = evaluate_ramp(size, ramp_ms, start=ONSET + phase_ms * MILLISECOND, target=SLOW_SIGNAL)
    assert {read_value(finding.repaired) for finding in run.stopped} == {NOMINAL_VALUE}
    assert get_timestamps(run.stopped)[0] < ONSET + 300 * MILLISECOND
    assert get_timestamps(run.stopped)[-1] == END - PERIOD


@pytest.mark.parametrize("ramp_ms", [350, 500, 800])
def test_ramp_as_long_as_wheelspin_passes(ramp_ms):
    run = evaluate_ramp(3 * SIZE, ramp_ms, target=SLOW_SIGNAL, band=TIGHT_BAND)
    assert run.findings
    assert run.stopped == []


@pytest.mark.parametrize(("band", "repaired"), [(TIGHT_BAND, True), ({}, False)])
def test_step_of_a_fast_signal_is_repaired_once_it_persists_against_a_tight_band(band, repaired):
    times = get_timestamps(evaluate_ramp(SIZE, 1, target=FAST_SIGNAL, band=band).stopped)
    assert bool(times) == repaired
    for time_ns in times[:1]:
        assert 0 <= time_ns - ONSET - thresholds.PERSISTENCE_NS <= CHECKPOINT_INTERVAL_NS


def test_step_passes_if_a_lagging_reference_follows_it():
    lagging = make_ramp(SIZE, ONSET + thresholds.PERSISTENCE_NS // 2, SECOND // 10)
    assert evaluate_ramp(SIZE, 1, lagging, target=FAST_SIGNAL, band=TIGHT_BAND).stopped == []


def test_step_within_the_tolerance_passes():
    band = {"tolerance": SIZE + TOLERANCE}
    assert evaluate_ramp(SIZE, 1, target=FAST_SIGNAL, band=band).stopped == []


def test_ramp_back_towards_the_references_ends_the_repair():
    return_ns = ONSET + SECOND // 2
    rise = make_ramp(2 * SIZE, ONSET, SECOND // 20)
    fall = make_ramp(-SIZE, return_ns, SECOND // 10)
    run = evaluate_waveforms(
        lambda time_ns: rise(time_ns) + fall(time_ns) - NOMINAL_VALUE,
        model=build_vehicle_model(target=SLOW_SIGNAL),
        end=END,
    )
    assert return_ns < get_timestamps(run.stopped)[-1] < return_ns + SECOND // 5


def test_signal_of_the_same_message_is_a_reference():
    model = build_vehicle_model((1,), target=SLOW_SIGNAL)
    model.signals[1].message_index, model.signals[1].field = 0, Field(0, 16, 16)
    frames = build_stream(
        TARGET_ID,
        END,
        lambda time_ns: build_protected_payload(
            pack("<2H", NOMINAL_VALUE + SIZE * (time_ns >= ONSET), NOMINAL_VALUE), time_ns
        ),
    )
    repairs = {finding.repaired.data[:4] for finding in evaluate_streams(model, frames).stopped}
    assert repairs == {pack("<2H", NOMINAL_VALUE, NOMINAL_VALUE)}


def test_ramp_of_several_large_steps_is_one_jump():
    run = evaluate_ramp(2 * SIZE, 30)
    assert {read_value(finding.repaired) for finding in run.stopped} == {NOMINAL_VALUE}


def test_suspicion_ends_when_the_value_returns_gradually():
    rise, fall = make_ramp(SIZE, duration=1), make_ramp(-SIZE, ONSET + PERIOD, 10 * PERIOD)
    run = evaluate_waveforms(lambda time_ns: rise(time_ns) + fall(time_ns) - NOMINAL_VALUE)
    assert get_timestamps(run.filter_by_reason(JUMP))[-1] <= ONSET + 6 * PERIOD


def test_suspicion_ends_when_an_uncontradicted_value_moves_on():
    rise, further = make_ramp(SIZE, duration=1), make_ramp(-SIZE / 3, ONSET + PERIOD, 10 * PERIOD)
    run = evaluate_waveforms(
        lambda time_ns: rise(time_ns) + further(time_ns) - NOMINAL_VALUE,
        model=build_vehicle_model(()),
    )
    assert get_timestamps(run.filter_by_reason(JUMP))[-1] <= ONSET + 10 * PERIOD
