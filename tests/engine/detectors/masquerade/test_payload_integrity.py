"""Invalid checksums and random payloads: masquerade evidence that needs no reference signal."""

from random import Random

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
    create_trusted_engine,
    evaluate_streams,
    get_timestamps,
)
from support.engine import run_engine

from gatewayd.engine.detectors.masquerade.detector import ECU_STARTUP_NS, MAX_STEP_GAP_NS
from gatewayd.engine.detectors.masquerade.integrity import (
    BAD_CHECKSUM_POINTS,
    CONFIRMATION_POINTS,
    MAX_NOISE_POINTS,
)
from gatewayd.engine.engine import Engine
from gatewayd.engine.verdict import CHECKSUM, DROP, LENGTH, NOISE, PASS, REPAIR, UNUSUAL
from gatewayd.frames.frame import SECOND
from gatewayd.model.checksum import update_checksum
from gatewayd.model.schema import Counter, Field

CAN_ID, GENUINE_CONTENT, FORGED_CONTENT = 0x100, b"\x10\x20", b"\x11\x20"
END = 2 * SECOND
INVALID_CHECKSUM_RUN = CONFIRMATION_POINTS // BAD_CHECKSUM_POINTS
RANDOM_PAYLOAD_RUN = -(-CONFIRMATION_POINTS // MAX_NOISE_POINTS)


def build_protected_model(**fields):
    return builders.build_model(
        build_message(CAN_ID, **{"counters": [COUNTER], "checksum": SUM_CHECKSUM} | fields)
    )


def build_forged_stream(
    count,
    forged,
    genuine=lambda time_ns: build_protected_payload(GENUINE_CONTENT, time_ns),
    start=ONSET,
):
    """Return a stream of `genuine` payloads, with `count` from `forged` at `start`."""
    return build_stream(
        CAN_ID,
        END,
        lambda time_ns: (
            forged(time_ns) if 0 <= time_ns - start < count * PERIOD else genuine(time_ns)
        ),
    )


def build_invalid_payload(time_ns, content=FORGED_CONTENT):
    return build_protected_payload(content, time_ns, checksum_error=1)


def build_random_payload(time_ns, length=8):
    return Random(time_ns).randbytes(length)


@pytest.mark.parametrize("count", [1, INVALID_CHECKSUM_RUN - 1, INVALID_CHECKSUM_RUN, 20])
def test_run_of_invalid_checksums_is_replaced_by_the_last_valid_payload(count):
    run = evaluate_streams(
        build_protected_model(), build_forged_stream(count, build_invalid_payload)
    )
    stopped = run.stopped
    assert get_timestamps(stopped) == [
        ONSET + index * PERIOD for index in range(INVALID_CHECKSUM_RUN - 1, count)
    ]
    for finding in stopped:
        assert finding.repaired.data == build_protected_payload(
            GENUINE_CONTENT, finding.frame.timestamp_ns
        )
        assert (
            finding.explanation
            == f"checksum is {finding.frame.data[7]}; should be {finding.frame.data[7] - 1}"
        )


def test_alternating_invalid_checksums_pass():
    frames = build_forged_stream(
        40,
        lambda time_ns: build_protected_payload(
            GENUINE_CONTENT, time_ns, checksum_error=time_ns // PERIOD % 2
        ),
    )
    assert evaluate_streams(build_protected_model(), frames).stopped == []


@pytest.mark.parametrize("blank", [bytes(8), b"\xff" * 8])
def test_blank_payload_may_omit_its_checksum(blank):
    run = evaluate_streams(build_protected_model(), build_forged_stream(20, lambda time_ns: blank))
    assert run.stopped == []


def test_invalid_checksums_pass_during_warm_up():
    run = evaluate_streams(
        build_protected_model(), build_forged_stream(200, build_invalid_payload, start=0)
    )
    stopped = run.stopped
    assert get_timestamps(stopped)[0] == ECU_STARTUP_NS + (INVALID_CHECKSUM_RUN - 1) * PERIOD


@pytest.mark.parametrize("excess", [0, 1])
def test_long_pause_restarts_the_warm_up(excess):
    wake_ns = ONSET + MAX_STEP_GAP_NS + 2 * PERIOD + excess
    before = build_stream(
        CAN_ID, ONSET + 1, lambda time_ns: build_protected_payload(GENUINE_CONTENT, time_ns)
    )
    after = build_stream(CAN_ID, wake_ns + 9 * PERIOD, build_invalid_payload, wake_ns)
    assert bool(evaluate_streams(build_protected_model(), before, after).stopped) != excess


@pytest.mark.parametrize(
    "unidentified", [{"constant_bytes": (5,)}, {"unidentified_bits": bytes([0] * 5 + [1, 0, 0])}]
)
@pytest.mark.parametrize("moves_bit", [False, True])
def test_checksum_mismatch_is_no_evidence_if_an_unidentified_bit_changed(unidentified, moves_bit):
    model = build_protected_model(checksum=replace(SUM_CHECKSUM, **unidentified))
    content = GENUINE_CONTENT + bytes([0, 0, 1, moves_bit])
    frames = build_forged_stream(20, lambda time_ns: build_invalid_payload(time_ns, content))
    assert bool(evaluate_streams(model, frames).stopped) != moves_bit


def test_frame_is_dropped_if_the_checksum_of_its_repair_is_unknown():
    def build_unlearned_payload(time_ns):
        return build_invalid_payload(time_ns, bytes([0] * 5 + [1]))

    model = build_protected_model(checksum=replace(SUM_CHECKSUM, constant_bytes=(5,)))
    frames = build_forged_stream(20, build_random_payload, build_unlearned_payload)
    assert {finding.action for finding in evaluate_streams(model, frames).stopped} == {DROP}


@pytest.mark.parametrize("learned_count", [12, 16])
def test_page_index_learned_as_a_counter_may_exceed_its_cycle(learned_count):
    def build_payload(time_ns):
        index = time_ns // PERIOD % (20 if time_ns >= ONSET else learned_count)
        return bytes([index]) + (Random(index).randbytes(7) if index >= learned_count else bytes(7))

    counter = Counter(Field(0, 0, 4), step=1, low=0, modulus=learned_count)
    model = builders.build_model(build_message(CAN_ID, counters=[counter]))
    assert evaluate_streams(model, build_stream(CAN_ID, END, build_payload)).stopped == []


@pytest.mark.parametrize(
    ("check", "forged"), [("checksum", build_invalid_payload), ("noise", build_random_payload)]
)
def test_report_level_check_does_not_drop_or_repair(check, forged):
    fields = {"checksum": None} if check == "noise" else {}
    frames = build_forged_stream(20, forged)
    assert evaluate_streams(build_protected_model(**fields), frames).stopped
    run = evaluate_streams(build_protected_model(levels={check: "report"}, **fields), frames)
    assert run.stopped == []


@pytest.mark.parametrize("count", [1, RANDOM_PAYLOAD_RUN - 1, RANDOM_PAYLOAD_RUN + 1, 30])
def test_run_of_random_payloads_is_replaced_and_genuine_frames_pass_at_once(count):
    genuine = bytes(range(8))
    run = evaluate_streams(
        builders.build_model(build_message(CAN_ID)),
        build_forged_stream(count, build_random_payload, lambda time_ns: genuine),
    )
    stopped = run.stopped
    assert bool(stopped) == (count > RANDOM_PAYLOAD_RUN)
    assert {(finding.reason, finding.repaired.data) for finding in stopped} <= {(NOISE, genuine)}
    assert get_timestamps(stopped)[-1:] == [ONSET + (count - 1) * PERIOD] * bool(stopped)


def test_changed_genuine_payload_passes_from_its_second_frame_after_an_attack():
    attack_end_ns = ONSET + 20 * PERIOD
    frames = build_forged_stream(
        20,
        build_random_payload,
        lambda time_ns: bytes(8) if time_ns < attack_end_ns else b"\x60" * 8,
    )
    run = evaluate_streams(builders.build_model(build_message(CAN_ID)), frames)
    assert get_timestamps(run.stopped)[-1] == attack_end_ns


def test_random_payload_with_valid_counter_and_checksum_is_repaired():
    run = evaluate_streams(
        build_protected_model(),
        build_forged_stream(
            20, lambda time_ns: build_protected_payload(build_random_payload(time_ns, 6), time_ns)
        ),
    )
    stopped = run.stopped
    assert len(stopped) > 15
    assert all(
        finding.repaired.data
        == build_protected_payload(GENUINE_CONTENT, finding.frame.timestamp_ns)
        for finding in stopped
    )


def test_volatile_payload_with_one_predictable_byte_is_not_random():
    def build_volatile_payload(time_ns):
        return bytes([time_ns // PERIOD * 40 % 256]) + (
            build_random_payload(time_ns, 7) if time_ns >= ONSET else bytes(7)
        )

    frames = build_stream(CAN_ID, END, build_volatile_payload)
    assert evaluate_streams(builders.build_model(build_message(CAN_ID)), frames).stopped == []


def test_repair_starts_from_the_latest_steady_payload():
    new = b"\x60" * 8
    frames = build_forged_stream(
        20, build_random_payload, lambda time_ns: new if time_ns >= ONSET - 3 * PERIOD else bytes(8)
    )
    run = evaluate_streams(builders.build_model(build_message(CAN_ID)), frames)
    assert {finding.repaired.data for finding in run.stopped} == {new}


def test_opaque_message_is_dropped_instead_of_repaired():
    run = evaluate_streams(
        build_protected_model(opaque=True), build_forged_stream(20, build_invalid_payload)
    )
    stopped = run.stopped
    assert {(finding.action, finding.reason, finding.repaired) for finding in stopped} == {
        (DROP, CHECKSUM, None)
    }


SELECTOR = Field(0, 0, 2)


def build_page_payload(time_ns, pages=3):
    page = time_ns // PERIOD % pages
    return bytes([page] + [0x30 * page] * 7)


def test_multiplexed_pages_are_rebuilt_in_sequence():
    model = builders.build_model(build_message(CAN_ID, 3, selector=SELECTOR))
    run = evaluate_streams(model, build_forged_stream(30, build_random_payload, build_page_payload))
    stopped = run.stopped
    assert len(stopped) > 20
    assert [finding.repaired.data for finding in stopped] == [
        build_page_payload(time_ns) for time_ns in get_timestamps(stopped)
    ]


def test_page_not_yet_received_is_dropped_instead_of_rebuilt():
    model = builders.build_model(build_message(CAN_ID, 3, selector=SELECTOR))
    run = evaluate_streams(
        model,
        build_forged_stream(
            30, build_random_payload, lambda time_ns: build_page_payload(time_ns, 2)
        ),
    )
    stopped = run.stopped
    assert {finding.action for finding in stopped} == {REPAIR, DROP}


def test_unlearned_page_passes():
    model = builders.build_model(build_message(CAN_ID, 2, selector=SELECTOR))
    assert evaluate_streams(model, build_stream(CAN_ID, END, build_page_payload)).stopped == []


def test_repair_continues_a_counter_with_a_custom_step_and_modulus():
    counter = Counter(COUNTER.field, step=2, low=1, modulus=13)
    model = build_protected_model(counters=[counter])

    def genuine(time_ns):
        return update_checksum(
            model.messages[0], bytes(6) + bytes([1 + time_ns // PERIOD * 2 % 13, 0])
        )

    run = evaluate_streams(model, build_forged_stream(30, build_random_payload, genuine))
    stopped = run.stopped
    assert len(stopped) > 20
    assert [finding.repaired.data for finding in stopped] == [
        genuine(time_ns) for time_ns in get_timestamps(stopped)
    ]


def test_unlearned_length_is_reported_and_passes():
    run = evaluate_streams(
        build_protected_model(), build_forged_stream(20, lambda time_ns: GENUINE_CONTENT)
    )
    assert run.stopped == []
    assert [finding.explanation for finding in run.filter_by_reason(LENGTH)] == [
        "2 bytes; this ID has 8"
    ] * 20


def test_learned_alternative_length_scores_zero():
    frames = build_forged_stream(20, lambda time_ns: bytes(2), lambda time_ns: bytes(8))
    engine = create_trusted_engine(builders.build_model(build_message(CAN_ID, lengths=[8, 2])))
    assert {engine.evaluate_frame(frame).score for frame in frames} == {0}


def test_single_anomalous_payload_is_reported_with_its_dominant_feature():
    frames = build_forged_stream(
        100, lambda time_ns: b"\x60\x60" + bytes(6), lambda time_ns: bytes(8)
    )
    run = evaluate_streams(builders.build_model(build_message(CAN_ID)), frames)
    [finding] = run.findings.values()
    assert (finding.action, finding.reason) == (PASS, UNUSUAL)
    assert finding.explanation == "unusual payload: 32.00, against 0.00"


def test_high_surprisal_payload_is_trusted_once_the_next_frame_confirms_it():
    def build_volatile_payload(time_ns):
        return (
            bytes([time_ns // PERIOD * 40 % 256] * 2) + (b"\x60" if time_ns > SECOND else b"\0") * 6
        )

    run = evaluate_streams(
        builders.build_model(build_message(CAN_ID)),
        build_forged_stream(20, build_random_payload, build_volatile_payload),
    )
    stopped = run.stopped
    assert {finding.repaired.data for finding in stopped} == {
        build_volatile_payload(ONSET - 2 * PERIOD)
    }


def test_random_payload_is_detected_in_every_word_of_an_fd_frame():
    model = builders.build_model(build_message(CAN_ID, lengths=[24], max_length=24))
    run = evaluate_streams(
        model,
        build_forged_stream(
            20, lambda time_ns: build_random_payload(time_ns, 24), lambda time_ns: bytes(24)
        ),
    )
    stopped = run.stopped
    assert [finding.repaired.data for finding in stopped[-10:]] == [bytes(24)] * 10


def build_pattern_stream(pattern):
    """With a stuck counter, six bytes change erratically at each `n` and hold at each `=`."""

    def forged(time_ns):
        change_count = pattern[: (time_ns - ONSET) // PERIOD + 1].count("n")
        return build_protected_payload(bytes([16 * change_count * (change_count + 1) % 256]) * 6, 0)

    frames = build_forged_stream(
        len(pattern), forged, lambda time_ns: build_protected_payload(b"", time_ns)
    )
    return [frame for frame in frames if frame.timestamp_ns < ONSET + len(pattern) * PERIOD]


@pytest.mark.parametrize("before", ["", "n==="], ids=["first", "after decayed evidence"])
def test_erratic_bytes_accumulate_evidence_and_a_steady_frame_reduces_it(before):
    def count_stopped(pattern):
        model = build_protected_model(counters=[Counter(COUNTER.field, step=0, low=0, modulus=16)])
        return len(evaluate_streams(model, build_pattern_stream(before + pattern)).stopped)

    assert (
        count_stopped("nnn"),
        count_stopped("nnnn"),
        count_stopped("nnn=n"),
        count_stopped("nnn=nn"),
    ) == (0, 1, 0, 1)


def test_counter_is_not_taken_from_a_frame_while_evidence_remains():
    [finding] = evaluate_streams(build_protected_model(), build_pattern_stream("n=nnnn")).stopped
    assert finding.repaired.data == build_protected_payload(b"", finding.frame.timestamp_ns)


def test_genuine_payload_with_an_invalid_checksum_does_not_end_the_repair():
    frames = build_forged_stream(
        12,
        lambda time_ns: (
            build_random_payload(time_ns)
            if time_ns < ONSET + 10 * PERIOD
            else build_invalid_payload(time_ns)
        ),
    )
    stopped = evaluate_streams(build_protected_model(), frames).stopped
    assert [finding.reason for finding in stopped[-3:]] == [NOISE, NOISE, CHECKSUM]


def test_two_anomalous_payloads_do_not_confirm_each_other():
    anomalous = {ONSET: b"\0" + b"\x60" * 7, ONSET + PERIOD: b"\0" + b"\x60" * 5 + b"\xb0" * 2}
    frames = build_forged_stream(
        20,
        lambda time_ns: anomalous.get(time_ns) or build_random_payload(time_ns),
        lambda time_ns: bytes(8),
    )
    stopped = evaluate_streams(builders.build_model(build_message(CAN_ID)), frames).stopped
    assert {finding.repaired.data for finding in stopped} == {bytes(8)}


def test_repair_may_start_from_a_frame_received_before_the_model_matched():
    engine = Engine(build_protected_model(), ["can0"])
    frames = build_forged_stream(20, build_random_payload, start=5 * PERIOD)
    run_engine(engine, frames[:5])
    engine.enable_checks(0)
    assert {finding.action for finding in run_engine(engine, frames[5:]).stopped} == {REPAIR}


def test_frame_with_only_an_invalid_checksum_is_rebuilt_as_its_own_page():
    model = builders.build_model(
        build_message(CAN_ID, 3, selector=SELECTOR, counters=[COUNTER], checksum=SUM_CHECKSUM)
    )
    frames = build_forged_stream(
        9,
        lambda time_ns: build_invalid_payload(time_ns, b""),
        lambda time_ns: build_protected_payload(build_page_payload(time_ns)[:6], time_ns),
    )
    assert {finding.repaired.data[0] for finding in evaluate_streams(model, frames).stopped} == {0}
