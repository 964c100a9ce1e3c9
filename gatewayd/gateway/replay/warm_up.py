"""Replay without a model: forwards the first frames, learns from them, and evaluates the rest."""

import math
import time
from collections.abc import Iterator
from contextlib import closing
from itertools import chain

from gatewayd.frames.frame import SECOND, Frame
from gatewayd.gateway.replay.session import ReplaySession
from gatewayd.gateway.warm_up import WARM_UP_DURATION_NS, InsufficientTrafficError, WarmUp
from gatewayd.logs.reader import LogReader

type Batches = Iterator[list[Frame]]

SHORT_FILE_NS = 3 * WARM_UP_DURATION_NS  # a shorter file warms up on its first third
LOOK_AHEAD_SECONDS = 0.5  # a piped recording delivers 2 s of traffic within this time


def run_warm_up(session: ReplaySession, log: LogReader, batches: Batches) -> Batches:
    """Runs the warm-up, and returns the batches that remain to be evaluated."""
    batches = chain([next(batches)], batches)  # a pipe may block, or be empty
    duration_ns = WARM_UP_DURATION_NS
    if not log.is_pipe:
        length_ns, batches = _look_ahead(log, batches, SHORT_FILE_NS)
        duration_ns = min((length_ns or 0) // 3, WARM_UP_DURATION_NS)
    session.reporter.log_message(
        "info",
        f"no --model, so warming up: the first {duration_ns / SECOND:.3g} s are forwarded "
        "unevaluated, used for training, and excluded from the scores",
    )
    with closing(WarmUp(log.channels, duration_ns)) as warm_up:
        start_ns = time.monotonic_ns()
        batches = _collect_frames(session, warm_up, batches)
        try:
            if not warm_up.is_full:
                raise InsufficientTrafficError
            warm_up.start_learning()
            is_faster_than_real_time = 2 * (time.monotonic_ns() - start_ns) < warm_up.elapsed_ns
            is_recording, batches = _detect_recording(log, batches, is_faster_than_real_time)
            while (model := warm_up.poll_model(wait=is_recording)) is None:
                frames = next(batches, None)
                if frames is None and log.source.is_stopped:
                    return batches
                is_recording = frames is None
                session.process_batch(frames or [])
        except InsufficientTrafficError:
            session.reporter.log_message(
                "warning",
                f"{log.name} has too little traffic to learn from, so it is forwarded unevaluated; "
                "specify --model",
            )
            return batches
    session.set_model(model)
    session.reporter.log_message(
        "info", f"warmed up: learned {len(model.messages)} IDs; evaluation starts here"
    )
    for note in model.notes:
        session.reporter.log_message("info", note)
    return batches


def _collect_frames(session: ReplaySession, warm_up: WarmUp, batches: Batches) -> Batches:
    for frames in batches:
        previous_count = len(warm_up.frames)
        is_full = warm_up.add_frames(frames)
        consumed_count = len(warm_up.frames) - previous_count
        session.process_batch(frames[:consumed_count])
        if is_full:
            return chain([frames[consumed_count:]] if consumed_count < len(frames) else [], batches)
    return batches


def _detect_recording(
    log: LogReader, batches: Batches, is_faster_than_real_time: bool
) -> tuple[bool, Batches]:
    """Returns whether the input is a recording, which can wait for training, or is live."""
    if not (log.is_pipe and is_faster_than_real_time):
        return not log.is_pipe, batches
    available_ns, batches = _look_ahead(log, batches, 2 * SECOND, LOOK_AHEAD_SECONDS)
    return available_ns is not None, batches


def _look_ahead(
    log: LogReader, batches: Batches, duration_ns: int, timeout_seconds: float = math.inf
) -> tuple[int | None, Batches]:
    """Returns how much of `duration_ns` the input holds (None on timeout), and the batches."""
    deadline = time.monotonic() + timeout_seconds
    probe = WarmUp(log.channels, duration_ns)
    buffered_batches = []
    for frames in batches:
        buffered_batches.append(frames)
        if probe.add_frames(frames):
            break
        if time.monotonic() > deadline:
            return None, chain(filter(None, buffered_batches), batches)
    return probe.elapsed_ns, chain(filter(None, buffered_batches), batches)
