"""Two simple detectors to compare gatewayd with.

Each training function takes lists of clean frames, and returns a function from frames to outcomes.
"""

from collections import defaultdict
from itertools import pairwise
from statistics import median

import numpy as np

from gatewayd.engine.verdict import ATTACK, DROP
from gatewayd.evaluation.outcomes import Outcome
from gatewayd.frames.frame import ID_MASK
from gatewayd.lab.can_logs import extract_payload_bytes
from gatewayd.methods import pd_ml

DROPPED = Outcome(ATTACK, DROP)


def train_published_pd_ml(recordings):
    """One centroid over the ID and eight bytes, with the mean distance as its threshold."""

    def build_rows(frames):
        can_ids = [frame.can_id & ID_MASK for frame in frames]
        return np.column_stack([can_ids, extract_payload_bytes(frames)]).astype(np.float32)

    detector = pd_ml.fit_detector(np.concatenate([build_rows(frames) for frames in recordings]))

    def evaluate_frames(frames):
        is_outlier = detector.compute_distances(build_rows(frames)) > detector.threshold
        return dict.fromkeys(np.flatnonzero(is_outlier).tolist(), DROPPED)

    return evaluate_frames


def train_static_rules(recordings):
    """Allows known IDs and lengths only, at least half a period after the last allowed frame."""
    allowed, intervals_by_id = set(), defaultdict(list)
    for frames in recordings:
        timestamps_by_id = defaultdict(list)
        for frame in frames:
            allowed.add((frame.can_id, frame.length))
            timestamps_by_id[frame.can_id].append(frame.timestamp_ns)
        for can_id, timestamps in timestamps_by_id.items():
            intervals_by_id[can_id] += [later - earlier for earlier, later in pairwise(timestamps)]
    # An ID gets no timing rule if the clean recordings already violate it.
    min_intervals = {
        can_id: median(intervals) / 2
        for can_id, intervals in intervals_by_id.items()
        if intervals and min(intervals) >= median(intervals) / 2
    }

    def evaluate_frames(frames):
        outcomes, last_passed_ns = {}, {}
        for index, frame in enumerate(frames):
            can_id = frame.can_id
            interval = frame.timestamp_ns - last_passed_ns.get(can_id, -np.inf)
            if (can_id, frame.length) in allowed and interval >= min_intervals.get(can_id, 0):
                last_passed_ns[can_id] = frame.timestamp_ns
            else:
                outcomes[index] = DROPPED
        return outcomes

    return evaluate_frames


BASELINES = {"pd-ml": train_published_pd_ml, "rules": train_static_rules}
