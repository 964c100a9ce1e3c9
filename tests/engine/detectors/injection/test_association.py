"""Log-odds that a frame is injected, checked against the cost of each hypothesis.

The genuine sender transmits zeros on schedule. Times are in milliseconds.
"""

import math

import pytest
from support import builders
from support.builders import COUNTER, PERIOD, build_message, build_stream, create_trusted_engine
from support.reference_signals import build_signal

from gatewayd.engine.detectors.injection import costs
from gatewayd.engine.detectors.injection.association import (
    BEAM_WIDTH_BITS,
    MAX_SWAP_PENALTY_BITS,
    SWAP_MARGIN_BITS,
    SenderAssociation,
)
from gatewayd.engine.state.clock_tracker import (
    PHASE_GAIN,
    PHASE_WANDER_PERIODS,
    ClockTracker,
    compute_residual_cost,
    create_empty_track,
)
from gatewayd.engine.state.payload import MAX_WRONG_COUNTER_BITS, SKIPPED_COUNTER_BITS
from gatewayd.frames.frame import MILLISECOND, make_frame

CAN_ID, ZEROS = 0x100, "00" * 8
A, B, C, D = (byte * 8 for byte in ("31", "62", "93", "C4"))
CLOCK_TRACKER = ClockTracker(build_message(CAN_ID))
ON_SCHEDULE_BITS = compute_residual_cost(0.0, 1.5 * CLOCK_TRACKER.jitter)
LARGE_CHANGE_BITS, SMALL_CHANGE_BITS = 16, 3  # surprisal of one byte under `build_model`


def build_frame(time_ms, payload=ZEROS):
    return make_frame(round(time_ms * MILLISECOND), CAN_ID, bytes.fromhex(payload))


def create_association(frames, signals=(), **fields):
    monitor = create_trusted_engine(
        builders.build_model(build_message(CAN_ID, **fields), signals=list(signals))
    ).monitors[0]
    association = SenderAssociation(CLOCK_TRACKER, monitor.payload_model, monitor.signals)
    track = create_empty_track()
    CLOCK_TRACKER.advance_track(track, build_frame(0), 0, False)
    association.reset(track)
    for frame in sorted(frames, key=lambda frame: frame.timestamp_ns):
        association.associate_frame(frame, frame.timestamp_ns)
    return association


def compute_log_odds(*frames, **options):
    return create_association(frames[:-1], **options).associate_frame(
        frames[-1], frames[-1].timestamp_ns
    )


def compute_edit_cost(new, repeated=0):
    copied = (8 - new - repeated) * costs.COPIED_BYTE_BITS
    return copied + new * costs.NEW_BYTE_BITS + repeated * costs.REPEATED_BYTE_BITS


def compute_large_change_cost(count, novelty_bits=costs.NOVELTY_BITS):
    """Return the cost of a genuine payload in which `count` bytes change by a large step."""
    surprisal = count * LARGE_CHANGE_BITS
    return min(
        surprisal,
        compute_edit_cost(count)
        + costs.NOVELTY_SURPRISAL_FRACTION * (surprisal - compute_edit_cost(count))
        + novelty_bits,
    )


def assert_costs(forged, timing, payload, genuine=None):
    """Assert that the last `forged` frame costs `timing + payload` bits if injected."""
    *earlier, last = forged
    association = create_association(
        earlier + (genuine or build_stream(CAN_ID, last.timestamp_ns, start=PERIOD))
    )
    content = compute_large_change_cost(8 - last.data.count(0))
    if len(earlier) > 1:
        content += min(
            max(content - payload - SWAP_MARGIN_BITS, 0),
            MAX_SWAP_PENALTY_BITS,
        )
    as_genuine = (
        CLOCK_TRACKER.compute_arrival_cost(association.best.genuine, last.timestamp_ns) + content
    )
    assert as_genuine - association.associate_frame(last, last.timestamp_ns) == pytest.approx(
        timing + payload
    )


def compute_random_gap_cost(gap):
    return costs.RANDOM_TIMING_BITS + math.log2(gap * math.e)


