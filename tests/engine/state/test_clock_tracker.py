"""When a sender is due, its backlog after a stall, and the timing cost of a frame."""

import math

import pytest
from support.builders import PERIOD, build_message

from gatewayd.engine.state import clock_tracker as thresholds
from gatewayd.engine.state.clock_tracker import (
    ClockTracker,
    compute_event_gap_cost,
    compute_residual_cost,
    create_empty_track,
)
from gatewayd.frames.frame import MILLISECOND, make_frame

CLOCK_TRACKER = ClockTracker(build_message(0x100))
HALF_PERIOD = PERIOD // 2


def create_track(*gaps):
    track = create_empty_track()
    for gap in (0, *gaps):
        now_ns = track.last_time + gap
        CLOCK_TRACKER.advance_track(track, make_frame(now_ns, 0x100, b""), now_ns, False)
    return track


@pytest.mark.parametrize("jitters", [0, 1, -10])
def test_timing_cost_follows_students_t_with_three_degrees_of_freedom(jitters):
    density = math.gamma(2) / math.sqrt(3 * math.pi) / math.gamma(1.5) / (1 + jitters**2 / 3) ** 2
    cost = compute_residual_cost(float(jitters * MILLISECOND), float(MILLISECOND))
    assert cost == pytest.approx(-math.log2(density), abs=0.01)


@pytest.mark.parametrize("direction", [-1, 0, 1])
def test_period_adapts_only_within_the_maximum_clock_error(direction):
    tracker = ClockTracker(build_message(0x100))
    for _ in range(100):
        tracker.update_estimates(float(direction * PERIOD))
    assert tracker.period == round(PERIOD * (1 + direction * thresholds.MAX_CLOCK_ERROR_FRACTION))


def test_late_frame_is_assigned_to_the_nearest_slot():
    track = create_track()
    assert CLOCK_TRACKER.count_missed_slots(track, track.due_time + HALF_PERIOD - 1) == 0
    assert CLOCK_TRACKER.count_missed_slots(track, track.due_time + HALF_PERIOD) == 1


def test_early_frame_takes_the_next_slot_only_if_it_is_the_nearest():
    assert create_track(HALF_PERIOD).due_time == PERIOD
    assert create_track(HALF_PERIOD + 1).due_time == pytest.approx(2 * PERIOD, abs=PERIOD / 100)


def test_backlog_is_reduced_by_early_frames_and_otherwise_halves():
    assert create_empty_track().backlog == 0
    assert create_track(9 * PERIOD).backlog == 8
    assert create_track(9 * PERIOD, HALF_PERIOD - 1).backlog == 7
    assert create_track(9 * PERIOD, HALF_PERIOD).backlog == 4
    assert create_track(9 * PERIOD, *[PERIOD] * 4).backlog == 0


@pytest.mark.parametrize(
    ("missed", "bits"), [(1, thresholds.SINGLE_CATCH_UP_BITS), (2, thresholds.CATCH_UP_BITS)]
)
def test_backlogged_frame_may_follow_another_immediately(missed, bits):
    backlogged, on_time = create_track((missed + 1) * PERIOD), create_track(PERIOD)
    assert CLOCK_TRACKER.compute_arrival_cost(
        backlogged, backlogged.last_time + MILLISECOND
    ) == pytest.approx(bits)
    assert CLOCK_TRACKER.compute_arrival_cost(
        backlogged, backlogged.last_time + HALF_PERIOD
    ) == CLOCK_TRACKER.compute_arrival_cost(on_time, on_time.last_time + HALF_PERIOD)


def test_event_driven_frame_costs_only_the_magnitude_of_its_gap():
    event_tracker = ClockTracker(build_message(0x100, periodic=False))
    assert event_tracker.compute_arrival_cost(create_track(), PERIOD) == compute_event_gap_cost(
        float(PERIOD)
    )


def test_overdue_cost_is_zero_until_the_due_time_and_then_grows_continuously():
    track, jitter = create_track(), round(CLOCK_TRACKER.jitter)
    costs = [
        CLOCK_TRACKER.compute_overdue_cost(track, track.due_time + late)
        for late in (-HALF_PERIOD, 0, 1, jitter)
    ]
    assert costs == pytest.approx([0, 0, 0, 2 * math.log2(4 / 3)], abs=1e-6)


def test_first_frame_has_no_backlog_at_any_start_time():
    track, now_ns = create_empty_track(), 1000 * PERIOD
    CLOCK_TRACKER.advance_track(track, make_frame(now_ns, 0x100, b""), now_ns, False)
    assert track.backlog == 0
