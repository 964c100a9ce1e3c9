"""Contents of a repaired frame: which signals are replaced and how they are predicted."""

import pytest
from msgspec.structs import replace
from support import builders
from support.builders import (
    COUNTER,
    ONSET,
    PERIOD,
    SUM_CHECKSUM,
    build_message,
    build_protected_payload,
    build_stream,
    evaluate_streams,
)
from support.reference_signals import (
    COPY_BAND,
    END,
    FORGED_VALUE,
    MARGIN,
    MIN_VALUE,
    NOMINAL_VALUE,
    TARGET_ID,
    VALUE_RANGE,
    build_signal,
    build_vehicle_model,
    evaluate_waveforms,
    make_ramp,
    make_step,
    read_value,
)

from gatewayd.engine.detectors.masquerade.plausibility import JUMP_RANGE_FRACTION
from gatewayd.engine.policy import MAX_REPAIR_DURATION_NS
from gatewayd.engine.verdict import REPAIR
from gatewayd.frames.frame import SECOND
from gatewayd.model.schema import Field, RepairSpec

LATER_NS = ONSET + SECOND // 4


class LinearRepairer:
    """A stub repair network: the output changes by `gain` times the first input's change."""

    onnx = b""

    def __init__(self, gain):
        self.gain = gain

    def __call__(self, changes):
        return [self.gain * changes[0]]


def build_repair_model(source, gain=1, band=None, **target):
    model = build_vehicle_model(
        target=target, band=band, repair=RepairSpec(inputs=[source], outputs=[0], error_vs_hold=0.1)
    )
    model.repair_networks[0] = LinearRepairer(gain)
    return model


def get_last_repaired_value(*waveforms, **options):
    return read_value(evaluate_waveforms(*waveforms, **options).stopped[-1].repaired)


