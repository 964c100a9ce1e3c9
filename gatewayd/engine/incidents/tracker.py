"""Groups verdicts into incidents, and schedules their reports.

Categories are tracked separately, so that a permanent condition (a new sender, a rule, a failed
ECU) cannot hide an attack inside its incident.
"""

from typing import Final, final

from mypy_extensions import i64, u64

from gatewayd.engine.incidents.alarm_budget import AlarmBudget
from gatewayd.engine.incidents.incident import Incident
from gatewayd.engine.incidents.streak import SuspectStreak
from gatewayd.engine.verdict import (
    ATTACK,
    DIAGNOSTIC,
    FUZZING,
    NEW_CONTROLLER,
    NEW_SENDER,
    OK,
    RATE_LIMIT,
    RULE,
    SUSPECT,
    UNKNOWN_ID,
    Verdict,
)
from gatewayd.frames.frame import MILLISECOND, SECOND, Frame

START: Final = "start"
UPDATE: Final = "update"
END: Final = "end"

CATEGORY_ATTACK: Final = 0
CATEGORY_SUSPECT: Final = 1
CATEGORY_NEW_SENDER: Final = 2
CATEGORY_POLICY: Final = 3
CATEGORY_SUSPENSION: Final = 4
CATEGORY_MODEL_MISMATCH: Final = 5
CATEGORY_NEW_CONTROLLER: Final = 6
MAX_OPEN_INCIDENTS: Final = 16  # beyond this, a new incident joins the latest of its category

# The longest common period is one second, so an attack on such an ID remains one incident.
ATTACK_IDLE_TIMEOUT_NS: Final = 1200 * MILLISECOND
SUSPECT_IDLE_TIMEOUT_NS: Final = 3 * SECOND  # suspect verdicts are more intermittent
CORRELATION_WINDOW_NS: Final = SECOND  # streaks that start this close together share a cause
ATTACK_CONTINUATION_NS: Final = 250 * MILLISECOND  # a suspect this soon after an attack joins it
MIN_PAUSE_GAPS: Final = 20  # a pause of this many mean gaps separates two attacks

MAX_STREAKS: Final = 512  # bounds memory under fuzzing

# Updates back off exponentially (ages of 2, 10, 50... seconds), unless there is a new reason or ID.
MIN_UPDATE_INTERVAL_NS: Final = 2 * SECOND
UPDATE_BACKOFF_FACTOR: Final = 4
CHANGE_UPDATE_INTERVAL_NS: Final = 10 * SECOND
MAX_UPDATE_INTERVAL_NS: Final = 600 * SECOND

ID_FILTER_BITS: Final = 61  # a prime, because CAN IDs are often multiples of 8 or 16


