"""Compares a sample of the traffic, from the buses or a log, with the model."""

import socket
import time
from collections.abc import Iterator

from gatewayd.frames.frame import ERROR_FLAG, Frame
from gatewayd.gateway.bus.frame_stream import receive_frames
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.doctor.findings import CheckResults
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.logs.reader import open_log
from gatewayd.model.schema import Model

SAMPLE_SECONDS = 5.0  # the engine reports a mismatch after 3 s on a typical bus
SILENCE_TIMEOUT_SECONDS = 2.0  # longer than the period of the slowest common messages


def check_traffic(
    model: Model, settings: Settings, sockets: dict[str, socket.socket]
) -> CheckResults:
    if settings.replay is None:
        yield from _compare_frames(model, list(sockets), _receive_frames(list(sockets.values())))
        return
    with open_log(settings.replay, settings.get_read_options()) as log:
        yield from _compare_frames(model, log.channels, (frame for batch in log for frame in batch))
        for warning in check_log_channels(settings, log.channels):
            yield "warning", warning


def _compare_frames(model: Model, channels: list[str], frames: Iterator[Frame]) -> CheckResults:
    pipeline = PipelineAdapter(Settings(), channels, model)
    active_indexes = set()
    for frame in frames:
        if not frame.can_id & ERROR_FLAG:
            active_indexes.add(frame.channel_index)
            pipeline.process_frame(frame)
    if not active_indexes:
        yield "warning", "not compared with the vehicle, since no frame was read"
        return
    counters = pipeline.get_counters().channels
    mismatched = [channel.name for channel in counters if channel.model_mismatch]
    if not mismatched:
        yield "ok", "no mismatch with the traffic"
        return
    # The model may cover only one of two buses.
    yield (
        "problem" if len(mismatched) == len(active_indexes) else "warning",
        f"model-mismatch: it does not match the traffic on {' and '.join(mismatched)}, so only "
        "floods and fuzzing are stopped there; check for swapped ports, or learn this vehicle",
    )


def _receive_frames(sockets: list[socket.socket]) -> Iterator[Frame]:
    deadline = time.monotonic() + SAMPLE_SECONDS
    for frame in receive_frames(sockets, SILENCE_TIMEOUT_SECONDS):
        if frame is None or time.monotonic() >= deadline:
            return
        yield frame
