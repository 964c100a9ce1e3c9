"""Signal jumps on each side of the thresholds that decide whether they are repaired."""

import pytest
from msgspec.structs import replace
from support.builders import (
    ONSET,
    PERIOD,
    build_protected_payload,
    create_trusted_engine,
    get_timestamps,
)
from support.engine import run_engine
from support.reference_signals import (
    COPY_BAND,
    END,
    FORGED_VALUE,
    MAX_RAW_VALUE,
    MIN_VALUE,
    NOMINAL_VALUE,
    TARGET_ID,
    TIGHT_BAND,
    VALUE_RANGE,
    build_frames,
    build_vehicle_model,
    evaluate_waveforms,
    make_ramp,
    make_step,
    read_value,
)

from gatewayd.engine.detectors.masquerade import plausibility as thresholds
from gatewayd.engine.detectors.masquerade.detector import ECU_STARTUP_NS
from gatewayd.engine.detectors.masquerade.transient import (
    MAX_TRANSIENT_COUNT,
    TRANSIENT_LEAK_INTERVAL_NS,
)
from gatewayd.engine.policy import MAX_REPAIR_DURATION_NS
from gatewayd.engine.state.bus import SETTLING_TIME_NS, TRANSIENT_DURATION_NS
from gatewayd.engine.state.signal import (
    EXTRAPOLATION_RANGE_FRACTION,
    MAX_FLAG_BITS,
    REST_RANGE_FRACTION,
)
from gatewayd.engine.verdict import CHECKSUM, DROP, JUMP, PASS, REPAIR
from gatewayd.frames.frame import SECOND


@pytest.mark.parametrize(
    ("jump", "actions"),
    [
        (thresholds.JUMP_RANGE_FRACTION * VALUE_RANGE, set()),
        (thresholds.JUMP_RANGE_FRACTION * VALUE_RANGE + 1, {PASS}),
        (thresholds.FORGED_JUMP_RANGE_FRACTION * VALUE_RANGE, {PASS}),
        (thresholds.FORGED_JUMP_RANGE_FRACTION * VALUE_RANGE + 1, {PASS, REPAIR}),
        (-thresholds.FORGED_JUMP_RANGE_FRACTION * VALUE_RANGE - 1, {PASS, REPAIR}),
    ],
)
def test_jump_is_reported_and_a_larger_jump_is_repaired(jump, actions):
    run = evaluate_waveforms(make_step(NOMINAL_VALUE + jump))
    assert {finding.action for finding in run.filter_by_reason(JUMP)} == actions


@pytest.mark.parametrize("excess", [0, 1])
def test_jump_threshold_scales_with_the_largest_learned_step(excess):
    model = build_vehicle_model(target={"max_step": 400.0})
    forged = NOMINAL_VALUE + thresholds.FORGED_JUMP_STEPS * 400 + 10 * excess - 5
    assert bool(evaluate_waveforms(make_step(forged), model=model).stopped) == excess


@pytest.mark.parametrize("hold_ns", [PERIOD, 10 * PERIOD])
def test_last_genuine_value_is_held_after_the_confirmation_delay(hold_ns):
    result = evaluate_waveforms(
        make_step(FORGED_VALUE), model=build_vehicle_model(target={"hold_ns": hold_ns})
    )
    confirmation_delay_ns = max(
        thresholds.CONFIRMATION_DELAY_NS, thresholds.CONFIRMATION_DELAY_HOLDS * hold_ns
    )
    assert get_timestamps(result.stopped) == list(range(ONSET + confirmation_delay_ns, END, PERIOD))
    for finding in result.stopped:
        assert finding.repaired.data == build_protected_payload(
            NOMINAL_VALUE.to_bytes(2, "little"), finding.frame.timestamp_ns
        )
        assert (
            finding.explanation
            == f"level0 jumped to {FORGED_VALUE}; expected about {NOMINAL_VALUE}"
        )


