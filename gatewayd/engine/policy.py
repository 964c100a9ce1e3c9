"""The only module that sets the level and the action of a verdict, and selects the frame to send.

In order: detector evidence (`decide_verdict`, `MessagePolicy`), then the owner's diagnostics policy
and rules, then the mode and model trust (`GatewayPolicy`).
"""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.evidence import Evidence
from gatewayd.engine.repair import FrameRepairer
from gatewayd.engine.rules.rule import Rule
from gatewayd.engine.rules.table import RuleEntry, RuleTable
from gatewayd.engine.verdict import (
    ATTACK,
    CHECKSUM,
    DIAGNOSTIC,
    DRIFT,
    DROP,
    FLOOD,
    JUDGING_FAILED,
    JUMP,
    LENGTH,
    NEW_SENDER,
    NO_REASON,
    NOISE,
    OFF_SCHEDULE,
    OK,
    PASS,
    RATE_LIMIT,
    REPAIR,
    RIVAL_PAYLOAD,
    RULE,
    SUPPRESSED,
    SUSPECT,
    UNKNOWN_ID,
    UNUSUAL,
    Reason,
    Verdict,
)
from gatewayd.frames.frame import SECOND, Frame
from gatewayd.model.enforcement import Check
from gatewayd.model.schema import Message

# After this long, frames are dropped so that the receiver's own timeout fires.
MAX_REPAIR_DURATION_NS: Final[i64] = 4 * SECOND

# The check whose enforcement level applies to each reason on a known ID.
CHECK_BY_REASON: Final[dict[Reason, Check]] = {
    FLOOD: "flood",
    OFF_SCHEDULE: "rivals",
    RIVAL_PAYLOAD: "rivals",
    CHECKSUM: "checksum",
    NOISE: "noise",
    JUMP: "jump",
    DRIFT: "slide",
}


def decide_verdict(evidence: Evidence, verdict: Verdict) -> None:
    """Confirmed evidence drops the frame; suspected evidence is only reported."""
    if evidence.is_confirmed:
        verdict.assign(ATTACK, DROP, evidence.reason, evidence.expected, evidence.observed)
    else:
        verdict.assign(SUSPECT, PASS, evidence.reason, evidence.expected, evidence.observed)
    verdict.subject = evidence.subject
    verdict.is_corroborated = evidence.is_confirmed or evidence.is_corroborated


@final
class MessagePolicy:
    """Decides on the evidence for one known ID, within the enforcement level of each check."""

    def __init__(self, message: Message, repairer: FrameRepairer) -> None:
        self._is_repairable = not message.opaque
        self._repairer: Final = repairer
        # Bit masks by `Reason.index`.
        self._off_reasons: i64 = 0
        self._unenforced_reasons: i64 = 0
        self._exempt_reasons: i64 = 0  # not enforced even on structural evidence
        self._failed_reasons: i64 = 0  # wrong on the owner's own traffic, so never corroborated
        for reason, check in CHECK_BY_REASON.items():
            enforcement = message.get_enforcement(check)
            self._off_reasons |= i64(enforcement.level == "off") << reason.index
            self._unenforced_reasons |= i64(enforcement.level != "enforce") << reason.index
            self._exempt_reasons |= i64(enforcement.is_exempt) << reason.index
            support = enforcement.support
            failure_count = support.failures + support.training_failures
            self._failed_reasons |= i64(failure_count > 0) << reason.index

    def decide_verdict(self, frame: Frame, evidence: Evidence, verdict: Verdict) -> None:
        """A forgery is repaired if possible, because a counter gap can fault the receiver."""
        unenforced = self._exempt_reasons if evidence.is_structural else self._unenforced_reasons
        if unenforced >> evidence.reason.index & 1:
            if not self._off_reasons >> evidence.reason.index & 1:
                verdict.assign(SUSPECT, PASS, evidence.reason, evidence.expected, evidence.observed)
                verdict.subject = evidence.subject
                if not self._failed_reasons >> evidence.reason.index & 1:
                    verdict.is_corroborated = evidence.is_confirmed or evidence.is_corroborated
            return
        decide_verdict(evidence, verdict)
        forgery = evidence.forgery
        if forgery is None or not self._is_repairable:
            return
        if forgery.duration_ns > MAX_REPAIR_DURATION_NS:
            return
        repaired = self._repairer.build_repair(frame, forgery)
        if repaired is None:
            return
        if repaired.has_same_payload(frame):
            verdict.level, verdict.action = SUSPECT, PASS
        else:
            verdict.action, verdict.repaired_frame = REPAIR, repaired


def apply_diagnostics(evidence: Evidence, verdict: Verdict) -> None:
    """A frame that is already dropped keeps its reason."""
    if evidence.reason is not NO_REASON and verdict.action != DROP:
        decide_verdict(evidence, verdict)
        verdict.request = evidence.request


