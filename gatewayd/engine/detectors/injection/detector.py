"""Detects a second sender on a known ID.

`SenderAssociation` decides which sender a frame is from, and `EvidenceGate` whether two exist.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.injection.association import SenderAssociation
from gatewayd.engine.detectors.injection.conflict import COHERENT, MAJOR, ConflictCheck
from gatewayd.engine.detectors.injection.gate import EvidenceGate
from gatewayd.engine.detectors.injection.hypothesis import METHOD_EDIT, METHOD_REPLAY, Hypothesis
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.bus import BusState
from gatewayd.engine.state.clock_tracker import OUTLIER_JITTERS, SenderTrack
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.verdict import OFF_SCHEDULE, RIVAL_PAYLOAD
from gatewayd.frames.frame import MILLISECOND, Frame
from gatewayd.model.schema import FEATURES

CONFIRMATION_ODDS_BITS: Final = 2.0  # 4 to 1 suffices when other evidence shows a second sender
ISOLATED_CONFIRMATION_ODDS_BITS: Final = 7.0  # 128 to 1 when none does
IN_SLOT_ODDS_BITS: Final = 7.0  # and when the frame arrived in the genuine sender's slot
CLEAR_ODDS_BITS: Final = 12.0  # there, and with values that fit both streams
ASSOCIATION_EXIT_FRAMES: Final = 3  # normal frames that end the association, which is expensive
MIN_REGULAR_FRAMES: Final = 2  # one regular gap also occurs between two senders
MAX_STARVATION_PERIODS: Final = 3  # bounds the outage of an ID that is sent at its normal rate
MIN_EXTRA_SURPLUS_FRAMES: Final = 0.5  # halfway between no extra frame and one
SHARED_SLOT_PERIODS: Final = 0.25  # two frames this close compete for one slot


@final
class InjectionDetector:
    """The wire track of `state` must end with the frame before the one being evaluated."""

    def __init__(self, state: MessageState, bus: BusState) -> None:
        self.gate: Final = EvidenceGate(bus, state.message.can_id, state.clock, state.arrival_rate)
        self.frames_left: i64 = 0  # until the association ends; 0 while none is running
        self.last_genuine_time: i64 = 0
        self._association: Final = SenderAssociation(
            state.clock, state.payload_model, state.signals
        )
        self._state: Final = state
        self._may_have_swapped = False  # the two streams have had similar values
        self._conflict: Final = ConflictCheck(state.payload_model, state.signals)
        self._mean_surprisal: float = state.message.scorer.centroid[FEATURES.index("payload")]

    def get_genuine_track(self) -> SenderTrack:
        """Returns the current best estimate of the genuine sender's track."""
        return self._association.best.genuine if self.frames_left else self._state.wire_track

    def record_genuine_frame(self, now: i64) -> None:
        self.last_genuine_time = now

    def evaluate_frame(
        self,
        frame: Frame,
        now: i64,
        score: float,
        is_anomalous: bool,
        is_flooding: bool,
        evidence: Evidence,
    ) -> bool:
        """Returns whether `frame` has the genuine sender's slot. If not, may write `evidence`."""
        association, rate, clock = self._association, self._state.arrival_rate, self._state.clock
        if not self.frames_left:
            self._start_association()
        odds = association.associate_frame(frame, now)
        # While there is a second sender, a restart from the wire track could follow the wrong one.
        is_unsettled = is_anomalous or odds > 0.0 or self._has_second_sender(now)
        self.frames_left = i64(ASSOCIATION_EXIT_FRAMES) if is_unsettled else self.frames_left - 1
        if odds <= 0.0:
            self._compare_extra_frame(association.best_if_genuine, frame, now)
            return True
        track = association.best.genuine
        self._state.payload_model.get_page(frame).record_extra_frame(frame)
        is_regular = rate.regular_count >= MIN_REGULAR_FRAMES or not (
            clock.is_periodic or is_flooding
        )
        is_contested = clock.is_periodic and self.gate.has_recent_conflict() and self.gate.is_open()
        is_isolated = (is_regular or rate.surplus < 0.0) and not is_contested
        has_slot = rate.surplus < MIN_EXTRA_SURPLUS_FRAMES
        max_outage = clock.compute_longest_outage()
        if is_regular and is_isolated and has_slot and now - track.last_time > max_outage:
            self.frames_left = 0  # a single sender at the normal rate is the genuine one
            return True
        max_outage = max(max_outage, MAX_STARVATION_PERIODS * clock.period)
        is_starved = is_regular and now - self.last_genuine_time > max_outage
        required_odds = ISOLATED_CONFIRMATION_ODDS_BITS if is_isolated else CONFIRMATION_ODDS_BITS
        if odds > required_odds and not is_starved:
            is_injected = self._is_injected(frame, now, odds, is_flooding)
            is_structural = is_injected and self.gate.is_open()
            if is_flooding or is_structural or (is_injected and self._repeats_conflict(frame)):
                self._record_evidence(frame, now, True, evidence)
                evidence.is_structural = is_structural
                return False
        if not has_slot and score > 1.0:
            self._record_evidence(frame, now, False, evidence)
            evidence.is_corroborated = self.gate.is_open()
        return has_slot

    def _has_second_sender(self, now: i64) -> bool:
        return self.gate.is_open() and self._association.is_contested(self._association.best, now)

    def _is_injected(self, frame: Frame, now: i64, odds: float, is_flooding: bool) -> bool:
        """Whether more than `odds` shows that `frame` is not the genuine one.

        A genuine frame with a surprising payload also has high odds, but it arrives in its slot.
        """
        best, clock, conflict = self._association.best, self._state.clock, self._conflict
        track, earlier = best.genuine, best.intruder.previous_frame
        if frame.has_same_payload(track.last_frame):
            return False
        if is_flooding or (clock.is_periodic and not clock.is_in_free_slot(track, now)):
            return True
        earlier = self.gate.conflict_frame if earlier is frame else earlier
        has_foreign_framing = self._association.has_foreign_framing(track, earlier, frame, now)
        if not clock.is_periodic:
            is_edit = best.intruder.method == METHOD_EDIT
            return has_foreign_framing or is_edit or not self._may_have_swapped
        if odds < IN_SLOT_ODDS_BITS or not self.gate.has_recent_extra_frame():
            return False
        self._compare_content(track, frame, NO_FRAME, earlier)
        if clock.count_missed_slots(track, now):  # the "intruder" may be the genuine stream
            return conflict.has_own_values and best.intruder.method != METHOD_REPLAY
        is_clear = odds > CLEAR_ODDS_BITS and conflict.grade == COHERENT
        return conflict.has_own_values or has_foreign_framing or is_clear

    def _start_association(self) -> None:
        """Starts one frame back, because an intruder may have sent just before this frame."""
        wire = self._state.wire_track
        self._may_have_swapped &= self.gate.is_open()
        self._association.reset(self._state.previous_wire_track)
        self._association.associate_frame(wire.last_frame, wire.last_time)

    def _repeats_conflict(self, frame: Frame) -> bool:
        """Whether `frame`, an extra one, continues conflicts that have not yet opened the gate."""
        gate, track = self.gate, self._association.best.genuine
        if gate.has_isolated_conflicts():
            return True
        self._compare_content(track, frame, NO_FRAME, gate.conflict_frame)
        return gate.would_open(self._conflict)

    def _compare_extra_frame(self, parent: Hypothesis, frame: Frame, now: i64) -> None:
        """`frame` is genuine in `parent`. Informs the gate if an extra frame preceded it."""
        state, conflict, track = self._state, self._conflict, parent.genuine
        payload_model, rate = state.payload_model, state.arrival_rate
        page = payload_model.get_page(frame)
        extra, page_extra = state.wire_track.last_frame, page.take_extra_frame()
        if track.last_frame is extra:
            return
        earlier = parent.intruder.previous_frame
        earlier = self.gate.conflict_frame if earlier is extra else earlier
        if payload_model.get_page(extra) is page:
            self._compare_content(track, extra, frame, earlier)
        else:
            self._compare_content(
                track, frame if page_extra is NO_FRAME else page_extra, frame, earlier
            )
        if not (payload_model.is_multiplexed or self.gate.is_open()):
            last = track.last_frame
            conflict.update_noise(last, frame, extra if self.gate.is_single_sender() else last)
        # Credit for earlier loss hides the surplus, but two adjacent slots leave no doubt.
        slot_error = abs(float(now - track.locked_time - state.clock.period))
        is_between_slots = (
            state.clock.is_periodic and slot_error <= state.clock.get_slot_tolerance()
        )
        if rate.surplus >= MIN_EXTRA_SURPLUS_FRAMES or is_between_slots:
            gap_periods = float(state.clock.count_missed_slots(track, now) + 1)
            conflict.compare_counters(track.last_frame, frame, gap_periods, extra, earlier)
        elif conflict.grade != COHERENT:
            # Loss or a stall hides the surplus. It also reorders frames, so counters prove nothing.
            slot_gap = SHARED_SLOT_PERIODS * float(state.clock.period)
            if conflict.grade < MAJOR or min(rate.gap, rate.previous_gap) > slot_gap:
                return
        self._may_have_swapped |= conflict.grade == COHERENT and self.gate.is_open()
        lag = float(state.wire_track.last_time - track.last_time)
        self.gate.record_comparison(conflict, extra, lag, track)

    def _compare_content(
        self, track: SenderTrack, extra: Frame, following: Frame, earlier_extra: Frame
    ) -> None:
        """Compares within the page of `extra`. `following` is NO_FRAME if it has not arrived."""
        payload_model = self._state.payload_model
        page_index = max(payload_model.find_page_index(extra), i64(0))
        last = payload_model.get_comparable_frame(track.last_frame, page_index)
        before = last if payload_model.is_multiplexed else track.previous_frame
        if payload_model.get_page(earlier_extra) is not payload_model.get_page(extra):
            earlier_extra = extra
        following = last if following is NO_FRAME else following
        self._conflict.compare_content(before, last, following, extra, earlier_extra)

    def _record_evidence(
        self, frame: Frame, now: i64, is_confirmed: bool, evidence: Evidence
    ) -> None:
        track, clock = self._association.best.genuine, self._state.clock
        gap, due_gap = float(now - track.last_time), float(track.due_time - track.last_time)
        if clock.is_periodic and abs(gap - due_gap) > OUTLIER_JITTERS * clock.jitter:
            evidence.record(OFF_SCHEDULE, is_confirmed, due_gap / MILLISECOND, gap / MILLISECOND)
        else:
            surprisal = self._association.compute_surprisal(track, frame, now)
            evidence.record(RIVAL_PAYLOAD, is_confirmed, self._mean_surprisal, surprisal)
