"""Converts the arguments that the API's functions share."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gatewayd.gateway.config import Settings
from gatewayd.gateway.replay.policy import load_policy

type PathLike = str | os.PathLike[str]


def to_policy(config: PathLike | None) -> Settings:
    return load_policy(None if config is None else Path(config))


def to_list(value: Any) -> list[Any]:
    """Accepts a single item in place of an iterable of them."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
