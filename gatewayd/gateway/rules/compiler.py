"""Compiles rule settings, in physical units, into the engine's integer tests."""

import math
from collections import Counter
from collections.abc import Sequence

from gatewayd.common.errors import UserError
from gatewayd.engine.detectors.diagnostics.detector import SERVICE_NAMES
from gatewayd.engine.rules.conditions import FrameCondition, SlewLimit, StateCondition, ValueTest
from gatewayd.engine.rules.rule import NEVER_NS, Rule
from gatewayd.engine.verdict import SUPPRESSIBLE_REASONS, Reason
from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, MILLISECOND, SECOND, format_can_id
from gatewayd.gateway.can_ids import parse_can_id
from gatewayd.gateway.rules.settings import (
    ConditionSetting,
    FrameConditionSetting,
    RuleSetting,
    StateConditionSetting,
    as_tuple,
)
from gatewayd.gateway.rules.signals import ResolvedSignal, SignalResolver
from gatewayd.model.checksum import create_verifier
from gatewayd.model.schema import Message, Model, SignalDefinition
from gatewayd.model.signal_decoder import DefinitionDecoder

STALE_AFTER_GAPS = 3  # of the longest that learning saw, so that one lost frame is tolerated
MIN_STATE_TIMEOUT_NS = 100 * MILLISECOND  # above a stall of the bus or the gateway
DEFAULT_STATE_TIMEOUT_NS = SECOND  # for an ID that the model lacks: the longest common period
DEFAULT_JITTER_NS = 10 * MILLISECOND  # for an ID without a learned period: the most common one
ROUNDING_STEPS = 1e-6  # a limit this close to a raw value is that value, despite binary fractions
# An unknown state must not lift a restriction, since an attacker can make a state unknown.
PERMISSIVE_ACTIONS = ("pass", "suppress")


def compile_rules(settings: Sequence[RuleSetting], model: Model | None) -> list[Rule]:
    resolver = SignalResolver(model or Model(channels=[], messages=[]))
    rules = []
    for number, setting in enumerate(settings, 1):
        name = setting.name or f"#{number}"
        try:
            rules.append(_compile_rule(name, setting, resolver))
        except ValueError as error:
            raise UserError(f"rule {name}: {error}") from None
    for name, count in Counter(rule.name for rule in rules).most_common(1):
        if count > 1:
            raise UserError(f"{count} rules are named {name}; give each its own `name`")
    return rules


def _compile_rule(name: str, setting: RuleSetting, resolver: SignalResolver) -> Rule:
    can_id, mask = setting.get_id_and_mask()
    exact_id = can_id if mask == EXTENDED_FLAG | ID_MASK else None
    conditions, signals = as_tuple(setting.frame_conditions), []
    if conditions and setting.mask is not None and exact_id is None:
        raise ValueError("`if` applies to one message, so the rule cannot have a `mask`")
    for condition in conditions:
        signals.append(resolver.resolve_signal(condition, exact_id))
        can_id = exact_id = signals[0].can_id
        mask = EXTENDED_FLAG | ID_MASK

    rule = Rule(name, setting.action, can_id, mask, setting.side or "", setting.rate or 0.0)
    rule.frame_conditions = list(map(_compile_frame_condition, conditions, signals, strict=True))
    rule.state_conditions = [
        _compile_state_condition(condition, setting.action not in PERMISSIVE_ACTIONS, resolver)
        for condition in as_tuple(setting.state_conditions)
    ]
    if setting.reason is not None:
        rule.suppressed_reason = _find_reason(setting.reason)
    if setting.service is not None:
        services = setting.service if isinstance(setting.service, tuple) else (setting.service,)
        rule.services = [_find_service(service) for service in services]
    if setting.ecu is not None:
        rule.ecu_address = setting.ecu
    if setting.until is not None:
        rule.expiry_time = min(max(round(setting.until.timestamp() * SECOND), 0), NEVER_NS)
    if setting.action == "repair":
        _configure_repair(rule, setting, conditions[0], signals[0].message)
    return rule


