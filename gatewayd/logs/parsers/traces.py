"""Parsers for Vector ASC, PEAK TRC and python-can's CSV, built on python-can's readers.

Those readers stop at some malformed lines, silently ignore others, and misparse a few valid ones.
They are therefore fed one line at a time, and each message is validated against its line.
Data frames take the fast path in `trace_fast_path`.
"""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Final, final

from mypy_extensions import i64

from gatewayd.frames.frame import SECOND, WORD_BYTES, Frame
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.messages import from_message, to_nanoseconds
from gatewayd.logs.parsers.base import Parser
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.parsers.trace_fast_path import (
    VECTOR_FD_FLAG,
    VECTOR_REMOTE_FLAG,
    parse_asc_data_frame,
    parse_trc_data_frame,
)
from gatewayd.logs.validation import BAD_LENGTH, DLC_LENGTHS, MALFORMED_LINE, MAX_TIMESTAMP_SECONDS

if TYPE_CHECKING:
    from can import Message

ASC_LINE_PATTERN: Final = re.compile(
    rb"\s*(base\s+(hex|dec)\b|begin\s+triggerblock|-?\d+\.\d+\s+(canfd\s+\d|\d+\s+\w+\s+[rt]x\s))",
    re.IGNORECASE,
)
TRC_LINE_PATTERN: Final = re.compile(
    rb";\$FILEVERSION|\s*\d+\)\s+\d+\s+[0-9A-F]{4,8}\s+\d\s", re.IGNORECASE
)

PYTHON_CAN_CSV_HEADER: Final = b"timestamp,arbitration_id,extended,remote,error,dlc,data"

_MAX_CHANNEL_NUMBER: Final = 0xFFFF  # a 16-bit field in these formats
_ASC_BASE_PATTERN: Final = re.compile(
    r"\s*base\s+(hex|dec)(\s+timestamps\s+relative)?", re.IGNORECASE
)
_ASC_EVENT_PATTERN: Final = re.compile(r"\s*(-?\d+\.\d+)\s")
_ASC_FRAME_PATTERN: Final = re.compile(  # also matches a truncated frame
    r"\s[rt]x\s+[dr]\b|^\S+\s+(canfd\s+\d+\s+[rt]x\s|\d+\s+[\da-f]+x?(\s+[rt]x?)?$)", re.IGNORECASE
)
_ASC_LONG_DLC_PATTERN: Final = re.compile(r"\s[rt]x\s+d\s+(?!0?[0-8]\b)", re.IGNORECASE)
_ASC_REQUEST_PATTERN: Final = re.compile(r"\sTxRq\s", re.IGNORECASE)
_ASC_SYMBOLIC_PATTERN: Final = re.compile(
    r"(\S+\s+\d+\s+)[^\d\s]\S*(\s+[RT]x\s.*\sID = (\d{1,9})(x?).*)"
)
_ASC_FD_PATTERN: Final = re.compile(
    r"\s[RT][xX]\s+\w+\s+(?:[^\d\s]\S*\s+)?[01]\s+[01]\s+\w+\s+(\d+)\s(.*)"
)
_TRC_COLUMNS: Final = {"UNKNOWN": "NOILD", "V1_1": "NOdILD", "V1_3": "NOBdIRLD"}
_TRC_RESERVED_POSITION: Final = re.compile(r"^(\S+\s+){4}\S+")
_TRC_EVENT_PATTERN: Final = re.compile(r"\s*(;|$)|.*\s(ST|EC|EV|Warng|FFFFFFFF)\b")
_TRC_ERROR_PATTERN: Final = re.compile(
    r"\s*\S+\s+([\d.]+)\s+(?:(\d+)\s+Error|Error|ER(?:\s+(\d+))?)\s"
)


class _NewHeaderError(Exception):
    """Restarts the reader so that it applies a new header line."""