@final
class IncidentTracker:
    """Call `record_verdict` for every frame, and `collect_reports` about every 100 ms.

    Without a `budget`, every sustained suspicion opens an incident.
    """

    def __init__(self, budget: AlarmBudget | None = None) -> None:
        self.budget = budget
        # The last frame of a silent ID, by ID.
        self._pending_silences: dict[int, Frame] = {}
        self._dismissed_silences: dict[int, Frame] = {}
        self._open_incidents: list[Incident] = []  # newest first
        self._streaks: dict[int, SuspectStreak] = {}
        self._id_filter: u64 = 0  # one-hash Bloom filter of the IDs whose OK frames matter
        self._incident_count: i64 = 0

    def record_verdict(self, frame: Frame, verdict: Verdict) -> None:
        if verdict.level != OK:
            self._id_filter |= _get_filter_bit(frame.can_id)
            self._record_flagged_frame(frame, verdict)
        elif self._id_filter != 0 and self._id_filter & _get_filter_bit(frame.can_id) != 0:
            self._record_genuine_frame(frame)

    def record_silence(self, now: i64, silent_frames: list[tuple[Frame, Verdict]]) -> None:
        """`silent_frames` is the result of `Engine.tick`."""
        for frame, verdict in silent_frames:
            attack = self._find_incident(frame.channel_index, CATEGORY_ATTACK)
            if attack is not None and attack.starves_bus():
                attack.add_reason(frame, verdict)
            elif (incident := self._select_suspension_incident(frame, now)) is not None:
                incident.add_flagged_frame(frame, verdict, now)

    def record_model_mismatch(self, now: i64, channel_index: i64, description: str) -> None:
        """Call before each `collect_reports` for as long as the channel's mismatch lasts."""
        incident = self._find_incident(channel_index, CATEGORY_MODEL_MISMATCH)
        if incident is None:
            incident = self._add_incident(channel_index, CATEGORY_MODEL_MISMATCH, now)
        incident.level = SUSPECT
        incident.last_time = now
        incident.mismatch_description = description

    def collect_reports(self, now: i64) -> list[tuple[str, Incident]]:
        """Return the due (phase, incident) pairs. The next frame may modify the incidents."""
        reports: list[tuple[str, Incident]] = []
        self._id_filter = 0
        for incident in self._open_incidents[::-1]:
            idle_timeout = (
                ATTACK_IDLE_TIMEOUT_NS if incident.level == ATTACK else SUSPECT_IDLE_TIMEOUT_NS
            )
            if incident.report_count == 0:
                reports.append(_mark_reported(START, incident, now))
            elif abs(now - incident.last_time) > idle_timeout:  # timestamps may jump backwards
                reports.append(_mark_reported(END, incident, now))
                self._open_incidents.remove(incident)
                continue
            elif _is_update_due(incident):
                reports.append(_mark_reported(UPDATE, incident, now))
            for can_id in incident.targets:
                self._id_filter |= _get_filter_bit(can_id)
        for can_id, streak in list(self._streaks.items()):
            if abs(now - streak.last_time) > SUSPECT_IDLE_TIMEOUT_NS:
                del self._streaks[can_id]
            else:
                self._id_filter |= _get_filter_bit(can_id)
        return reports

    def close_all(self) -> list[tuple[str, Incident]]:
        """End every incident, at the end of the input."""
        reports: list[tuple[str, Incident]] = []
        for incident in self._open_incidents[::-1]:
            if incident.report_count == 0:
                reports.append(_mark_reported(START, incident, incident.last_time))
            reports.append(_mark_reported(END, incident, incident.last_time))
        self._open_incidents = []
        return reports

    def _record_flagged_frame(self, frame: Frame, verdict: Verdict) -> None:
        reason = verdict.reason
        incident: Incident | None
        if reason is RULE or reason is RATE_LIMIT or reason is DIAGNOSTIC:
            incident = self._find_incident(frame.channel_index, CATEGORY_ATTACK)
            if reason is not DIAGNOSTIC or incident is None or not incident.has_reason(FUZZING):
                incident = self._find_or_open_incident(
                    frame.channel_index, CATEGORY_POLICY, frame.timestamp_ns
                )
        elif verdict.level == ATTACK:
            incident = self._select_attack_incident(frame)
            if self.budget is not None:
                self.budget.record_attack(frame.timestamp_ns)
        elif reason is NEW_CONTROLLER:
            incident = self._find_or_open_incident(
                frame.channel_index, CATEGORY_NEW_CONTROLLER, frame.timestamp_ns
            )
        elif reason is NEW_SENDER:
            incident = self._select_new_sender_incident(frame)
        else:
            incident = self._select_suspect_incident(frame, verdict)
        if incident is None:
            self._add_context_frame(frame, verdict.level)
        else:
            incident.add_flagged_frame(frame, verdict, frame.timestamp_ns)

    def _select_attack_incident(self, frame: Frame) -> Incident:
        attack = self._find_incident(frame.channel_index, CATEGORY_ATTACK)
        if attack is not None and not _has_paused(attack, frame.timestamp_ns):
            return attack
        for incident in self._open_incidents:
            is_candidate = (
                incident.channel_index == frame.channel_index
                and incident.category <= CATEGORY_SUSPECT
            )
            if is_candidate and incident.is_main_target(frame.can_id):
                incident.category = CATEGORY_ATTACK  # the suspect incident is confirmed
                self._open_incidents.remove(incident)
                self._open_incidents.insert(0, incident)
                return incident
        return self._open_incident(frame.channel_index, CATEGORY_ATTACK, frame.timestamp_ns)

    def _select_suspect_incident(self, frame: Frame, verdict: Verdict) -> Incident | None:
        attack = self._find_incident(frame.channel_index, CATEGORY_ATTACK)
        if (
            attack is not None
            and frame.timestamp_ns - attack.last_attack_time < ATTACK_CONTINUATION_NS
        ):
            if frame.can_id in attack.targets:
                return attack
            if attack.loads_bus():
                return None  # a saturated bus disturbs the timing of every ID
        budget = self.budget
        if budget is not None:
            budget.record_deviation(frame.can_id, frame.timestamp_ns)
            if verdict.reason is UNKNOWN_ID:
                return None
        streak = self._streaks.get(frame.can_id)
        if streak is None:
            if len(self._streaks) == MAX_STREAKS:
                return None
            streak = self._streaks[frame.can_id] = SuspectStreak(frame.can_id, frame.timestamp_ns)
        streak.add_frame(frame.timestamp_ns, verdict)
        if not streak.is_sustained():
            return None
        if verdict.reason is UNKNOWN_ID:
            return self._find_or_open_incident(
                frame.channel_index, CATEGORY_NEW_SENDER, streak.start_time
            )
        for incident in self._open_incidents:
            if (
                incident.channel_index == frame.channel_index
                and incident.category <= CATEGORY_SUSPECT
            ):
                is_correlated = abs(streak.start_time - incident.start_time) < CORRELATION_WINDOW_NS
                if is_correlated or frame.can_id in incident.targets:
                    return incident
        if budget is not None and not streak.request_incident(budget):
            return None
        return self._open_incident(frame.channel_index, CATEGORY_SUSPECT, streak.start_time)

    def _select_new_sender_incident(self, frame: Frame) -> Incident | None:
        """The detector has already required a sustained sender."""
        incident = self._find_incident(frame.channel_index, CATEGORY_NEW_SENDER)
        if incident is None and (self.budget is None or self.budget.take_token(frame.timestamp_ns)):
            return self._open_incident(frame.channel_index, CATEGORY_NEW_SENDER, frame.timestamp_ns)
        return incident

    def _select_suspension_incident(self, last_frame: Frame, now: i64) -> Incident | None:
        """A silence that was dismissed stays so until its ID has sent again."""
        can_id, onset_time, budget = last_frame.can_id, last_frame.timestamp_ns, self.budget
        if self._dismissed_silences.get(can_id) is last_frame:
            return None
        incident = self._find_incident(last_frame.channel_index, CATEGORY_SUSPENSION)
        if incident is not None:
            return incident
        if budget is not None:
            if self._pending_silences.get(can_id) is not last_frame:
                self._pending_silences[can_id] = last_frame
                return None  # one tick may come from a wrong timestamp, so wait for a second
            is_state_change = not budget.is_alert(now) and budget.is_state_change(
                can_id, onset_time
            )
            if is_state_change or not budget.take_token(now):
                self._dismissed_silences[can_id] = last_frame
                budget.record_deviation(can_id, onset_time)  # at key-off, ECUs stop one by one
                return None
        return self._open_incident(last_frame.channel_index, CATEGORY_SUSPENSION, onset_time)

    def _record_genuine_frame(self, frame: Frame) -> None:
        streak = self._streaks.get(frame.can_id)
        if streak is not None:
            streak.points -= 1
            if streak.points <= 0:
                del self._streaks[frame.can_id]
        self._add_context_frame(frame, OK)

    def _add_context_frame(self, frame: Frame, level: i64) -> None:
        for incident in self._open_incidents:
            if incident.channel_index == frame.channel_index:
                incident.add_context_frame(frame, level)

    def _find_incident(self, channel_index: i64, category: i64) -> Incident | None:
        for incident in self._open_incidents:
            if incident.channel_index == channel_index and incident.category == category:
                return incident
        return None

    def _find_or_open_incident(
        self, channel_index: i64, category: i64, start_time: i64
    ) -> Incident:
        return self._find_incident(channel_index, category) or self._open_incident(
            channel_index, category, start_time
        )

    def _open_incident(self, channel_index: i64, category: i64, start_time: i64) -> Incident:
        if (
            len(self._open_incidents) >= MAX_OPEN_INCIDENTS
            and (latest := self._find_incident(channel_index, category)) is not None
        ):
            return latest
        return self._add_incident(channel_index, category, start_time)

    def _add_incident(self, channel_index: i64, category: i64, start_time: i64) -> Incident:
        self._incident_count += 1
        self._open_incidents.insert(
            0, Incident(self._incident_count, channel_index, category, start_time)
        )
        return self._open_incidents[0]


