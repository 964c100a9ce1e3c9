"""`gatewayd --replay`: evaluates a log or a pipe as the live gateway would."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from itertools import chain

from gatewayd.common.progress import ignore_progress, show_progress_bar
from gatewayd.gateway.config import Settings
from gatewayd.gateway.replay.label_files import find_label_file
from gatewayd.gateway.replay.session import ReplaySession
from gatewayd.logs.outputs import check_output_paths
from gatewayd.logs.reader import open_log
from gatewayd.logs.source import STANDARD_STREAM
from gatewayd.model.storage import load_model

# A log whose first batch is a larger fraction than this ends before a progress bar is drawn.
PROGRESS_BAR_FRACTION = 0.01


def run_replay(settings: Settings, detectors: Sequence[str] = ()) -> None:
    """`detectors` are the values of --detector."""
    path = settings.replay or STANDARD_STREAM
    secrets = [settings.mqtt_ca, settings.mqtt_cert, settings.mqtt_key, settings.mqtt_password_file]
    inputs = [path, find_label_file(path), *secrets]
    if detectors:
        from gatewayd.gateway.replay.user_detectors import list_detector_files  # imports NumPy

        inputs += list_detector_files(detectors)
    check_output_paths(
        inputs,
        [settings.out, settings.verdicts, settings.features, settings.events],
    )
    # A pipe may be live, and then cannot wait for a repair network to load.
    model = load_model(settings.model, lazy=path != STANDARD_STREAM) if settings.model else None
    with ExitStack() as stack:
        log = stack.enter_context(open_log(path, settings.get_read_options()))
        # Transmission on a bus must stop at once, without draining the pipe.
        stack.enter_context(log.source.handle_stop_signals(drain=not settings.bus))
        batches = iter(log)
        if not log.is_pipe:  # reject an unreadable file before any bus or broker is opened
            batches = chain([next(batches)], batches)
        is_long = not log.is_pipe and log.fraction_read < PROGRESS_BAR_FRACTION
        session = ReplaySession(settings, log, model, stack, detectors)
        try:
            if model is None:
                from gatewayd.gateway.replay.warm_up import run_warm_up

                batches = run_warm_up(session, log, batches)
            with show_progress_bar() if is_long else nullcontext(ignore_progress) as progress:
                for frames in batches:
                    session.process_batch(frames)
                    progress(log.name, log.fraction_read)
        except KeyboardInterrupt:
            if not (log.is_pipe and session.has_frames):
                raise  # keeps the previous outputs
            log.close()
        session.finish()