@pytest.mark.parametrize(
    "excursion_ns",
    [PERIOD, thresholds.CONFIRMATION_DELAY_NS - PERIOD, thresholds.CONFIRMATION_DELAY_NS],
)
def test_return_from_a_brief_excursion_is_not_repaired_even_if_references_disagree(excursion_ns):
    waveform = make_step(NOMINAL_VALUE, ONSET, ONSET + excursion_ns, before=FORGED_VALUE)
    result = evaluate_waveforms(
        waveform, model=build_vehicle_model(target={"drift_enforced": False})
    )
    assert bool(result.stopped) == (excursion_ns == thresholds.CONFIRMATION_DELAY_NS)


@pytest.mark.parametrize("before", [NOMINAL_VALUE, FORGED_VALUE])
def test_alternating_values_before_a_forgery_does_not_evade_repair(before):
    def waveform(time_ns):
        frame_index = (time_ns - ONSET) // PERIOD
        return (
            before if frame_index < 0 else NOMINAL_VALUE if frame_index in (0, 2) else FORGED_VALUE
        )

    result = evaluate_waveforms(
        waveform, model=build_vehicle_model(target={"drift_enforced": False})
    )
    assert bool(result.stopped) == (before == NOMINAL_VALUE)


def test_jump_matched_by_the_references_passes():
    reference_waveform = make_step(
        FORGED_VALUE, ONSET + thresholds.CONFIRMATION_DELAY_NS - 2 * PERIOD
    )
    run = evaluate_waveforms(make_step(FORGED_VALUE), reference_waveform, reference_waveform)
    assert run.stopped == []


def test_false_repair_ends_when_the_references_catch_up():
    caught_up = ONSET + SECOND // 4
    reference_waveform = make_ramp(
        FORGED_VALUE - NOMINAL_VALUE,
        ONSET + 2 * thresholds.CONFIRMATION_DELAY_NS,
        caught_up - ONSET - 2 * thresholds.CONFIRMATION_DELAY_NS,
    )
    run = evaluate_waveforms(make_step(FORGED_VALUE), reference_waveform, reference_waveform)
    assert caught_up - 2 * PERIOD <= get_timestamps(run.stopped)[-1] <= caught_up


def test_repair_ends_with_the_forgery():
    end = ONSET + SECOND // 4
    result = evaluate_waveforms(make_step(FORGED_VALUE, end=end))
    assert (
        get_timestamps(result.stopped)[-1]
        == get_timestamps(result.filter_by_reason(JUMP))[-1]
        == end - PERIOD
    )


def test_second_larger_jump_does_not_end_the_repair():
    second_onset_ns = ONSET + SECOND // 4
    result = evaluate_waveforms(
        lambda time_ns: make_step(FORGED_VALUE)(time_ns) + 900 * (time_ns >= second_onset_ns)
    )
    assert get_timestamps(result.stopped)[-1] == END - PERIOD
    assert {read_value(finding.repaired) for finding in result.stopped} == {NOMINAL_VALUE}


