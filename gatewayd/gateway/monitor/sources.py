"""The sources of snapshots: a running gateway, or this process's evaluation of frames."""

import math
import socket
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

import msgspec

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import SECOND, UNTIMED_FLAG, Frame
from gatewayd.gateway.bus.frame_stream import receive_frames
from gatewayd.gateway.bus.sockets import open_bus
from gatewayd.gateway.config import Settings
from gatewayd.gateway.monitor.activity import ActivityTable
from gatewayd.gateway.monitor.server import open_socket_address
from gatewayd.gateway.monitor.snapshot import (
    SNAPSHOT_INTERVAL_SECONDS,
    OpenIncident,
    Snapshot,
    track_open_incidents,
)
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.logs.reader import open_log
from gatewayd.model.schema import Model

IDLE_BATCH: Sequence[Frame | None] = (None,)
MAX_SNAPSHOT_BYTES = 1 << 18  # above 1,024 rows of 64-byte payloads


def read_gateway(state_directory: Path) -> Iterator[Snapshot]:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
        try:
            with open_socket_address(state_directory) as address:
                connection.connect(address)
        except PermissionError:
            raise UserError(f"{state_directory} is the gateway's own; run this with sudo") from None
        except OSError:
            raise UserError(
                f"no gateway is running with the state directory {state_directory}; "
                "start one, or pass a LOG or --bus"
            ) from None
        while message := connection.recv(MAX_SNAPSHOT_BYTES):
            try:
                yield msgspec.msgpack.decode(message, type=Snapshot)
            except msgspec.DecodeError:
                raise UserError("the running gateway is another release; restart it") from None


def read_buses(settings: Settings, model: Model | None) -> Iterator[Snapshot]:
    with ExitStack() as stack:
        buses = [stack.enter_context(open_bus(name, settings.bitrate)) for name in settings.bus]
        pipeline = PipelineAdapter(settings, list(settings.bus), model)
        frames = receive_frames(buses, SNAPSHOT_INTERVAL_SECONDS)
        yield from _evaluate_frames(pipeline, frames, math.inf)


def read_log(
    path: Path, settings: Settings, model: Model | None, speed: float
) -> Iterator[Snapshot]:
    """A file plays at `speed` times its recorded rate; a pipe as it arrives."""
    with open_log(path, settings.get_read_options()) as log:
        frames = chain.from_iterable(batch or IDLE_BATCH for batch in log)
        pipeline = PipelineAdapter(settings, log.channels, model)
        yield from _evaluate_frames(pipeline, frames, math.inf if log.is_pipe else speed)


def _evaluate_frames(
    pipeline: PipelineAdapter, frames: Iterable[Frame | None], speed: float
) -> Iterator[Snapshot]:
    """None in `frames` means that the source is idle."""
    activity, incidents = ActivityTable(), dict[str, OpenIncident]()
    interval_ns = int(SNAPSHOT_INTERVAL_SECONDS * SECOND)
    now = frame_time = snapshot_time = arrival_time = 0

    def create_snapshot() -> Snapshot:
        track_open_incidents(incidents, pipeline.take_events())
        return activity.create_snapshot(now, pipeline, incidents)

    for frame in frames:
        if frame is None:
            now = frame_time + time.monotonic_ns() - arrival_time
            pipeline.tick(now)
        else:
            now = frame_time = frame.timestamp_ns
            arrival_time = time.monotonic_ns()
            pipeline.process_frame(frame)
            activity.record_frame(frame, pipeline.verdict)
        if abs(now - snapshot_time) >= interval_ns:
            snapshot_time = now
            yield create_snapshot()
            if frame is not None and not frame.flags & UNTIMED_FLAG:
                time.sleep(SNAPSHOT_INTERVAL_SECONDS / speed)
    yield create_snapshot()
