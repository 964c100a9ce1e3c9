"""Runs trials: replays clean or attacked traffic through a new pipeline, and scores it."""

from dataclasses import replace
from random import Random
from typing import NamedTuple

from gatewayd.engine.verdict import ATTACK, DROP, PASS, SUSPECT
from gatewayd.evaluation.injection import ATTACK_GAP_SECONDS
from gatewayd.evaluation.outcomes import (
    Outcome,
    Outcomes,
    collect_outcomes,
    create_protect_pipeline,
)
from gatewayd.evaluation.scoring import CLEAN_SEGMENT, Segment, score_outcomes
from gatewayd.evaluation.tally import Tally
from gatewayd.frames.frame import SECOND, Frame, format_can_id
from gatewayd.gateway.config import Settings
from gatewayd.gateway.replay.in_memory import Log, replay_log
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.gateway.replay.user_detectors import DetectorFactories
from gatewayd.model.schema import Model
from gatewayd.sim.attack_context import ForgeryOptions
from gatewayd.sim.attackers import (
    DEFAULT_DURATION_SECONDS,
    SPARSE_DURATION_SECONDS,
    get_default_duration,
)
from gatewayd.sim.attacks import Attack, AttackedLog, Episode, apply_attacks
from gatewayd.sim.protection import Protections
from gatewayd.sim.traffic_profile import TrafficProfile
from gatewayd.telemetry.events import Event

WARM_UP_SECONDS = 2.0  # clean traffic before an attack, for the engine to match and synchronise
SLOT_SECONDS = WARM_UP_SECONDS + DEFAULT_DURATION_SECONDS + ATTACK_GAP_SECONDS
MIN_TARGET_FRAMES = 20  # the first few attack frames always pass, so a slow ID needs this many
MAX_SEGMENT_FRAMES = 400_000  # several minutes; more adds run time and little variety


class Trial(NamedTuple):
    kind: str
    can_id: int | None
    tally: Tally


class Subject(NamedTuple):
    """What a trial tests: gatewayd or, if `detectors` has one entry, that detector."""

    model: Model
    policy: Settings = DEFAULT_POLICY
    detectors: DetectorFactories | None = None


class _Run(NamedTuple):
    outcomes: Outcomes
    events: list[Event]
    mismatched_channels: list[str]


def run_clean_trial(subject: Subject, channels: list[str], profile: TrafficProfile) -> Tally:
    run = _replay_frames(subject, channels, list(profile.frames))
    tally = score_outcomes(profile.frames, {}, run.outcomes)[CLEAN_SEGMENT]
    return replace(
        tally, seconds=profile.duration_seconds, mismatched_channels=run.mismatched_channels
    )


def run_attack_trials(subject: Subject, channels: list[str], attacked: AttackedLog) -> list[Trial]:
    """Returns one trial per episode."""
    outcomes, events, _ = _replay_frames(subject, attacked.get_channels(channels), attacked.frames)
    tallies = score_outcomes(attacked.frames, attacked.truth, outcomes)
    return [
        Trial(
            episode.kind,
            episode.can_id,
            tallies.get(Segment(episode.kind, number)) or _score_suspension(episode, events),
        )
        for number, episode in enumerate(attacked.episodes, 1)
    ]


def _replay_frames(subject: Subject, channels: list[str], frames: list[Frame]) -> _Run:
    if subject.detectors:
        return _Run(_collect_detector_outcomes(subject, Log("", channels, frames)), [], [])
    pipeline = create_protect_pipeline(subject.model, channels, subject.policy)
    outcomes = collect_outcomes(pipeline, frames)
    mismatched = [channels[index] for index in pipeline.get_mismatches()]
    return _Run(outcomes, pipeline.take_events(), mismatched)


def _collect_detector_outcomes(subject: Subject, log: Log) -> Outcomes:
    """A user's detector is scored as if it dropped each frame with an `attack` verdict."""
    replay = replay_log(log, subject.model, DEFAULT_POLICY, subject.detectors or {})
    (name,) = replay.detectors
    outcomes = {"suspect": Outcome(SUSPECT, PASS), "attack": Outcome(ATTACK, DROP)}
    verdicts = replay.columns[f"{name}_verdict"].tolist()
    return {index: outcomes[verdict] for index, verdict in enumerate(verdicts) if verdict != "ok"}


def _score_suspension(episode: Episode, events: list[Event]) -> Tally:
    """An episode without attack frames can only be detected by an incident."""
    delays = (
        event.began + event.duration - episode.start / SECOND
        for event in events
        if event.finding == "suspension"
        and any(target.id == format_can_id(episode.can_id or 0) for target in event.targets)
    )
    plausible_delays = [delay for delay in delays if 0 <= delay < SLOT_SECONDS]
    return Tally(episodes=1, detection_delays=plausible_delays[:1])


class TrialRunner:
    """Runs independent attack trials on the longest continuous segment of a clean log."""

    def __init__(self, channels: list[str], profile: TrafficProfile) -> None:
        self._channels = channels
        segment = profile.find_longest_segment()
        frames = profile.frames[segment.start : segment.stop][-MAX_SEGMENT_FRAMES:]
        self.profile = TrafficProfile(frames)
        self._active_ids_by_start: dict[float, set[int]] = {}
        for slot_index in range(int(self.profile.duration_seconds / SLOT_SECONDS)):
            start = slot_index * SLOT_SECONDS + WARM_UP_SECONDS
            window = self.profile.find_window(start, DEFAULT_DURATION_SECONDS)
            window_ids = {frame.can_id for frame in frames[window.start : window.stop]}
            if active_ids := window_ids & self.profile.frames_by_id.keys():
                self._active_ids_by_start[start] = active_ids

    def get_target_ids(self) -> list[int]:
        return sorted(set().union(*self._active_ids_by_start.values()))

    def run_trial(
        self,
        subject: Subject,
        kind: str,
        can_id: int | None,
        protections: Protections,
        seed: int,
        options: ForgeryOptions | None = None,
    ) -> Trial:
        """Runs one episode, in a random slot where `can_id` is active."""
        starts = [
            start
            for start, active_ids in self._active_ids_by_start.items()
            if can_id is None or can_id in active_ids
        ]
        duration = self._get_attack_duration(kind, can_id)
        latest_start = self.profile.duration_seconds - ATTACK_GAP_SECONDS - duration
        start = max(min(Random(seed).choice(starts), latest_start), WARM_UP_SECONDS)
        window = self.profile.find_window(
            start - WARM_UP_SECONDS, WARM_UP_SECONDS + duration + ATTACK_GAP_SECONDS
        )
        attack = Attack(kind, start, duration, can_id, options)
        attacked = apply_attacks(self.profile, [attack], seed, protections, index_range=window)
        return run_attack_trials(subject, self._channels, attacked)[0]

    def _get_attack_duration(self, kind: str, can_id: int | None) -> float:
        if can_id is None:
            return get_default_duration(kind)
        period = self.profile.duration_seconds / len(self.profile.frames_by_id[can_id])
        duration = max(MIN_TARGET_FRAMES * period, DEFAULT_DURATION_SECONDS)
        return min(duration, SPARSE_DURATION_SECONDS)
