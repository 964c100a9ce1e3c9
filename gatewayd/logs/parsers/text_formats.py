"""The table of text formats that `pattern.PatternParser` reads.

A pattern lists a line's fields in order. A space stands for any run of delimiters, and any other
text must appear as it is, in either letter case.

    {time}      a number, a date and time, or a time of day
    {clock}     the last digits of YYYYMMDDhhmmsskkk, with any separators
    {channel}   a number, which may be absent
    {id}        with an optional 0x before it, and an optional x after it if it is extended
    {pgn_id}    an ID as four decimal numbers: priority, PGN, source and destination
    {type}      one word of `flags`
    {flags}     any number of words of `flags`, or of words made of its single letters
    {bits}      a hex number: bit 0 marks an extended ID, and bit 1 a remote frame
    {length}    in bytes, or an FD length code
    {data}      separate bytes
    {packed}    hex bytes without separators
    {skip}      one ignored field
    {rest}      the ignored remainder of the line
"""

from dataclasses import dataclass, field

from gatewayd.frames.frame import (
    BRS_FLAG,
    ERROR_FLAG,
    ESI_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    MICROSECOND,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
)
from gatewayd.logs.timestamps import MINUTE


@dataclass(frozen=True)
class TextFormat:
    """The regular expressions match the start of a lower-cased line whose delimiters are spaces."""

    name: str
    signature: str  # matches most frames; its groups `id` and `data` show the radix
    pattern: str
    header: str = ""  # if set, some line must match it
    metadata: str = "#"  # matches the lines that are not frames
    flags: dict[str, int] = field(default_factory=dict)
    columns: dict[str, str] = field(default_factory=dict)  # a header's names replace `pattern`
    base: int | None = 16  # None if the format has a decimal mode that no header announces
    base_by_line: dict[str, int] = field(default_factory=dict)
    is_relative_by_line: dict[str, bool] = field(default_factory=dict)
    integer_unit_ns: int = SECOND  # of a time that has no fraction
    period_ns: int = 0  # after which the times wrap to 0
    may_be_deltas: bool = False  # the tool can show each time relative to the previous one
    default_channel: int = 0
    extended_digit_count: int = 0  # an ID of this width is extended
    max_length: int = 64


_DATA = r"(?P<data>( (0x)?[\da-f]{1,3}\b(?![.,]))*)"

TEXT_FORMATS = (
    # Timestamp: 0.000224    ID: 0329    000    DLC: 4    d7 a7 7f 8c
    TextFormat(
        "OTIDS",
        signature=r"timestamp: ?\S+ id:",
        pattern="Timestamp: {time} ID: {id} {flags} DLC: {length} {data}",
        flags={"000": 0, "100": REMOTE_FLAG},
    ),
    # 22:13:20:9800 Rx 1 0x1A4 s 2 10 27
    TextFormat(
        "BUSMASTER",
        signature=r"\d+:\d+:\d+[:.]\d+ [rt]x \d+ \w+ (err|[sx]\S* \d+)",
        pattern="{time} {skip} {channel} {id} {type} {length} {data}",
        metadata=r"\*\*\*",
        flags={
            "s": 0,
            "x": EXTENDED_FLAG,
            "sr": REMOTE_FLAG,
            "xr": EXTENDED_FLAG | REMOTE_FLAG,
            "s-fd": FD_FLAG,
            "x-fd": EXTENDED_FLAG | FD_FLAG,
            "err": ERROR_FLAG,
        },
        base_by_line={"***hex***": 16, "***dec***": 10},
        is_relative_by_line={
            "***relative mode***": True,
            "***absolute mode***": False,
            "***system mode***": False,
        },
    ),
    #  0    18FF3A21 X       2  10  27      40.004000 R
    TextFormat(
        "CanKing",
        signature=r"\d+ (?P<id>[\da-f]+) (errorframe|([a-z]+ )*\d+" + _DATA + r") \d+[.,]\d+ [rt]$",
        pattern="{channel} {id} {flags} {length} {data} {time} {skip}",
        metadata=r"chn identifier|logging st",
        flags={
            "x": EXTENDED_FLAG,
            "r": REMOTE_FLAG,
            "f": FD_FLAG,
            "b": BRS_FLAG,
            "e": ESI_FLAG,
            "o": 0,  # an overrun preceded the frame
            "errorframe": ERROR_FLAG,
        },
        may_be_deltas=True,
        base=None,
    ),
    # 1700000000.001000 2R11 2B0 00 9c 41
    TextFormat(
        "CRTD",
        signature=r"[\d.,]+ \d?[rt](11|29) [\da-f]+" + _DATA,
        pattern="{time} {channel}{type} {id} {data}",
        metadata=r"[\d.,]+ \d?[a-z]{3}\b",
        flags={"r11": 0, "t11": 0, "r29": EXTENDED_FLAG, "t29": EXTENDED_FLAG},
        integer_unit_ns=MICROSECOND,
        default_channel=1,
    ),
    # 59,975250  1  00000004  1A4  2  10 27  00000000  ..  comment
    TextFormat(
        "CARBUS Analyzer",
        header=r"@ text @|\S+ \d+ 0+\d \w+ \d( \w\w)* 0{8}\b",
        signature=r"\d\d?[.,]\d+ \d+ [\da-f]{4,8} [\da-f]+ \d+\b",
        pattern="{time} {channel} {bits} {id} {length} {data} {rest}",
        metadata=r"[@#]|---",
        period_ns=MINUTE,
    ),
    # 21,400 1A4 2 10 27  comment
    TextFormat(
        "CANHacker",
        header=r"time id dlc data comment",
        signature=r"\d\d[.,]\d{3} [\da-f]+ \d( \w\w\b|$)",
        pattern="{time} {id} {length} {data} {rest}",
        period_ns=MINUTE,
        extended_digit_count=8,
    ),
    # 14T221320980;0;1a4;1027
    TextFormat(
        "CLX000",
        header=r"# time format:|\d+t\d{9} ",
        signature=r"\d",
        pattern="{clock} {type} {id} {packed}",
        columns={
            "timestamp": "{clock}",
            "type": "{type}",
            "id": "{id}",
            "length": "{length}",
            "data": "{packed}",
        },
        flags={"0": 0, "1": EXTENDED_FLAG, "8": 0, "9": EXTENDED_FLAG},
    ),
    # 166001;RX;0x2B0;2;0x00;0x9C;
    TextFormat(
        "Microchip CAN BUS Analyzer",
        header=r"microchip|[\d.,]+ [rt]x 0x\w+ \d 0x",
        signature=r"[\d.,]+ [rt]x (?P<id>(0x)?[\da-f]+)x? \d\b" + _DATA,
        pattern="{time} {skip} {id} {length} {data}",
        metadata=r"//|microchip|can bus analyzer|savvycan|logging st",
        base=None,
        integer_unit_ns=MILLISECOND,
    ),
    # 2023-11-14T22:13:20.004Z,6,59904,5,35,3,00,12,3c
    TextFormat(
        "canboat",
        signature=r"([\d/-]+ )?\S+ [0-7] (\d{5,6}|0) \d+ \d+ \d+(?P<data>( [\da-f]{1,2}\b)+)$",
        pattern="{time} {pgn_id} {length} {data}",
        max_length=8,
    ),
    # 00:30:00.004 R 18EA2305 00 12 3C
    TextFormat(
        "Yacht Devices RAW",
        signature=r"\d\d?:\d\d:\d\d[.,]\d+ [rt] [\da-f]{8}\b" + _DATA,
        pattern="{time} {skip} {id} {data}",
        extended_digit_count=8,
        max_length=8,
    ),
)
