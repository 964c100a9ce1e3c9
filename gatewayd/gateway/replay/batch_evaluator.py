"""The per-frame loop of a replay."""

from typing import Final, final

from librt.vecs import vec
from mypy_extensions import i64

from gatewayd.engine.verdict import OK, PASS, WARMING_UP, Verdict
from gatewayd.frames.frame import ATTACK_LABEL_FLAG, ERROR_FLAG, LABELLED_FLAG, Frame
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.replay.recorder import VerdictRecorder
from gatewayd.gateway.replay.verdict_writer import VerdictWriter
from gatewayd.logs.writer import CandumpWriter

NO_LABEL: Final = 0
GENUINE_LABEL: Final = 1
ATTACK_LABEL: Final = 2


@final
class BatchEvaluator:
    """Counts each frame's outcome, and passes it to the writers that are set."""

    def __init__(self, pipeline: PipelineAdapter) -> None:
        self.log_writer: CandumpWriter | None = None
        self.verdict_writer: VerdictWriter | None = None
        self.recorder: VerdictRecorder | None = None
        self.forwarded_frames: list[Frame] | None = None
        self.is_warming_up = False
        self.warm_up_frame_count: i64 = 0
        self.error_frame_count: i64 = 0
        self._pipeline: Final = pipeline
        self._counts: Final = vec[i64]([0] * 27)  # 3 labels x 3 levels x 3 actions
        self._warm_up_verdict: Final = Verdict()
        self._warm_up_verdict.assign(OK, PASS, WARMING_UP, 0.0, 0.0)

    def evaluate_frames(self, frames: list[Frame]) -> None:
        pipeline, log_writer, verdict_writer, forwarded_frames = (
            self._pipeline,
            self.log_writer,
            self.verdict_writer,
            self.forwarded_frames,
        )
        recorder = self.recorder
        for frame in frames:
            forwarded = pipeline.process_frame(frame)
            verdict = pipeline.verdict
            if frame.can_id & ERROR_FLAG:
                self.error_frame_count += 1
            elif self.is_warming_up and forwarded is not None:  # rules apply even in warm-up
                self.warm_up_frame_count += 1
                verdict = self._warm_up_verdict
            else:
                self._counts[
                    _get_count_index(_get_label(frame), verdict.level, verdict.action)
                ] += 1
            if recorder is not None:
                recorder.add_verdict(verdict, pipeline.engine.find_features(frame))
            if verdict_writer is not None:
                verdict_writer.add_row(frame, verdict)
            if forwarded is not None and log_writer is not None:
                log_writer.add_frame(forwarded)
            if forwarded is not None and forwarded_frames is not None:
                forwarded_frames.append(forwarded)

    def count_frames(
        self, label: int | None = None, level: int | None = None, action: int | None = None
    ) -> int:
        """Counts the evaluated frames that match every filter that is not None."""
        return sum(
            self._counts[_get_count_index(label_index, level_index, action_index)]
            for label_index in _expand_filter(label)
            for level_index in _expand_filter(level)
            for action_index in _expand_filter(action)
        )


def _expand_filter(value: int | None) -> list[int]:
    return [0, 1, 2] if value is None else [value]


def _get_count_index(label: i64, level: i64, action: i64) -> i64:
    return (label * 3 + level) * 3 + action


def _get_label(frame: Frame) -> i64:
    if not frame.flags & LABELLED_FLAG:
        return NO_LABEL
    return ATTACK_LABEL if frame.flags & ATTACK_LABEL_FLAG else GENUINE_LABEL
