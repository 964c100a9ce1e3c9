"""Evaluates IDs that are not in the model. They are only suspected, unless they flood or fuzz."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.fuzzing import FUZZ_LIMIT_IDS, FuzzingDetector
from gatewayd.engine.detectors.new_sender import NewSenderDetector, SenderStream
from gatewayd.engine.detectors.unknown_flood import UnknownFloodCheck
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.engine.state.payload import NO_FRAME
from gatewayd.engine.state.random_payload import are_payloads_similar, is_random_looking
from gatewayd.engine.transport.conformance import EXPECTED, ORDINARY, VALID
from gatewayd.engine.transport.identifiers import is_transport_id
from gatewayd.engine.transport.tracker import ProtocolSessions, ProtocolTracker
from gatewayd.engine.verdict import FLOOD, FUZZING, UNKNOWN_ID
from gatewayd.frames.frame import MILLISECOND, SECOND, UNTIMED_FLAG, Frame

GENERATION_SIZE_IDS: Final = 2048  # all standard IDs; two generations bound the memory

FLOOD_HOLD_NS: Final = 20 * MILLISECOND  # added per flood frame, because a flood may pause
MAX_FLOOD_HOLD_NS: Final = 2 * SECOND  # bounds the harm to a burst that was genuine

# What a new ID adds to the fuzzing level.
RANDOM_WEIGHT: Final = 1.0
COPIED_WEIGHT: Final = 0.5  # the previous new ID's payload, as in an ID scan
PLAIN_WEIGHT: Final = 0.15  # a whole vehicle of ordinary new IDs stays below the limit
MAX_BLOCK_STRIDE: Final = 4  # a radar or a battery sends a block of neighbouring IDs, all plain
MIN_WEIGHT_INTERVAL_NS: Final = 500 * MILLISECOND  # so a few irregular IDs are never fuzzing

# An ID is established as a real sender when it recurs.
SENDER_TIMEOUT_NS: Final = 10 * SECOND  # after a longer gap the ID is new again
GAP_TOLERANCE_FRACTION: Final = 0.1  # jitter between two gaps of a periodic sender
SLOW_SENDER_GAP_NS: Final = 500 * MILLISECOND  # over such a gap a fuzzer repeats IDs by chance,
MIN_SLOW_RECURRENCES: Final = 2  # so one recurrence is not enough
MIN_RECURRENCES_DURING_FUZZING: Final = 4  # chance recurrences are frequent then
MALFORMED_HOLD_NS: Final = SECOND  # some random payloads are well-formed transport frames


@final
class UnknownIdState:
    """Written only by `UnknownIdDetector`."""

    def __init__(self, can_id: i64, sessions: ProtocolSessions, stream: SenderStream) -> None:
        self.flood: Final = UnknownFloodCheck(can_id, sessions.budget.transfers)
        self.protocols: Final = ProtocolTracker(can_id, sessions, not stream.control_description)
        self.stream: Final = stream
        self.is_transport: Final = is_transport_id(can_id)
        self.last_frame = NO_FRAME
        self.last_time: i64 = MIN_TIMESTAMP_NS
        self.last_gap = 0.0
        self.fuzzing_weight = 0.0  # what it last added to the fuzzing level
        self.weight_time: i64 = MIN_TIMESTAMP_NS
        self.recurrence_count: i64 = 0
        self.is_established = False
        self.flooding_until: i64 = MIN_TIMESTAMP_NS
        self.malformed_time: i64 = MIN_TIMESTAMP_NS
        self.accounted_time: i64 = MIN_TIMESTAMP_NS  # of the last VALID or EXPECTED frame


@final
class UnknownIdDetector:
    """For one channel."""

    def __init__(self, bus: BusState, sessions: ProtocolSessions, learned_ids: list[int]) -> None:
        self.established_count: i64 = 0  # cumulative
        self._bus: Final = bus
        self._sessions: Final = sessions
        self._fuzzing: Final = FuzzingDetector(bus)
        self._new_senders: Final = NewSenderDetector(bus, learned_ids)
        self._new_generation: dict[int, UnknownIdState] = {}
        self._old_generation: dict[int, UnknownIdState] = {}
        self._cached_state = self._create_state(0)  # a flood looks up one ID repeatedly
        self._last_new_frame = NO_FRAME

    def evaluate_frame(self, frame: Frame, now: i64, evidence: Evidence) -> None:
        if frame.flags & UNTIMED_FLAG:
            evidence.record_suspected(UNKNOWN_ID, 0.0, 0.0)
            return
        state = self._get_state(frame.can_id)
        gap = float(max(now - state.last_time, i64(0)))
        grade = state.protocols.track_frame(frame, now)
        if grade != EXPECTED and self._is_flooding(state, frame, now):
            extended = max(state.flooding_until, now) + FLOOD_HOLD_NS
            state.flooding_until = min(extended, now + MAX_FLOOD_HOLD_NS)
        if grade >= VALID:
            state.accounted_time = now
        else:
            self._check_fuzzing(state, frame, grade, gap, now)
        self._record_evidence(state, grade, now, evidence)
        state.last_frame, state.last_time, state.last_gap = frame, now, gap

    def check_rate(self, frame: Frame, now: i64, evidence: Evidence) -> None:
        """Applies only the flood limit, for a known ID that no learned check covers here."""
        state = self._get_state(frame.can_id)
        is_in_transfer = state.protocols.track_frame(frame, now) == EXPECTED
        if not is_in_transfer and self._is_flooding(state, frame, now):
            evidence.record_confirmed(FLOOD, state.flood.bucket.limit, state.flood.bucket.level)
        state.last_frame, state.last_time = frame, now

    def _is_flooding(self, state: UnknownIdState, frame: Frame, now: i64) -> bool:
        queued_frames = self._bus.estimate_queued_frames()
        return state.flood.add_frame(frame, state.last_frame, now, queued_frames)

    def _record_evidence(
        self, state: UnknownIdState, grade: i64, now: i64, evidence: Evidence
    ) -> None:
        if grade != EXPECTED and now < state.flooding_until:
            evidence.record_confirmed(FLOOD, state.flood.bucket.limit, state.flood.bucket.level)
        elif grade < VALID and not state.is_established and self._fuzzing.is_active(now):
            evidence.record_confirmed(FUZZING, FUZZ_LIMIT_IDS, self._fuzzing.level)
        elif state.stream.control_description or not (
            grade >= VALID or (state.is_transport and state.is_established)
        ):
            self._new_senders.evaluate_frame(state.stream, now, evidence)

    def _create_state(self, can_id: i64) -> UnknownIdState:
        return UnknownIdState(can_id, self._sessions, self._new_senders.create_stream(can_id))

    def _get_state(self, can_id: i64) -> UnknownIdState:
        cached_frame = self._cached_state.last_frame
        if cached_frame.can_id == can_id and cached_frame is not NO_FRAME:
            return self._cached_state
        state = self._new_generation.get(can_id)
        if state is None:
            state = self._old_generation.get(can_id) or self._create_state(can_id)
            if len(self._new_generation) >= GENERATION_SIZE_IDS:
                self._old_generation, self._new_generation = self._new_generation, {}
            self._new_generation[can_id] = state
        self._cached_state = state
        return state

    def _check_fuzzing(
        self, state: UnknownIdState, frame: Frame, grade: i64, gap: float, now: i64
    ) -> None:
        if state.is_transport:
            self._check_protocol(state, frame, grade, now)
        elif not state.is_established or gap > SENDER_TIMEOUT_NS:
            self._check_recurrence(state, frame, gap, now)

    def _check_protocol(self, state: UnknownIdState, frame: Frame, grade: i64, now: i64) -> None:
        """An ordinary message may use a transport ID; unlike fuzzing, it resembles its last."""
        is_similar = are_payloads_similar(state.last_frame, frame)
        if grade == ORDINARY and not is_similar:
            state.malformed_time = now
            self._fuzzing.add_weight(RANDOM_WEIGHT, now)
        elif state.last_frame is NO_FRAME:
            self._fuzzing.add_weight(PLAIN_WEIGHT, now)
        is_in_use = is_similar or now - state.accounted_time < SENDER_TIMEOUT_NS
        is_trusted = is_in_use or not self._fuzzing.is_active(now)
        state.is_established = is_trusted and now - state.malformed_time > MALFORMED_HOLD_NS

    def _check_recurrence(self, state: UnknownIdState, frame: Frame, gap: float, now: i64) -> None:
        """A real sender recurs, with a similar payload or at the same interval."""
        is_on_time = abs(gap - state.last_gap) < GAP_TOLERANCE_FRACTION * gap
        is_recurrence = gap < SENDER_TIMEOUT_NS and (
            is_on_time or are_payloads_similar(state.last_frame, frame)
        )
        count = state.recurrence_count = state.recurrence_count + 1 if is_recurrence else 0
        is_fuzzing = self._fuzzing.is_active(now)
        if is_fuzzing:
            state.is_established = count >= MIN_RECURRENCES_DURING_FUZZING and is_on_time
        elif gap < SLOW_SENDER_GAP_NS:
            state.is_established = is_recurrence
        else:
            state.is_established = count >= MIN_SLOW_RECURRENCES
        if state.is_established:
            self.established_count += 1
            self._fuzzing.refund_weight(state.fuzzing_weight, now)
        elif now - state.weight_time > MIN_WEIGHT_INTERVAL_NS or (is_fuzzing and not is_recurrence):
            state.fuzzing_weight = self._fuzzing.add_weight(self._weigh_new_frame(frame), now)
            state.weight_time, self._last_new_frame = now, frame

    def _weigh_new_frame(self, frame: Frame) -> float:
        previous = self._last_new_frame
        if previous is not NO_FRAME and 0 < frame.can_id - previous.can_id <= MAX_BLOCK_STRIDE:
            return PLAIN_WEIGHT
        if frame.has_same_payload(previous):
            return COPIED_WEIGHT
        return RANDOM_WEIGHT if is_random_looking(frame) else PLAIN_WEIGHT
