"""The channels, skipped lines and warnings that are collected while a log is read."""

from typing import Final, final

from mypy_extensions import i64

from gatewayd.common.errors import UserError

MAX_CHANNELS: Final = 64  # the largest loggers have 32
MAX_CONSECUTIVE_BAD_LINES: Final = 100_000  # beyond this, the file is no longer a log


@final
class ReadDiagnostics:
    def __init__(self, name: str) -> None:
        self.name = name
        self.channels: list[str] = []
        self.warnings: list[str] = []
        self.skipped_count = 0
        self.dropped_count = 0  # frames that the logger reported as lost
        self.untimed_count = 0  # piped frames with no usable arrival time
        self._skipped_by_cause: dict[str, tuple[int, str]] = {}  # count and first example
        self._last_channel_number: i64 = -1 << 32
        self._last_channel_index: i64 = 0
        self._consecutive_bad_lines = 0
        self._last_bad_line_number = 0

    def register_channel(self, channel: str) -> i64:
        if channel not in self.channels:
            if len(self.channels) == MAX_CHANNELS:
                raise UserError(
                    f"{self.name}: more than the limit of {MAX_CHANNELS} channels; split the log"
                )
            self.channels.append(channel)
        return self.channels.index(channel)

    def register_channel_number(self, channel: i64) -> i64:
        """Returns the channel index for a zero-based channel number."""
        if channel != self._last_channel_number:
            self._last_channel_index = self.register_channel(f"can{max(channel, 0)}")
            self._last_channel_number = channel
        return self._last_channel_index

    def add_warning(self, text: str) -> None:
        warning = f"{self.name}: {text}"
        if warning not in self.warnings:
            self.warnings.append(warning)

    def record_skipped(self, cause: str, number: int, line: str, unit: str = "line") -> None:
        self.skipped_count += 1
        count, example = self._skipped_by_cause.get(cause, (0, ""))
        excerpt = f" ({line.strip()[:60]!r})" if line else ""
        self._skipped_by_cause[cause] = count + 1, example or f"{unit} {number}{excerpt}"
        self._consecutive_bad_lines = (
            self._consecutive_bad_lines + 1 if number == self._last_bad_line_number + 1 else 1
        )
        self._last_bad_line_number = number
        if self._consecutive_bad_lines > MAX_CONSECUTIVE_BAD_LINES:
            raise UserError(
                f"{self.name}: no frame in the {MAX_CONSECUTIVE_BAD_LINES:,} {unit}s before "
                f"{unit} {number}; truncate the file where its frames end"
            )

    def _describe_skipped(self) -> list[str]:
        return [
            f"skipped {example}{f' and {count - 1:,} more' if count > 1 else ''}: {cause}"
            for cause, (count, example) in self._skipped_by_cause.items()
        ]

    def add_summary_warnings(self) -> None:
        for description in self._describe_skipped():
            self.add_warning(description)
        if self.dropped_count:
            self.add_warning(
                f"candump lost {self.dropped_count:,} frames while recording (DROPCOUNT)"
            )
        if self.untimed_count:
            self.add_warning(
                f"{self.untimed_count:,} frames have no timestamps and arrived in a burst, as at "
                "start-up or from a saved file, so timing evidence was off for them; use candump -L"
            )
