"""Resolves the signal that a condition names, by its name in the model or by its bits."""

import re
from difflib import get_close_matches
from functools import cached_property
from typing import NamedTuple

from gatewayd.frames.frame import format_can_id
from gatewayd.gateway.rules.settings import ConditionSetting
from gatewayd.model.definitions import define_signal, list_definitions
from gatewayd.model.schema import Message, Model, SignalDefinition

BITS_PATTERN = re.compile(r"(\d{1,3})\|(\d{1,2})@([01])([+-])")  # as in a DBC file


class ResolvedSignal(NamedTuple):
    can_id: int
    definition: SignalDefinition
    message: Message | None  # None if the model lacks the ID


class SignalResolver:
    """Raises ValueError with a message for the user."""

    def __init__(self, model: Model) -> None:
        self._model = model

    def resolve_signal(self, condition: ConditionSetting, can_id: int | None) -> ResolvedSignal:
        if condition.signal is not None:
            return self._find_by_name(condition.signal, can_id)
        if can_id is None:
            raise ValueError("`bits` requires an `id` without a `mask`")
        messages = (message for message in self._model.messages if message.can_id == can_id)
        return ResolvedSignal(can_id, _parse_bits(condition.bits or ""), next(messages, None))

    @cached_property
    def _signals_by_name(self) -> dict[str, dict[int, ResolvedSignal]]:
        """By name, and by `Message.Name`; then by ID."""
        index: dict[str, dict[int, ResolvedSignal]] = {}
        for message, definition in list_definitions(self._model):
            resolved = ResolvedSignal(message.can_id, definition, message)
            for name in (definition.name, f"{message.name}.{definition.name}"):
                index.setdefault(name, {}).setdefault(message.can_id, resolved)
        return index

    def _find_by_name(self, name: str, can_id: int | None) -> ResolvedSignal:
        candidates = self._signals_by_name.get(name)
        if not candidates:
            if matches := get_close_matches(name, self._signals_by_name, n=1, cutoff=0.7):
                raise ValueError(f"the model has no signal `{name}`; did you mean `{matches[0]}`?")
            raise ValueError(
                f"the model has no signal `{name}`; pass a --model that was learned with --dbc, "
                "or use `bits`"
            )
        if can_id in candidates:
            return candidates[can_id]
        if can_id is None and len(candidates) == 1:
            return next(iter(candidates.values()))
        ids = " and ".join(map(format_can_id, candidates))
        raise ValueError(f"signal `{name}` is in {ids}; set `id` to the one that you mean")


def _parse_bits(text: str) -> SignalDefinition:
    if match := BITS_PATTERN.fullmatch(text.strip()):
        start_bit, width = int(match[1]), int(match[2])
        if definition := define_signal(text, start_bit, width, match[3] == "0", match[4] == "-"):
            return definition
    raise ValueError(
        f"`bits` is {text!r}; write START|LENGTH@ORDER and a sign as in a DBC, such as "
        '"7|16@0+", with 1 to 32 bits inside the payload'
    )
