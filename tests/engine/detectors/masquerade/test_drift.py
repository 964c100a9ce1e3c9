"""A signal that drifts from its reference signals, and when it is repaired."""

import pytest
from support.builders import ONSET, PERIOD, get_timestamps
from support.reference_signals import (
    COPY_BAND,
    FORGED_VALUE,
    MARGIN,
    MIN_VALUE,
    NOMINAL_VALUE,
    TIGHT_BAND,
    VALUE_RANGE,
    build_vehicle_model,
    evaluate_waveforms,
    make_ramp,
    make_step,
    read_value,
)

from gatewayd.engine.detectors.masquerade import plausibility as thresholds
from gatewayd.engine.state.checkpoints import CHECKPOINT_INTERVAL_NS
from gatewayd.engine.state.signal import EXTRAPOLATION_RANGE_FRACTION
from gatewayd.engine.verdict import DRIFT, PASS, REPAIR
from gatewayd.frames.frame import SECOND

DRIFT_NS = SECOND  # too slow for a ramp
END = ONSET + DRIFT_NS + SECOND // 4


def build_copy_model(references=(1, 2), band=COPY_BAND, **fields):
    return build_vehicle_model(references, band=band, **fields)


def make_drift(change, start=ONSET):
    return make_ramp(change, start, DRIFT_NS)


def evaluate_drift(*waveforms, model=None, end=END):
    return evaluate_waveforms(*waveforms, model=model or build_copy_model(), end=end)


@pytest.mark.parametrize(
    ("margins", "actions"),
    [
        (0.9, set()),
        (1.1, {PASS}),
        (thresholds.FORGED_DRIFT_MARGINS - 0.1, {PASS}),
        (thresholds.FORGED_DRIFT_MARGINS + 0.1, {PASS, REPAIR}),
        (-thresholds.FORGED_DRIFT_MARGINS - 1, {PASS, REPAIR}),
    ],
)
def test_drift_is_reported_and_a_large_drift_is_repaired(margins, actions):
    run = evaluate_drift(make_drift(margins * MARGIN))
    assert {finding.action for finding in run.filter_by_reason(DRIFT)} == actions


@pytest.mark.parametrize(
    ("model", "other_waveforms"),
    [
        (build_copy_model(band=TIGHT_BAND), []),
        (build_copy_model(target={"drift_enforced": False}), []),
        (build_copy_model(levels={"slide": "report"}), []),
        (build_copy_model((1,), target={"drift_enforced": False}), []),
        (build_copy_model(), [make_drift(5 * MARGIN)]),
        (build_copy_model(), [make_step(None)]),
        (build_copy_model(), [None, None, make_step(FORGED_VALUE, ONSET + DRIFT_NS // 2)]),
    ],
    ids=[
        "no copy, as in wheelspin",
        "unproven",
        "report level",
        "one reference",
        "a reference agrees",
        "a reference is silent",
        "transient",
    ],
)
def test_drift_is_only_reported_unless_all_repair_conditions_hold(model, other_waveforms):
    result = evaluate_drift(make_drift(5 * MARGIN), *other_waveforms, model=model)
    assert result.filter_by_reason(DRIFT)
    assert result.stopped == []


def test_drift_is_repaired_to_the_reference_value_until_it_ends():
    return_ns = END + DRIFT_NS
    rise, fall = make_drift(5 * MARGIN), make_drift(-5 * MARGIN, END)
    result = evaluate_drift(
        lambda time_ns: rise(time_ns) + fall(time_ns) - NOMINAL_VALUE, end=return_ns + SECOND // 4
    )
    assert {read_value(finding.repaired) for finding in result.stopped} == {NOMINAL_VALUE}
    assert END < get_timestamps(result.stopped)[-1] < return_ns


def test_endless_drift_passes_again_after_the_time_limit():
    result = evaluate_drift(
        make_drift(5 * MARGIN), end=ONSET + thresholds.CONFIRMATION_TIMEOUT_NS + SECOND
    )
    opened = get_timestamps(result.filter_by_reason(DRIFT))[0]
    last = get_timestamps(result.stopped)[-1]
    assert opened <= ONSET + DRIFT_NS // 5 + CHECKPOINT_INTERVAL_NS + PERIOD
    assert last == opened + thresholds.CONFIRMATION_TIMEOUT_NS


def test_value_far_outside_the_learned_range_is_not_checked_for_drift():
    out_of_range = MIN_VALUE + VALUE_RANGE + EXTRAPOLATION_RANGE_FRACTION * VALUE_RANGE + 1
    assert evaluate_drift(make_step(out_of_range, 0)).filter_by_reason(DRIFT) == []
    assert evaluate_drift(make_step(out_of_range - 1, 0)).filter_by_reason(DRIFT)


def test_frozen_signal_is_reported_and_passes_like_a_stuck_sensor():
    result = evaluate_drift(None, make_drift(5 * MARGIN), make_drift(5 * MARGIN))
    assert {finding.action for finding in result.filter_by_reason(DRIFT)} == {PASS}
