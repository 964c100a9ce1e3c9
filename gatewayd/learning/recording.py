"""The input of `learn_model`: an open log, or frames in memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gatewayd.frames.frame import Frame
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.reader import open_log


class Recording(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def channels(self) -> list[str]: ...

    @property
    def fraction_read(self) -> float:
        """The fraction that has been read."""

    def __iter__(self) -> Iterator[list[Frame]]: ...


@dataclass
class InMemoryRecording:
    name: str
    channels: list[str]
    frames: list[Frame]
    fraction_read: float = 1.0

    def __iter__(self) -> Iterator[list[Frame]]:
        yield self.frames


def open_logs(
    paths: Iterable[Path], notes: list[str], read_options: ReadOptions = DEFAULT_READ_OPTIONS
) -> Iterator[Recording]:
    """Open each log in turn, and append its reader's warnings to `notes`."""
    for path in paths:
        with open_log(path, read_options) as log:
            yield log
            notes += log.warnings
