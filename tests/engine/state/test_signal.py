"""A signal's value, its step size and the value that its reference signals imply."""

import pytest
from msgspec.structs import replace
from support.builders import PERIOD, create_trusted_engine
from support.engine import run_engine
from support.reference_signals import (
    MARGIN,
    MAX_RAW_VALUE,
    NOMINAL_VALUE,
    TARGET_ID,
    build_frames,
    build_vehicle_model,
    make_step,
)

from gatewayd.frames.frame import make_frame
from gatewayd.model.schema import Field

BAND = 5


def create_signal_state(*reference_values, model=None):
    """Return the target signal's state after its references have sent `reference_values`."""
    engine = create_trusted_engine(model or build_vehicle_model())
    run_engine(
        engine, build_frames(None, *(make_step(value, 0) for value in reference_values), end=PERIOD)
    )
    return engine.monitors[0].signals[0]


def build_frame(value):
    return make_frame(0, TARGET_ID, value.to_bytes(8, "little"))


@pytest.mark.parametrize(
    ("value", "written"), [(-5, 0), (7.4, 7), (7.6, 8), (MAX_RAW_VALUE + 5, MAX_RAW_VALUE)]
)
def test_written_value_is_rounded_and_clamped_to_the_field(value, written):
    assert (
        create_signal_state().write_value(build_frame(0), float(value)).data
        == build_frame(written).data
    )


def test_physical_value_is_rounded_to_six_decimals():
    assert (
        create_signal_state(model=build_vehicle_model(target={"scale": 1 / 3})).convert_to_physical(
            1.0
        )
        == 0.333333
    )


@pytest.mark.parametrize(
    ("active_bits", "old", "new", "size"),
    [(16, 7, 7, 0), (16, MAX_RAW_VALUE, 0, 1), (8, 0xFF, 0x100, 1), (8, 0xFF, 0, 0xFF)],
    ids=["still", "wrap", "carry", "fall"],
)
def test_step_wraps_only_at_the_field_limit_or_with_a_carry(active_bits, old, new, size):
    assert (
        create_signal_state(
            model=build_vehicle_model(target={"active_bits": active_bits})
        ).measure_step(build_frame(old), build_frame(new))
        == size
    )


def test_first_value_received_has_no_step():
    engine = create_trusted_engine(
        build_vehicle_model(pages=2, selector=Field(0, 16, 1), target={"page_index": 1})
    )
    for frame in (build_frame(0), build_frame(1 << 16 | NOMINAL_VALUE)):
        engine.evaluate_frame(frame)
    assert engine.monitors[0].features.step == 0


@pytest.mark.parametrize("direction", [-1, 1])
@pytest.mark.parametrize("excess", [0, 1])
def test_deviation_starts_beyond_the_reference_band_plus_half_the_margin(direction, excess):
    value = NOMINAL_VALUE + direction * (BAND + MARGIN / 2 + excess)
    assert create_signal_state().measure_deviation(value, PERIOD) == direction * excess


@pytest.mark.parametrize(("references", "is_drifting"), [((1, 2), True), ((1, 2, 3), False)])
def test_drift_requires_disagreement_with_half_of_the_references(references, is_drifting):
    state = create_signal_state(NOMINAL_VALUE - 2 * MARGIN, model=build_vehicle_model(references))
    assert state.is_drifting(float(NOMINAL_VALUE), PERIOD, 1.0) == is_drifting


@pytest.mark.parametrize(("reference_value", "value"), [(1000, 0), (2999, 1999), (3000, 3030)])
def test_each_reference_segment_has_its_own_band_clamped_at_zero(reference_value, value):
    model = build_vehicle_model()
    target = model.signals[0]
    target.references = [replace(target.references[0], below=[-1010.0, 20.0], above=[-990.0, 40.0])]
    assert (
        create_signal_state(reference_value, model=model).estimate_from_references(PERIOD) == value
    )
