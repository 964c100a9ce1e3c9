"""Formats the --verdicts CSV: one row per frame."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8, u64

from gatewayd.engine.verdict import ACTION_NAMES, LEVEL_NAMES, NO_REASON, REASONS, Verdict
from gatewayd.frames.frame import ATTACK_LABEL_FLAG, LABELLED_FLAG, SECOND, UNTIMED_FLAG, Frame
from gatewayd.frames.swar import encode_decimal
from gatewayd.gateway.replay.csv_text import format_text_cell
from gatewayd.logs.writer import write_fraction, write_id, write_low_bytes, write_payload

_HEADER: Final = b"frame,verdict,action,data,score,reason,label,time,channel,id,rule"
_MAX_SCORE: Final = 99_999.0  # also written for NaN and infinity


@final
class VerdictWriter:
    """`channels` may grow. `extend_rows` supplies the cells of `extra_columns`."""

    def __init__(self, channels: list[str], extra_columns: list[str]) -> None:
        self._channels: Final = channels
        self._channel_cells: Final[list[bytes]] = []  # each name with its delimiters
        self._buffer: Final = BytesWriter()
        self._header = b",".join([_HEADER, *(name.encode() for name in extra_columns)]) + b"\n"
        self._second_start_ns: i64 = -1 << 62
        self._second_text = b""
        self._row_count: i64 = 0
        self._outcomes: Final = [
            f",{level},{action},".encode() for level in LEVEL_NAMES for action in ACTION_NAMES
        ]
        self._reasons: Final = [
            b",," if reason is NO_REASON else f",{reason.name},".encode() for reason in REASONS
        ]

    def add_row(self, frame: Frame, verdict: Verdict) -> None:
        buffer = self._buffer
        _write_number(buffer, self._row_count)
        self._row_count += 1
        buffer.write(self._outcomes[verdict.level * 3 + verdict.action])
        repaired = verdict.repaired_frame
        if repaired is not None:
            write_payload(buffer, repaired)
        buffer.append(ord(","))
        thousandths = i64(
            1000 * verdict.score + 0.5 if 0 <= verdict.score < _MAX_SCORE else 1000 * _MAX_SCORE
        )
        _write_number(buffer, thousandths // 1000)
        write_low_bytes(buffer, encode_decimal(u64(thousandths % 1000)) >> 40 << 8 | ord("."), 4)
        buffer.write(self._reasons[verdict.reason.index])
        if frame.flags & LABELLED_FLAG:
            buffer.write(b"attack" if frame.flags & ATTACK_LABEL_FLAG else b"normal")
        if frame.flags & UNTIMED_FLAG:
            buffer.append(ord(","))
        else:
            self._write_time(frame.timestamp_ns)
        while frame.channel_index >= len(self._channel_cells):
            name = format_text_cell(self._channels[len(self._channel_cells)])
            # Without the 0x, a spreadsheet reads an ID such as 1E5 as a number.
            self._channel_cells.append(f",{name},0x".encode())
        buffer.write(self._channel_cells[frame.channel_index])
        write_id(buffer, frame.can_id, ord(","))
        if verdict.rule_name:  # the configuration admits no name that needs quoting
            buffer.write(verdict.rule_name.encode())
        buffer.append(ord("\n"))

    def extend_rows(self, suffixes: list[bytes]) -> None:
        """Appends one of `suffixes` to each row that `take_bytes` has not yet returned."""
        rows = self._buffer.getvalue().splitlines()
        self._buffer.truncate(0)
        for row, suffix in zip(rows, suffixes, strict=True):
            self._buffer.write(row + suffix + b"\n")

    def take_bytes(self) -> bytes:
        content, self._header = self._header + self._buffer.getvalue(), b""
        self._buffer.truncate(0)
        return content

    def _write_time(self, timestamp_ns: i64) -> None:
        if timestamp_ns < 0:
            self._buffer.write(b",-%d." % (-timestamp_ns // SECOND))
            write_fraction(self._buffer, u64(-timestamp_ns % SECOND), True)
            return
        if not 0 <= timestamp_ns - self._second_start_ns < SECOND:
            self._second_start_ns = timestamp_ns // SECOND * SECOND
            self._second_text = b",%d." % (timestamp_ns // SECOND)
        self._buffer.write(self._second_text)
        write_fraction(self._buffer, u64(timestamp_ns - self._second_start_ns), True)


def _write_number(buffer: BytesWriter, value: i64) -> None:
    if value < 10:
        buffer.append(u8(value + ord("0")))
    elif value >= 100_000_000:
        _write_number(buffer, value // 100_000_000)
        write_low_bytes(buffer, encode_decimal(u64(value % 100_000_000)), 8)
    else:
        digits = encode_decimal(u64(value))
        digit_count: i64 = 8
        while digits & 0xFF == ord("0"):
            digits >>= 8
            digit_count -= 1
        write_low_bytes(buffer, digits, digit_count)
