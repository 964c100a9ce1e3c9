"""Divides CAN logs between the training set and the test set."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from gatewayd.flows.table import NORMAL_CLASS
from gatewayd.frames.frame import SECOND
from gatewayd.lab.can_logs import CanLog

MIN_ATTACK_FRACTION = 0.1  # of a log's attack frames, in both the training and the test set
IDENTITY_FRAMES = 200  # logs that start with the same frames and gaps are one recording
GAP_NS = 2 * SECOND  # unused frames after a cut; a few periods of the slowest common IDs


class LogSplit(NamedTuple):
    """Frames before `train_end` are for training, and those from `test_start` for testing."""

    train_end: int
    test_start: int


def split_by_time(logs: list[CanLog], test_fraction: float) -> list[LogSplit]:
    indices = (find_split_index(log.labels != NORMAL_CLASS, test_fraction) for log in logs)
    return [LogSplit(index, index) for index in indices]


def split_by_recording(logs: list[CanLog], test_fraction: float, seed: int) -> list[LogSplit]:
    """Assigns whole recordings, separately for each combination of classes.

    A recording that alone has its attack classes must serve both sets, so it is cut in time.
    """
    recordings = defaultdict(list)
    for index, log in enumerate(logs):
        recordings[_identify_recording(log)].append(index)
    strata = defaultdict(list)
    for indices in recordings.values():
        classes = frozenset().union(*(set(logs[index].labels) for index in indices))
        strata[classes - {NORMAL_CLASS}].append(indices)
    splits = {index: LogSplit(len(log.frames), len(log.frames)) for index, log in enumerate(logs)}
    random = np.random.default_rng(seed)
    for attack_classes, stratum in strata.items():
        if len(stratum) > 1:
            test_count = max(round(test_fraction * len(stratum)), 1)
            for position in random.permutation(len(stratum))[:test_count]:
                splits |= dict.fromkeys(stratum[position], LogSplit(0, 0))
        elif attack_classes:
            cuts = _cut_recording([logs[index] for index in stratum[0]], test_fraction)
            splits |= zip(stratum[0], cuts, strict=True)
    return list(splits.values())


def find_split_index(is_attack: np.typing.NDArray[np.bool_], test_fraction: float) -> int:
    """The end of a log's training set, moved if nearly all attacks would be in one subset."""
    split_index = round((1 - test_fraction) * len(is_attack))
    if is_attack.any():
        training_fraction = is_attack[:split_index].sum() / is_attack.sum()
        if not MIN_ATTACK_FRACTION <= training_fraction <= 1 - MIN_ATTACK_FRACTION:
            return int(np.quantile(np.flatnonzero(is_attack), 1 - test_fraction))
    return split_index


def _identify_recording(log: CanLog) -> tuple[tuple[int, int, int], ...]:
    """ROAD's masquerades and the outputs of `inject` are edited copies of another log."""
    return tuple(
        (frame.timestamp_ns - log.frames[0].timestamp_ns, frame.can_id, frame.head)
        for frame in log.frames[:IDENTITY_FRAMES]
    )


def _cut_recording(copies: list[CanLog], test_fraction: float) -> list[LogSplit]:
    """Cuts every copy at the same time, and leaves a gap that no feature window spans."""
    times = [np.maximum.accumulate([frame.timestamp_ns for frame in log.frames]) for log in copies]
    times = [log_times - log_times[0] for log_times in times]
    merged_times = np.concatenate(times)
    order = merged_times.argsort(kind="stable")
    is_attack = np.concatenate([log.labels != NORMAL_CLASS for log in copies])[order]
    cut_index = min(find_split_index(is_attack, test_fraction), len(order) - 1)
    cut_ns = merged_times[order[cut_index]]
    # The gap is taken from the larger set, and is shortened if it would take most of an attack.
    earlier_attack_times = merged_times[order[:cut_index][is_attack[:cut_index]]]
    start_ns = cut_ns - GAP_NS
    if len(earlier_attack_times):
        start_ns = max(start_ns, earlier_attack_times[len(earlier_attack_times) // 2] + 1)
    bounds = [min(start_ns, cut_ns), cut_ns]
    return [LogSplit(*log_times.searchsorted(bounds).tolist()) for log_times in times]