def test_repair_without_references_ends_when_the_value_returns():
    silent_reference, return_ns = make_step(None, ONSET + SECOND // 10), ONSET + SECOND // 4
    return_ramp = make_ramp(NOMINAL_VALUE - FORGED_VALUE, return_ns, SECOND // 10)
    result = evaluate_waveforms(
        lambda time_ns: make_step(FORGED_VALUE)(time_ns) + return_ramp(time_ns) - NOMINAL_VALUE,
        silent_reference,
        silent_reference,
    )
    assert get_timestamps(result.stopped)[-1] == return_ns + SECOND // 20


@pytest.mark.parametrize(
    ("disturbance", "before", "repaired"),
    [
        (thresholds.TRANSIENT_RANGE_FRACTION * VALUE_RANGE, 0, True),
        (thresholds.TRANSIENT_RANGE_FRACTION * VALUE_RANGE + 1, 0, False),
        (
            thresholds.TRANSIENT_RANGE_FRACTION * VALUE_RANGE + 1,
            TRANSIENT_DURATION_NS - PERIOD,
            False,
        ),
        (
            thresholds.TRANSIENT_RANGE_FRACTION * VALUE_RANGE + 1,
            TRANSIENT_DURATION_NS + PERIOD,
            True,
        ),
    ],
)
def test_jump_is_not_repaired_during_a_transient(disturbance, before, repaired):
    onset = ONSET + TRANSIENT_DURATION_NS
    unrelated_signal = make_step(NOMINAL_VALUE + disturbance, onset - before)
    run = evaluate_waveforms(
        make_step(FORGED_VALUE, onset), None, None, unrelated_signal, end=onset + SECOND
    )
    assert bool(run.stopped) == repaired


def test_step_just_above_the_learned_maximum_on_another_signal_suppresses_repair():
    model = build_vehicle_model()
    model.signals[3].max_step = 200.0
    model.messages[3].scorer.inspection_threshold = 1000.0  # so that the anomaly scorer ignores it
    disturbance = make_step(NOMINAL_VALUE + thresholds.TRANSIENT_STEPS * 200 + 4)
    run = evaluate_waveforms(make_step(FORGED_VALUE), None, None, disturbance, model=model)
    assert run.stopped == []


@pytest.mark.parametrize(
    ("excess", "references", "repaired"), [(0, (1, 2), False), (1, (1, 2), True), (1, (1,), False)]
)
def test_extreme_jump_against_two_references_is_repaired_during_a_transient(
    excess, references, repaired
):
    extreme_jump = make_step(NOMINAL_VALUE + thresholds.EXTREME_JUMP_RANGES * VALUE_RANGE + excess)
    result = evaluate_waveforms(
        extreme_jump, None, None, make_step(FORGED_VALUE), model=build_vehicle_model(references)
    )
    assert bool(result.stopped) == repaired


@pytest.mark.parametrize(
    ("value", "repaired"),
    [
        (0, False),
        (REST_RANGE_FRACTION * VALUE_RANGE, False),
        (REST_RANGE_FRACTION * VALUE_RANGE + 1, True),
        (0xFDFF, True),
        (0xFE00, False),  # J1939's "error"
        (MAX_RAW_VALUE, False),
    ],
)
def test_jump_to_a_rest_or_not_available_value_passes(value, repaired):
    result = evaluate_waveforms(make_step(value))
    assert result.filter_by_reason(JUMP)
    assert bool(result.stopped) == repaired


@pytest.mark.parametrize("excess", [0, 2])
def test_signal_that_does_not_settle_after_a_jump_passes(excess):
    change = thresholds.SETTLED_JUMP_FRACTION * (FORGED_VALUE - NOMINAL_VALUE) - 1 + excess
    moved = make_step(change, ONSET + 2 * PERIOD, before=0)
    result = evaluate_waveforms(lambda time_ns: make_step(FORGED_VALUE)(time_ns) - moved(time_ns))
    assert bool(result.stopped) != bool(excess)


@pytest.mark.parametrize(("band", "repaired"), [(TIGHT_BAND, False), (COPY_BAND, True)])
@pytest.mark.parametrize("value", [0, MAX_RAW_VALUE])
def test_jump_to_zero_is_repaired_only_against_a_copy(value, band, repaired):
    """A failed sensor changes every copy of its measurement; an error code always passes."""
    result = evaluate_waveforms(make_step(value), model=build_vehicle_model(band=band))
    assert bool(result.stopped) == (repaired and value == 0)


@pytest.mark.parametrize(
    ("other_bytes", "repaired"),
    [(b"\0\0", True), (b"\0\1", True), (b"\0\x40", False), (b"\1\0", False)],
    ids=["unchanged", "noise", "status", "carry"],
)
def test_jump_passes_with_a_status_change_or_a_carry(other_bytes, repaired):
    def set_flag(frame):
        if frame.can_id != TARGET_ID or frame.timestamp_ns < ONSET:
            return frame
        content = frame.data[:2] + other_bytes
        return frame.with_data(build_protected_payload(content, frame.timestamp_ns))

    frames = list(map(set_flag, build_frames(make_step(FORGED_VALUE))))
    run = run_engine(create_trusted_engine(build_vehicle_model()), frames)
    assert run.filter_by_reason(JUMP)
    assert bool(run.stopped) == repaired


@pytest.mark.parametrize(("margin", "repaired"), [(VALUE_RANGE - 1, True), (VALUE_RANGE, False)])
def test_band_that_failed_validation_contradicts_no_value_in_range(margin, repaired):
    model = build_vehicle_model()
    target = model.signals[0]
    target.references = [replace(reference, margin=margin) for reference in target.references]
    run = evaluate_waveforms(make_step(MIN_VALUE + VALUE_RANGE), model=model)
    assert bool(run.stopped) == repaired


def test_signal_that_freezes_and_resumes_outside_its_learned_range_passes():
    true_value = make_ramp(2 * VALUE_RANGE, duration=SECOND)
    resumed = make_step(true_value(ONSET + SECOND), ONSET + 2 * SECOND)
    model = build_vehicle_model(band=COPY_BAND, target={"max_change": 100.0})
    run = evaluate_waveforms(resumed, true_value, model=model, end=ONSET + 3 * SECOND)
    assert run.stopped == []


@pytest.mark.parametrize(
    ("references", "silent", "repaired"),
    [((), 0, False), ((1, 2), 1, True), ((1, 2), 2, False), ((1, 2, 3), 2, False)],
)
def test_repair_requires_half_of_the_references_to_be_present(references, silent, repaired):
    result = evaluate_waveforms(
        make_step(FORGED_VALUE), *[make_step(None)] * silent, model=build_vehicle_model(references)
    )
    assert bool(result.stopped) == repaired


@pytest.mark.parametrize("excess", [0, 1])
def test_reference_outside_its_learned_range_is_ignored(excess):
    reference_value = MIN_VALUE + VALUE_RANGE + EXTRAPOLATION_RANGE_FRACTION * VALUE_RANGE + excess
    model = build_vehicle_model()
    target = model.signals[0]
    target.references = [
        replace(reference, intercept=NOMINAL_VALUE - reference_value)
        for reference in target.references
    ]
    run = evaluate_waveforms(
        make_step(FORGED_VALUE),
        make_step(reference_value, 0),
        make_step(reference_value, 0),
        model=model,
    )
    assert bool(run.stopped) != excess


def test_jump_back_to_the_reference_value_is_not_reported():
    model = build_vehicle_model()
    target = model.signals[0]
    target.references = [replace(reference, detects_drift=False) for reference in target.references]
    run = evaluate_waveforms(make_step(NOMINAL_VALUE, before=FORGED_VALUE), model=model)
    assert run.filter_by_reason(JUMP) == []


def test_report_level_jump_check_only_reports():
    result = evaluate_waveforms(
        make_step(FORGED_VALUE),
        model=build_vehicle_model(levels={"jump": "report"}),
    )
    assert {finding.action for finding in result.filter_by_reason(JUMP)} == {PASS}


@pytest.mark.parametrize("early", [False, True])
def test_jump_passes_during_ecu_warm_up(early):
    onset = ONSET + ECU_STARTUP_NS - early * PERIOD
    result = evaluate_waveforms(
        lambda time_ns: None if time_ns < ONSET else make_step(FORGED_VALUE, onset)(time_ns),
        end=onset + SECOND // 5,
        model=build_vehicle_model(levels={"slide": "report"}),
    )
    assert bool(result.stopped) != early


@pytest.mark.parametrize("early", [False, True])
def test_jump_passes_just_after_gateway_frame_loss(early):
    onset = ONSET + SETTLING_TIME_NS - early * PERIOD
    frames = build_frames(make_step(FORGED_VALUE, onset), end=onset + SECOND // 5)
    engine = create_trusted_engine(build_vehicle_model(levels={"slide": "report"}))
    run_engine(engine, [frame for frame in frames if frame.timestamp_ns < ONSET])
    engine.report_frame_loss(ONSET - 1)
    assert (
        bool(run_engine(engine, [frame for frame in frames if frame.timestamp_ns >= ONSET]).stopped)
        != early
    )


def test_step_across_lost_frames_is_not_a_jump():
    run = evaluate_waveforms(
        lambda time_ns: (
            None if 0 <= ONSET - time_ns < 10 * PERIOD else make_step(FORGED_VALUE)(time_ns)
        )
    )
    assert run.filter_by_reason(JUMP) == []


@pytest.mark.parametrize("bits", [MAX_FLAG_BITS, MAX_FLAG_BITS + 1])
def test_few_bits_above_the_active_range_are_treated_as_flags(bits):
    model = build_vehicle_model(target={"active_bits": 13}, levels={"slide": "report"})
    flagged = NOMINAL_VALUE | ((1 << bits) - 1) << 13
    run = evaluate_waveforms(make_step(flagged), model=model)
    assert bool(run.stopped) == (bits > MAX_FLAG_BITS)


def test_wraparound_is_not_a_jump():
    model = build_vehicle_model((), target={"low": 0, "high": MAX_RAW_VALUE})
    run = evaluate_waveforms(make_step(3, before=MAX_RAW_VALUE - 3), model=model)
    assert run.filter_by_reason(JUMP) == []


def test_unconfirmed_jump_becomes_the_baseline_after_a_timeout():
    result = evaluate_waveforms(
        make_step(FORGED_VALUE),
        model=build_vehicle_model(()),
        end=ONSET + thresholds.SUSPICION_TIMEOUT_NS + SECOND // 5,
    )
    assert (
        get_timestamps(result.filter_by_reason(JUMP))[-1] == ONSET + thresholds.SUSPICION_TIMEOUT_NS
    )


def test_confirmed_masquerade_expires_after_its_time_limit():
    """A stuck sensor must reach the receivers again, although its references never agree."""
    result = evaluate_waveforms(
        make_step(FORGED_VALUE), end=ONSET + thresholds.FROZEN_TIMEOUT_NS + SECOND // 2
    )
    repaired = [finding for finding in result.stopped if finding.action == REPAIR]
    assert get_timestamps(repaired)[-1] - get_timestamps(repaired)[0] == MAX_REPAIR_DURATION_NS
    assert {finding.action for finding in result.stopped[len(repaired) :]} == {DROP}
    assert get_timestamps(result.stopped)[-1] == ONSET + thresholds.FROZEN_TIMEOUT_NS


def test_invalid_checksum_confirms_a_jump_without_references():
    result = evaluate_waveforms(
        make_step(FORGED_VALUE),
        model=build_vehicle_model(()),
        checksum_error=lambda time_ns: time_ns >= ONSET,
    )
    assert {(finding.reason, read_value(finding.repaired)) for finding in result.stopped} == {
        (CHECKSUM, NOMINAL_VALUE)
    }


def test_jump_from_an_unlearned_value_is_not_reported():
    """For example, from "not available" to the first reading."""
    run = evaluate_waveforms(
        make_step(FORGED_VALUE, before=MAX_RAW_VALUE - VALUE_RANGE), model=build_vehicle_model(())
    )
    assert run.filter_by_reason(JUMP) == []


@pytest.mark.parametrize("excess", [0, 1])
def test_id_with_constant_transients_does_not_suppress_repair_of_other_ids(excess):
    gap = TRANSIENT_DURATION_NS + PERIOD
    onset = (
        ONSET
        + (int((MAX_TRANSIENT_COUNT - 1) / (1 - gap / TRANSIENT_LEAK_INTERVAL_NS)) + excess) * gap
    )

    def oscillate(time_ns):
        return (
            NOMINAL_VALUE
            + (time_ns >= ONSET and (time_ns - ONSET) // gap % 2 == 0) * VALUE_RANGE // 20
        )

    result = evaluate_waveforms(
        make_step(FORGED_VALUE, onset), None, None, oscillate, end=onset + SECOND // 10
    )
    assert bool(result.stopped) == excess


def test_frame_of_another_length_is_not_checked_for_jumps():
    frames = [
        frame.with_data(b"") if frame.timestamp_ns >= ONSET else frame for frame in build_frames()
    ]
    run = run_engine(create_trusted_engine(build_vehicle_model()), frames)
    assert run.filter_by_reason(JUMP) == []


def test_second_jump_restarts_the_confirmation_delay_after_an_unconfirmed_one():
    second_onset_ns = ONSET + SECOND // 5
    small_jump = make_step(thresholds.JUMP_RANGE_FRACTION * VALUE_RANGE + 1, before=0)
    result = evaluate_waveforms(
        lambda time_ns: make_step(FORGED_VALUE, second_onset_ns)(time_ns) + small_jump(time_ns)
    )
    assert get_timestamps(result.stopped)[0] == second_onset_ns + thresholds.CONFIRMATION_DELAY_NS
