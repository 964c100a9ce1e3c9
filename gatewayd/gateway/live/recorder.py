"""Records one or two buses for `learn`, forwarding between two so that the vehicle still works."""

from collections.abc import Sequence
from time import monotonic

import uvloop

from gatewayd.common.errors import UserError
from gatewayd.common.progress import Progress
from gatewayd.frames.frame import Frame
from gatewayd.gateway.config import load_settings
from gatewayd.gateway.live.daemon import Gateway
from gatewayd.gateway.live.model_loader import ModelLoader
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.telemetry.reporter.factory import open_reporter

MAX_FRAMES = 8_000_000  # over an hour of a busy bus, and the most that fits a Pi's memory


def record_buses(
    buses: Sequence[str], seconds: float, progress: Progress, bitrate: int
) -> InMemoryRecording:
    """SIGINT or SIGTERM ends the recording early, and keeps the frames so far."""
    settings = load_settings(None, {"bus": tuple(buses), "bitrate": bitrate})
    recording = InMemoryRecording(" and ".join(buses), list(buses), [])

    async def main() -> None:
        start_time = monotonic()

        def store_frames(frames: list[Frame]) -> None:
            recording.frames += frames
            fraction_done = (monotonic() - start_time) / seconds
            progress(f"Recording {recording.name}", min(fraction_done, 1))
            if fraction_done >= 1 or len(recording.frames) >= MAX_FRAMES:
                gateway.stop_requested.set()

        gateway = Gateway(
            settings, ModelLoader(settings, allow_warm_up=False), reporter, store_frames
        )
        await gateway.run()

    with open_reporter(settings.get_report_settings(), live=True) as reporter:
        uvloop.run(main())
    if not recording.frames:
        raise UserError(
            f"no frame was received on {recording.name}; check the wiring, bit rate and ignition"
        )
    return recording