def _compile_frame_condition(
    setting: FrameConditionSetting, signal: ResolvedSignal
) -> FrameCondition:
    definition, message = signal.definition, signal.message
    decoder = DefinitionDecoder(definition)
    if setting.rate_above is None:
        return FrameCondition(decoder, _compile_test(setting, definition), None)
    tolerance_ns = message.period if message and message.periodic else DEFAULT_JITTER_NS
    ns_per_step = SECOND * abs(definition.scale) / setting.rate_above
    return FrameCondition(decoder, None, SlewLimit(ns_per_step, tolerance_ns))


def _compile_state_condition(
    setting: StateConditionSetting, is_restrictive: bool, resolver: SignalResolver
) -> StateCondition:
    named_id = None if setting.id is None else parse_can_id(setting.id)
    can_id, definition, message = resolver.resolve_signal(setting, named_id)
    if setting.timeout_ms is not None:
        timeout_ns = round(setting.timeout_ms * MILLISECOND)
    elif message is None:
        timeout_ns = DEFAULT_STATE_TIMEOUT_NS
    else:
        longest_gap_ns = max(message.max_gap, message.period * len(message.pages))
        timeout_ns = max(STALE_AFTER_GAPS * longest_gap_ns, MIN_STATE_TIMEOUT_NS)
    holds_if_unknown = is_restrictive if setting.if_unknown is None else setting.if_unknown
    test = _compile_test(setting, definition)
    return StateCondition(can_id, DefinitionDecoder(definition), test, timeout_ns, holds_if_unknown)


def _compile_test(setting: ConditionSetting, definition: SignalDefinition) -> ValueTest:
    if setting.mask is not None and setting.equals is not None:
        expected = int(setting.equals) % 2**32
        return ValueTest(expected, expected, setting.mask, definition.origin, False)
    # `above` and `below` are the outside of a half-open range, which is also what a clamp needs.
    low = -math.inf if setting.below is None else setting.below
    high = math.inf if setting.above is None else setting.above
    low, high = setting.within or setting.outside or (low, high)
    if setting.equals is not None:
        low = high = setting.equals
    steps = sorted((limit - definition.offset) / definition.scale for limit in (low, high))
    max_value = (1 << definition.field.width) - 1
    lowest = math.ceil(min(max(steps[0] - ROUNDING_STEPS, 0), max_value + 1))
    highest = math.floor(min(max(steps[1] + ROUNDING_STEPS, -1), max_value))
    return ValueTest(lowest, highest, max_value, 0, _is_limit(setting))


def _is_limit(setting: ConditionSetting) -> bool:
    return setting.within is None and setting.equals is None


def _configure_repair(
    rule: Rule, setting: RuleSetting, condition: FrameConditionSetting, message: Message | None
) -> None:
    name = format_can_id(rule.can_id)
    if message is None:
        raise ValueError(f"the checksum of {name} is unknown; learn that ID, or use `drop`")
    if message.opaque:
        raise ValueError(f"{name} has a check value that cannot be recomputed; use `drop`")
    if setting.repair == "clamp" and not _is_limit(condition):
        raise ValueError('`within` and `equals` give no limit to clamp to; use repair = "hold"')
    rule.repairs_by_holding = setting.repair == "hold" or not _is_limit(condition)
    rule.checksum_verifier = create_verifier(message)


def _find_service(service: int | str) -> str:
    name = f"{service:02X}" if isinstance(service, int) else service.upper().removeprefix("0X")
    if name not in SERVICE_NAMES:
        raise ValueError(
            f"`service` {name} is not one that the diagnostics policy drops; "
            f'write one of these, as 0x2E or "2E": {", ".join(SERVICE_NAMES)}'
        )
    return name


def _find_reason(name: str) -> Reason:
    reasons = {reason.name: reason for reason in SUPPRESSIBLE_REASONS}
    if name not in reasons:
        raise ValueError(f"`reason` is {name!r}; use one of {', '.join(reasons)}")
    return reasons[name]