class TraceParser(Parser):
    def __init__(self, diagnostics: ReadDiagnostics, reader: Any) -> None:
        super().__init__(diagnostics)
        logging.getLogger("can.io").setLevel(logging.ERROR)  # diagnostics reports bad lines
        self.reader = reader
        self.frames: list[Frame] = []
        self._pending_line = ""  # fed to the reader, with no message returned yet

    def get_preamble(self) -> list[str]:
        """Returns the lines to feed first: python-can expects a header at each restart."""
        raise NotImplementedError

    def parse_fast_path(self, scanner: Scanner) -> Frame | None:
        """Parses the next line if it is a data frame; else returns None or raises ValueError."""
        return None

    def rewrite_line(self, line: str) -> str:
        """Returns `line` in a form that python-can parses correctly."""
        return line

    def correct_message(self, message: Message, line: str) -> None:
        """Corrects what python-can misparsed, or raises ValueError."""
        raise NotImplementedError

    def handle_ignored_line(self, line: str) -> None:
        """Handles a line that produced no message, or raises ValueError."""
        raise NotImplementedError

    def parse_lines(self, lines: bytes) -> list[Frame]:
        self.frames = []
        scanner = Scanner(lines)
        while True:
            self.reader.file = self._feed_lines(scanner, len(lines))
            self._pending_line, previous_line_number = "", self.line_number
            try:
                for message in self.reader:
                    self.correct_message(message, self._pending_line)
                    self.append_message(message)
                    self._pending_line = ""
                return self.frames
            except _NewHeaderError:
                continue
            except (ValueError, LookupError, OverflowError) as error:
                if self.line_number == previous_line_number:  # the reader failed before any line
                    return self.frames
                if self._pending_line:
                    cause = BAD_LENGTH if str(error) == BAD_LENGTH else MALFORMED_LINE
                    self.diagnostics.record_skipped(cause, self.line_number, self._pending_line)

    def append_message(self, message: Message) -> None:
        channel: Any = message.channel or 0
        if channel > _MAX_CHANNEL_NUMBER:
            raise ValueError(MALFORMED_LINE)
        frame = from_message(message, 0)
        frame.channel_index = self.diagnostics.register_channel_number(channel)
        self.frames.append(frame)

    def _feed_lines(self, scanner: Scanner, end: i64) -> Iterator[str]:
        yield from self.get_preamble()
        while scanner.offset < end:
            self.line_number += 1
            start = scanner.offset
            try:
                frame = self.parse_fast_path(scanner)
            except ValueError:
                frame = None
            if frame is not None:
                self.frames.append(frame)
                continue
            scanner.offset = start
            text = scanner.read_raw_line().removeprefix(codecs.BOM_UTF8)  # in concatenated files
            text = text.replace(b"\xc2\xa0", b" ")  # a no-break space
            line = self._pending_line = self.rewrite_line(text.decode("latin-1").strip())
            yield line.removeprefix("-")  # python-can ignores negative timestamps
            if self._pending_line:
                self.handle_ignored_line(line)


def _check_last_byte(line: str, data_length: i64) -> None:
    """python-can accepts a single hex digit at the end of a truncated line as a byte."""
    if data_length and line[-2] == " " and line[-5] == " " and "=" not in line:
        raise ValueError(BAD_LENGTH)


@final
class AscParser(TraceParser):
    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        import can

        super().__init__(diagnostics, can.ASCReader(io.StringIO()))
        self._is_decimal = False
        self._is_relative = False
        self._elapsed_seconds = 0.0

    def get_preamble(self) -> list[str]:
        return ["base dec" if self._is_decimal else "base hex", ""]

    def parse_fast_path(self, scanner: Scanner) -> Frame | None:
        frame = parse_asc_data_frame(scanner, self._is_decimal, self.diagnostics)
        if frame is not None and self._is_relative:
            elapsed = self._elapsed_seconds + frame.timestamp_ns / SECOND
            frame.timestamp_ns, self._elapsed_seconds = to_nanoseconds(elapsed), elapsed
        return frame

    def rewrite_line(self, line: str) -> str:
        if _ASC_REQUEST_PATTERN.search(line):  # the frame follows on a Tx line, if it was sent
            return f"{line.split()[0]} request"
        if fields := _ASC_SYMBOLIC_PATTERN.fullmatch(line):
            can_id = fields[3] if self._is_decimal else f"{int(fields[3]):X}"
            return f"{fields[1]}{can_id}{fields[4]}{fields[2]}"
        return line

    def correct_message(self, message: Message, line: str) -> None:
        if line.startswith("-"):
            message.timestamp = -message.timestamp
        if self._is_relative:  # each timestamp is relative to the previous event
            message.timestamp = self._elapsed_seconds = self._elapsed_seconds + message.timestamp
        if message.is_error_frame:
            return
        if message.is_fd:
            self._correct_fd_message(message, line)
        elif not message.is_remote_frame:
            length: i64 = len(message.data)
            if length != message.dlc:
                raise ValueError(BAD_LENGTH)
            if not self._is_decimal:
                _check_last_byte(line, length)
            if _ASC_LONG_DLC_PATTERN.search(line):  # python-can clamps what the fast path rejected
                raise ValueError(BAD_LENGTH)

    def _correct_fd_message(self, message: Message, line: str) -> None:
        """A CAN FD channel logs classic frames in the same form; the flags field differs."""
        fields = _ASC_FD_PATTERN.search(line)
        length = int(fields[1]) if fields else 0
        trailing_fields = fields[2].split()[length:] if fields else []
        if len(message.data) != length:
            raise ValueError(BAD_LENGTH)
        if len(trailing_fields) > 3:
            flags = int(trailing_fields[2], 16)
            message.is_fd = bool(flags & VECTOR_FD_FLAG)
            message.is_remote_frame = length == 0 and bool(flags & VECTOR_REMOTE_FLAG)
        elif not trailing_fields and not self._is_decimal:
            _check_last_byte(line, length)

    def handle_ignored_line(self, line: str) -> None:
        if base := _ASC_BASE_PATTERN.match(line):
            self._is_decimal, self._is_relative = base[1].lower() == "dec", base[2] is not None
            raise _NewHeaderError
        if _ASC_FRAME_PATTERN.search(line) and "J1939TP" not in line:
            raise ValueError(MALFORMED_LINE)
        if self._is_relative and (event := _ASC_EVENT_PATTERN.match(line)):
            self._elapsed_seconds += float(event[1])


