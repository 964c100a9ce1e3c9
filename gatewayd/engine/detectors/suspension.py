"""Detects a periodic ID that has stopped while the rest of the vehicle keeps sending."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.state.message import MessageState
from gatewayd.engine.verdict import SILENCE
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame
from gatewayd.model.schema import Message

SUSPENSION_PERIODS: Final = 5  # more consecutive losses than a healthy bus has
MIN_SUSPENSION_NS: Final = 500 * MILLISECOND  # longer than a stall, for fast IDs
LEARNED_GAP_FACTOR: Final = 2  # safety margin on the longest learned gap
MAX_REPORT_DURATION_NS: Final[i64] = 60 * SECOND  # then the absence is accepted as normal
MIN_OBSERVED_FRAMES: Final = 10  # an ID that sent fewer may have been active only at start-up
ACTIVE_WINDOW_NS: Final[i64] = 150 * MILLISECOND  # short: at ignition-off ECUs stop one by one
MIN_ACTIVE_PER_OVERDUE_ID: Final = 2  # with fewer, the ignition is off or the bus is going to sleep
BUS_IDLE_NS: Final = 250 * MILLISECOND  # below MIN_SUSPENSION_NS, so an idle bus reports nothing
# An ID with a longer learned gap is conditional: sent only with the engine on, or with a trailer.
MAX_LEARNED_GAP_NS: Final = 2 * SECOND
MAX_LEARNED_GAP_PERIODS: Final = 10
# So is one that was active for less of the learning time than the typical ID of its channel.
MIN_ACTIVE_TIME_FRACTION: Final = 0.9
EDGE_FRAMES: Final = 2  # a slow ID may just miss each end of a log


@final
class _PeriodicSender:
    def __init__(self, state: MessageState) -> None:
        missed = SUSPENSION_PERIODS * state.message.period
        learned = LEARNED_GAP_FACTOR * state.message.max_gap
        self.state: Final = state
        self.overdue_after_ns: i64 = max(ACTIVE_WINDOW_NS, missed)
        self.suspended_after_ns: i64 = max(MIN_SUSPENSION_NS, missed, learned)


@final
class SuspensionDetector:
    def __init__(self, states: list[MessageState]) -> None:
        typical_times = _compute_typical_active_times([state.message for state in states])
        self._senders: Final = [
            _PeriodicSender(state)
            for state in states
            if _is_always_sent(state.message, typical_times.get(state.message.channel, 0))
        ]
        self._wake_time: i64 = 0

    def restart(self, now: i64) -> None:
        """Ignores each ID until its first frame after `now`."""
        self._wake_time = now

    def find_suspended_ids(self, now: i64, last_frame_time: i64) -> list[tuple[Frame, Evidence]]:
        """Returns the last frame of each suspended ID, with its evidence."""
        suspended: list[MessageState] = []
        active_count: i64 = 0
        overdue_count: i64 = 0
        since = max(self._wake_time, now - MAX_REPORT_DURATION_NS)
        for sender in self._senders:
            last_time = sender.state.arrival_rate.last_time
            if sender.state.arrival_rate.frame_count < MIN_OBSERVED_FRAMES or last_time < since:
                continue
            if now - last_time > sender.suspended_after_ns:
                suspended.append(sender.state)
            active_count += now - last_time < ACTIVE_WINDOW_NS
            overdue_count += now - last_time > sender.overdue_after_ns
        is_shutting_down = active_count < MIN_ACTIVE_PER_OVERDUE_ID * overdue_count
        if now - last_frame_time > BUS_IDLE_NS or (suspended and is_shutting_down):
            self.restart(now)
            return []
        return [(state.wire_track.last_frame, _create_evidence(state, now)) for state in suspended]


def _compute_typical_active_times(messages: list[Message]) -> dict[int, int]:
    """Returns, by channel, the median time in nanoseconds for which a periodic ID was learned."""
    times: dict[int, list[int]] = {}
    for message in messages:
        if message.periodic:
            times.setdefault(message.channel, []).append(message.frame_count * message.period)
    return {channel: sorted(values)[(len(values) - 1) // 2] for channel, values in times.items()}


def _is_always_sent(message: Message, typical_active_ns: int) -> bool:
    gap_limit = max(MAX_LEARNED_GAP_NS, MAX_LEARNED_GAP_PERIODS * message.period)
    active_ns = (message.frame_count + EDGE_FRAMES) * message.period
    return (
        message.periodic
        and message.max_gap < gap_limit
        and active_ns >= MIN_ACTIVE_TIME_FRACTION * typical_active_ns
    )


def _create_evidence(state: MessageState, now: i64) -> Evidence:
    """Never confirmed: a failed or sleeping ECU is indistinguishable from a suspended one."""
    evidence = Evidence()
    silence_ms = float(now - state.arrival_rate.last_time) / MILLISECOND
    evidence.record_suspected(SILENCE, state.message.period / MILLISECOND, silence_ms)
    return evidence
