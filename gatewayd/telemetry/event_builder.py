"""Converts the engine's incidents to events, without identifiers or positions."""

import time
from collections.abc import Collection
from typing import Final, cast

from gatewayd.engine.incidents.incident import FrameSample, Incident, ReasonSummary
from gatewayd.engine.verdict import (
    ACTION_NAMES,
    CHECKSUM,
    DIAGNOSTIC,
    DRIFT,
    DROP,
    JUMP,
    LEVEL_NAMES,
    OUT_OF_RANGE,
    PASS,
    REPAIR,
    SILENCE,
)
from gatewayd.frames.frame import SECOND, Frame, format_can_id
from gatewayd.model.schema import Model
from gatewayd.telemetry.events import (
    MAX_NAME_LENGTH,
    MAX_TEXT_LENGTH,
    MODEL_MISMATCH_FINDING,
    SCHEMA_VERSION,
    SUSPENSION_FINDING,
    Action,
    Event,
    Evidence,
    Mode,
    Phase,
    Sample,
    Severity,
    Target,
    abridge_event,
    format_event_id,
    generate_incident_id,
    round_significant,
)
from gatewayd.telemetry.features import compute_features
from gatewayd.telemetry.redaction import Redactor
from gatewayd.telemetry.series import describe_signal

MAX_LISTED_TARGETS: Final = 5
MAX_LISTED_REASONS: Final = 5
SHORT_INCIDENT_SECONDS: Final = 10  # such an incident must fit in 8 kB, so updates are abridged
SIGNAL_REASONS: Final = (JUMP, DRIFT, OUT_OF_RANGE)  # their subject is a signal
PAYLOAD_VALUE_REASONS: Final = (*SIGNAL_REASONS, CHECKSUM)  # their values are decoded payloads
ACTIONS: Final = cast(tuple[Action, ...], ACTION_NAMES)