@pytest.mark.parametrize(
    ("gain", "reference", "expected"),
    [
        (1, make_ramp(300), NOMINAL_VALUE + 300),
        (100, make_ramp(300), MIN_VALUE + VALUE_RANGE),
        (-100, make_ramp(300), MIN_VALUE),
        (1, make_step(None, END - SECOND // 5), NOMINAL_VALUE),
    ],
)
def test_repair_follows_related_signals_within_the_learned_range(gain, reference, expected):
    assert (
        get_last_repaired_value(
            make_step(FORGED_VALUE), reference, model=build_repair_model(1, gain)
        )
        == expected
    )


@pytest.mark.parametrize(
    ("reference_value", "moves"), [(NOMINAL_VALUE, False), (NOMINAL_VALUE + MARGIN, True)]
)
def test_signal_at_rest_is_held_until_a_reference_moves(reference_value, moves):
    waveforms = (
        make_step(FORGED_VALUE),
        make_ramp(reference_value - NOMINAL_VALUE),
        None,
        make_ramp(100),
    )
    assert (
        get_last_repaired_value(
            *waveforms, model=build_repair_model(3, rest_values=[NOMINAL_VALUE])
        )
        == NOMINAL_VALUE + 100 * moves
    )


@pytest.mark.parametrize(("first", "moved"), [(0, 100), (None, 0)])
def test_input_is_used_only_if_present_when_the_repair_began(first, moved):
    source = make_step(100, LATER_NS, before=first)
    assert (
        get_last_repaired_value(
            make_step(FORGED_VALUE), None, None, source, model=build_repair_model(3)
        )
        == NOMINAL_VALUE + moved
    )


@pytest.mark.parametrize(
    ("waveform", "error"),
    [
        (
            lambda time_ns: make_step(FORGED_VALUE)(time_ns) + 900 * (time_ns >= LATER_NS),
            lambda time_ns: 0,
        ),
        (make_step(FORGED_VALUE), lambda time_ns: time_ns == LATER_NS),
        (make_step(NOMINAL_VALUE), lambda time_ns: time_ns >= ONSET),
    ],
    ids=["a second jump", "one bad checksum", "only bad checksums"],
)
def test_repair_accumulates_all_input_changes_since_it_began(waveform, error):
    repair = get_last_repaired_value(
        waveform, None, None, make_ramp(100), model=build_repair_model(3), checksum_error=error
    )
    assert repair == NOMINAL_VALUE + 100


def test_repair_ignores_input_changes_from_an_earlier_suspicion():
    small_jump = JUMP_RANGE_FRACTION * VALUE_RANGE + 1
    waveform = make_step(FORGED_VALUE + small_jump, LATER_NS)
    repair = get_last_repaired_value(
        lambda time_ns: waveform(time_ns) + small_jump * (ONSET <= time_ns < LATER_NS),
        None,
        None,
        make_ramp(100, duration=SECOND // 10),
        model=build_repair_model(3),
    )
    assert repair == NOMINAL_VALUE + small_jump


def test_prediction_is_clamped_to_a_tight_band():
    source = make_ramp(100, LATER_NS, SECOND // 10)
    model = build_repair_model(3, band=COPY_BAND)
    repair = get_last_repaired_value(make_ramp(5 * MARGIN), None, None, source, model=model)
    assert repair == NOMINAL_VALUE + model.signals[0].references[0].above[0]


@pytest.mark.parametrize("idle", [(), (2,)], ids=["certainly invalid", "possibly invalid"])
def test_only_the_jumping_signal_is_replaced_under_an_invalid_checksum(idle):
    def build_payload(time_ns, is_forged):
        content = (FORGED_VALUE if is_forged else NOMINAL_VALUE).to_bytes(2, "little") + bytes(
            [time_ns // PERIOD]
        )
        return build_protected_payload(content, time_ns, checksum_error=is_forged)

    other = build_signal(0, field=Field(0, 16, 8), active_bits=8, low=0, high=255)
    message = build_message(
        TARGET_ID, counters=[COUNTER], checksum=replace(SUM_CHECKSUM, constant_bytes=idle)
    )
    frames = build_stream(TARGET_ID, END, lambda time_ns: build_payload(time_ns, time_ns >= ONSET))
    run = evaluate_streams(builders.build_model(message, signals=[build_signal(0), other]), frames)
    last = run.stopped[-1]
    assert last.repaired.data == build_payload(last.frame.timestamp_ns, False)


@pytest.mark.parametrize("flags", [1, 0x80, 0xFF])
@pytest.mark.parametrize("value", [NOMINAL_VALUE, FORGED_VALUE], ids=["alone", "beside a jump"])
def test_repair_restores_forged_bits_outside_any_signal_before_updating_the_checksum(value, flags):
    def build_payload(time_ns, is_forged):
        if is_forged:
            return build_protected_payload(
                value.to_bytes(2, "little") + bytes([flags]), time_ns, checksum_error=1
            )
        return build_protected_payload(NOMINAL_VALUE.to_bytes(2, "little"), time_ns)

    message = build_message(TARGET_ID, counters=[COUNTER], checksum=SUM_CHECKSUM)
    frames = build_stream(TARGET_ID, END, lambda time_ns: build_payload(time_ns, time_ns >= ONSET))
    run = evaluate_streams(builders.build_model(message, signals=[build_signal(0)]), frames)
    stopped = run.stopped
    assert stopped
    assert all(
        finding.repaired.data == build_payload(finding.frame.timestamp_ns, False)
        for finding in stopped
    )


def test_each_repair_episode_has_its_own_time_limit():
    second_onset_ns = ONSET + MAX_REPAIR_DURATION_NS + SECOND // 5
    result = evaluate_waveforms(
        make_step(2 * (MIN_VALUE + VALUE_RANGE)),
        model=build_vehicle_model(()),
        checksum_error=lambda time_ns: (
            ONSET <= time_ns < ONSET + 5 * PERIOD or time_ns >= second_onset_ns
        ),
        end=second_onset_ns + 5 * PERIOD,
    )
    assert [finding.action for finding in result.stopped] == [REPAIR] * 4
