"""Writes frames as other tools do, for the replay benchmark and the tests."""

from datetime import UTC, datetime
from functools import partial

from gatewayd.frames.frame import EXTENDED_FLAG, ID_MASK, MILLISECOND, SECOND


def _get_id(frame):
    return frame.can_id & ID_MASK


def _is_extended(frame):
    return bool(frame.can_id & EXTENDED_FLAG)


def _format_seconds(frame):
    return f"{frame.timestamp_ns // SECOND}.{frame.timestamp_ns % SECOND // 1000:06}"


def _format_date(frame, date_format):
    """Appends the milliseconds."""
    date = datetime.fromtimestamp(frame.timestamp_ns // SECOND, UTC)
    return f"{date.strftime(date_format)}{frame.timestamp_ns % SECOND // MILLISECOND:03}"


def format_busmaster(frame, is_decimal=False):
    can_id = _get_id(frame) if is_decimal else f"0x{_get_id(frame):03X}"
    data = "".join(f"{byte:03} " if is_decimal else f"{byte:02X} " for byte in frame.data)
    time = _format_date(frame, "%H:%M:%S:")
    return f"{time}0 Rx 1 {can_id} {'sx'[_is_extended(frame)]} {frame.length} {data}"


def format_canking(frame, is_decimal=False):
    can_id = _get_id(frame) if is_decimal else f"{_get_id(frame):08X}"
    data = "".join(f"{byte:4}" if is_decimal else f"  {byte:02X}" for byte in frame.data)
    flags = "X" * _is_extended(frame)
    return f" 0 {can_id:>11} {flags:7} {frame.length}{data:32} {_format_seconds(frame):>14} R"


def format_crtd(frame):
    frame_type = "R29" if _is_extended(frame) else "R11"
    return f"{_format_seconds(frame)} 1{frame_type} {_get_id(frame):03X} {frame.data.hex(' ')}"


def format_carbus(frame):
    time, data = _format_date(frame, "%S,"), frame.data.hex(" ").upper()
    flags = 4 + _is_extended(frame)
    return (
        f"{time}000\t1\t{flags:08}\t{_get_id(frame):03X}\t{frame.length}\t{data:23}\t00000000\tAB\t"
    )


def format_canhacker(frame):
    can_id = f"{_get_id(frame):0{8 if _is_extended(frame) else 3}X}"
    return f"{_format_date(frame, '%S,')} {can_id} {frame.length} {frame.data.hex(' ').upper()}"


def format_clx000(frame, date_format="%dT%H%M%S"):
    time = _format_date(frame, date_format)
    return f"{time};{_is_extended(frame):d};{_get_id(frame):x};{frame.data.hex()}"


def format_microchip(frame):
    data = "".join(f"0x{byte:02X};" for byte in frame.data)
    return f"{frame.timestamp_ns // MILLISECOND};RX;0x{_get_id(frame):X};{frame.length};{data}"


def format_canboat(frame):
    can_id = _get_id(frame)
    pgn, destination = can_id >> 8 & 0x3FFFF, 255
    if pgn >> 8 & 0xFF < 240:
        pgn, destination = pgn & ~0xFF, pgn & 0xFF
    time = _format_date(frame, "%Y-%m-%dT%H:%M:%S.")
    header = f"{can_id >> 26},{pgn},{can_id & 0xFF},{destination},{frame.length}"
    return f"{time}Z,{header},{frame.data.hex(',')}"


def format_yacht_devices(frame):
    time = _format_date(frame, "%H:%M:%S.")
    return f"{time} R {_get_id(frame):08X} {frame.data.hex(' ').upper()}"


def format_cabana(frame, is_decimal=False):
    if is_decimal:
        return f"{_format_seconds(frame)},{_get_id(frame)},0,{frame.data.hex()}"
    return f"{_format_seconds(frame)},{_get_id(frame):#x},0,0x{frame.data.hex().upper()}"


def format_css_csv(frame):
    fields = f"{_get_id(frame):03X};{_is_extended(frame):d};{frame.length};{frame.length}"
    return f"{_format_seconds(frame)};1;{fields};0;0;0;0;0;{frame.data.hex().upper()}"


def format_decimal_csv(frame):
    cells = [*map(str, frame.data), *[""] * (8 - frame.length)]
    return f"{_format_seconds(frame)},{_get_id(frame)},{frame.length},{','.join(cells)}"


def format_symbolic_asc(frame):
    fields = f"Rx d {frame.length} {frame.data.hex(' ').upper()}  Length = 230000 BitCount = 119"
    can_id = f"{_get_id(frame)}{'x' * _is_extended(frame)}"
    return f"{_format_seconds(frame)} 1  Message_{_get_id(frame):X} {fields} ID = {can_id}"


_CANKING_HEADER = "Chn Identifier Flg   DLC  D0...1...2...3...4...5...6..D7       Time     Dir"
_BUSMASTER_HEADER = "***BUSMASTER Ver 3.2.2***\n***{}***\n***SYSTEM MODE***"

# Each format's header, and the function that formats a classic data frame.
VENDOR_FORMATS = {
    "BUSMASTER": (_BUSMASTER_HEADER.format("HEX"), format_busmaster),
    "BUSMASTER, decimal": (
        _BUSMASTER_HEADER.format("DEC"),
        partial(format_busmaster, is_decimal=True),
    ),
    "CanKing": (_CANKING_HEADER, format_canking),
    "CanKing, decimal": (_CANKING_HEADER, partial(format_canking, is_decimal=True)),
    "CRTD": ("0.000 CXX OVMS CRTD", format_crtd),
    "CARBUS Analyzer": ("@ TEXT @ 3 @ 64 @ 0 @ 9 @ 53 @ 00:00:00.053 @", format_carbus),
    "CANHacker": ("Time   ID     DLC Data                    Comment", format_canhacker),
    "CLX000": ("# Logger type: CL2000\n# Time format: 4\nTimestamp;Type;ID;Data", format_clx000),
    "Microchip": ("//---\nMicrochip Technology Inc.\n//---", format_microchip),
    "canboat": ("", format_canboat),
    "Yacht Devices": ("", format_yacht_devices),
    "cabana": ("time,addr,bus,data", format_cabana),
    "cabana, decimal": ("time,addr,bus,data", partial(format_cabana, is_decimal=True)),
    "CSS Electronics CSV": (
        "TimestampEpoch;BusChannel;ID;IDE;DLC;DataLength;Dir;EDL;BRS;ESI;RTR;DataBytes",
        format_css_csv,
    ),
    "decimal CSV": ("time,id_dec,dlc,d1,d2,d3,d4,d5,d6,d7,d8", format_decimal_csv),
    "ASC with names": ("base hex  timestamps absolute", format_symbolic_asc),
}
EXTENDED_ONLY_FORMATS = ("canboat", "Yacht Devices")


def format_vendor_log(name, frames):
    header, format_frame = VENDOR_FORMATS[name]
    return "".join(f"{line}\n" for line in [*header.splitlines(), *map(format_frame, frames)])
