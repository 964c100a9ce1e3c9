"""How long a signal stays suspect, and how one suspicion affects the next."""

import pytest
from msgspec.structs import replace
from support.builders import ONSET, PERIOD, get_timestamps
from support.reference_signals import (
    FORGED_VALUE,
    MARGIN,
    MIN_VALUE,
    NOMINAL_VALUE,
    VALUE_RANGE,
    build_vehicle_model,
    evaluate_waveforms,
    make_step,
)

from gatewayd.engine.detectors.masquerade import plausibility as thresholds
from gatewayd.engine.verdict import DRIFT, JUMP
from gatewayd.frames.frame import SECOND

OUT_OF_RANGE_VALUE = 2 * (MIN_VALUE + VALUE_RANGE)
DRIFTED_VALUE, JUMPED_VALUE = (
    NOMINAL_VALUE + 1.5 * MARGIN,
    NOMINAL_VALUE + thresholds.JUMP_RANGE_FRACTION * VALUE_RANGE + 1,
)


def test_return_from_an_unconfirmed_jump_is_not_a_jump():
    return_ns = ONSET + SECOND // 4
    run = evaluate_waveforms(make_step(FORGED_VALUE, end=return_ns), model=build_vehicle_model(()))
    assert get_timestamps(run.filter_by_reason(JUMP))[-1] == return_ns - PERIOD


@pytest.mark.parametrize("shortfall", [0, 1])
def test_jump_ending_a_fifth_of_its_size_closer_to_the_references_is_not_reported(shortfall):
    model, size = build_vehicle_model(), VALUE_RANGE // 2
    target = model.signals[0]
    target.references = [replace(reference, detects_drift=False) for reference in target.references]
    old = NOMINAL_VALUE + size * (0.5 + thresholds.CONTRADICTED_JUMP_FRACTION) - shortfall
    run = evaluate_waveforms(make_step(old - size, before=old), model=model)
    assert bool(run.filter_by_reason(JUMP)) == shortfall


def test_value_far_out_of_range_stays_suspect_past_the_usual_timeout():
    end = ONSET + thresholds.SUSPICION_TIMEOUT_NS + SECOND // 10
    run = evaluate_waveforms(make_step(OUT_OF_RANGE_VALUE), model=build_vehicle_model(()), end=end)
    assert get_timestamps(run.filter_by_reason(JUMP))[-1] == end - PERIOD


def test_signal_that_moved_after_a_jump_is_accepted_even_if_it_moves_back():
    pulse = make_step(-VALUE_RANGE // 2, ONSET + PERIOD, ONSET + 3 * PERIOD, before=0)
    model = build_vehicle_model(target={"max_step": 1000.0})
    run = evaluate_waveforms(
        lambda time_ns: make_step(OUT_OF_RANGE_VALUE)(time_ns) + pulse(time_ns), model=model
    )
    assert run.stopped == []


def find_reported_intervals(values):
    """Hold each of `values` until its suspicion expires; return the indices that were reported."""
    interval_ns = thresholds.SUSPICION_TIMEOUT_NS + SECOND // 10

    def waveform(time_ns):
        interval_index, elapsed_ns = divmod(time_ns - ONSET, interval_ns)
        return (
            values[interval_index]
            if interval_index >= 0 and elapsed_ns < thresholds.SUSPICION_TIMEOUT_NS
            else NOMINAL_VALUE
        )

    result = evaluate_waveforms(waveform, end=ONSET + len(values) * interval_ns)
    return {
        (time_ns - ONSET) // interval_ns
        for time_ns in get_timestamps(
            result.filter_by_reason(JUMP) + result.filter_by_reason(DRIFT)
        )
    }


def test_recurring_drift_is_rate_limited_independently_of_jumps():
    allowed = 1 + thresholds.DRIFT_REPORT_BUDGET_NS // (
        thresholds.DRIFT_REPORT_DUTY_RATIO * thresholds.SUSPICION_TIMEOUT_NS
    )
    values = [JUMPED_VALUE, *[DRIFTED_VALUE] * (allowed + 1), JUMPED_VALUE]
    assert find_reported_intervals(values) == set(range(len(values))) - {allowed + 1}
