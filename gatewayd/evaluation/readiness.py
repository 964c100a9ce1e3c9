"""Decides from a vehicle's own logs whether it is ready for protect mode."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.evaluation.clean_log import read_clean_logs
from gatewayd.evaluation.held_out import (
    HELD_OUT_FRACTION,
    learn_with_holdout,
    measure_moving_signals,
    select_held_out_logs,
)
from gatewayd.evaluation.requirements import (
    MIN_HELD_OUT_MINUTES,
    REQUIRED_KINDS,
    describe_evidence,
    find_data_objections,
    find_objections,
    recommend_next_step,
)
from gatewayd.evaluation.signal_sweep import SweepRow, sweep_signals
from gatewayd.evaluation.tables import (
    AttackRow,
    CleanRow,
    IdRow,
    LogRow,
    build_attack_row,
    build_clean_row,
    build_id_row,
)
from gatewayd.evaluation.tally import Tally, sum_tallies
from gatewayd.evaluation.trials import SLOT_SECONDS, Subject, Trial, TrialRunner, run_clean_trial
from gatewayd.frames.frame import format_can_id
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.replay.in_memory import Log
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.gateway.replay.user_detectors import BUILT_IN_NAME, DetectorFactories
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.model.schema import Model
from gatewayd.sim.attackers import EVASIVE_ATTACKS
from gatewayd.sim.attacks import ATTACK_KINDS
from gatewayd.sim.protection import get_model_protections
from gatewayd.sim.traffic_profile import TrafficProfile

EPISODES_PER_KIND = 4
PER_ID_KINDS = ("flam", "masquerade")
MAX_TARGET_IDS = 300  # more than a real bus carries


@dataclass(frozen=True)
class EvaluationOptions:
    seed: int = 0
    min_minutes: float = MIN_HELD_OUT_MINUTES
    policy: Settings = DEFAULT_POLICY
    detectors: DetectorFactories = field(default_factory=dict)
    read_options: ReadOptions = DEFAULT_READ_OPTIONS
    sweeps_signals: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.min_minutes < math.inf:
            raise UserError(f"--min-minutes is {self.min_minutes}; expected a number such as 30")


@dataclass(frozen=True)
class Results:
    """The field names are `--json` keys."""

    clean: CleanRow
    attacks: list[AttackRow]
    ids: list[IdRow]


@dataclass(frozen=True)
class Evaluation(Results):
    ready: bool
    objections: list[str]
    evidence: str
    next_step: str
    held_out_seconds: float
    min_minutes: float
    seed: int
    model: str  # a digest; empty if the model is not saved
    config: str  # a digest
    logs: list[LogRow]
    detectors: dict[str, Results]
    notes: list[str]
    sweep: list[SweepRow] = field(default_factory=list)

    def build_clean_table(self) -> list[dict[str, Any]]:
        return [prefix | asdict(results.clean) for prefix, results in self._list_results()]

    def build_attack_table(self) -> list[dict[str, Any]]:
        """The rows of one attack are adjacent."""
        return [
            {"attack": row.attack} | prefix | asdict(results.attacks[index])
            for index, row in enumerate(self.attacks)
            for prefix, results in self._list_results()
        ]

    def _list_results(self) -> list[tuple[dict[str, Any], Results]]:
        """Pairs each detector's results with its `detector` cell, if there is more than one."""
        named_results = {BUILT_IN_NAME: self, **self.detectors}.items()
        return [
            ({"detector": name} if self.detectors else {}, item) for name, item in named_results
        ]


