"""Separates held-out traffic from training data, and measures how much it covers."""

from dataclasses import dataclass, replace

import numpy as np

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress, ignore_progress
from gatewayd.evaluation.clean_log import CleanLog
from gatewayd.evaluation.tables import LogRow
from gatewayd.frames.frame import SECOND
from gatewayd.learning.learn import InsufficientTrafficError, learn_model
from gatewayd.learning.provenance import describe_recordings, find_overlapping_recording
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.learning.traffic import collect_traffic
from gatewayd.model.schema import Model, RecordingInfo
from gatewayd.model.signal_decoder import SignalDecoder
from gatewayd.sim.traffic_profile import TrafficProfile

MIN_SPLIT_DURATION_NS = 30 * SECOND  # a third of a shorter log is too little to test on
HELD_OUT_FRACTION = 1 / 3  # of the logs, if no model is given
MIN_MOVED_RANGE_RATIO = 0.25  # of a signal's learned range; more than sensor noise at rest
MAX_SAMPLED_FRAMES = 500  # per ID and log, to estimate a signal's range
DURATION_TOLERANCE_SECONDS = 0.06  # a recording's duration is rounded to 0.1 s


@dataclass(frozen=True)
class LogSelection:
    held_out: list[CleanLog]
    rows: list[LogRow]
    notes: list[str]


def select_held_out_logs(logs: list[CleanLog], model: Model | None) -> LogSelection:
    """Excludes each log that shares frames with the training data of `model`, or an earlier log."""
    recordings = [_describe_log(log) for log in logs]
    training = model.provenance.recordings if model else []
    selection = LogSelection([], [], [])
    if model and not training:
        training = _guess_training_recordings(model, recordings)
        selection.notes.append(
            "the model does not record its training logs, so only their duration identifies them;"
            " learn it again for a reliable check"
        )
    accepted: list[RecordingInfo] = []
    for log, recording in zip(logs, recordings, strict=True):
        if match := find_overlapping_recording(recording, training):
            use = "training"
            selection.notes.append(f"{log.name} is not held out: the model learned {match.name}")
        elif match := find_overlapping_recording(recording, accepted):
            use = "duplicate"
            selection.notes.append(f"{log.name} is skipped: it shares frames with {match.name}")
        else:
            use = "held out" if model else "split"
            accepted.append(recording)
            selection.held_out.append(log)
        selection.rows.append(
            LogRow(recording.name, use, recording.seconds, len(log.frames), recording.sha256)
        )
    return selection


def learn_with_holdout(logs: list[CleanLog], progress: Progress) -> tuple[Model, list[CleanLog]]:
    """Holds out the last third of each log or, if all logs are short, every third log."""
    split_by_log = len(logs) >= 3 and all(
        log.frames[-1].timestamp_ns - log.frames[0].timestamp_ns < MIN_SPLIT_DURATION_NS
        for log in logs
    )
    recordings, held_out = [], []
    for number, log in enumerate(logs, 1):
        split_index = 2 * len(log.frames) // 3
        if split_by_log:
            split_index = len(log.frames) if number % 3 else 0
        if split_index:
            recordings.append(InMemoryRecording(log.name, log.channels, log.frames[:split_index]))
        if split_index < len(log.frames):
            held_out.append(replace(log, frames=log.frames[split_index:]))
    try:
        return learn_model(recordings, progress), held_out
    except InsufficientTrafficError as error:
        raise UserError(f"{error} (a third of the traffic is held out)") from error


def measure_moving_signals(model: Model, profiles: list[TrafficProfile]) -> float:
    """Returns the fraction of the model's signals that move in any of `profiles`, or 1 if none."""
    moved = []
    for signal in model.signals:
        message = model.messages[signal.message_index]
        if message.selector is None:  # in a multiplexed message, other pages share the bits
            decoder, values = SignalDecoder(signal), []
            for profile in profiles:
                frames = profile.frames_by_id.get(message.can_id, [])
                sample = frames[:: len(frames) // MAX_SAMPLED_FRAMES + 1]
                values += [decoder.get_unwrapped_value(frame) for frame in sample]
            spread = np.ptp(np.array(values or [0]).clip(signal.low, signal.high))
            moved.append(spread >= MIN_MOVED_RANGE_RATIO * (signal.high - signal.low))
    return float(np.mean(moved)) if moved else 1.0


def _describe_log(log: CleanLog) -> RecordingInfo:
    recording = InMemoryRecording(log.name, log.channels, log.frames)
    return describe_recordings(collect_traffic([recording], ignore_progress), None)[0]


def _guess_training_recordings(
    model: Model, recordings: list[RecordingInfo]
) -> list[RecordingInfo]:
    """A format 1 model stores only the total duration of its training logs."""
    for candidates in (recordings, *([recording] for recording in recordings)):
        seconds = sum(recording.seconds for recording in candidates)
        if abs(seconds - model.seconds) <= DURATION_TOLERANCE_SECONDS * len(candidates):
            return candidates
    return []
