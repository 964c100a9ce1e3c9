"""Describes a frame whose score exceeds its threshold when no other detector has evidence."""

from typing import final

from mypy_extensions import mypyc_attr

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.scoring import AnomalyScorer, Features
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.verdict import LENGTH, UNUSUAL
from gatewayd.frames.frame import Frame
from gatewayd.model.schema import FEATURES


@final
@mypyc_attr(acyclic=True)
class AnomalyDetector:
    def __init__(self, state: MessageState, scorer: AnomalyScorer) -> None:
        self._payload_model = state.payload_model
        self._scorer = scorer
        self._typical_length = float(state.message.lengths[0])
        self._centroid = state.message.scorer.centroid

    def record_evidence(self, frame: Frame, features: Features, evidence: Evidence) -> None:
        if not self._payload_model.has_known_length(frame):
            evidence.record_suspected(LENGTH, self._typical_length, float(frame.length))
            return
        index = self._scorer.find_dominant_feature(features)
        evidence.record_suspected(UNUSUAL, self._centroid[index], features.to_list()[index])
        evidence.subject = FEATURES[index]
