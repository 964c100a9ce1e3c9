"""The schema of a `[[rule]]` table. docs/rules.md describes each key."""

import math
import re
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK
from gatewayd.gateway.can_ids import parse_can_id

PositiveFloat = Annotated[float, Meta(gt=0, le=1e9)]
RawValue = Annotated[int, Meta(ge=0, lt=2**32)]
RuleAction = Literal["pass", "drop", "no-repair", "limit", "alert", "repair", "suppress"]
RepairMethod = Literal["clamp", "hold"]

# A name needs no quoting in a CSV cell, a log line or a metric label.
NAME_PATTERN = re.compile(r"[A-Za-z][A-Za-z0-9_.-]{0,63}")


class ConditionSetting(Struct, frozen=True, kw_only=True, rename="kebab"):
    """One signal, and one comparison in its physical unit. With `mask`, `equals` is raw."""

    signal: str | None = None
    bits: str | None = None
    above: float | None = None
    below: float | None = None
    within: tuple[float, float] | None = None
    outside: tuple[float, float] | None = None
    equals: float | None = None
    mask: RawValue | None = None

    def __post_init__(self) -> None:
        if (self.signal is None) == (self.bits is None):
            raise ValueError("a condition needs either `signal` or `bits`")
        comparisons = self.get_comparisons()
        given = [value for value in comparisons.values() if value is not None]
        if len(given) != 1:
            raise ValueError(f"a condition needs exactly one of {', '.join(comparisons)}")
        numbers = given[0] if isinstance(given[0], tuple) else (given[0],)
        if not all(map(math.isfinite, numbers)) or numbers[0] > numbers[-1]:
            raise ValueError("a limit must be finite, and a range is [lowest, highest]")
        if self.mask is not None and (self.equals is None or not self.equals.is_integer()):
            raise ValueError("`mask` requires an integer `equals`")

    def get_comparisons(self) -> dict[str, float | tuple[float, float] | None]:
        return {
            key: getattr(self, key) for key in ("above", "below", "within", "outside", "equals")
        }


class FrameConditionSetting(ConditionSetting, frozen=True, kw_only=True):
    rate_above: PositiveFloat | None = None

    def get_comparisons(self) -> dict[str, float | tuple[float, float] | None]:
        return super().get_comparisons() | {"rate-above": self.rate_above}


class StateConditionSetting(ConditionSetting, frozen=True, kw_only=True):
    id: int | str | None = None
    timeout_ms: PositiveFloat | None = None
    if_unknown: bool | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.id is not None:
            parse_can_id(self.id)
        elif self.bits is not None:
            raise ValueError("`bits` in a `while` condition requires the `id` of its message")


class RuleSetting(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Without `id` or `if` it matches every frame; without `side`, every channel."""

    action: RuleAction
    name: str | None = None
    id: int | str | None = None
    mask: int | str | None = None
    side: str | None = None
    rate: PositiveFloat | None = None
    reason: str | None = None
    repair: RepairMethod | None = None
    service: int | str | tuple[int | str, ...] | None = None
    ecu: Annotated[int, Meta(ge=0, le=0xFF)] | None = None
    until: datetime | None = None
    frame_conditions: FrameConditionSetting | tuple[FrameConditionSetting, ...] = field(
        default=(), name="if"
    )
    state_conditions: StateConditionSetting | tuple[StateConditionSetting, ...] = field(
        default=(), name="while"
    )

    def __post_init__(self) -> None:
        if self.name is not None and not NAME_PATTERN.fullmatch(self.name):
            raise ValueError("`name` is a letter, then up to 63 letters, digits and - _ .")
        if (self.action == "limit") != (self.rate is not None):
            raise ValueError('`rate`, in frames a second, and action = "limit" require each other')
        if (self.action == "suppress") != (self.reason is not None):
            raise ValueError('`reason` and action = "suppress" require each other')
        if self.repair is not None and self.action != "repair":
            raise ValueError('`repair` requires action = "repair"')
        if self.action == "repair" and not self.frame_conditions:
            raise ValueError('action = "repair" requires an `if`, which names the signal to repair')
        if self.id is None and (self.mask is not None or self.action == "suppress"):
            raise ValueError('a rule with `mask` or action = "suppress" requires an `id`')
        if self.service is not None and (self.action != "pass" or self.service == ()):
            raise ValueError('`service` names one or more services, and requires action = "pass"')
        if self.ecu is not None and self.service is None:
            raise ValueError("`ecu` requires a `service`")
        self.get_id_and_mask()

    def get_id_and_mask(self) -> tuple[int, int]:
        """A frame matches if `frame.can_id & mask == id`."""
        if self.id is None:
            return 0, 0
        mask = EXTENDED_FLAG | (ID_MASK if self.mask is None else parse_can_id(self.mask))
        return parse_can_id(self.id) & mask, mask


def as_tuple[T](conditions: T | tuple[T, ...]) -> tuple[T, ...]:
    """A single condition may be written without brackets."""
    return conditions if isinstance(conditions, tuple) else (conditions,)