def compute_own_period_cost(gap):
    return costs.TIMING_PATTERN_BITS + compute_residual_cost(
        0.0, costs.INTRUDER_JITTER_FRACTION * gap * MILLISECOND
    )


@pytest.mark.parametrize(
    ("times", "timing"),
    [
        pytest.param([3], costs.ONSET_BITS, id="first"),
        pytest.param(
            [3, 13], costs.FIRST_TIMING_PATTERN_BITS + ON_SCHEDULE_BITS, id="on the period"
        ),
        pytest.param(
            [3, 13, 23], costs.TIMING_PATTERN_BITS + ON_SCHEDULE_BITS, id="on the period twice"
        ),
        pytest.param([3, 3.5], compute_random_gap_cost(0.5), id="back to back"),
        pytest.param([3, 23], compute_random_gap_cost(20), id="a slot missed"),
        pytest.param([2, 4, 6], compute_own_period_cost(2), id="own period"),
        pytest.param([5, 52, 53, 57], compute_own_period_cost(4), id="own period after a long gap"),
    ],
)
def test_consistent_attacker_timing_lowers_the_timing_cost(times, timing):
    assert_costs(
        [*map(build_frame, times, (A, B, C, D), strict=False)], timing, compute_edit_cost(8)
    )


def test_following_a_delayed_genuine_frame_counts_as_consistent_timing():
    timing = costs.FIRST_TIMING_PATTERN_BITS + ON_SCHEDULE_BITS
    assert_costs(
        [build_frame(3, A), build_frame(13.3, B)],
        timing,
        compute_edit_cost(8),
        genuine=[build_frame(10.3)],
    )


SMALL_CHANGE, SECOND_SMALL_CHANGE = "32" + A[2:], "33" + A[2:]
LARGE_CHANGE, SECOND_LARGE_CHANGE = "32" + B[2:6] + A[6:], "32" + C[2:6] + A[6:]


@pytest.mark.parametrize(
    ("payloads", "payload"),
    [
        pytest.param([A, A], 0, id="repeats"),
        pytest.param([A, A, A], 0, id="repeats twice"),
        pytest.param([A, B, B], costs.METHOD_CHANGE_BITS, id="switches to repeating"),
        pytest.param([A, SMALL_CHANGE], SMALL_CHANGE_BITS, id="replays"),
        pytest.param([A, SMALL_CHANGE, SECOND_SMALL_CHANGE], SMALL_CHANGE_BITS, id="replays twice"),
        pytest.param(
            [A, A, SMALL_CHANGE],
            SMALL_CHANGE_BITS + costs.METHOD_CHANGE_BITS,
            id="switches to replaying",
        ),
        pytest.param(
            [A, SMALL_CHANGE, LARGE_CHANGE],
            compute_large_change_cost(2),
            id="replays a novel change",
        ),
        pytest.param(
            [A, SMALL_CHANGE, LARGE_CHANGE, SECOND_LARGE_CHANGE],
            compute_large_change_cost(2, novelty_bits=0),
            id="replays two novel changes",
        ),
        pytest.param([A, B[:4] + A[4:]], compute_edit_cost(2, repeated=6), id="edits its own"),
        pytest.param([A, "003130 0031 623162"], compute_edit_cost(3, repeated=3), id="edits both"),
        pytest.param([A, B, "93" + ZEROS[2:]], compute_edit_cost(1), id="edits the genuine"),
        pytest.param(
            [A, A, B], compute_edit_cost(8) + costs.METHOD_CHANGE_BITS, id="switches to editing"
        ),
    ],
)
def test_consistent_forgery_method_lowers_the_payload_cost(payloads, payload):
    timing_bits = (
        costs.TIMING_PATTERN_BITS if len(payloads) > 2 else costs.FIRST_TIMING_PATTERN_BITS
    )
    assert_costs(
        [*map(build_frame, range(3, 40, 10), payloads, strict=False)],
        timing_bits + ON_SCHEDULE_BITS,
        payload,
    )


def build_counter_frame(time_ms, count, content="00"):
    return build_frame(time_ms, f"{content * 6}{count:02X}00")


