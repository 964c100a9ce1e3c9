"""The result types of `doctor`'s checks."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

type Status = Literal["ok", "warning", "problem"]
type CheckResults = Iterator[tuple[Status, str]]


class Finding(NamedTuple):
    status: Status
    subject: str
    text: str
