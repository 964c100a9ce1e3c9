"""The part of a replay that needs columns: --features and --detector."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from pathlib import Path

from gatewayd.frames.frame import Frame
from gatewayd.gateway.replay.columns import build_frame_columns, build_verdict_columns
from gatewayd.gateway.replay.csv_text import format_text_cell
from gatewayd.gateway.replay.feature_writer import open_feature_writer
from gatewayd.gateway.replay.recorder import VerdictRecorder
from gatewayd.gateway.replay.scores import Score, score_column
from gatewayd.gateway.replay.user_detectors import (
    DetectorRunner,
    create_detector_columns,
    list_detector_columns,
    load_detectors,
)
from gatewayd.logs.outputs import name_write_errors, open_output
from gatewayd.logs.reader import LogReader
from gatewayd.model.schema import Model


class ReplayAnalysis:
    def __init__(
        self,
        log: LogReader,
        features_path: Path | None,
        detector_references: Sequence[str],
        stack: ExitStack,
    ) -> None:
        self._channels = log.channels
        self._factories = load_detectors(detector_references)
        self._runner: DetectorRunner | None = None  # None during the warm-up
        self._frame_count = 0
        self._features_path = features_path
        self._writer = None
        if features_path:
            file = stack.enter_context(open_output(features_path, streaming=log.is_pipe))
            self._writer = stack.enter_context(open_feature_writer(features_path, file))
        self.detector_columns = list_detector_columns(self._factories)
        self.scores = dict.fromkeys(self._factories, Score())

    def set_model(self, model: Model) -> None:
        self._runner = DetectorRunner(self._factories, model)

    def process_batch(self, frames: list[Frame], recorder: VerdictRecorder) -> list[bytes]:
        """Returns the detectors' --verdicts cells for each frame, or [] if there is no detector."""
        columns = build_frame_columns(frames, self._channels, self._frame_count)
        columns |= build_verdict_columns(recorder)
        self._frame_count += len(frames)
        if self._writer and self._features_path:
            with name_write_errors(self._features_path):
                self._writer.add_rows(columns)
        if self._runner:
            columns |= self._runner.evaluate_frames(frames, columns)
            for name in self.scores:
                self.scores[name] += score_column(columns, f"{name}_verdict")
        else:
            columns |= create_detector_columns(self._factories, len(frames))
        cells = [
            [
                f",{verdict},{score:g},{reason and format_text_cell(reason)}"
                for verdict, score, reason in zip(
                    *(columns[key].tolist() for key in list_detector_columns([name])), strict=True
                )
            ]
            for name in self._factories
        ]
        return ["".join(row).encode() for row in zip(*cells, strict=True)]

    def flush(self) -> None:
        with name_write_errors(self._features_path) if self._features_path else nullcontext():
            if self._writer:
                self._writer.flush()