def apply_rules(
    entry: RuleEntry, channel_names: list[str], frame: Frame, verdict: Verdict, now: i64
) -> None:
    """Applies the matching rules in order, up to the first that is not `alert` or `suppress`."""
    reason = verdict.reason
    for rule in entry.rules:
        if rule.suppressed_reason is not NO_REASON and rule.suppressed_reason is not verdict.reason:
            continue
        if rule.services and not rule.matches_request(verdict.request):
            continue
        # A limit on a signal must also hold for the engine's repair.
        repaired = verdict.repaired_frame
        tested = repaired if repaired is not None and rule.action == "repair" else frame
        if rule.matches_frame(tested, channel_names, now):
            rule.count_match()
            verdict.rule_name = rule.name
            if apply_rule(rule, tested, verdict):
                break
    if verdict.action != DROP:
        entry.record_forwarded_frame(verdict.repaired_frame or frame)
    for state in entry.states:
        state.record_frame(frame, verdict.reason is SUPPRESSED or _is_trustworthy(reason))


def apply_rule(rule: Rule, frame: Frame, verdict: Verdict) -> bool:
    """Returns whether `rule` is final. A finding stays unless the rule itself changes the frame."""
    if rule.action == "alert":
        if verdict.action == PASS and verdict.level != ATTACK:
            _assign_rule_verdict(rule, PASS, RULE, verdict)
        return False
    if rule.action == "suppress":
        verdict.assign(OK, PASS, SUPPRESSED, 0.0, 0.0)
        verdict.subject = rule.suppressed_reason.name
        return False
    if rule.services:
        verdict.assign(OK, PASS, NO_REASON, 0.0, 0.0)  # an allowed request is no finding
    elif rule.action == "pass":
        verdict.action, verdict.repaired_frame = PASS, None
    elif rule.action == "drop":
        _assign_rule_verdict(rule, DROP, RULE, verdict)
    elif rule.action == "no-repair":
        if verdict.action == REPAIR:
            verdict.action, verdict.repaired_frame = DROP, None
    elif verdict.action == DROP:
        pass
    elif rule.action == "repair":
        repaired = rule.build_repair(frame)
        _assign_rule_verdict(rule, DROP if repaired is None else REPAIR, RULE, verdict)
        verdict.repaired_frame = repaired
    elif not rule.admit_frame(frame.timestamp_ns):
        _assign_rule_verdict(rule, DROP, RATE_LIMIT, verdict)
    return True


def is_suppressed(
    entry: RuleEntry, channel_names: list[str], frame: Frame, verdict: Verdict, now: i64
) -> bool:
    """For a finding that comes from a tick, where `frame` is the ID's last."""
    for rule in entry.rules:
        is_applicable = rule.suppressed_reason is verdict.reason
        if is_applicable and rule.matches_frame(frame, channel_names, now):
            rule.count_match()
            return True
    return False


def _assign_rule_verdict(rule: Rule, action: i64, reason: Reason, verdict: Verdict) -> None:
    verdict.assign(max(verdict.level, SUSPECT), action, reason, rule.rate, 0.0)
    verdict.subject = rule.name


def _is_trustworthy(reason: Reason) -> bool:
    """Novelty is a gap in the model, and no reason to distrust a state signal."""
    return reason is NO_REASON or reason in (UNUSUAL, LENGTH, UNKNOWN_ID, NEW_SENDER)


@final
class GatewayPolicy:
    """The owner's settings. `one_way_source` names the only channel to forward from, or is ""."""

    def __init__(
        self,
        is_protect_mode: bool,
        drops_on_error: bool,
        one_way_source: str,
        rule_table: RuleTable,
        blocks_diagnostics: bool,
        diagnostic_ids: set[int],
    ) -> None:
        self.is_protect_mode: Final = is_protect_mode
        self.rule_table: Final = rule_table
        self.blocks_diagnostics: Final = blocks_diagnostics
        self.diagnostic_ids: Final = diagnostic_ids
        # If false, a frame with no evidence always passes.
        self.applies_to_all_ids: Final = bool(rule_table.rules or one_way_source)
        self._drops_on_error: Final = drops_on_error
        self._one_way_source: Final = one_way_source

    def create_error_verdict(self, error: Exception) -> Verdict:
        verdict = Verdict()
        verdict.assign(OK, DROP if self._drops_on_error else PASS, JUDGING_FAILED, 0.0, 0.0)
        verdict.subject = repr(error)
        return verdict

    def select_output(self, frame: Frame, verdict: Verdict, is_model_trusted: bool) -> Frame | None:
        """Returns `frame`, its repair, or None to drop it."""
        if verdict.action == PASS or not self.is_protect_mode:
            return frame
        if is_model_trusted or _is_independent_of_model(verdict.reason):
            return verdict.repaired_frame
        return frame

    def is_direction_blocked(self, frame: Frame, channel_names: list[str]) -> bool:
        source = self._one_way_source
        return bool(source) and source != channel_names[frame.channel_index]


def _is_independent_of_model(reason: Reason) -> bool:
    return (
        reason is RULE or reason is RATE_LIMIT or reason is DIAGNOSTIC or reason is JUDGING_FAILED
    )
