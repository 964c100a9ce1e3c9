"""The whole per-frame path. Replay and live forwarding both use it, so they cannot disagree.

`Engine` runs stages 1 to 5 (route, measure, detect, decide, repair). This module adds the owner's
policy (6), incident recording (7) and enforcement (8), with ticks and error handling.
"""

from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from gatewayd.engine.detectors.diagnostics.detector import DiagnosticsDetector
from gatewayd.engine.engine import Engine
from gatewayd.engine.evidence import Evidence
from gatewayd.engine.incidents.alarm_budget import AlarmBudget
from gatewayd.engine.incidents.incident import Incident
from gatewayd.engine.incidents.tracker import IncidentTracker
from gatewayd.engine.policy import GatewayPolicy, apply_diagnostics, apply_rules, is_suppressed
from gatewayd.engine.statistics import ChannelStatistics
from gatewayd.engine.verdict import NO_REASON, Verdict
from gatewayd.frames.frame import ERROR_FLAG, MILLISECOND, Frame
from gatewayd.model.schema import Model

TICK_INTERVAL_NS: Final[i64] = 100 * MILLISECOND  # the resolution of suspension and incident times


class Pipeline:
    """Without a `model`, detector findings are only reported until `set_model` is called.

    `on_reports` is called synchronously, because an incident changes with the next frame.
    """

    def __init__(
        self,
        policy: GatewayPolicy,
        channels: list[str],
        model: Model | None,
        on_reports: Callable[[list[tuple[str, Incident]]], None],
    ) -> None:
        self.channels = channels
        self.model = model or Model(channels=[], messages=[])
        self.is_model_trusted = model is not None
        self.engine = Engine(self.model, channels)
        self.verdict = Verdict()  # of the last frame; its action is what protect mode would do
        self.policy = policy
        self.failure_count: i64 = 0
        self._epoch: i64 = 0  # the Unix time of timestamp 0
        self._on_reports = on_reports
        self._diagnostics = DiagnosticsDetector()
        self._diagnostics.configure(policy.diagnostic_ids, self.model.messages)
        self._evidence = Evidence()
        self._budget = AlarmBudget(self.model.seconds)
        self._incidents = IncidentTracker(self._budget)
        self._notices: list[str] = []
        self._statistics: list[ChannelStatistics] = []
        self._tick_time: i64 = 0

    def set_policy(self, policy: GatewayPolicy) -> None:
        self.policy = policy
        policy.rule_table.expire_rules(self._tick_time + self._epoch)
        self._diagnostics.configure(policy.diagnostic_ids, self.model.messages)

    def set_model(self, model: Model, trusted: bool = True, engine: Engine | None = None) -> None:
        """Findings of an untrusted model are only reported. `engine` may be built in advance."""
        self._notices += self.engine.notices
        self.engine.close()
        self.model = model
        self.engine = engine or Engine(model, self.channels)
        self.is_model_trusted = trusted
        self._budget.learning_seconds = model.seconds
        for statistics in self._statistics:
            statistics.reset_coverage()
        self._diagnostics.configure(self.policy.diagnostic_ids, model.messages)

    def disable_alarm_budget(self) -> None:
        """Makes every sustained suspicion an incident, to collect examples of false alarms."""
        self._incidents.budget = None

    def process_frame(self, frame: Frame) -> Frame | None:
        """Returns what to send on the other channel: `frame` itself, its repair, or None."""
        statistics = self.get_statistics(frame.channel_index)
        statistics.frame_count += 1
        if not -TICK_INTERVAL_NS < frame.timestamp_ns - self._tick_time < TICK_INTERVAL_NS:
            self.tick(frame.timestamp_ns)
        if frame.can_id & ERROR_FLAG:
            statistics.error_frame_count += 1
            self.verdict.clear()
            return None
        applies_to_all_ids = self.policy.applies_to_all_ids
        try:
            verdict = self.engine.evaluate_frame(frame)
            if self._diagnostics.is_inspected(frame.can_id) and self.policy.blocks_diagnostics:
                self._apply_diagnostics(frame, verdict)
            if applies_to_all_ids:
                self._apply_rules(frame, verdict)
            self._incidents.record_verdict(frame, verdict)
        except Exception as error:
            verdict = self._handle_failure(error)
        self.verdict = verdict
        if verdict.reason is NO_REASON and not applies_to_all_ids:
            return frame
        return self._enforce_verdict(frame, verdict, statistics)

    def tick(self, now: i64) -> None:
        """`process_frame` ticks by itself; call this while no frames arrive."""
        self._tick_time = now
        self.policy.rule_table.expire_rules(now + self._epoch)
        try:
            self._incidents.record_silence(now, self._find_suspensions(now))
            for channel_index, description in self.get_mismatches().items():
                self._incidents.record_model_mismatch(now, channel_index, description)
            if reports := self._incidents.collect_reports(now):
                self._on_reports(reports)
        except Exception as error:
            self._handle_failure(error)

    def report_frame_loss(self, now: i64) -> None:
        """Call when the gateway itself lost or delayed frames."""
        self.engine.report_frame_loss(now)

    def finish(self) -> None:
        """Ends every incident, at the end of the input."""
        self._on_reports(self._incidents.close_all())

    def get_mismatches(self) -> dict[int, str]:
        """Returns a description for each index of a channel that does not match a trusted model."""
        return self.engine.get_mismatches() if self.is_model_trusted else {}

    def take_notices(self) -> list[str]:
        """Returns and clears the pending messages for the user."""
        notices = self._notices + self.engine.notices
        self._notices.clear()
        self.engine.notices.clear()
        return notices

    def get_statistics(self, channel_index: i64) -> ChannelStatistics:
        while channel_index >= len(self._statistics):
            self._statistics.append(ChannelStatistics())
        return self._statistics[channel_index]

    def _apply_diagnostics(self, frame: Frame, verdict: Verdict) -> None:
        self._evidence.clear()
        self._diagnostics.evaluate_frame(frame, self._evidence)
        apply_diagnostics(self._evidence, verdict)

    def _apply_rules(self, frame: Frame, verdict: Verdict) -> None:
        entry = self.policy.rule_table.get_entry(frame)
        if not entry.is_empty:
            apply_rules(entry, self.channels, frame, verdict, frame.timestamp_ns)

    def _find_suspensions(self, now: i64) -> list[tuple[Frame, Verdict]]:
        table = self.policy.rule_table
        return [
            (frame, verdict)
            for frame, verdict in self.engine.tick(now)
            if not is_suppressed(table.get_entry(frame), self.channels, frame, verdict, now)
        ]

    def _enforce_verdict(
        self, frame: Frame, verdict: Verdict, statistics: ChannelStatistics
    ) -> Frame | None:
        if verdict.reason is not NO_REASON:
            statistics.count_verdict(frame.can_id, verdict)
        output = self.policy.select_output(frame, verdict, self.is_model_trusted)
        if output is None:
            statistics.dropped_count += 1
        elif self.policy.is_direction_blocked(frame, self.channels):
            statistics.one_way_count += 1
            return None
        return output

    def _handle_failure(self, error: Exception) -> Verdict:
        verdict = self.policy.create_error_verdict(error)
        if not self.failure_count:
            self._notices.append(f"{verdict.format_explanation()}; this is a bug in gatewayd")
        self.failure_count += 1
        return verdict
