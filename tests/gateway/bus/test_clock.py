"""Conversion of kernel timestamps to monotonic time."""

import time

import pytest

from gatewayd.frames.frame import MILLISECOND, SECOND
from gatewayd.gateway.bus.clock import ReceiveClock


@pytest.mark.parametrize("step", [3600 * SECOND, -3600 * SECOND, SECOND, -SECOND])
def test_timestamps_before_and_after_a_clock_step_keep_their_age(step):
    clock = ReceiveClock()
    epoch = clock.epoch_ns
    clock.epoch_ns -= step  # as if that had been the epoch until now
    now = time.monotonic_ns()
    arrival_ns = now - 30 * MILLISECOND
    for timestamp_ns in (arrival_ns + epoch, arrival_ns + epoch - step, arrival_ns + epoch):
        assert clock.to_monotonic(timestamp_ns, now) == pytest.approx(arrival_ns, abs=MILLISECOND)
    assert clock.step_count == 1
