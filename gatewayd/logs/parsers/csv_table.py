"""Parser for CSV logs: HCRL, SavvyCAN, cabana, CSS Electronics, and any with named columns."""

import re
from typing import Final, final
from urllib.parse import quote

from librt.vecs import vec
from mypy_extensions import i64, u64

from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    BRS_FLAG,
    ERROR_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    LABELLED_FLAG,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    WORD_BYTES,
    Frame,
)
from gatewayd.frames.swar import count_hex_digits, keep_low_bytes
from gatewayd.logs.diagnostics import ReadDiagnostics
from gatewayd.logs.parsers.base import (
    CHANNEL_NAME_PATTERN,
    DEFAULT_CHANNEL,
    NO_TIMESTAMP,
    LineParser,
)
from gatewayd.logs.parsers.csv_columns import (
    BRS_COLUMN,
    BYTE_COLUMNS,
    CHANNEL_COLUMN,
    ERROR_COLUMN,
    ESI_COLUMN,
    EXTENDED_COLUMN,
    FD_COLUMN,
    ID_COLUMN,
    IGNORED_COLUMN,
    LABEL_COLUMN,
    LENGTH_COLUMN,
    PAYLOAD_COLUMN,
    REMOTE_COLUMN,
    TIME_COLUMN,
    TYPE_COLUMN,
)
from gatewayd.logs.parsers.csv_layout import REIMPORT_HINT, CsvLayout
from gatewayd.logs.parsers.scanner import Scanner
from gatewayd.logs.validation import (
    MALFORMED_LINE,
    BadLineError,
    infer_can_id,
    is_fd_length_code,
    make_error_frame,
    make_remote_frame,
)

_ABSENT: Final = -1
_MAX_CACHED_VALUES: Final = 100
_GENUINE_LABEL_PATTERN: Final = re.compile(rb"r|0(\.0)?|false|no|(normal|benign|genuine)\W*")
_ATTACK_LABEL_PATTERN: Final = re.compile(
    rb"t|[1-9](\.0)?|true|yes|d?dos|gear|rpm"
    rb"|(attack|abnormal|anomal|malicious|inject|flood|fuzz|spoof|replay|malfunction|masquerade).*"
)
_TRUE_VALUES: Final = frozenset(
    {b"true", b"t", b"1", b"1.0", b"yes", b"y", b"x", b"wahr", b"vrai", b"ext", b"extended"}
)
_FLAG_BY_ROLE: Final = {
    EXTENDED_COLUMN: EXTENDED_FLAG,
    FD_COLUMN: FD_FLAG,
    BRS_COLUMN: BRS_FLAG,
    ESI_COLUMN: ESI_FLAG,
    REMOTE_COLUMN: REMOTE_FLAG,
    ERROR_COLUMN: ERROR_FLAG,
}
_FLAG_BY_TYPE_WORD: Final = {
    **dict.fromkeys((b"x", b"ext", b"xtd", b"extend", b"extended"), EXTENDED_FLAG),
    **dict.fromkeys((b"rtr", b"remote"), REMOTE_FLAG),
    **dict.fromkeys((b"fd", b"fdf", b"canfd"), FD_FLAG),
    **dict.fromkeys((b"error", b"errorframe"), ERROR_FLAG),
    b"brs": FD_FLAG | BRS_FLAG,
    b"esi": FD_FLAG | ESI_FLAG,
}
_IS_BYTE_SEPARATOR: Final = bytes([code in b" ,:-[]" for code in range(256)])
_ID_FLAGS: Final[i64] = EXTENDED_FLAG | REMOTE_FLAG | ERROR_FLAG
_NUMBERED_CHANNEL_PATTERN: Final = re.compile(r"(?:can )?(\d{1,9})(?:\.0)?", re.IGNORECASE)
# A hex ID such as 01E5 after a spreadsheet has converted it to a number.
_NUMERIC_ID_PATTERN: Final = re.compile(rb"\d+([.,]\d+)?[eE]\+\d|[1-9]\d?0{4,5}\b")
_NUMERIC_ID: Final = f"a spreadsheet has turned its ID into a number; {REIMPORT_HINT}"