def _get_filter_bit(can_id: i64) -> u64:
    return u64(1) << u64(can_id % ID_FILTER_BITS)


def _has_paused(attack: Incident, now: i64) -> bool:
    """Whether the attack has paused long enough for frames on other IDs to be a new one."""
    idle_ns = now - attack.last_attack_time
    if idle_ns <= 2 * ATTACK_CONTINUATION_NS:
        return False
    mean_gap_ns = (attack.last_attack_time - attack.start_time) // attack.frame_count
    return idle_ns > ATTACK_IDLE_TIMEOUT_NS or (
        attack.frame_count >= MIN_PAUSE_GAPS and idle_ns > MIN_PAUSE_GAPS * mean_gap_ns
    )


def _is_update_due(incident: Incident) -> bool:
    if incident.level > incident.reported_level:
        return True
    interval = max(
        MIN_UPDATE_INTERVAL_NS,
        UPDATE_BACKOFF_FACTOR * (incident.last_report_time - incident.start_time),
    )
    max_interval = (
        CHANGE_UPDATE_INTERVAL_NS if incident.has_unreported_change else MAX_UPDATE_INTERVAL_NS
    )
    return incident.last_time - incident.last_report_time >= min(interval, max_interval)


def _mark_reported(phase: str, incident: Incident, now: i64) -> tuple[str, Incident]:
    incident.report_count += 1
    incident.last_report_time = now
    incident.reported_level = incident.level
    incident.has_unreported_change = False
    return phase, incident
