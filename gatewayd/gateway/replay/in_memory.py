"""A log in memory, and its replay into columns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from gatewayd.frames.frame import Frame
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.replay.batch_evaluator import BatchEvaluator
from gatewayd.gateway.replay.columns import Columns, build_frame_columns, build_verdict_columns
from gatewayd.gateway.replay.label_files import LabelFileError
from gatewayd.gateway.replay.labeller import FrameLabeller
from gatewayd.gateway.replay.recorder import VerdictRecorder
from gatewayd.gateway.replay.scores import Score, score_column
from gatewayd.gateway.replay.user_detectors import (
    BUILT_IN_NAME,
    DetectorFactories,
    DetectorRunner,
)
from gatewayd.logs.options import ReadOptions
from gatewayd.logs.reader import open_log
from gatewayd.model.schema import Model
from gatewayd.telemetry.events import Event


@dataclass(frozen=True)
class Log:
    """`log[start:stop]` is a log of those frames."""

    name: str
    channels: list[str]
    frames: list[Frame] = field(repr=False)
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, indices: slice) -> Log:
        if not isinstance(indices, slice):
            raise TypeError("a Log takes a slice; `columns` has the frames' values")
        return replace(self, frames=self.frames[indices])

    @cached_property
    def columns(self) -> Columns:
        return build_frame_columns(self.frames, self.channels)


@dataclass(frozen=True)
class Replay:
    columns: Columns = field(repr=False)
    incidents: list[Event]  # the last event of each incident
    notes: list[str]
    detectors: list[str]

    @cached_property
    def scores(self) -> dict[str, Score]:
        """By detector name. Empty if the log has no labels."""
        names = {BUILT_IN_NAME: "verdict"} | {name: f"{name}_verdict" for name in self.detectors}
        scores = {name: score_column(self.columns, column) for name, column in names.items()}
        return {name: score for name, score in scores.items() if score != Score()}


def load_log(path: Path, options: ReadOptions, labeller: FrameLabeller | None) -> Log:
    frames: list[Frame] = []
    with open_log(path, options) as reader:
        for batch in reader:
            frames += labeller.label_frames(batch) if labeller else batch
    if labeller and (mismatch := labeller.describe_mismatch()):
        raise LabelFileError(mismatch)
    return Log(reader.name, reader.channels, frames, reader.warnings)


def replay_log(log: Log, model: Model, policy: Settings, detectors: DetectorFactories) -> Replay:
    notes = log.notes + check_log_channels(policy, log.channels)
    runner = DetectorRunner(detectors, model)
    pipeline = PipelineAdapter(policy, log.channels, model)
    evaluator = BatchEvaluator(pipeline)
    recorder = evaluator.recorder = VerdictRecorder()
    evaluator.evaluate_frames(log.frames)
    pipeline.finish()
    columns = build_frame_columns(log.frames, log.channels) | build_verdict_columns(recorder)
    columns |= runner.evaluate_frames(log.frames, columns)
    incidents = {event.incident: event for event in pipeline.take_events()}
    return Replay(
        columns, list(incidents.values()), notes + pipeline.take_notices(), list(detectors)
    )
