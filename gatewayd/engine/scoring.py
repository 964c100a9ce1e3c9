"""PD-ML: the distance of a frame's window features from the centroid of its ID's clean frames."""

import math
from typing import final

from mypy_extensions import mypyc_attr

from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.signal import measure_largest_step
from gatewayd.frames.frame import UNTIMED_FLAG, Frame
from gatewayd.model.schema import ScorerParameters

FeatureVector = tuple[float, float, float, float, float]  # mypyc unboxes a fixed-length tuple


def _to_vector(values: list[float]) -> FeatureVector:
    return values[0], values[1], values[2], values[3], values[4]


@final
@mypyc_attr(acyclic=True)
class Features:
    """In the order of FEATURES. All are 0 for a punctual frame with a fully predictable payload."""

    def __init__(self) -> None:
        self.earliness = 0.0  # periods by which the gap to the last frame was too short
        self.surplus = 0.0  # frames beyond the schedule, over the last few periods
        self.payload = 0.0  # surprisal of the content, in bits
        self.structure = 0.0  # surprisal of the counters and the checksum, in bits
        self.step = 0.0  # largest signal step, where 1 is the largest learned
        self.frame: Frame | None = None  # the frame that the values describe

    def measure_frame(self, state: MessageState, frame: Frame) -> None:
        """`state` has recorded the arrival of `frame`, but its wire track ends just before it."""
        rate, wire, payload_model = state.arrival_rate, state.wire_track, state.payload_model
        last, self.frame = wire.last_frame, frame
        is_timed = not frame.flags & UNTIMED_FLAG
        self.earliness = max(1.0 - rate.gap_periods, 0.0) if is_timed else 0.0
        self.surplus = max(rate.surplus, 0.0) if is_timed else 0.0
        self.payload = payload_model.compute_content_surprisal(wire.previous_frame, last, frame)
        counter_bits = payload_model.compute_counter_surprisal(last, frame, rate.gap_periods)
        self.structure = counter_bits + payload_model.compute_checksum_surprisal(frame)
        page = payload_model.get_page(frame)
        self.step = measure_largest_step(state.signals, page, page.last_frame, frame)

    def to_list(self) -> list[float]:
        return [self.earliness, self.surplus, self.payload, self.structure, self.step]


@final
@mypyc_attr(acyclic=True)
class AnomalyScorer:
    """Scores are scaled so that the ID's threshold is 1."""

    def __init__(self, parameters: ScorerParameters) -> None:
        threshold = parameters.threshold
        # Above this score the detectors run.
        self.inspection_score: float = parameters.inspection_threshold / threshold
        self._centroid = _to_vector(parameters.centroid)
        self._weights = _to_vector([1 / (spread * threshold) for spread in parameters.spread])

    def compute_score(self, features: Features) -> float:
        a, b, c, d, e = self.compute_terms(features)
        return math.sqrt(a * a + b * b + c * c + d * d + e * e)

    def compute_terms(self, features: Features) -> FeatureVector:
        centroid, weights = self._centroid, self._weights
        return (
            (features.earliness - centroid[0]) * weights[0],
            (features.surplus - centroid[1]) * weights[1],
            (features.payload - centroid[2]) * weights[2],
            (features.structure - centroid[3]) * weights[3],
            (features.step - centroid[4]) * weights[4],
        )

    def find_dominant_feature(self, features: Features) -> int:
        """Returns the index of the feature that contributes most to the score."""
        terms = [abs(term) for term in self.compute_terms(features)]
        return terms.index(max(terms))
