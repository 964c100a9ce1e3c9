"""Assigns the frames of one ID to two senders, by multiple hypothesis tracking.

Each new frame extends each hypothesis twice, as genuine and as injected, at a cost in bits for its
timing and payload. The cheapest are kept. Verdicts are never fed back, so an error can be undone.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.injection.costs import AssociationCosts
from gatewayd.engine.detectors.injection.hypothesis import NO_INTRUDER, Hypothesis, IntruderTrack
from gatewayd.engine.state.clock_tracker import ClockTracker, SenderTrack, create_empty_track
from gatewayd.engine.state.payload import SKIPPED_COUNTER_BITS, PayloadModel
from gatewayd.engine.state.signal import SignalState
from gatewayd.frames.frame import Frame

INFINITE_COST_BITS: Final = 1e9
BEAM_WIDTH_BITS: Final = 24.0  # a hypothesis this far behind the best does not recover
# Per frame, on all but the best hypothesis. Two steady streams differ only in how they began, and
# small cost differences must not accumulate into a swap.
HYSTERESIS_BITS: Final = 1.25
SWAP_MARGIN_BITS: Final = 8.0  # a payload that fits the intruder this much better is penalised
MAX_SWAP_PENALTY_BITS: Final = 6.0  # bounded, so that a wrong assignment stays reversible
CONTESTED_PERIODS: Final = 4  # this long after its last frame, an intruder may pull the phase
INTRUDER_PERIOD_GAIN: Final = 0.5  # high, because an intruder's period is unknown at first
MAX_INTRUDER_PERIOD_GAPS: Final = 4.0  # one long pause must not dominate its period


@final
class _Candidates:
    """The two cheapest hypotheses for one extension, among those whose `key` differs."""

    def __init__(self, placeholder: Hypothesis) -> None:
        self.first = self.second = placeholder
        self.first_cost = self.second_cost = INFINITE_COST_BITS
        self._first_key: i64 = 0

    def clear(self) -> None:
        self.first_cost = self.second_cost = INFINITE_COST_BITS

    def add(self, parent: Hypothesis, cost: float, key: i64) -> None:
        if cost < self.first_cost:
            if key != self._first_key:
                self.second, self.second_cost = self.first, self.first_cost
            self.first, self.first_cost, self._first_key = parent, cost, key
        elif cost < self.second_cost and key != self._first_key:
            self.second, self.second_cost = parent, cost


@final
class SenderAssociation:
    def __init__(
        self, clock: ClockTracker, payload_model: PayloadModel, signals: list[SignalState]
    ) -> None:
        self._clock: Final = clock
        self._payload_model: Final = payload_model
        self._costs: Final = AssociationCosts(clock, payload_model, signals)
        self.best = Hypothesis(create_empty_track(), False, NO_INTRUDER, 0.0)
        self.best_if_genuine = self.best  # the best parent, given that the last frame is genuine
        self._hypotheses = [self.best]
        self._as_genuine: Final = _Candidates(self.best)
        self._as_intruder: Final = _Candidates(self.best)

    def reset(self, track: SenderTrack) -> None:
        self.best = Hypothesis(track.copy(), False, NO_INTRUDER, 0.0)
        self._hypotheses = [self.best]

    def associate_frame(self, frame: Frame, now: i64) -> float:
        """Returns the log-odds, in bits, that an intruder sent `frame`."""
        self._rank_extensions(frame, now)
        genuine, intruder = self._as_genuine, self._as_intruder
        self.best_if_genuine = genuine.first
        min_cost = min(genuine.first_cost, intruder.first_cost)
        self._hypotheses = []
        self._extend_genuine(genuine.first, genuine.first_cost - min_cost, frame, now)
        self._extend_intruder(intruder.first, intruder.first_cost - min_cost, frame, now)
        self.best = self._hypotheses[0 if genuine.first_cost == min_cost else -1]
        self._extend_genuine(genuine.second, genuine.second_cost - min_cost, frame, now)
        self._extend_intruder(intruder.second, intruder.second_cost - min_cost, frame, now)
        return genuine.first_cost - intruder.first_cost

    def is_contested(self, hypothesis: Hypothesis, now: i64) -> bool:
        """Whether the intruder of `hypothesis` may still be sending."""
        clock = self._clock
        timeout = max(CONTESTED_PERIODS * clock.period, clock.compute_longest_outage())
        return now - hypothesis.intruder.last_time < timeout

    def has_foreign_framing(
        self, track: SenderTrack, intruder_frame: Frame, frame: Frame, now: i64
    ) -> bool:
        """Whether `frame` has an invalid checksum, or the counter after `intruder_frame`'s only."""
        payload_model = self._payload_model
        if payload_model.compute_checksum_surprisal(frame):
            return True
        intruder_bits = payload_model.compute_counter_surprisal(intruder_frame, frame, 1.0)
        genuine_bits = self._costs.compute_counter_cost(track, frame, now)
        return genuine_bits > intruder_bits + SKIPPED_COUNTER_BITS

    def compute_surprisal(self, track: SenderTrack, frame: Frame, now: i64) -> float:
        """Returns the surprisal of the counters and content of `frame` as the next in `track`."""
        content = self._payload_model.compute_content_surprisal(
            track.previous_frame, track.last_frame, frame
        )
        return self._costs.compute_counter_cost(track, frame, now) + content

    def _rank_extensions(self, frame: Frame, now: i64) -> None:
        costs, clock = self._costs, self._clock
        self._as_genuine.clear()
        self._as_intruder.clear()
        checksum_cost = self._payload_model.compute_checksum_surprisal(frame)
        for parent in self._hypotheses:
            cost = parent.cost if parent is self.best else parent.cost + HYSTERESIS_BITS
            timing = clock.compute_arrival_cost(parent.genuine, now)
            forged = costs.compute_intruder_payload_cost(parent, frame, now)
            payload = costs.compute_genuine_payload_cost(parent, frame, now)
            if parent.intruder.period:
                payload += min(max(payload - forged - SWAP_MARGIN_BITS, 0.0), MAX_SWAP_PENALTY_BITS)
            payload += checksum_cost
            self._as_genuine.add(parent, cost + timing + payload, parent.intruder.last_time)
            timing = costs.compute_intruder_timing_cost(parent, now)
            timing += clock.compute_overdue_cost(parent.genuine, now)
            self._as_intruder.add(parent, cost + timing + forged, parent.genuine.last_time)

    def _extend_genuine(self, parent: Hypothesis, cost: float, frame: Frame, now: i64) -> None:
        # The best one is kept at any cost: it is how a lost genuine sender is reacquired.
        if cost < BEAM_WIDTH_BITS or (parent is self.best_if_genuine and not self._hypotheses):
            track, intruder = parent.genuine.copy(), parent.intruder
            self._clock.advance_track(track, frame, now, self.is_contested(parent, now))
            self._hypotheses.append(Hypothesis(track, parent.next_is_novel, intruder, cost))

    def _extend_intruder(self, parent: Hypothesis, cost: float, frame: Frame, now: i64) -> None:
        if cost >= BEAM_WIDTH_BITS:
            return
        old, lag = parent.intruder, now - parent.genuine.last_time
        if old is NO_INTRUDER:
            new = IntruderTrack(frame, frame, now, 0.0, lag)
        else:
            gap = float(now - old.last_time)
            period = old.period + INTRUDER_PERIOD_GAIN * (gap - old.period)
            period = min(period, MAX_INTRUDER_PERIOD_GAPS * gap) if old.period else gap
            new = IntruderTrack(old.last_frame, frame, now, period, lag)
            new.method, new.is_novel = parent.next_method, parent.next_intruder_is_novel
        # The genuine frame's lateness is charged when that frame arrives.
        cost -= self._clock.compute_overdue_cost(parent.genuine, now)
        self._hypotheses.append(Hypothesis(parent.genuine, parent.is_novel, new, cost))
