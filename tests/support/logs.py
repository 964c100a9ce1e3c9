"""Reads a whole log, and formats frames in each text format."""

from dataclasses import dataclass

from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    REMOTE_FLAG,
    SECOND,
    format_can_id,
)
from gatewayd.logs.options import ReadOptions
from gatewayd.logs.reader import open_log
from gatewayd.logs.writer import CandumpWriter


@dataclass
class ParsedLog:
    frames: list
    channels: list
    skipped_count: int
    warnings: str

    @property
    def lines(self):
        """The frames in candump's log format."""
        writer = CandumpWriter(self.channels, exact=True)
        for frame in self.frames:
            writer.add_frame(frame)
        return writer.take_bytes().decode().splitlines()

    @property
    def bodies(self):
        return [line.split()[2] for line in self.lines]


def read_log(path, **options):
    with open_log(path, ReadOptions(**options)) as log:
        frames = [frame for batch in log for frame in batch]
    return ParsedLog(frames, log.channels, log.skipped_count, "\n".join(log.warnings))


def get_common_fields(frames):
    """Returns the fields that every format preserves."""
    return [(frame.timestamp_ns, frame.can_id, frame.length, frame.data) for frame in frames]


def format_seconds(frame):
    return f"{frame.timestamp_ns // SECOND}.{frame.timestamp_ns % SECOND // 1000:06}"


def format_candump_log(frame):
    fd_prefix = "#0" if frame.flags & FD_FLAG else ""
    data = (
        f"R{frame.length}" if frame.can_id & REMOTE_FLAG else fd_prefix + frame.data.hex().upper()
    )
    return f"({format_seconds(frame)}) can0 {format_can_id(frame.can_id)}#{data}"


def format_candump_plain(frame):
    length = f"[{frame.length:02}]" if frame.flags & FD_FLAG else f" [{frame.length}]"
    data = "remote request" if frame.can_id & REMOTE_FLAG else frame.data.hex(" ").upper()
    return f"  can0  {format_can_id(frame.can_id)}  {length}  {data}" + " ERRORFRAME" * bool(
        frame.can_id & ERROR_FLAG
    )


def format_candump_columns(frame):
    return f" ({format_seconds(frame)}){format_candump_plain(frame)}"


def _format_id(frame):
    return f"{frame.can_id & ID_MASK:0{8 if frame.can_id & EXTENDED_FLAG else 4}x}"


def format_hcrl(frame, flag="R"):
    return ",".join(
        [
            format_seconds(frame),
            _format_id(frame),
            str(frame.length),
            *frame.data.hex(" ").split(),
            flag,
        ]
    )


def format_otids(frame):
    prefix = f"Timestamp: {format_seconds(frame):>17}  ID: {_format_id(frame)}"
    return f"{prefix}  000  DLC: {frame.length}  {frame.data.hex(' ')}"


def format_challenge(frame):
    data = frame.data.hex(" ").upper()
    return f"{format_seconds(frame)},{_format_id(frame)},{frame.length},{data},Normal,Normal"


def format_savvycan(frame):
    extended = "true" if frame.can_id & EXTENDED_FLAG else "false"
    data = frame.data.ljust(8, b"\0").hex(",").upper()
    prefix = f"{frame.timestamp_ns // 1000},{frame.can_id & ID_MASK:08X}"
    return f"{prefix},{extended},Rx,0,{frame.length},{data},"


def format_packed_csv(frame):
    return f"{format_seconds(frame)},{_format_id(frame)},{frame.data.hex().upper()},0"


FORMAT_HEADERS = {
    format_candump_log: [],
    format_candump_columns: [],
    format_hcrl: [],
    format_otids: [],
    format_challenge: ["Timestamp,Arbitration_ID,DLC,Data,Class,SubClass"],
    format_savvycan: ["Time Stamp,ID,Extended,Dir,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8"],
    format_packed_csv: ["timestamp,arbitration_id,data_field,attack"],
}
CSV_FORMATS = [format_hcrl, format_challenge, format_savvycan, format_packed_csv]


def format_log(format_frame, frames):
    return "".join(
        f"{line}\n" for line in [*FORMAT_HEADERS.get(format_frame, []), *map(format_frame, frames)]
    )