@final
class CsvParser(LineParser):
    def __init__(self, diagnostics: ReadDiagnostics, layout: CsvLayout) -> None:
        super().__init__(diagnostics)
        self.has_timestamps = TIME_COLUMN in layout.roles
        self.period_ns = layout.period_ns
        self._id_base: Final[i64] = layout.id_base
        self._byte_base: Final[i64] = layout.byte_base
        self._has_extended_column: Final = EXTENDED_COLUMN in layout.roles
        self._has_fd_column: Final = FD_COLUMN in layout.roles
        self._flags_by_type: Final[dict[bytes, int]] = {}
        self._roles: Final = vec[i64](layout.roles)
        self._separator: Final[i64] = ord(layout.separator)
        self._byte_column_count: Final[i64] = layout.byte_column_count
        self._time_unit_ns: Final[i64] = layout.time_unit_ns
        self._zeros_stripped: Final = layout.zeros_stripped
        self._ids_vary_in_width: Final = layout.ids_vary_in_width
        self._preamble: Final = {line.strip() for line in layout.preamble}
        self._has_warned_of_padding = False
        self._flags_by_label: Final[dict[bytes, int]] = {}
        self._last_label: u64 = 0
        self._last_label_flags: i64 = 0
        self._channel_indices: Final[dict[bytes, int]] = {}
        if CHANNEL_COLUMN not in layout.roles:
            diagnostics.register_channel(DEFAULT_CHANNEL)

    def read_line(self, scanner: Scanner) -> Frame:
        timestamp_ns: i64 = NO_TIMESTAMP
        can_id: i64 = 0
        length: i64 = _ABSENT
        flags: i64 = 0  # of both `can_id` and `Frame.flags`, whose bits are distinct
        channel_name: bytes | None = None
        scanner.begin_payload()
        for role in self._roles:
            if role == BYTE_COLUMNS:
                self._read_byte_cells(scanner)
                continue
            is_missing = (
                role == PAYLOAD_COLUMN
                and scanner.is_at_line_end()
                and not scanner.is_after(self._separator)
            )
            is_quoted = self._open_cell(scanner)
            if role == TIME_COLUMN:
                timestamp_ns = scanner.read_any_timestamp(
                    self._time_unit_ns, is_quoted or self._separator != ord(",")
                )
            elif role == ID_COLUMN:
                can_id = self._read_id(scanner)
            elif role == LENGTH_COLUMN:
                length = scanner.read_decimal()
                _skip_zero_fraction(scanner)
            elif role == PAYLOAD_COLUMN:
                if is_missing and length != 0:
                    raise BadLineError(MALFORMED_LINE)
                self._read_data(scanner, is_quoted)
            elif role == LABEL_COLUMN:
                flags |= self._read_label(scanner, is_quoted)
            elif role == CHANNEL_COLUMN:
                channel_name = self._read_text(scanner, is_quoted)
            elif role == IGNORED_COLUMN:
                self._skip_text(scanner, is_quoted)
            elif role == TYPE_COLUMN:
                flags |= self._get_type_flags(self._read_text(scanner, is_quoted))
            elif self._read_boolean(scanner, is_quoted):
                flags |= _FLAG_BY_ROLE[role]
            if not self._close_cell(scanner, is_quoted):
                raise BadLineError(MALFORMED_LINE)
        while scanner.accept(self._separator) or scanner.accept(ord('"')):
            pass
        scanner.expect_line_end()
        if self._has_extended_column and can_id & ID_MASK <= 0x7FF:
            can_id &= ID_MASK
        frame = self._build_frame(scanner, timestamp_ns, can_id, flags, length)
        if channel_name is not None:
            frame.channel_index = self._get_channel_index(channel_name)
        return frame

    def _build_frame(
        self, scanner: Scanner, timestamp_ns: i64, can_id: i64, flags: i64, length: i64
    ) -> Frame:
        if flags & ERROR_FLAG:
            return make_error_frame(timestamp_ns, 0)
        can_id |= flags & _ID_FLAGS
        flags &= ~_ID_FLAGS if flags & FD_FLAG else ~(_ID_FLAGS | BRS_FLAG | ESI_FLAG)
        if can_id & REMOTE_FLAG:
            return make_remote_frame(timestamp_ns, can_id, max(length, i64(0)), flags, 0)
        byte_count = scanner.payload_length
        if length != byte_count and length != _ABSENT and not is_fd_length_code(length, byte_count):
            is_classic = self._has_fd_column and not flags & FD_FLAG
            if is_classic and byte_count == WORD_BYTES < length < 16:
                flags |= length << RAW_DLC_SHIFT
            else:
                self._drop_padding(scanner, length)
        return scanner.build_frame(timestamp_ns, can_id, flags, 0)

    def is_metadata(self, line: bytes) -> bool:
        return line.strip() in self._preamble

    def may_be_truncated(self, line: bytes, frame: Frame) -> bool:
        sized = LENGTH_COLUMN in self._roles or frame.length == WORD_BYTES
        return not (sized or frame.flags & LABELLED_FLAG)

    def _drop_padding(self, scanner: Scanner, length: i64) -> None:
        if scanner.drop_padding(length) and not self._has_warned_of_padding:
            self._has_warned_of_padding = True
            self.diagnostics.add_warning(
                f"rows such as line {self.line_number} have data past their stated length, which "
                "is discarded; if padding moved it there, use the original file"
            )

    def _open_cell(self, scanner: Scanner) -> bool:
        """Skips leading spaces and a quote. Returns whether the cell is quoted."""
        if scanner.peek() > ord('"'):
            return False
        while scanner.accept(ord(" ")):
            pass
        return scanner.accept(ord('"'))

    def _close_cell(self, scanner: Scanner, is_quoted: bool) -> bool:
        """Consumes the separator. Returns False if the cell has unread content."""
        if not is_quoted and scanner.accept(self._separator):
            return True
        while scanner.accept(ord(" ")) or (is_quoted and scanner.accept(ord('"'))):
            pass
        return scanner.accept(self._separator) or scanner.is_at_line_end()

    def _skip_text(self, scanner: Scanner, is_quoted: bool) -> None:
        end: i64 = i64(ord('"')) if is_quoted else self._separator
        while not scanner.is_at_line_end():
            if scanner.peek() != end:
                scanner.offset += 1
            elif not (is_quoted and scanner.accept_text(b'""')):
                return

    def _read_text(self, scanner: Scanner, is_quoted: bool) -> bytes:
        start = scanner.offset
        self._skip_text(scanner, is_quoted)
        return scanner.text[start : scanner.offset].strip()

    def _read_boolean(self, scanner: Scanner, is_quoted: bool) -> bool:
        if scanner.peek_word() >> 8 & 0xFF == u64(self._separator) and scanner.accept(ord("0")):
            return False
        return self._read_text(scanner, is_quoted).lower() in _TRUE_VALUES

    def _get_type_flags(self, text: bytes) -> i64:
        flags = self._flags_by_type.get(text)
        if flags is None:
            flags = 0
            for word in re.findall(rb"[a-z]+", text.lower()):
                flags |= _FLAG_BY_TYPE_WORD.get(word, 0)
            if len(self._flags_by_type) < _MAX_CACHED_VALUES:
                self._flags_by_type[text] = flags
        return flags

    def _read_id(self, scanner: Scanner) -> i64:
        start = scanner.offset
        value, digit_count = scanner.read_id(self._id_base)
        if value >> 29 == EXTENDED_FLAG >> 29:  # as in SocketCAN and DBC files
            return value
        if not (3 <= digit_count <= 4 or digit_count == 8) and _NUMERIC_ID_PATTERN.match(
            scanner.text, start
        ):
            raise BadLineError(_NUMERIC_ID)
        _skip_zero_fraction(scanner)
        can_id = infer_can_id(value, digit_count)
        if scanner.peek() | 0x20 == ord("x"):
            scanner.offset += 1
            return can_id | EXTENDED_FLAG
        if scanner.peek() == ord("h"):
            scanner.offset += 1
        return can_id | EXTENDED_FLAG if digit_count == 8 and self._ids_vary_in_width else can_id

    def _read_byte(self, scanner: Scanner) -> bool:
        value = scanner.read_byte_value(self._byte_base, self._zeros_stripped)
        if value < 0:
            return False
        scanner.add_byte(value)
        _skip_zero_fraction(scanner)
        return True

    def _read_data(self, scanner: Scanner, is_quoted: bool) -> None:
        """Reads packed hex, or separate bytes such as `10 27`, `10-27` and `[16, 39]`."""
        if self._byte_base == 16:
            scanner.accept_hex_prefix()
            if count_hex_digits(scanner.peek_word()) > 2:
                scanner.read_packed_bytes()
                return
            while scanner.accept_four_bytes(ord(" ")):
                pass
        self._skip_byte_separators(scanner, is_quoted)
        while self._read_byte(scanner) and self._skip_byte_separators(scanner, is_quoted):
            pass

    def _skip_byte_separators(self, scanner: Scanner, is_quoted: bool) -> bool:
        start = scanner.offset
        while _IS_BYTE_SEPARATOR[scanner.peek()] and (
            is_quoted or scanner.peek() != self._separator
        ):
            scanner.offset += 1
        return scanner.offset > start

    def _read_byte_cells(self, scanner: Scanner) -> None:
        """Stops at the first non-byte cell: in HCRL files the label follows the last byte."""
        while (
            self._byte_base == 16
            and scanner.payload_length + 4 <= self._byte_column_count
            and scanner.accept_four_bytes(self._separator)
        ):
            pass
        cell_count = scanner.payload_length
        while cell_count < self._byte_column_count and not scanner.is_at_line_end():
            start, byte_count = scanner.offset, scanner.payload_length
            is_quoted = self._open_cell(scanner)
            if byte_count == cell_count:
                self._read_byte(scanner)
            if not self._close_cell(scanner, is_quoted):
                scanner.offset = start
                if scanner.payload_length > byte_count:
                    raise BadLineError(MALFORMED_LINE)
                return
            cell_count += 1

    def _read_label(self, scanner: Scanner, is_quoted: bool) -> i64:
        start, word = scanner.offset, scanner.peek_word()
        self._skip_text(scanner, is_quoted)
        size = scanner.offset - start
        if size >= WORD_BYTES or keep_low_bytes(word, size) != self._last_label:
            self._last_label = keep_low_bytes(word, size)
            self._last_label_flags = self._get_label_flags(
                scanner.text[start : scanner.offset].strip().lower()
            )
        return self._last_label_flags

    def _get_label_flags(self, label: bytes) -> i64:
        flags = self._flags_by_label.get(label)
        if flags is not None:
            return flags
        if _GENUINE_LABEL_PATTERN.fullmatch(label):
            flags = LABELLED_FLAG
        elif _ATTACK_LABEL_PATTERN.fullmatch(label):
            flags = LABELLED_FLAG | ATTACK_LABEL_FLAG
        else:
            flags = 0
            if label and not any(label in line.lower() for line in self._preamble):
                self.diagnostics.add_warning(
                    "labels that mean neither normal nor attack are ignored"
                )
        if len(self._flags_by_label) < _MAX_CACHED_VALUES:
            self._flags_by_label[label] = flags
        return flags

    def _get_channel_index(self, channel_name: bytes) -> i64:
        channel_index = self._channel_indices.get(channel_name)
        if channel_index is None:
            text = " ".join(channel_name.decode(errors="replace").split())
            if number := _NUMBERED_CHANNEL_PATTERN.fullmatch(text):
                name = f"can{int(number[1])}"
            else:  # a name must survive in a candump log
                name = quote(text.replace(" ", "_"), ":/@").replace("%", "")
            if not CHANNEL_NAME_PATTERN.fullmatch(name.encode()):
                raise BadLineError(MALFORMED_LINE)
            channel_index = self.diagnostics.register_channel(name)
            if len(self._channel_indices) < _MAX_CACHED_VALUES:
                self._channel_indices[channel_name] = channel_index
        return channel_index


def _skip_zero_fraction(scanner: Scanner) -> None:
    """pandas writes 8.0 for an integer in a column that has gaps."""
    if scanner.accept(ord(".")):
        scanner.expect(ord("0"))
