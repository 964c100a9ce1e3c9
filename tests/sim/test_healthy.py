"""The healthy vehicle is reproducible, and each behaviour changes its traffic."""

import pytest

from gatewayd.sim.healthy.vehicle import BEHAVIOURS, simulate_healthy_drive

SECONDS = 8  # the first episode starts within 5 s


def list_contents(frames):
    return sorted((frame.can_id, frame.data) for frame in frames)


@pytest.mark.parametrize("name", BEHAVIOURS)
def test_behaviour_differs_from_the_usual_state(name):
    usual, rare = (simulate_healthy_drive(SECONDS, 1, 2, [name], chance) for chance in (0, 1))
    assert list_contents(usual) != list_contents(rare)


def test_drive_is_reproducible_and_in_time_order():
    first, second = (simulate_healthy_drive(SECONDS, 1, 2) for _ in range(2))
    times = [frame.timestamp_ns for frame in first]
    assert times == sorted(times) == [frame.timestamp_ns for frame in second]
    assert list_contents(first) == list_contents(second)