@final
class TrcParser(TraceParser):
    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        import can

        super().__init__(diagnostics, can.TRCReader(io.StringIO()))
        self._header: list[str] = []
        self._columns = b""
        self._start_ns: i64 = 0
        self._is_version_1_2 = False

    def get_preamble(self) -> list[str]:
        header = self._header
        self._header = []
        self._columns = b""
        return header

    def parse_fast_path(self, scanner: Scanner) -> Frame | None:
        return (
            parse_trc_data_frame(scanner, self._columns, self._start_ns, self.diagnostics)
            if self._columns
            else None
        )

    def rewrite_line(self, line: str) -> str:
        """python-can lacks version 1.2, which is version 1.3 without the reserved column."""
        if line.startswith(";$FILEVERSION"):
            self._is_version_1_2 = line.endswith("=1.2")
            return line.replace("=1.2", "=1.3")
        if self._is_version_1_2 and not line.startswith(";"):
            return _TRC_RESERVED_POSITION.sub(r"\g<0> -", line)
        return line

    def _enable_fast_path(self) -> None:
        """Called once python-can has parsed the header and one frame."""
        version, start = self.reader.file_version.name, self.reader.start_time
        columns = (
            "".join(self.reader.columns) if version.startswith("V2") else _TRC_COLUMNS[version]
        )
        if self._is_version_1_2:
            columns = columns.replace("R", "")
        self._columns = columns.removesuffix("D").encode()
        self._start_ns = to_nanoseconds(start.timestamp()) if start and version != "UNKNOWN" else 0

    def correct_message(self, message: Message, line: str) -> None:
        if not self._columns and 0 <= message.timestamp < MAX_TIMESTAMP_SECONDS:
            self._enable_fast_path()
        if message.is_remote_frame:
            return
        dlc: i64 = message.dlc
        length: i64 = len(message.data)
        if message.is_fd:
            is_length_valid = length == dlc or length == DLC_LENGTHS[dlc]
        else:
            is_length_valid = length == min(dlc, WORD_BYTES)
        if not is_length_valid:
            raise ValueError(BAD_LENGTH)
        _check_last_byte(line, length)

    def handle_ignored_line(self, line: str) -> None:
        if error := _TRC_ERROR_PATTERN.match(line):
            import can

            start = self.reader.start_time
            seconds = float(error[1]) / 1000 + (start.timestamp() if start else 0)
            channel = int(error[2] or error[3] or 1) - 1
            self.append_message(
                can.Message(timestamp=seconds, is_error_frame=True, channel=channel)
            )
        elif line.startswith(";$FILEVERSION"):
            self._header = [line]
            raise _NewHeaderError
        elif not _TRC_EVENT_PATTERN.match(line):
            raise ValueError(MALFORMED_LINE)


@final
class PythonCanCsvParser(TraceParser):
    def __init__(self, diagnostics: ReadDiagnostics) -> None:
        import can

        super().__init__(diagnostics, can.CSVReader(io.StringIO()))

    def get_preamble(self) -> list[str]:
        return [""] if self.line_number else []  # the reader skips its first line

    def correct_message(self, message: Message, line: str) -> None:
        if len(message.data) != message.dlc and not (
            message.is_remote_frame or message.is_error_frame
        ):
            raise ValueError(BAD_LENGTH)

    def handle_ignored_line(self, line: str) -> None:
        """Only the header produces no message."""
