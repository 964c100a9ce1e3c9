"""Finds the rules and conditions of a CAN ID in constant time, however many rules there are."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.engine.rules.conditions import FrameCondition, StateCondition
from gatewayd.engine.rules.rule import NEVER_NS, Rule
from gatewayd.frames.frame import Frame

CACHE_SLOTS: Final = 2053  # a prime above 0x7FF, so that no two standard IDs share a slot
MAX_ENTRIES: Final = 16_384  # bounds memory while extended IDs are being fuzzed


@final
class RuleEntry:
    """What applies to one ID."""

    def __init__(self, can_id: i64, rules: list[Rule], states: list[StateCondition]) -> None:
        self.can_id: Final = can_id
        self.rules: Final = [rule for rule in rules if rule.matches_id(can_id)]
        self.states: Final = [state for state in states if state.can_id == can_id]
        self.is_empty: Final[bool] = not self.rules and not self.states
        self._stateful_conditions: Final[list[FrameCondition]] = [
            condition
            for rule in self.rules
            for condition in rule.frame_conditions
            if condition.slew_limit is not None or rule.repairs_by_holding
        ]

    def record_forwarded_frame(self, frame: Frame) -> None:
        for condition in self._stateful_conditions:
            condition.record_forwarded_frame(frame)


@final
class RuleTable:
    def __init__(self, rules: list[Rule]) -> None:
        self.rules: Final = rules
        self._states: Final = [state for rule in rules for state in rule.state_conditions]
        self._expiring_rules: Final = [rule for rule in rules if rule.expiry_time != NEVER_NS]
        self._entries: Final[dict[int, RuleEntry]] = {}
        # A dictionary look-up would box the ID of every frame.
        self._cache: Final = [RuleEntry(-1, [], [])] * CACHE_SLOTS

    def get_entry(self, frame: Frame) -> RuleEntry:
        entry = self._cache[frame.can_id % CACHE_SLOTS]
        if entry.can_id != frame.can_id:
            entry = self._cache[frame.can_id % CACHE_SLOTS] = self._load_entry(frame)
        return entry

    def expire_rules(self, unix_time: i64) -> None:
        for rule in self._expiring_rules:
            rule.expire_at(unix_time)

    def get_match_counts(self) -> dict[str, int]:
        return {rule.name: rule.match_count for rule in self.rules}

    def restore_match_counts(self, counts: dict[str, int]) -> None:
        for rule in self.rules:
            rule.match_count = counts.get(rule.name, 0)

    def _load_entry(self, frame: Frame) -> RuleEntry:
        entry = self._entries.get(frame.can_id)
        if entry is None:
            if not self._entries:
                for state in self._states:
                    state.start(frame.timestamp_ns)
            elif len(self._entries) == MAX_ENTRIES:
                self._entries.clear()
            entry = self._entries[frame.can_id] = RuleEntry(frame.can_id, self.rules, self._states)
        return entry
