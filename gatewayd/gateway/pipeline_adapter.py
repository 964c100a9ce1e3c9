"""Connects the engine's `Pipeline` to the gateway's settings, events and counters."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.coverage import list_most_frequent
from gatewayd.engine.engine import Engine
from gatewayd.engine.incidents.incident import Incident
from gatewayd.engine.pipeline import Pipeline
from gatewayd.engine.policy import GatewayPolicy
from gatewayd.engine.rules.table import RuleTable
from gatewayd.engine.statistics import ChannelStatistics
from gatewayd.engine.verdict import ACTION_NAMES, LEVEL_NAMES
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.config import Settings
from gatewayd.gateway.rules.compiler import compile_rules
from gatewayd.model.schema import Model
from gatewayd.telemetry.counters import (
    MAX_LISTED_GAPS,
    ChannelCounters,
    Counters,
    CoverageCounters,
    OutcomeCount,
)
from gatewayd.telemetry.event_builder import EventBuilder
from gatewayd.telemetry.events import Event

MIN_UNCOVERED_FRAMES: Final = 10  # fewer are outliers that any model has


@final
class _EventQueue:
    """Separate from the adapter, so that the pipeline's callback forms no reference cycle."""

    def __init__(self, channels: list[str]) -> None:
        self.builder = EventBuilder(channels)
        self.epoch: i64 = 0
        self.events: list[Event] = []

    def add_reports(self, reports: list[tuple[str, Incident]]) -> None:
        self.events += self.builder.build_events(reports, self.epoch)


@final
class PipelineAdapter(Pipeline):
    def __init__(self, settings: Settings, channels: list[str], model: Model | None) -> None:
        queue = _EventQueue(channels)
        policy = _build_policy(settings, RuleTable(compile_rules(settings.rule, model)))
        super().__init__(policy, channels, model, queue.add_reports)
        self._rule_source = settings.rule, self.model.digest
        self._queue = queue
        self._config_digest = settings.compute_digest()
        self._update_event_builder()

    @property
    def epoch(self) -> i64:
        """The Unix time, in nanoseconds, at which the frames' clock read 0."""
        return self._queue.epoch

    @epoch.setter
    def epoch(self, epoch: i64) -> None:
        self._epoch = self._queue.epoch = epoch

    def configure(self, settings: Settings) -> None:
        """Call after `set_model`. Unchanged rules keep their state, and any rule its count."""
        table = self.policy.rule_table
        if self._rule_source != (settings.rule, self.model.digest):
            counts, table = (
                table.get_match_counts(),
                RuleTable(compile_rules(settings.rule, self.model)),
            )
            table.restore_match_counts(counts)
            self._rule_source = settings.rule, self.model.digest
        self.set_policy(_build_policy(settings, table))
        self._config_digest = settings.compute_digest()
        self._update_event_builder()

    def set_model(self, model: Model, trusted: bool = True, engine: Engine | None = None) -> None:
        super().set_model(model, trusted, engine)
        self._update_event_builder()

    def has_events(self) -> bool:
        return bool(self._queue.events)

    def take_events(self) -> list[Event]:
        events, self._queue.events = self._queue.events, []
        return events

    def list_uncovered_ids(self) -> list[int]:
        """Returns the IDs with enough frames outside the model to learn something from."""
        coverages = [self.get_statistics(index).coverage for index in range(len(self.channels))]
        return [
            can_id
            for coverage in coverages
            for counts in (coverage.unknown_counts, coverage.novel_counts)
            for can_id, count in counts.items()
            if count >= MIN_UNCOVERED_FRAMES
        ]

    def get_counters(self) -> Counters:
        return Counters(
            mode="protect" if self.policy.is_protect_mode else "shadow",
            model=self._queue.builder.model_digest,
            config=self._config_digest,
            channels=[self._get_channel_counters(index) for index in range(len(self.channels))],
            rule_matches=self.policy.rule_table.get_match_counts(),
            faults={"judging-failed": self.failure_count} if self.failure_count else {},
        )

    def _get_channel_counters(self, index: int) -> ChannelCounters:
        statistics = self.get_statistics(index)
        return ChannelCounters(
            name=self.channels[index],
            outcomes=[
                OutcomeCount(LEVEL_NAMES[level], ACTION_NAMES[action], reason.name, count)
                for level, action, reason, count in statistics.list_outcomes()
            ],
            error_frames=statistics.error_frame_count,
            forwarded=statistics.count_forwarded_frames(),
            losses={"one-way": statistics.one_way_count} if statistics.one_way_count else {},
            model_mismatch=index in self.get_mismatches(),
            coverage=_build_coverage_counters(statistics, self.engine.is_matched(index)),
        )

    def _update_event_builder(self) -> None:
        is_enforcing = self.policy.is_protect_mode and self.is_model_trusted
        self._queue.builder.set_model(
            self.model, "protect" if is_enforcing else "shadow", self.policy.diagnostic_ids
        )


def _build_coverage_counters(statistics: ChannelStatistics, is_matched: bool) -> CoverageCounters:
    coverage = statistics.coverage
    return CoverageCounters(
        is_matched=is_matched,
        frame_count=statistics.count_evaluated_frames() - coverage.start_frame_count,
        unknown_frame_count=coverage.unknown_frame_count,
        unknown_id_count=len(coverage.unknown_counts),
        unknown_counts=dict(list_most_frequent(coverage.unknown_counts, MAX_LISTED_GAPS)),
        novel_counts=coverage.novel_counts.copy(),
    )


def _build_policy(settings: Settings, rule_table: RuleTable) -> GatewayPolicy:
    return GatewayPolicy(
        is_protect_mode=settings.is_protect_mode,
        drops_on_error=settings.on_error == "drop",
        one_way_source=settings.one_way or "",
        rule_table=rule_table,
        blocks_diagnostics=settings.diagnostics == "read",
        diagnostic_ids={parse_can_id(text) for text in settings.diagnostic_id},
    )
