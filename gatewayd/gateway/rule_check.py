"""Reports what each rule matches in a log, and which rules can never match."""

from collections import Counter
from dataclasses import dataclass, field

from gatewayd.engine.rules.rule import NEVER_NS, Rule
from gatewayd.engine.verdict import DROP, REPAIR
from gatewayd.frames.frame import SECOND, format_can_id
from gatewayd.gateway.config import Settings, check_log_channels
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.logs.reader import LogReader
from gatewayd.model.schema import Model

NON_FINAL_ACTIONS = ("alert", "suppress")
MAX_LISTED_IDS = 3  # keeps a row on one line


@dataclass
class RuleResult:
    """The field names are JSON keys and column headings."""

    rule: str
    action: str
    matched: int = 0
    dropped: int = 0
    repaired: int = 0
    first_seconds: float | None = None  # from the start of the log
    ids: str = ""


@dataclass
class RuleReport:
    rules: list[RuleResult]
    never_match: dict[str, str]  # the cause, by rule name
    warnings: list[str] = field(default_factory=list)


def check_rules(settings: Settings, model: Model | None, log: LogReader) -> RuleReport:
    pipeline = PipelineAdapter(settings, log.channels, model)
    table = pipeline.policy.rule_table
    results = {rule.name: RuleResult(rule.name, rule.action) for rule in table.rules}
    id_counts = {name: Counter[int]() for name in results}
    start_ns = None
    for frames in log:
        for frame in frames:
            start_ns = frame.timestamp_ns if start_ns is None else start_ns
            pipeline.process_frame(frame)
            verdict = pipeline.verdict
            if not verdict.rule_name:
                continue
            results[verdict.rule_name].dropped += verdict.action == DROP
            results[verdict.rule_name].repaired += verdict.action == REPAIR
            for rule in table.get_entry(frame).rules:
                result = results[rule.name]
                if rule.match_count > result.matched:
                    if not result.matched:
                        result.first_seconds = round((frame.timestamp_ns - start_ns) / SECOND, 3)
                    result.matched = rule.match_count
                    id_counts[rule.name][frame.can_id] += 1
        pipeline.take_events()
    for name, match_count in table.get_match_counts().items():
        results[name].matched = match_count  # includes suppressed suspensions, which are no frames
        results[name].ids = _format_ids(id_counts[name])
    never_match = {
        rule.name: cause
        for index, rule in enumerate(table.rules)
        if (cause := _explain_unreachable(rule, table.rules[:index]))
    }
    return RuleReport(
        list(results.values()), never_match, check_log_channels(settings, log.channels)
    )


def _format_ids(counts: Counter[int]) -> str:
    text = " ".join(format_can_id(can_id) for can_id, _ in counts.most_common(MAX_LISTED_IDS))
    omitted_count = len(counts) - MAX_LISTED_IDS
    return f"{text} and {omitted_count} more" if omitted_count > 0 else text


def _explain_unreachable(rule: Rule, earlier_rules: list[Rule]) -> str:
    tests = [condition.test for condition in rule.frame_conditions]
    tests += [state.test for state in rule.state_conditions]
    if any(test is not None and not test.is_satisfiable() for test in tests):
        return "no value of its signal satisfies the comparison; check the limit and its unit"
    for earlier in earlier_rules:
        is_limited = earlier.services or earlier.expiry_time != NEVER_NS
        is_conditional = earlier.frame_conditions or earlier.state_conditions or is_limited
        covers_ids = earlier.mask & rule.mask == earlier.mask and earlier.matches_id(rule.can_id)
        covers_channel = earlier.channel_name in ("", rule.channel_name)
        is_final = earlier.action not in NON_FINAL_ACTIONS
        if is_final and not is_conditional and covers_ids and covers_channel:
            return f"rule {earlier.name} takes all its frames; move it above that rule"
    return ""
