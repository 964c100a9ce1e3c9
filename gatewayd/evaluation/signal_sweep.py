"""Tests the step limits that `inspect` states, by forging each protected signal."""

from dataclasses import dataclass
from itertools import product

from gatewayd.common.progress import Progress
from gatewayd.evaluation.tally import Tally, compute_ratio, sum_tallies
from gatewayd.evaluation.trials import Subject, TrialRunner
from gatewayd.frames.frame import MILLISECOND
from gatewayd.learning.signal_summary import assess_protection
from gatewayd.sim.attack_context import ForgeryOptions
from gatewayd.sim.protection import get_model_protections
from gatewayd.sim.traffic_profile import create_signal_field

LIMIT_MULTIPLES = (0.5, 1.25, 2.0)  # one size that should pass, and two that should be stopped
RAMP_DURATIONS_MS = (0, 100)


@dataclass(frozen=True)
class SweepRow:
    """The field names are `--json` keys and column headings."""

    times_limit: float  # the forged offset, as a multiple of each signal's stated limit
    ramp_ms: int
    signals: int
    stopped: float | None  # fraction of the signals
    ms_to_detect: float | None
    error_left: float | None
    harmed: int


def sweep_signals(
    subject: Subject, runners: list[TrialRunner], seed: int, progress: Progress
) -> list[SweepRow]:
    """Skips multiplexed signals, and sizes that exceed a signal's learned range."""
    model = subject.model
    protections = get_model_protections(model)
    runner_by_id = {can_id: runner for runner in runners for can_id in runner.get_target_ids()}
    tallies: dict[tuple[float, int], list[Tally]] = {
        case: [] for case in product(LIMIT_MULTIPLES, RAMP_DURATIONS_MS)
    }
    for index, signal in enumerate(model.signals):
        progress("Forging each signal", index / len(model.signals))
        message = model.messages[signal.message_index]
        limit, runner = (
            assess_protection(message, signal).step_limit,
            runner_by_id.get(message.can_id),
        )
        if limit is None or runner is None or message.selector:
            continue
        field = create_signal_field(signal.field, signal.origin, signal.low, signal.high)
        for (multiple, ramp_ms), results in tallies.items():
            if multiple * limit <= field.value_range:
                options = ForgeryOptions(
                    field, distance=multiple * limit, ramp_ns=ramp_ms * MILLISECOND
                )
                trial = runner.run_trial(
                    subject, "offset", message.can_id, protections, seed + index, options
                )
                results.append(trial.tally)
    return [_build_row(*case, sum_tallies(results)) for case, results in tallies.items()]


def _build_row(multiple: float, ramp_ms: int, tally: Tally) -> SweepRow:
    return SweepRow(
        multiple,
        ramp_ms,
        tally.masquerades,
        compute_ratio(tally.caught, tally.masquerades),
        tally.milliseconds_to_detect,
        tally.residual_error_ratio,
        tally.harmed,
    )
