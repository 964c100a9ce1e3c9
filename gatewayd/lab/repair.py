"""Scores AM-DDAE, as published and as deployed, and its baselines against original payloads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.frames.frame import WORD_BYTES, Frame, format_can_id
from gatewayd.lab.can_logs import CanLog
from gatewayd.lab.masquerades import (
    MAX_BYTE_VALUE,
    SEEN_KINDS,
    UNSEEN_KINDS,
    MasqueradeEpisode,
    generate_episodes,
    scale_payloads,
)
from gatewayd.lab.oracle_repair import repair_episodes
from gatewayd.lab.results import Row, Tables
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.methods import am_ddae
from gatewayd.methods.gan import train_gan
from gatewayd.methods.nn.arrays import Floats
from gatewayd.methods.nn.optimisers import AdaptiveMomentum, Momentum
from gatewayd.methods.nn.training import LossCurve
from gatewayd.model.schema import Model, RepairNetwork
from gatewayd.sim.traffic_profile import TrafficProfile

TRAINING_FRACTION = 0.65
MAX_TRAINING_ROWS = 325_000  # the paper's
NOISE_FRACTION = 0.1  # of a byte's range; the paper gives no value
PUBLISHED, DEPLOYED, HOLD_LAST = "am-ddae as published", "am-ddae as deployed", "hold-last"


@dataclass(frozen=True)
class RepairDataset:
    """A model and training data from the first part of each log, and episodes in the rest."""

    model: Model
    training_inputs: Floats  # training payloads under the seen attacks, scaled
    training_targets: Floats  # the original payloads
    tests: list[tuple[list[Frame], list[MasqueradeEpisode]]]

    def get_forged_payloads(self, kind: str) -> Floats:
        episodes = chain.from_iterable(episodes for _, episodes in self.tests)
        return scale_payloads([frame for episode in episodes for frame in episode.forged[kind]])

    def repair_payloads(self, networks: dict[int, RepairNetwork]) -> Floats:
        repairs = (repair_episodes(self.model, networks, *test) for test in self.tests)
        return scale_payloads(list(chain.from_iterable(repairs)))


def build_repair_dataset(
    logs: Sequence[CanLog], seed: int, progress: Progress = ignore_progress
) -> RepairDataset:
    """Skips frames labelled as attacks, whose original payloads are unknown."""
    recordings, tests, training_inputs, training_targets = [], [], [], []
    for log_index, log in enumerate(logs):
        progress(f"forging frames of {log.name}", log_index / len(logs))
        frames = log.get_genuine_frames()
        if not frames:
            continue
        profile = TrafficProfile(frames)
        split_seconds = TRAINING_FRACTION * profile.duration_seconds
        training_frames = frames[: profile.find_index(split_seconds)]
        recordings.append(InMemoryRecording(log.name, log.channels, training_frames))
        tests.append(
            (frames, generate_episodes(profile, split_seconds, profile.duration_seconds, seed))
        )
        attacked_frames = list(frames)
        for episode_index, episode in enumerate(generate_episodes(profile, 0, split_seconds, seed)):
            forged_frames = episode.forged[SEEN_KINDS[episode_index % len(SEEN_KINDS)]]
            for index, forged_frame in zip(episode.target_indices, forged_frames, strict=True):
                attacked_frames[index] = forged_frame
        training_inputs.append(scale_payloads(attacked_frames[: len(training_frames)]))
        training_targets.append(scale_payloads(training_frames))
    if not any(episodes for _, episodes in tests):
        raise UserError(
            "no signal varies for long enough in the logs' last third; "
            "record at least 15 s of a moving vehicle"
        )
    row_count = sum(map(len, training_targets))
    rows = np.random.default_rng(seed).permutation(row_count)[:MAX_TRAINING_ROWS]
    model = learn_model(recordings, progress)
    return RepairDataset(
        model, np.concatenate(training_inputs)[rows], np.concatenate(training_targets)[rows], tests
    )


def compare_repairs(
    dataset: RepairDataset, seed: int, progress: Progress = ignore_progress
) -> tuple[Tables, dict[str, LossCurve]]:
    """Returns a table per attack kind, and the training curves of the published networks."""
    networks: dict[str, Callable[[Floats], Floats]] = {"no repair": lambda rows: rows}
    curves: dict[str, LossCurve] = {}
    # The paper's loss is against the network's own input.
    for name, targets, optimiser in (
        (PUBLISHED, dataset.training_inputs, AdaptiveMomentum),
        ("am-ddae, fixed momentum", dataset.training_inputs, Momentum),
        ("am-ddae, taught the truth", dataset.training_targets, AdaptiveMomentum),
    ):
        progress(name, len(curves) / 4)
        network, curves[name] = am_ddae.train_published(
            dataset.training_inputs, targets, seed, optimiser
        )
        networks[name] = network.predict
    progress("gan", len(curves) / 4)
    networks["gan"] = train_gan(dataset.training_inputs, dataset.training_targets, seed)

    scorer = _RepairScorer(dataset)
    noise = np.random.default_rng(seed).normal(0, NOISE_FRACTION, scorer.payloads.shape)
    noisy_payloads = np.clip(scorer.payloads + noise.astype(np.float32), 0, 1)
    attacks = {
        **{f"Seen attack: {kind}": dataset.get_forged_payloads(kind) for kind in SEEN_KINDS},
        **{f"Unseen attack: {kind}": dataset.get_forged_payloads(kind) for kind in UNSEEN_KINDS},
        f"Gaussian noise, {NOISE_FRACTION:.0%} of the range": noisy_payloads,
    }
    # These two do not read the forged bytes, so one result serves every attack kind.
    context_repairs = {
        HOLD_LAST: dataset.repair_payloads({}),
        DEPLOYED: dataset.repair_payloads(dataset.model.repair_networks),
    }
    tables = {}
    for title, forged in attacks.items():
        repairs = {name: np.clip(network(forged), 0, 1) for name, network in networks.items()}
        tables[title] = [
            {"method": name, **scorer.score_repair(repaired, forged, context_repairs[HOLD_LAST])}
            for name, repaired in (repairs | context_repairs).items()
        ]
    tables["As deployed, by ID"] = scorer.score_by_id(
        context_repairs[DEPLOYED], context_repairs[HOLD_LAST]
    )
    return tables, curves


class _RepairScorer:
    def __init__(self, dataset: RepairDataset) -> None:
        targets = [
            (frames[index], episode.field)
            for frames, episodes in dataset.tests
            for episode in episodes
            for index in episode.target_indices
        ]
        self.payloads = scale_payloads([frame for frame, _ in targets])
        self._ids = np.array([frame.can_id for frame, _ in targets])
        self._byte_mask = np.arange(WORD_BYTES) < np.array([[frame.length] for frame, _ in targets])
        # The weight of one unit of each byte, as a fraction of the attacked signal's range.
        self._byte_weights = np.zeros(self.payloads.shape)
        for weights, (_, field) in zip(self._byte_weights, targets, strict=True):
            byte_weights = 256.0 ** np.arange(field.size) / field.value_range
            if field.byte_order == "big":
                byte_weights = byte_weights[::-1]
            weights[field.offset : field.offset + field.size] = byte_weights

    def _compute_signal_errors(self, repaired: Floats) -> Floats:
        differences = np.round(MAX_BYTE_VALUE * repaired) - np.round(MAX_BYTE_VALUE * self.payloads)
        errors: Floats = np.abs(np.vecdot(differences, self._byte_weights))
        return errors

    def score_by_id(self, repaired: Floats, held: Floats) -> list[Row]:
        repair_errors = self._compute_signal_errors(repaired)
        hold_errors = self._compute_signal_errors(held)
        groups = {can_id: self._ids == can_id for can_id in np.unique(self._ids).tolist()}
        return [
            {
                "ID": format_can_id(can_id),
                "frames": int(rows.sum()),
                "signal error": round(float(repair_errors[rows].mean()), 4),
                "times hold-last": _compute_error_ratio(repair_errors[rows], hold_errors[rows]),
            }
            for can_id, rows in groups.items()
        ]

    def score_repair(self, repaired: Floats, forged: Floats, held: Floats) -> Row:
        errors = np.abs(repaired - self.payloads)[self._byte_mask]
        original = self.payloads[self._byte_mask]
        signal_errors = self._compute_signal_errors(repaired)
        hold_errors = self._compute_signal_errors(held)
        metrics = {
            "absolute error": errors.mean(),
            "error ratio": (errors[original > 0] / original[original > 0]).mean(),
            "standard deviation": errors.std(),
            "error against its input": np.abs(repaired - forged)[self._byte_mask].mean(),
            "signal error": signal_errors.mean(),
        }
        return {
            **{name: round(float(value), 4) for name, value in metrics.items()},
            "times hold-last": _compute_error_ratio(signal_errors, hold_errors),
        }


def _compute_error_ratio(errors: Floats, hold_errors: Floats) -> float | None:
    return round(float(errors.sum() / hold_errors.sum()), 2) if hold_errors.any() else None