def evaluate_readiness(
    sources: Sequence[Path | Log],
    model: Model | None,
    options: EvaluationOptions,
    progress: Progress = ignore_progress,
) -> tuple[Evaluation, Model]:
    """If `model` is None, learns one from two thirds of the traffic and tests on the rest."""
    logs = read_clean_logs(sources, progress, options.read_options)
    channels = list(dict.fromkeys(name for log in logs for name in log.channels))
    notes = [note for log in logs for note in log.notes]
    notes += check_log_channels(options.policy, channels)
    selection = select_held_out_logs(logs, model)
    logs, held_out_fraction = selection.held_out or logs, 1.0
    if model is None:
        model, logs = learn_with_holdout(logs, progress)
        held_out_fraction = HELD_OUT_FRACTION
    drives = [(log.channels, TrafficProfile(log.frames)) for log in logs]
    runners = [runner for drive in drives if (runner := TrialRunner(*drive)).get_target_ids()]
    if not runners:
        raise UserError(
            f"{logs[0].name} is too short: an attack trial needs {SLOT_SECONDS:g} s of continuous"
            " traffic; record a longer drive"
        )

    def run_trials(detectors: DetectorFactories) -> tuple[Tally, list[Trial]]:
        subject = Subject(model, options.policy, detectors)
        progress("Replaying the clean drive", 0)
        clean = sum_tallies(run_clean_trial(subject, *drive) for drive in drives)
        return clean, _run_all_attacks(subject, runners, options.seed, progress)

    detector_results = {
        name: _build_results(model, *run_trials({name: factory}))
        for name, factory in options.detectors.items()
    }
    clean, trials = run_trials({})
    seconds = round(clean.seconds, 1) if selection.held_out else 0.0
    moving_ratio = measure_moving_signals(model, [profile for _, profile in drives])
    data_objections = find_data_objections(
        seconds, 1.0 if clean.mismatched_channels else moving_ratio, options.min_minutes
    )
    required = [_sum_kind(trials, kind) for kind in REQUIRED_KINDS]
    objections = find_objections(clean, required) + data_objections
    missing_seconds = (60 * options.min_minutes - seconds) / held_out_fraction
    evaluation = Evaluation(
        **vars(_build_results(model, clean, trials)),
        ready=not objections,
        objections=objections,
        evidence=describe_evidence(clean, seconds),
        next_step=recommend_next_step(clean, not data_objections, missing_seconds)
        if objections
        else "run in `shadow` mode on the vehicle, and review its incidents before `protect`",
        held_out_seconds=seconds,
        min_minutes=options.min_minutes,
        seed=options.seed,
        model=model.digest,
        config=options.policy.compute_digest(),
        logs=selection.rows,
        detectors=detector_results,
        notes=notes + selection.notes,
        sweep=sweep_signals(Subject(model, options.policy), runners, options.seed, progress)
        if options.sweeps_signals
        else [],
    )
    return evaluation, model


def _sum_kind(trials: list[Trial], kind: str) -> Tally:
    return sum_tallies(trial.tally for trial in trials if trial.kind == kind)


def _build_results(model: Model, clean: Tally, trials: list[Trial]) -> Results:
    attacks = [build_attack_row(kind, _sum_kind(trials, kind)) for kind in ATTACK_KINDS]
    return Results(build_clean_row(clean), attacks, _build_id_rows(model, clean, trials))


def _run_all_attacks(
    subject: Subject, runners: list[TrialRunner], seed: int, progress: Progress
) -> list[Trial]:
    protections = get_model_protections(subject.model)
    runner_by_id = {can_id: runner for runner in runners for can_id in runner.get_target_ids()}
    target_ids = sorted(
        runner_by_id, key=lambda can_id: -len(runner_by_id[can_id].profile.frames_by_id[can_id])
    )[:MAX_TARGET_IDS]
    plan: list[tuple[str, TrialRunner, int | None]] = []
    for kind in ATTACK_KINDS:
        if kind in PER_ID_KINDS:
            plan += [(kind, runner_by_id[can_id], can_id) for can_id in target_ids]
        else:
            plan += [(kind, runner, None) for runner in islice(cycle(runners), EPISODES_PER_KIND)]
    trials = []
    for index, (kind, runner, can_id) in enumerate(plan):
        progress(f"Attacking: {kind}", index / len(plan))
        known_protections = protections if kind in EVASIVE_ATTACKS else {}
        trial_seed = seed * len(plan) + index
        trials.append(runner.run_trial(subject, kind, can_id, known_protections, trial_seed))
    return trials


def _build_id_rows(model: Model, clean: Tally, trials: list[Trial]) -> list[IdRow]:
    injections, masquerades = (
        {
            trial.can_id: trial.tally
            for trial in trials
            if trial.kind == kind and trial.can_id is not None
        }
        for kind in PER_ID_KINDS
    )
    return [
        build_id_row(
            format_can_id(can_id),
            model.get_message_name(can_id),
            clean.harmed_ids[can_id],
            injections.get(can_id, Tally()),
            masquerades.get(can_id, Tally()),
        )
        for can_id in sorted({*injections, *clean.harmed_ids})
    ]
