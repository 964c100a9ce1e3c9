"""The entry point for reading a log of any format."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.formats import read_frames
from gatewayd.logs.options import DEFAULT_READ_OPTIONS, ReadOptions
from gatewayd.logs.source import InputSource


class LogReader:
    """A single-use iterator of frame batches. An idle pipe yields an empty batch every 100 ms.

    `channels` (the name for each `Frame.channel_index`) and `warnings` grow as the log is read.
    The warnings about skipped lines are added at the end.
    """

    def __init__(self, source: InputSource, options: ReadOptions = DEFAULT_READ_OPTIONS) -> None:
        self.source = source
        self._options = options
        self._diagnostics = ReadDiagnostics(source.name)
        self.name = source.name
        self.is_pipe = source.is_pipe
        self.channels = self._diagnostics.channels
        self.warnings = self._diagnostics.warnings

    @property
    def skipped_count(self) -> int:
        return self._diagnostics.skipped_count

    @property
    def fraction_read(self) -> float:
        return self.source.fraction_read

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.source.close()
        self._diagnostics.add_summary_warnings()

    def __iter__(self) -> Iterator[list[Frame]]:
        is_empty = True
        for frames in read_frames(self.source, self._options, self._diagnostics):
            is_empty = is_empty and not frames
            yield frames
        if self.source.is_truncated:
            self._diagnostics.add_warning("the gzip is truncated; read up to the truncation")
        self._diagnostics.add_summary_warnings()
        if is_empty:
            causes = [warning.removeprefix(f"{self.name}: ") for warning in self.warnings]
            raise UserError(
                f"{self.name} holds no CAN frames; {'; '.join(causes) or 'check the recording'}"
            )


def open_log(path: Path, options: ReadOptions = DEFAULT_READ_OPTIONS) -> LogReader:
    """Opens `path`, or standard input if it is `-`."""
    return LogReader(InputSource(path), options)