class EventBuilder:
    """One instance serves a whole run, so that its incident IDs are unique."""

    def __init__(self, channels: list[str]) -> None:
        self._channels = channels
        self._run_id = generate_incident_id()
        self.set_model(Model(channels=[], messages=[]), "shadow")

    def set_model(self, model: Model, mode: Mode, diagnostic_ids: Collection[int] = ()) -> None:
        """`diagnostic_ids` are those of --diagnostic-id, whose payloads are redacted."""
        self.mode = mode
        self.model_digest = model.digest
        self._model = model
        self._redactor = Redactor(model, diagnostic_ids)
        self._names = {message.can_id: message.name[:MAX_NAME_LENGTH] for message in model.messages}
        self._periods = {message.can_id: message.period for message in model.messages}

    def build_events(self, reports: list[tuple[str, Incident]], epoch: int = 0) -> list[Event]:
        """`epoch` is the Unix time, in nanoseconds, of frame timestamp 0."""
        return [self._build_event(phase, incident, epoch) for phase, incident in reports]

    def _build_event(self, phase: str, incident: Incident, epoch: int) -> Event:
        incident_id = f"{self._run_id}{incident.number:x}"
        sequence = 0 if phase == "start" else incident.report_count - 1
        event = Event(
            version=SCHEMA_VERSION,
            id=format_event_id(incident_id, sequence),
            incident=incident_id,
            sequence=sequence,
            phase=cast(Phase, phase),
            source="can",
            time=round(time.time(), 3),
            began=(incident.start_time + epoch) / SECOND,
            duration=max(0, incident.last_time - incident.start_time) / SECOND,
            severity=cast(Severity, LEVEL_NAMES[incident.level]),
            finding=MODEL_MISMATCH_FINDING,
            summary=incident.mismatch_description[:MAX_TEXT_LENGTH],
            mode=self.mode,
            action="pass",
            count=0,
            side=self._channels[incident.channel_index][:MAX_NAME_LENGTH],
            model=self.model_digest,
        )
        if not incident.mismatch_description:
            self._add_findings(event, incident, epoch)
        is_early_update = phase == "update" and event.duration < SHORT_INCIDENT_SECONDS
        return abridge_event(event) if is_early_update else event

    def _add_findings(self, event: Event, incident: Incident, epoch: int) -> None:
        reasons = sorted(
            filter(None, incident.reason_summaries),
            key=lambda summary: (summary.verdict.level, summary.count),
            reverse=True,
        )[:MAX_LISTED_REASONS]
        is_suspension = len(reasons) == 1 and reasons[0].reason is SILENCE
        targets = sorted(incident.targets.items(), key=lambda item: -item[1].flagged_count)
        event.finding = SUSPENSION_FINDING if is_suspension else reasons[0].reason.name
        event.evidence = [self._build_evidence(summary, incident) for summary in reasons]
        event.summary = self._format_summary(incident, reasons[0].can_id, event.evidence[0].text)
        event.features = compute_features(incident, self._periods)
        event.target_count = len(targets)
        event.targets = [
            Target(
                format_can_id(can_id),
                0 if is_suspension else target.flagged_count,
                self._names.get(can_id, ""),
            )
            for can_id, target in targets[:MAX_LISTED_TARGETS]
        ]
        if is_suspension:  # no frame was flagged
            return
        counts = incident.action_counts
        main_action = max((DROP, REPAIR), key=counts.__getitem__)
        event.action = ACTIONS[main_action if counts[main_action] else PASS]
        event.count = sum(counts)
        event.actions = {name: count for name, count in zip(ACTIONS, counts, strict=True) if count}
        event.samples = [self._build_sample(sample, incident, epoch) for sample in incident.samples]
        if incident.series and not self._redactor.is_sensitive_id(incident.series.can_id, incident):
            event.signal, event.series = describe_signal(
                incident.series, incident.start_time, self._model, reasons[0].verdict.subject
            )

    def _format_summary(self, incident: Incident, can_id: int, explanation: str) -> str:
        subject = f"{format_can_id(can_id)} {self._names.get(can_id, '')}".rstrip()
        if other_count := len(incident.targets) - 1:
            qualifier = "over " if incident.untracked_frame_count else ""
            subject += f" and {qualifier}{other_count} other ID{'s' * (other_count > 1)}"
        return f"{subject}: {explanation}"[:MAX_TEXT_LENGTH]

    def _build_evidence(self, summary: ReasonSummary, incident: Incident) -> Evidence:
        verdict, reason, can_id = summary.verdict, summary.reason, summary.can_id
        evidence = Evidence(reason.name, summary.count, "", format_can_id(can_id))
        evidence.subject = verdict.subject[:MAX_NAME_LENGTH]
        if reason in PAYLOAD_VALUE_REASONS and self._redactor.is_sensitive_id(can_id, incident):
            text = f"{verdict.subject or 'the payload'} failed the {reason.name} check (redacted)"
        else:
            text = verdict.format_explanation()
            evidence.expected = round_significant(verdict.expected)
            evidence.observed = round_significant(verdict.observed)
        evidence.text = text[:MAX_TEXT_LENGTH]
        return evidence

    def _build_sample(self, source: FrameSample, incident: Incident, epoch: int) -> Sample:
        frame = source.frame
        timestamp = (frame.timestamp_ns + epoch) / SECOND
        sample = Sample(timestamp, format_can_id(frame.can_id), ACTIONS[source.action])
        if source.reason is DIAGNOSTIC or self._redactor.is_sensitive_id(frame.can_id, incident):
            return sample
        sample.data = self._format_payload(frame)
        if sample.data is not None:
            sample.repaired = self._format_payload(source.repaired)
            sample.genuine = None if source.repaired else self._format_payload(source.genuine)
        return sample

    def _format_payload(self, frame: Frame | None) -> str | None:
        if frame is None or self._redactor.is_sensitive_payload(frame):
            return None
        return frame.data.hex().upper()
