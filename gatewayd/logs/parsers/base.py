"""Base classes of the text parsers: one frame per line, and a malformed line is skipped."""

import codecs
import re
from typing import Final

from mypy_extensions import i64

from gatewayd.frames.frame import Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.validation import BadLineError

NO_TIMESTAMP: Final = 0
DEFAULT_CHANNEL: Final = "can0"  # for formats without a channel field
CHANNEL_NAME_PATTERN: Final = re.compile(rb"[\w.:/@-]{1,64}")

# ANSI colours, NUL padding after a power loss, DOS EOF, and the BOM of a concatenated file.
_NOISE_PATTERN: Final = re.compile(rb"\x1b\[[0-9;]*m|^\x00+|\x1a$|" + codecs.BOM_UTF8)
_EMPTY_OR_COMMENT_PATTERN: Final = re.compile(rb'[\s,;|"]*$|\s*(#|//)(\s|$)')
_UNTERMINATED_LINE: Final = "it has no line ending and may be truncated; add one if it is complete"


class Parser:
    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        self.diagnostics = diagnostics
        self.has_timestamps = True  # if not, every frame has NO_TIMESTAMP
        self.may_be_deltas = False  # timestamps may be relative to the previous frame
        self.period_ns: i64 = 0  # if set, timestamps wrap to 0 after it
        self.line_number: i64 = 0

    def parse_lines(self, lines: bytes) -> list[Frame]:
        """Parses complete lines. Only the file's last line, passed alone, may lack its ending."""
        raise NotImplementedError


class LineParser(Parser):
    """Subclasses parse a single line, and recognise their format's metadata lines."""

    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        super().__init__(diagnostics)
        self._previous_batch: list[Frame] = []

    def read_line(self, scanner: Scanner) -> Frame:
        """Consumes one line and its ending, or raises BadLineError."""
        raise NotImplementedError

    def is_metadata(self, line: bytes) -> bool:
        return False

    def may_be_truncated(self, line: bytes, frame: Frame) -> bool:
        """Returns whether `line` could be the prefix of a longer valid line."""
        return False

    def parse_lines(self, lines: bytes) -> list[Frame]:
        frames: list[Frame] = []
        scanner = Scanner(lines)
        end: i64 = len(lines)
        while scanner.offset < end:
            start = scanner.offset
            self.line_number += 1
            try:
                frames.append(self.read_line(scanner))
            except BadLineError:
                scanner.offset = start
                self._retry_line(scanner.read_raw_line(), frames)
        if frames and not lines.endswith((b"\n", b"\r")):
            self._check_unterminated_line(lines, frames)
        elif frames:
            self._previous_batch = frames
        return frames

    def _retry_line(self, line: bytes, frames: list[Frame]) -> None:
        cleaned_line = _NOISE_PATTERN.sub(b"", line).replace(b"\xc2\xa0", b" ")  # a no-break space
        if _EMPTY_OR_COMMENT_PATTERN.match(cleaned_line) or self.is_metadata(cleaned_line):
            return
        try:
            frames.append(self.read_line(Scanner(cleaned_line)))
        except BadLineError as error:
            self.diagnostics.record_skipped(
                str(error), self.line_number, cleaned_line.decode(errors="replace")
            )

    def _check_unterminated_line(self, line: bytes, frames: list[Frame]) -> None:
        """Keeps a possibly truncated frame only if the previous batch has its ID and length."""
        last_frame = frames[-1]
        if self.may_be_truncated(line, last_frame) and not any(
            frame.can_id == last_frame.can_id and frame.length == last_frame.length
            for frame in self._previous_batch
        ):
            frames.pop()
            self.diagnostics.record_skipped(
                _UNTERMINATED_LINE, self.line_number, line.decode(errors="replace")
            )
