"""Runs the measurements and detectors of one known ID, in order."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.anomaly import AnomalyDetector
from gatewayd.engine.detectors.injection.detector import InjectionDetector
from gatewayd.engine.detectors.injection.flood import FloodDetector
from gatewayd.engine.detectors.masquerade.detector import MasqueradeDetector
from gatewayd.engine.detectors.signal_range import SignalRangeDetector
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.policy import MessagePolicy
from gatewayd.engine.repair import FrameRepairer
from gatewayd.engine.scoring import AnomalyScorer, Features
from gatewayd.engine.state.bus import BusState
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.transport.learned_id import LearnedIdTracker
from gatewayd.engine.transport.tracker import ProtocolSessions
from gatewayd.engine.verdict import FLOOD, NO_REASON
from gatewayd.frames.frame import UNTIMED_FLAG, Frame

MIN_ASSOCIATION_FRAMES: Final = 3  # the association starts from the two preceding frames


@final
class MessageMonitor:
    """Every frame is scored. The detectors run only if it is anomalous or one of them is active."""

    def __init__(self, state: MessageState, bus: BusState, sessions: ProtocolSessions) -> None:
        self.state: Final = state
        self.payload_model: Final = state.payload_model
        self.signals: Final = state.signals
        self.features: Final = Features()
        self.injection: Final = InjectionDetector(state, bus)
        self.masquerade: Final = MasqueradeDetector(state, bus)
        self._flood: Final = FloodDetector(state, self.features, bus)
        self._protocols: Final = LearnedIdTracker(
            state.message.can_id, state.message.periodic, sessions
        )
        self._scorer: Final = AnomalyScorer(state.message.scorer)
        self._anomaly: Final = AnomalyDetector(state, self._scorer)
        self._range_detectors: Final = [
            SignalRangeDetector(definition, definition.valid_range)
            for definition in state.message.definitions
            if definition.valid_range is not None
        ]
        self._repairer: Final = FrameRepairer(
            state.payload_model, state.signals, self.masquerade.predictor
        )
        self.policy: Final = MessagePolicy(state.message, self._repairer)

    @property
    def burst_frames(self) -> float:
        return self._flood.burst_frames

    def evaluate_frame(self, frame: Frame, now: i64, evidence: Evidence) -> float:
        """Returns the anomaly score of `frame`, and writes any finding to `evidence`."""
        is_accounted_for = self._protocols.is_active and self._track_protocols(frame, now)
        score = self._run_detectors(frame, now, evidence)
        if is_accounted_for and evidence.reason is not FLOOD:
            evidence.clear()
        return score

    def _track_protocols(self, frame: Frame, now: i64) -> bool:
        is_accounted_for = self._protocols.track_frame(frame, now)
        self.state.is_in_transfer = self._protocols.is_in_transfer
        return is_accounted_for

    def _run_detectors(self, frame: Frame, now: i64, evidence: Evidence) -> float:
        state, injection = self.state, self.injection
        state.arrival_rate.record_arrival(now)
        is_flooding = self._flood.measure_frame(frame, now)
        score = 0.0
        if state.wire_track.last_frame is not NO_FRAME:
            self.features.measure_frame(state, frame)
            score = self._scorer.compute_score(self.features)
        is_anomalous = score > self._scorer.inspection_score or is_flooding

        is_genuine = True
        if is_anomalous or injection.frames_left:
            is_genuine = self._detect_injection(
                frame, now, score, is_anomalous, is_flooding, evidence
            )
        residual = self._advance_tracks(frame, now)
        if not is_genuine:
            return score
        injection.record_genuine_frame(now)
        if not injection.frames_left:
            state.clock.update_estimates(residual)

        if is_anomalous or self.features.step > 1.0 or self.masquerade.is_due(now):
            self._detect_masquerade(frame, now, evidence)
            # An intruder's frames distort the features of the genuine ones.
            if score > 1.0 and evidence.reason is NO_REASON and not injection.gate.is_open():
                self._anomaly.record_evidence(frame, self.features, evidence)
        else:
            self.masquerade.record_frame(frame, now, True)
        if not evidence.is_confirmed:
            for detector in self._range_detectors:
                detector.evaluate_frame(frame, evidence)
        return score

    def observe_frame(self, frame: Frame, now: i64) -> None:
        """Updates the measurements without running any detector."""
        if self._protocols.is_active:
            self._track_protocols(frame, now)
        self.state.arrival_rate.record_arrival(now)
        self._advance_tracks(frame, now)
        self.masquerade.record_frame(frame, now, True)

    def _advance_tracks(self, frame: Frame, now: i64) -> float:
        residual = self.state.advance_wire_track(frame, now)
        if self.payload_model.is_multiplexed:
            settled = self.injection.get_genuine_track().previous_frame
            self.payload_model.get_page(settled).record_settled_frame(settled)
        return residual

    def _detect_injection(
        self,
        frame: Frame,
        now: i64,
        score: float,
        is_anomalous: bool,
        is_flooding: bool,
        evidence: Evidence,
    ) -> bool:
        """Returns whether `frame` has the genuine sender's slot."""
        has_history = self.state.arrival_rate.frame_count >= MIN_ASSOCIATION_FRAMES
        if not has_history or frame.flags & UNTIMED_FLAG:
            return True
        is_genuine = self.injection.evaluate_frame(
            frame, now, score, is_anomalous, is_flooding, evidence
        )
        if not is_flooding:
            return is_genuine
        last_frame, last_time = self.masquerade.history.last, self.injection.last_genuine_time
        return self._flood.evaluate_frame(frame, now, is_genuine, last_frame, last_time, evidence)

    def _detect_masquerade(self, frame: Frame, now: i64, evidence: Evidence) -> None:
        """During an episode, also shows the repairer each frame that reaches the receiver."""
        masquerade = self.masquerade
        previous = masquerade.history.last
        if masquerade.examine_frame(frame, now, self.features, evidence):
            self._repairer.record_forwarded_frame(previous, False)
        if masquerade.is_active and not evidence.is_confirmed:
            self._repairer.record_forwarded_frame(frame, masquerade.integrity.points > 0)
