"""Replays frames in protect mode, and records the outcome of each."""

from typing import NamedTuple

from mypy_extensions import i64

from gatewayd.engine.verdict import OK, PASS
from gatewayd.frames.frame import Frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.gateway.replay.policy import DEFAULT_POLICY
from gatewayd.model.schema import Model


class Outcome(NamedTuple):
    level: i64
    action: i64
    repaired_payload: bytes | None = None

    def get_delivered_payload(self, frame: Frame) -> bytes | None:
        """The payload forwarded to the other bus, or None if the frame was dropped."""
        return frame.data if self.action == PASS else self.repaired_payload


PASSED_OK = Outcome(OK, PASS)
type Outcomes = dict[int, Outcome]
"""By frame index. A missing index means PASSED_OK."""


def create_protect_pipeline(
    model: Model, channels: list[str], policy: Settings = DEFAULT_POLICY
) -> PipelineAdapter:
    return PipelineAdapter(policy, channels, model)


def collect_outcomes(pipeline: PipelineAdapter, frames: list[Frame]) -> Outcomes:
    outcomes = {}
    for index, frame in enumerate(frames):
        forwarded = pipeline.process_frame(frame)
        verdict = pipeline.verdict
        if verdict.level or verdict.action:
            repaired_payload = forwarded.data if forwarded and forwarded is not frame else None
            outcomes[index] = Outcome(verdict.level, verdict.action, repaired_payload)
    return outcomes
