"""The state of one replay: consumes batches of frames, and writes outputs and incidents."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO

from gatewayd.frames.frame import Frame
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.replay.batch_evaluator import BatchEvaluator
from gatewayd.gateway.replay.label_files import NoFrameLabelsError, load_labeller
from gatewayd.gateway.replay.recorder import VerdictRecorder
from gatewayd.gateway.replay.summary import (
    build_coverage_summary,
    build_score_summary,
    build_summary,
)
from gatewayd.gateway.replay.verdict_writer import VerdictWriter
from gatewayd.logs.outputs import name_write_errors, open_output
from gatewayd.logs.reader import LogReader
from gatewayd.logs.writer import CandumpWriter
from gatewayd.model.schema import Model
from gatewayd.telemetry.reporter.factory import open_reporter

POLL_SECONDS = 0.1  # the reporter needs several polls a second


class ReplaySession:
    def __init__(
        self,
        settings: Settings,
        log: LogReader,
        model: Model | None,
        stack: ExitStack,
        detectors: Sequence[str] = (),
    ) -> None:
        """Registers the outputs and buses that it opens with `stack`."""
        self._settings = settings
        self._log = log
        self._pipeline = PipelineAdapter(settings, log.channels, model)
        self._evaluator = BatchEvaluator(self._pipeline)
        self._evaluator.is_warming_up = model is None
        self._labeller = None
        try:
            self._labeller = load_labeller(settings.replay) if settings.replay else None
        except NoFrameLabelsError as error:
            log.warnings.append(f"{error}, so it is not scored")
        self._analysis = None
        if settings.features or detectors:
            from gatewayd.gateway.replay.analysis import ReplayAnalysis  # imports NumPy

            self._analysis = ReplayAnalysis(log, settings.features, detectors, stack)
            if model is not None:
                self._analysis.set_model(model)
        self._player = None
        if settings.bus:
            from gatewayd.gateway.replay.player import FramePlayer

            self._player = stack.enter_context(closing(FramePlayer(settings, self._report_pending)))
        self.reporter = stack.enter_context(
            open_reporter(settings.get_report_settings(), live=False, streaming=log.is_pipe)
        )
        self._outputs: list[tuple[Path, BinaryIO, Callable[[], bytes]]] = []
        if settings.out:
            log_writer = self._evaluator.log_writer = CandumpWriter(log.channels, exact=True)
            self._add_output(settings.out, log_writer.take_bytes, stack)
        if settings.verdicts:
            extra_columns = self._analysis.detector_columns if self._analysis else []
            verdict_writer = VerdictWriter(log.channels, extra_columns)
            self._evaluator.verdict_writer = verdict_writer
            self._add_output(settings.verdicts, verdict_writer.take_bytes, stack)
        # The last frame's timestamp, and the monotonic time of its arrival.
        self._last_frame_times: tuple[int, int] | None = None
        self._last_poll_time = 0.0
        self._logged_warning_count = 0
        self._incident_count = 0

    @property
    def has_frames(self) -> bool:
        return self._last_frame_times is not None

    def process_batch(self, frames: list[Frame]) -> None:
        """An empty batch means that the pipe is idle."""
        if frames:
            self._last_frame_times = frames[-1].timestamp_ns, time.monotonic_ns()
        elif self._last_frame_times:
            self._pipeline.tick(
                self._last_frame_times[0] + time.monotonic_ns() - self._last_frame_times[1]
            )
        if self._player:
            forwarded = self._evaluator.forwarded_frames = []
            self._evaluate_frames(frames)
            self._player.play_frames(forwarded)
        else:
            self._evaluate_frames(frames)
        self._write_outputs(flush=self._log.is_pipe)
        self._report_pending()

    def set_model(self, model: Model) -> None:
        """Ends the warm-up."""
        self._pipeline.set_model(model)
        self._evaluator.is_warming_up = False
        if self._analysis:
            self._analysis.set_model(model)

    def finish(self) -> None:
        for warning in check_log_channels(self._settings, self._log.channels):
            self.reporter.log_message("warning", warning)
        # A full disk must be detected on every output before any of them is replaced.
        self._write_outputs(flush=True)
        if self._analysis:
            self._analysis.flush()
        self._pipeline.finish()
        self._last_poll_time = 0.0
        self._report_pending()
        if not self._evaluator.is_warming_up:
            for text, fields in build_coverage_summary(self._pipeline.get_counters()):
                self.reporter.log_message("info", text, **fields)
        is_protect_mode = self._settings.is_protect_mode
        for text, fields in build_summary(
            self._evaluator, is_protect_mode, self._incident_count, self._log.skipped_count
        ):
            self.reporter.log_message("info", text, **fields)
        self._report_scores()

    def _evaluate_frames(self, frames: list[Frame]) -> None:
        if self._labeller:
            frames = self._labeller.label_frames(frames)
        if not self._analysis:
            self._evaluator.evaluate_frames(frames)
            return
        recorder = self._evaluator.recorder = VerdictRecorder()
        self._evaluator.evaluate_frames(frames)
        detector_cells = self._analysis.process_batch(frames, recorder)
        if detector_cells and self._evaluator.verdict_writer:
            self._evaluator.verdict_writer.extend_rows(detector_cells)
        if self._log.is_pipe and not frames:
            self._analysis.flush()

    def _report_scores(self) -> None:
        if self._labeller and (mismatch := self._labeller.describe_mismatch()):
            self.reporter.log_message("warning", f"not scored: {mismatch}")
            return
        if self._labeller:
            self.reporter.log_message("info", f"the labels are from {self._labeller.source}")
        detector_scores = self._analysis.scores if self._analysis else {}
        for text, fields in build_score_summary(self._evaluator, detector_scores):
            self.reporter.log_message("info", text, **fields)

    def _add_output(self, path: Path, take_bytes: Callable[[], bytes], stack: ExitStack) -> None:
        file = stack.enter_context(open_output(path, streaming=self._log.is_pipe))
        self._outputs.append((path, file, take_bytes))

    def _write_outputs(self, flush: bool) -> None:
        for path, file, take_bytes in self._outputs:
            with name_write_errors(path):
                file.write(take_bytes())
                if flush:
                    file.flush()

    def _report_pending(self) -> None:
        for warning in self._log.warnings[self._logged_warning_count :]:
            self.reporter.log_message("warning", warning)
            self._logged_warning_count += 1
        for notice in self._pipeline.take_notices():
            self.reporter.log_message("info", notice)
        for event in self._pipeline.take_events():
            self._incident_count += event.phase == "start"
            self.reporter.report_event(event)
        if time.monotonic() > self._last_poll_time + POLL_SECONDS:
            self._last_poll_time = time.monotonic()
            self.reporter.report_counters(self._pipeline.get_counters())
            self.reporter.poll()
