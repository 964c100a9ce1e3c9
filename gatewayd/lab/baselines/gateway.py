"""gatewayd and users' detectors as baselines, with a model learned from the training set."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from gatewayd.common.progress import Progress
from gatewayd.engine.verdict import LEVEL_NAMES
from gatewayd.gateway.replay.columns import Column
from gatewayd.gateway.replay.in_memory import Log, replay_log
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.gateway.replay.user_detectors import BUILT_IN_NAME, DetectorFactories
from gatewayd.lab.protocols import Split
from gatewayd.lab.results import Trial
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.model.schema import Model
from gatewayd.model.storage import load_model, save_model


def run_gateway_trials(
    split: Split, detectors: DetectorFactories, progress: Progress
) -> dict[str, Trial]:
    """Returns a trial for gatewayd and for each detector, whose time includes the features'."""
    start = time.process_time()
    recordings = [
        InMemoryRecording(log.name, log.channels, frames)
        for log, log_split in zip(split.dataset.logs, split.log_splits, strict=True)
        if (frames := log.get_genuine_frames(log_split.train_end))
    ]
    learned_model = learn_model(recordings, progress)
    training_seconds = time.process_time() - start
    with TemporaryDirectory() as scratch_directory:
        directory = Path(scratch_directory, "model")
        save_model(learned_model, directory)
        model = load_model(directory)
        size_bytes = sum(path.stat().st_size for path in directory.rglob("*"))
    trials = {}
    for name in (BUILT_IN_NAME, *detectors):
        progress(name, 0)
        selected = {name: detectors[name]} if name in detectors else {}
        attack_probability, seconds_per_row = _evaluate_test_logs(split, model, selected)
        probabilities = np.column_stack([1 - attack_probability, attack_probability])
        trials[name] = Trial(
            split.test.labels, probabilities, training_seconds, seconds_per_row, size_bytes
        )
    return trials


def _evaluate_test_logs(
    split: Split, model: Model, detectors: DetectorFactories
) -> tuple[Column, float]:
    """Replays each log with test frames from its start, as a gateway would see it."""
    prefix = "".join(f"{name}_" for name in detectors)
    parts, seconds, frame_count = [], 0.0, 0
    for log, log_split in zip(split.dataset.logs, split.log_splits, strict=True):
        if log_split.test_start >= len(log.frames):
            parts.append(np.zeros(len(log.frames)))
            continue
        start = time.process_time()
        replay = replay_log(
            Log(log.name, log.channels, log.frames), model, DEFAULT_POLICY, detectors
        )
        seconds += time.process_time() - start
        frame_count += len(log.frames)
        verdicts, scores = (replay.columns[prefix + name] for name in ("verdict", "score"))
        parts.append(_compute_attack_probability(verdicts, scores))
    return np.concatenate(parts)[split.test.indices], seconds / frame_count


def _compute_attack_probability(verdicts: Column, scores: Column) -> Column:
    """Frames rank by verdict, then by score; only an `attack` verdict maps above 0.5."""
    is_attack = verdicts == "attack"
    levels = (verdicts != "ok").astype(float) + is_attack
    rank = (levels + 0.5 + np.arctan(np.nan_to_num(scores)) / np.pi) / len(LEVEL_NAMES)
    probabilities: Column = (rank + is_attack) / 2
    return probabilities