@pytest.mark.parametrize(("before", "bits"), [(9, 0), (7, costs.FIRST_COUNTER_BITS)])
def test_repeated_payload_may_advance_or_hold_its_counter_but_a_skip_has_a_cost(before, bits):
    def compute_odds_after(count):
        frames = (
            build_counter_frame(3, count, "31"),
            build_counter_frame(10, 1),
            build_counter_frame(13, 9, "31"),
        )
        return compute_log_odds(*frames, counters=[COUNTER])

    assert compute_odds_after(8) - compute_odds_after(before) == pytest.approx(bits)


@pytest.mark.parametrize(
    ("time_ms", "bits"), [(10, MAX_WRONG_COUNTER_BITS), (20, SKIPPED_COUNTER_BITS)]
)
def test_genuine_counter_may_skip_exactly_the_missed_slots(time_ms, bits):
    association = create_association([], counters=[COUNTER])
    skipping = build_counter_frame(time_ms, 2)
    assert (
        association.compute_surprisal(association.best.genuine, skipping, skipping.timestamp_ns)
        == bits
    )


def test_novelty_cost_is_charged_once_per_run_of_novel_payloads():
    new, newer = "3131" + ZEROS[4:], "6262" + ZEROS[4:]
    first = compute_log_odds(build_frame(10, new))
    timing = compute_residual_cost(0.0, CLOCK_TRACKER.jitter)
    assert first == pytest.approx(
        timing + compute_large_change_cost(2) - costs.ONSET_BITS - compute_edit_cost(2)
    )
    assert compute_log_odds(build_frame(10, new), build_frame(20, newer)) == pytest.approx(
        first - costs.NOVELTY_BITS
    )
    assert compute_log_odds(
        build_frame(10, new), build_frame(20, new), build_frame(30, newer)
    ) == pytest.approx(first)


@pytest.mark.parametrize(
    ("time_ms", "steps", "fraction"), [(10, 1, 0), (10, 1.5, 0.5), (10, 4, 1), (20, 3, 0.5)]
)
def test_step_cost_saturates_at_twice_the_largest_learned_step(time_ms, steps, fraction):
    stepped = build_frame(time_ms, "60" + ZEROS[2:])
    extra = compute_log_odds(
        stepped, signals=[build_signal(0, max_step=0x60 / steps)]
    ) - compute_log_odds(stepped)
    assert extra == pytest.approx(fraction * costs.LARGE_STEP_BITS)


def test_sole_remaining_sender_is_reassigned_as_genuine():
    both = [
        build_frame(0.1, A),
        build_frame(10),
        build_frame(10.1, A),
        build_frame(20),
        build_frame(20.1, A),
    ]
    assert compute_log_odds(*both) > BEAM_WIDTH_BITS
    assert (
        compute_log_odds(*both, *(build_frame(time_ms + 0.1, A) for time_ms in range(30, 170, 10)))
        < 0
    )


@pytest.mark.parametrize(
    "forged",
    [[(13, "01"), (32, "01")], [(9, "31"), (13, "00"), (36, "31")]],
    ids=["small change", "before a benign extra frame"],
)
def test_ambiguous_forged_payload_raises_the_odds_when_repeated(forged):
    *earlier, last = (build_frame(time_ms, byte + ZEROS[2:]) for time_ms, byte in forged)
    genuine = build_stream(CAN_ID, last.timestamp_ns, start=PERIOD)
    alone = compute_log_odds(*genuine, last)
    assert compute_log_odds(*genuine, *earlier, last) > alone + 1


@pytest.mark.parametrize("has_second_sender", [False, True])
def test_second_sender_limits_the_phase_correction_from_a_late_frame(has_second_sender):
    delay_ns = 0.25 * MILLISECOND
    frames = [build_frame(3, A)] * has_second_sender + [
        build_frame(10),
        build_frame(20),
        build_frame(30),
        build_frame(40.25),
    ]
    phase_shift = create_association(frames).best.genuine.due_time - 5 * PERIOD
    assert phase_shift == (
        PHASE_WANDER_PERIODS * PERIOD if has_second_sender else PHASE_GAIN * delay_ns
    )
