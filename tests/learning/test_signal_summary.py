"""The limits that `inspect` states for a signal agree with what the engine stops."""

import pytest
from support.builders import ONSET, get_timestamps
from support.reference_signals import (
    COPY_BAND,
    TIGHT_BAND,
    VALUE_RANGE,
    build_vehicle_model,
    evaluate_waveforms,
    make_ramp,
)

from gatewayd.frames.frame import SECOND
from gatewayd.learning.signal_summary import assess_protection

FAST_SIGNAL = {"max_step": float(VALUE_RANGE), "max_change": float(VALUE_RANGE)}


def assess_target(model):
    return assess_protection(model.messages[0], model.signals[0])


def find_stop_times(model, size, ramp_ns):
    ramp, end = make_ramp(size, duration=ramp_ns), ONSET + ramp_ns + SECOND
    return get_timestamps(evaluate_waveforms(ramp, model=model, end=end).stopped)


@pytest.mark.parametrize("fields", [{}, {"target": FAST_SIGNAL, "band": TIGHT_BAND}])
def test_step_above_the_stated_limit_is_stopped_in_the_stated_time(fields):
    model = build_vehicle_model(**fields)
    protection = assess_target(model)
    assert find_stop_times(model, 0.95 * protection.step_limit, 1) == []
    stop_times = find_stop_times(model, 1.05 * protection.step_limit, 1)
    assert stop_times[0] <= ONSET + protection.detection_ns


def test_drift_above_the_stated_limit_is_stopped():
    model = build_vehicle_model(band=COPY_BAND)
    limit = assess_target(model).drift_limit
    assert find_stop_times(model, 0.95 * limit, SECOND) == []
    assert find_stop_times(model, 1.05 * limit, SECOND)


@pytest.mark.parametrize(
    ("fields", "gap"),
    [
        ({"references": ()}, "no other signal"),
        ({"levels": {"jump": "report"}}, "only reports"),
        ({"target": FAST_SIGNAL}, "too fast"),
    ],
)
def test_unprotected_signal_has_a_reason(fields, gap):
    protection = assess_target(build_vehicle_model(**fields))
    assert (protection.step_limit, protection.drift_limit) == (None, None)
    assert gap in protection.gap
