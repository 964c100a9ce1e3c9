"""A strict receiver for a simulated vehicle, which verifies lengths, checksums and counters."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gatewayd.frames.frame import Frame
from gatewayd.sim.vehicle import Vehicle


class Rejection(NamedTuple):
    frame_index: int
    cause: str  # "length", "checksum", or "counter" for a step other than 1 between valid frames


def find_rejections(vehicle: Vehicle, frames: Sequence[Frame]) -> list[Rejection]:
    indices_by_id = defaultdict(list)
    for index, frame in enumerate(frames):
        indices_by_id[frame.can_id].append(index)
    rejections = []
    for message in vehicle.messages:
        indices = np.array(indices_by_id[message.can_id], int)
        has_length = np.array([frames[index].length == message.length for index in indices], bool)
        rejections += [Rejection(int(index), "length") for index in indices[~has_length]]
        indices = indices[has_length]
        data = b"".join(frames[index].data for index in indices)
        rows = np.frombuffer(data, np.uint8).reshape(-1, message.length)
        message.write_checksums(expected_rows := rows.copy())
        is_valid = (rows == expected_rows).all(axis=1)
        rejections += [Rejection(int(index), "checksum") for index in indices[~is_valid]]
        if message.counter:
            steps = np.diff(message.counter.read(rows[is_valid])) % (message.counter.max_raw + 1)
            skipped = indices[is_valid][1:][steps != 1]
            rejections += [Rejection(int(index), "counter") for index in skipped]
    return sorted(rejections)
