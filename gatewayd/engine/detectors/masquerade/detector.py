"""Detects a forged frame in the genuine sender's slot, by payload integrity and plausibility.

It sees only the frames that injection detection assigned to the genuine sender.
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.detectors.masquerade.integrity import (
    NOISE_SURPRISAL_BITS,
    FrameHistory,
    IntegrityCheck,
)
from gatewayd.engine.detectors.masquerade.mode_change import ModeChangeCheck
from gatewayd.engine.detectors.masquerade.plausibility import PlausibilityCheck
from gatewayd.engine.detectors.masquerade.transient import TransientReporter
from gatewayd.engine.evidence import Evidence, Forgery
from gatewayd.engine.scoring import Features
from gatewayd.engine.state.bus import MIN_TIMESTAMP_NS, BusState
from gatewayd.engine.state.checkpoints import CHECKPOINT_INTERVAL_NS, RAMP_WINDOW_NS
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.state.payload import NO_FRAME, PageState
from gatewayd.engine.state.predictor import SignalPredictor
from gatewayd.engine.state.transition_table import TransitionTable
from gatewayd.engine.verdict import DRIFT, JUMP, NO_REASON, NOISE
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame

MAX_STEP_GAP_NS: Final = 500 * MILLISECOND  # over a longer gap a signal may take any value
SLEEP_GAP_PERIODS: Final = 2  # added to that gap, so that one lost frame is not a restart
ECU_STARTUP_NS: Final[i64] = SECOND  # a starting ECU sends initial values and may omit checksums
UNLEARNED_PAGE_COUNT: Final[i64] = 64  # frames that pass after a page index exceeds its cycle

# States. An episode lasts from leaving IDLE to returning to it.
IDLE: Final = 0
SUSPECTED: Final = 1
CONFIRMED: Final = 2

# Events: the strongest result of all checks after a frame.
NO_FINDING: Final = 0
SUSPICION: Final = 1
OTHER_PAGE_CONFIRMATION: Final = 2  # only for a signal that this multiplexer page does not carry
CONFIRMATION: Final = 3

TRANSITIONS: Final = TransitionTable(
    {
        IDLE: {SUSPICION: SUSPECTED, CONFIRMATION: CONFIRMED},
        SUSPECTED: {NO_FINDING: IDLE, CONFIRMATION: CONFIRMED},
        CONFIRMED: {NO_FINDING: IDLE, SUSPICION: SUSPECTED},
    }
)


def get_max_ramp_age(period_ns: i64) -> i64:
    """Returns the longest time over which a ramp is measured, for frames `period_ns` apart."""
    return RAMP_WINDOW_NS + CHECKPOINT_INTERVAL_NS + period_ns


@final
class MasqueradeDetector:
    def __init__(self, state: MessageState, bus: BusState) -> None:
        message = state.message
        confirms_jumps = message.get_level("jump") == "enforce"
        confirms_drifts = message.get_level("slide") == "enforce"
        self.predictor: Final = SignalPredictor()
        self.history: Final = FrameHistory()
        self.integrity: Final = IntegrityCheck(state, self.history)
        self._checks: Final = [
            PlausibilityCheck(signal, bus, message.can_id, confirms_jumps, confirms_drifts)
            for signal in state.signals
        ]
        self._transients: Final = TransientReporter(bus, message.can_id)
        self._bus: Final = bus
        self._payload_model: Final = state.payload_model
        self._page_period = float(message.period) * float(len(message.pages))
        self._sleep_gap: i64 = MAX_STEP_GAP_NS + SLEEP_GAP_PERIODS * message.period
        # An older baseline means lost frames, over which the signals may have moved further.
        self._max_ramp_age: i64 = get_max_ramp_age(i64(self._page_period))
        self._mode_changes: Final = ModeChangeCheck(state)
        # Ramps and drifts are checked only at checkpoints, which bounds their cost.
        self._next_check_time: i64 = 0 if state.signals else -MIN_TIMESTAMP_NS
        self._state: i64 = IDLE
        self._confirmation_time: i64 = 0
        self._last_time: i64 = MIN_TIMESTAMP_NS
        self._startup_until: i64 = 0
        self._unlearned_until: i64 = 0
        self._period: i64 = message.period
        self._page_index: i64 = 0  # in an episode: of the genuine frame for the latest slot

    @property
    def is_active(self) -> bool:
        """Whether an episode is in progress."""
        return self._state != IDLE

    def is_due(self, now: i64) -> bool:
        """Whether even a frame with normal features needs `examine_frame`."""
        return self._state != IDLE or now >= self._next_check_time

    def record_frame(self, frame: Frame, now: i64, is_trusted: bool) -> None:
        """Records `frame` without checking it."""
        page_index = self._payload_model.find_page_index(frame)
        if page_index >= 0:
            page = self._payload_model.pages[page_index]
            page.record_frame(frame, now)
            if is_trusted:
                page.record_trusted_frame(frame)
        if now - self._last_time > self._sleep_gap:
            self._startup_until = now + ECU_STARTUP_NS
        self.history.append(frame)
        self._last_time = now

    def examine_frame(self, frame: Frame, now: i64, features: Features, evidence: Evidence) -> bool:
        """Checks and records `frame`. Returns whether it starts or restarts an episode."""
        page_index = self._payload_model.find_page_index(frame)
        page = self._payload_model.pages[page_index] if page_index >= 0 else None
        had_points = self.integrity.points > 0
        if not had_points and self._payload_model.starts_unlearned_pages(self.history.last, frame):
            self._startup_until = now + max(ECU_STARTUP_NS, UNLEARNED_PAGE_COUNT * self._period)
            self._unlearned_until = self._startup_until
        self._check_integrity(frame, now, features)
        if self.integrity.confirmed_reason is NOISE:
            for check in self._checks:
                check.close()
        elif page is not None and self._payload_model.has_known_length(frame):
            self._check_signals(frame, page_index, now, features)

        event = self._classify_findings(page)
        if self._state == IDLE:
            starts_episode = event != NO_FINDING
        else:
            is_newly_corrupt = self.integrity.points > 0 and not had_points
            starts_episode = self._state == SUSPECTED and is_newly_corrupt
        if starts_episode:
            self._page_index = max(self._payload_model.find_page_index(self.history.last), i64(0))
        self._handle_event(event, now)
        if starts_episode:
            self.predictor.set_anchor(now)

        if event == CONFIRMATION:
            self._advance_page(-1 if self.integrity.confirmed_reason is NOISE else page_index)
            self._record_forgery(frame, page, now, evidence)
        elif event != NO_FINDING:
            self._advance_page(-1 if self.integrity.points else page_index)
            self._record_suspicion(frame, page, evidence)
        self._record_examined_frame(frame, page, now, features)
        return starts_episode

    def _check_integrity(self, frame: Frame, now: i64, features: Features) -> None:
        has_mismatch = False
        if (features.structure or self._state != IDLE) and now >= self._startup_until:
            has_mismatch = self.integrity.has_checksum_mismatch(frame)
        has_suspect_signal = has_mismatch and any(check.is_suspect() for check in self._checks)
        surprisal = features.payload if now >= self._unlearned_until else 0.0
        self.integrity.update_points(frame, surprisal, has_mismatch, has_suspect_signal)

    def _check_signals(self, frame: Frame, page_index: i64, now: i64, features: Features) -> None:
        page = self._payload_model.pages[page_index]
        last, checkpoints = page.last_frame, page.checkpoints
        settled_time = max(self._startup_until, self._bus.settled_time)
        if last is NO_FRAME or now < settled_time:
            return
        gap_periods = max(float(now - page.last_time) / self._page_period, 1.0)
        has_large_step = features.step > gap_periods
        is_checkpoint = now >= checkpoints.next_time
        # Each page has its own checkpoints, so a multiplexed ID is always due.
        if is_checkpoint and self._checks and not self._payload_model.is_multiplexed:
            self._next_check_time = now + CHECKPOINT_INTERVAL_NS
        baseline_index = checkpoints.find_index(now - RAMP_WINDOW_NS)
        baseline = checkpoints.get_frame(baseline_index)
        baseline_time = checkpoints.get_time(baseline_index)
        has_baseline = is_checkpoint and baseline_time >= max(
            settled_time, now - self._max_ramp_age
        )
        for check in self._checks:
            signal = check.signal
            if signal.page is not page:
                continue
            step = signal.measure_step(last, frame) / gap_periods if has_large_step else 0.0
            change = signal.measure_step(baseline, frame) if has_baseline else 0.0
            if check.is_transient(step, change):
                self._transients.report_step(now)
            if step > check.jump_limit:
                if check.record_jump(last, frame):
                    self._start_jump(check, page_index, last, frame)
            elif change > check.forged_jump_limit and check.record_ramp(
                baseline, baseline_time, frame
            ):
                self._start_jump(check, page_index, baseline, frame)
            elif is_checkpoint and signal.has_drift_reference and not check.is_open():
                check.check_drift(frame)
            if check.is_open():
                was_confirmed = check.is_confirmed()
                check.update_state(frame, self._state == CONFIRMED)
                if check.reason is DRIFT and check.is_confirmed() and not was_confirmed:
                    self.predictor.set_anchor(now)

    def _start_jump(
        self, check: PlausibilityCheck, page_index: i64, old: Frame, new: Frame
    ) -> None:
        if self._mode_changes.has_mode_change(page_index, old, new):
            check.excuse_jump()
        if self._state != CONFIRMED and not self.integrity.points:
            self.predictor.set_anchor(self._bus.now)

    def _classify_findings(self, page: PageState | None) -> i64:
        if self.integrity.confirmed_reason is not NO_REASON:
            return CONFIRMATION
        event = i64(SUSPICION) if self.integrity.points else i64(NO_FINDING)
        for check in self._checks:
            if check.is_confirmed():
                if check.signal.page is page:
                    return CONFIRMATION
                event = OTHER_PAGE_CONFIRMATION
            elif check.is_open():
                event = max(event, i64(SUSPICION))
        return event

    def _handle_event(self, event: i64, now: i64) -> None:
        old_state = self._state
        self._state = TRANSITIONS.get_next_state(old_state, event)
        if self._state == CONFIRMED and old_state != CONFIRMED:
            self._confirmation_time = now
        if self._state != IDLE or old_state != IDLE:
            for check in self._checks:
                check.signal.set_suspect(self.integrity.points > 0 or check.is_suspect())

    def _advance_page(self, page_index: i64) -> None:
        """With a `page_index` of -1, assumes the next page in rotation."""
        page_count = len(self._payload_model.pages)
        self._page_index = page_index if page_index >= 0 else (self._page_index + 1) % page_count

    def _record_suspicion(self, frame: Frame, page: PageState | None, evidence: Evidence) -> None:
        if self.integrity.points:
            return  # the signal values of a possibly corrupt payload mean nothing
        for check in self._checks:
            if check.is_open() and check.signal.page is page and check.is_reportable():
                _record_signal_evidence(check, frame, check.trusted_value, evidence)
                return

    def _record_forgery(
        self, frame: Frame, page: PageState | None, now: i64, evidence: Evidence
    ) -> None:
        is_corrupt = self.integrity.confirmed_reason is not NO_REASON
        checks = [
            check for check in self._checks if check.is_suspect() and check.signal.page is page
        ]
        self.predictor.update_prediction(now)
        if is_corrupt:
            self.integrity.record_evidence(frame, evidence)
        else:
            confirmed = next(check for check in checks if check.is_confirmed())
            expected = self.predictor.get_expected_value(confirmed.signal, confirmed.trusted_value)
            _record_signal_evidence(confirmed, frame, expected, evidence)
        evidence.forgery = Forgery(
            self._payload_model.pages[self._page_index],
            [(check.signal, check.trusted_value) for check in checks],
            is_corrupt,
            # In a corrupt payload, only a jump identifies the forged signal.
            not is_corrupt or any(check.reason is JUMP for check in checks),
            now - self._confirmation_time,
        )

    def _record_examined_frame(
        self, frame: Frame, page: PageState | None, now: i64, features: Features
    ) -> None:
        """A payload of high surprisal is trusted only after the next one corroborates it."""
        is_clean = not self.integrity.points and (
            self._state == IDLE or not any(check.is_suspect() for check in self._checks)
        )
        is_novel = features.payload > NOISE_SURPRISAL_BITS
        if (
            is_clean
            and is_novel
            and page is not None
            and self.integrity.is_corroborated(page, frame)
        ):
            page.record_trusted_frame(page.last_frame)
        self.record_frame(frame, now, is_clean and not is_novel)


def _record_signal_evidence(
    check: PlausibilityCheck, frame: Frame, expected_value: float, evidence: Evidence
) -> None:
    signal = check.signal
    expected = signal.convert_to_physical(expected_value)
    observed = signal.convert_to_physical(signal.get_unwrapped_value(frame))
    evidence.record(check.reason, check.is_confirmed(), expected, observed)
    evidence.subject = signal.label
    evidence.is_corroborated = check.is_corroborated()
