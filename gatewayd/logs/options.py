"""The options that settle what a log's own content leaves ambiguous."""

from dataclasses import dataclass
from typing import Literal

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MICROSECOND, MILLISECOND, SECOND

TimeUnit = Literal["s", "ms", "us", "ns"]
Radix = Literal["hex", "dec"]

NANOSECONDS_BY_UNIT = {"s": SECOND, "ms": MILLISECOND, "us": MICROSECOND, "ns": 1}
BASE_BY_RADIX = {"hex": 16, "dec": 10}


@dataclass(frozen=True)
class ReadOptions:
    """Each field has the name and syntax of its flag. A format that fixes a value ignores it."""

    time_unit: TimeUnit | None = None
    radix: Radix | None = None
    columns: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("time_unit", NANOSECONDS_BY_UNIT), ("radix", BASE_BY_RADIX)):
            if (value := getattr(self, name)) not in (None, *choices):
                raise UserError(f"{name} is {value!r}; expected one of {', '.join(choices)}")


DEFAULT_READ_OPTIONS = ReadOptions()
