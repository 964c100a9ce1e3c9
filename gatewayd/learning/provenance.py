"""Identifies the recordings that a model is learned from."""

import hashlib
from collections.abc import Iterable
from pathlib import PurePath

import numpy as np
from numpy.typing import NDArray

from gatewayd.frames.frame import MICROSECOND
from gatewayd.learning.traffic import Traffic
from gatewayd.model.schema import Provenance, RecordingInfo

type Hashes = NDArray[np.uint64]

FINGERPRINT_COUNT = 64  # an excerpt of a tenth of a recording has one with probability 0.999
FINGERPRINT_FRAMES = 256  # with their timing, too many to recur in another drive
_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)  # 2**64 over the golden ratio; it mixes bits well


def describe_recordings(
    traffic: Traffic, max_fingerprints: int | None = FINGERPRINT_COUNT
) -> list[RecordingInfo]:
    """A digest covers IDs and payloads only, so it is the same in every log format."""
    names = {segment.start: PurePath(segment.name).name for segment in traffic.segments}
    recordings = []
    for start, recording in zip(
        traffic.recording_starts, traffic.split_by_recording(), strict=True
    ):
        digest = hashlib.sha256()
        for series in sorted(filter(len, recording.series), key=lambda item: item.can_id):
            digest.update(series.can_id.to_bytes(8) + series.lengths.tobytes())
            digest.update(series.payloads[:, : series.lengths.max()].tobytes())
        seconds = round(recording.seconds * traffic.timed, 1)
        frame_count = sum(map(len, recording.series))
        recordings.append(
            RecordingInfo(
                names[start],
                digest.hexdigest(),
                seconds,
                frame_count,
                _compute_fingerprints(recording)[:max_fingerprints].tobytes(),
            )
        )
    return recordings


def find_overlapping_recording(
    recording: RecordingInfo, candidates: Iterable[RecordingInfo]
) -> RecordingInfo | None:
    """`recording` must have been described with `max_fingerprints=None`."""
    fingerprints = np.frombuffer(recording.fingerprints, "<u8")
    for candidate in candidates:
        sample = np.frombuffer(candidate.fingerprints, "<u8")[:FINGERPRINT_COUNT]
        if candidate.sha256 == recording.sha256 or _contains_any(fingerprints, sample):
            return candidate
    return None


def list_recording_records(provenance: Provenance) -> list[dict[str, str | float]]:
    """The rows of a table, by heading."""
    return [
        {"name": item.name, "seconds": item.seconds, "frames": item.frames, "sha256": item.sha256}
        for item in provenance.recordings
    ]


def _contains_any(sorted_values: Hashes, values: Hashes) -> bool:
    return bool(
        (sorted_values.searchsorted(values) < sorted_values.searchsorted(values, "right")).any()
    )


def _compute_fingerprints(recording: Traffic) -> Hashes:
    """Hashes each run of frames by IDs, payloads and gaps. Returns the unique hashes, sorted."""
    series = sorted(filter(len, recording.series), key=lambda item: item.can_id)
    if not series:
        return np.zeros(0, "<u8")
    times = np.concatenate([item.times for item in series])
    order = times.argsort(kind="stable")
    contents = np.concatenate(
        [item.payloads.sum(axis=1, dtype=np.int64) + (item.can_id << 16) for item in series]
    )
    hashes = contents[order][1:].view(np.uint64) * _MULTIPLIER
    hashes += (np.diff(times[order]) // MICROSECOND).view(np.uint64)
    for _ in range(2):
        hashes = (hashes ^ hashes >> np.uint64(32)) * _MULTIPLIER
    sums = hashes.cumsum()
    runs = np.sort(sums[FINGERPRINT_FRAMES:] - sums[:-FINGERPRINT_FRAMES])
    # A run that recurs, as on a parked vehicle with a coarse clock, does not identify a recording.
    is_repeat = runs[1:] == runs[:-1]
    is_unique = ~(np.append(is_repeat, False) | np.append(False, is_repeat))
    fingerprints: Hashes = runs[is_unique[: len(runs)]].astype("<u8")
    return fingerprints
