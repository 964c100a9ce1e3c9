"""Frame rates: an ID's arrival rate, bus stalls and the rate limit of a rule."""

from itertools import accumulate

import pytest
from support.builders import ONSET, PERIOD

from gatewayd.engine.policy import apply_rule
from gatewayd.engine.rules.rule import RATE_LIMIT_BURST_NS, Rule
from gatewayd.engine.state.arrival_rate import MAX_CREDIT_NS, MIN_REGULAR_GAP_PERIODS, ArrivalRate
from gatewayd.engine.state.bus import MIN_ECU_PERIOD_NS, BusState
from gatewayd.engine.state.leaky_bucket import LeakyBucket
from gatewayd.engine.verdict import PASS, Verdict
from gatewayd.frames.frame import MILLISECOND, SECOND, make_frame


def create_arrival_rate(*gaps, period=PERIOD):
    arrival_rate = ArrivalRate(float(period))
    for time_ns in accumulate(gaps, initial=ONSET):
        arrival_rate.record_arrival(round(time_ns))
    return arrival_rate


def test_bucket_overflows_above_its_limit():
    bucket = LeakyBucket(1000.0, 3.0)
    assert [bucket.add(0.0, 0.0) for _ in range(4)] == [False, False, False, True]


def test_on_time_frames_are_counted_from_the_last_early_frame():
    min_gap_ns = MIN_REGULAR_GAP_PERIODS * PERIOD
    assert create_arrival_rate(PERIOD, min_gap_ns - 1).regular_count == 0
    assert create_arrival_rate(PERIOD, min_gap_ns - 1, min_gap_ns, PERIOD).regular_count == 2


@pytest.mark.parametrize(("period", "frames"), [(PERIOD, MAX_CREDIT_NS / PERIOD), (10 * SECOND, 1)])
def test_credit_from_a_pause_is_bounded_but_at_least_one_frame(period, frames):
    assert create_arrival_rate(100 * SECOND, period=period).surplus == -frames


def test_early_frame_is_catching_up_only_after_a_missed_frame():
    settled = [PERIOD] * 100
    assert create_arrival_rate(*settled, 2 * PERIOD, PERIOD // 2).is_catching_up()
    assert not create_arrival_rate(*settled, 2 * PERIOD).is_catching_up()
    assert not create_arrival_rate(*settled, PERIOD // 2).is_catching_up()


def test_out_of_order_frame_has_a_zero_gap():
    assert create_arrival_rate(-MILLISECOND).gap == 0


@pytest.mark.parametrize(
    ("gaps", "stall"),
    [([100, 10], 100), ([10, 10, 100], 100), ([100, *[4] * 25], 100), ([100, *[4] * 25, 10], 10)],
)
def test_longest_stall_counts_until_an_equal_recovery_time_has_passed(gaps, stall):
    bus = BusState()
    for time_ns in accumulate([1] * 200 + gaps):
        bus.advance_time(time_ns * MILLISECOND)
    assert bus.estimate_queued_frames() == stall * MILLISECOND / MIN_ECU_PERIOD_NS


def test_monotonic_timestamps_are_unchanged():
    bus = BusState()
    assert [bus.advance_time(time_ns) for time_ns in (0, 1, ONSET)] == [0, 1, ONSET]


def count_passed(rule, time_ns, frames=100):
    verdicts = [Verdict() for _ in range(frames)]
    for verdict in verdicts:
        apply_rule(rule, make_frame(time_ns, 0x100, b""), verdict)
    return sum(verdict.action == PASS for verdict in verdicts)


def test_rate_limit_allows_one_burst_after_any_idle_time():
    rule = Rule("slow", "limit", 0x100, 0x7FF, "", SECOND / PERIOD)
    assert [count_passed(rule, time_ns) for time_ns in (0, 100 * SECOND)] == [
        1 + RATE_LIMIT_BURST_NS // PERIOD
    ] * 2
