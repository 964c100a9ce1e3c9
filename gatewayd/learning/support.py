"""Counts each check's opportunities and failures on clean traffic, in one-second windows."""

import numpy as np

from gatewayd.engine.policy import CHECK_BY_REASON
from gatewayd.frames.frame import SECOND
from gatewayd.learning.traffic import Ints, Series, Traffic
from gatewayd.learning.validation import Attack, ValidationResult
from gatewayd.model.enforcement import CHECKS, Check, Support
from gatewayd.model.schema import Signal

WINDOW_NS = SECOND
SIGNAL_CHECKS: tuple[Check, ...] = ("jump", "slide")  # only a changing signal can fail them


def measure_held_out_support(
    traffic: Traffic, held_out: list[tuple[Series, ValidationResult]], signals: list[Signal]
) -> dict[Check, Support]:
    """`held_out` has parts of one ID's frames, each evaluated by a model not fitted to it."""
    no_times = np.empty(0, np.int64)
    sent_times = np.concatenate([no_times, *(series.times for series, _ in held_out)])
    change_times = np.concatenate(
        [no_times, *(_find_change_times(series, signals) for series, _ in held_out)]
    )
    attacks = [attack for _, result in held_out for attack in result.attacks]
    sent, changed = (
        Support(_count_windows(times), recordings=traffic.count_recordings(times))
        for times in (sent_times, change_times)
    )
    return {
        # The flood limit is calibrated from these results, so it had no limit to fail yet.
        check: (changed if check in SIGNAL_CHECKS else sent)
        + Support(failures=0 if check == "flood" else _count_failures(attacks, check))
        for check in CHECKS
    }


def measure_training_failures(attacks: list[Attack]) -> dict[Check, Support]:
    """`attacks` are the final model's verdicts on one ID of its own training data."""
    structural_attacks = [attack for attack in attacks if attack[2]]
    return {
        check: Support(
            training_failures=failure_count,
            structural_failures=_count_failures(structural_attacks, check),
        )
        for check in CHECKS
        if (failure_count := _count_failures(attacks, check))
    }


def _find_change_times(series: Series, signals: list[Signal]) -> Ints:
    is_changed = np.zeros(len(series), np.bool_)
    for signal in signals:
        is_changed[1:] |= np.diff(series.read(signal.field)) != 0
    return series.times[is_changed]


def _count_failures(attacks: list[Attack], check: Check) -> int:
    return len(
        {time // WINDOW_NS for time, reason, _ in attacks if CHECK_BY_REASON.get(reason) == check}
    )


def _count_windows(times: Ints) -> int:
    return len(np.unique(times // WINDOW_NS))
