"""The text formats of other tools, and their variants."""

import contextlib
import random
import re

import pytest

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND, make_frame
from tools.bench.vendor_logs import (
    EXTENDED_ONLY_FORMATS,
    VENDOR_FORMATS,
    format_clx000,
    format_vendor_log,
)

MIDNIGHT_NS = 1_701_388_800 * SECOND  # also the end of a month
ERROR_BODY = "20000080#0000000000000000"


def build_frames(name=""):
    """Crosses midnight, where every wrapping time wraps."""
    rng = random.Random(1)
    ids = [0x1A4, 0x0C5, 0x7FF, EXTENDED_FLAG | 0x18EA2305]
    if name in EXTENDED_ONLY_FORMATS:
        ids = [EXTENDED_FLAG | can_id for can_id in (0x09F11223, 0x18EA2305, 0x1DEFFF01, 0x123)]
    return [
        make_frame(MIDNIGHT_NS + (n - 9) * 7 * MILLISECOND, ids[n % 4], rng.randbytes(1 + n % 8))
        for n in range(24)
    ]


def get_relative_fields(frames):
    return [(f.timestamp_ns - frames[0].timestamp_ns, f.can_id, f.flags, f.data) for f in frames]


RESAVED_VARIANTS = {
    "unchanged": lambda text: text,
    "CR": lambda text: text.replace("\n", "\r"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "no last line end": lambda text: text.removesuffix("\n"),
    "empty rows": lambda text: text.replace("\n", "\n\n"),
    "a title": lambda text: f"Drive of 3 May, by the lake\n\n{text}",
    "upper case": str.upper,
}


@pytest.mark.parametrize("variant", RESAVED_VARIANTS)
@pytest.mark.parametrize("name", VENDOR_FORMATS)
def test_format_yields_the_frames_that_were_written(read_text, name, variant):
    frames = build_frames(name)
    log = read_text(RESAVED_VARIANTS[variant](format_vendor_log(name, frames)))
    assert (get_relative_fields(log.frames), log.warnings) == (get_relative_fields(frames), "")


@pytest.mark.parametrize("name", ["CLX000", "Microchip", "canboat"])
def test_delimited_format_may_be_quoted_and_have_another_separator(read_text, name):
    frames = build_frames(name)
    text = re.sub(r"[^,;\n]+", r'"\g<0>"', format_vendor_log(name, frames))
    log = read_text(re.sub("[,;]", "\t", text))
    assert (get_relative_fields(log.frames), log.warnings) == (get_relative_fields(frames), "")


@pytest.mark.parametrize(
    "date_format", ["", "%S", "%M:%S.", "%H%M%S", "%m%dT%H%M%S", "%Y/%m/%d %H:%M:%S,"]
)
def test_every_clx000_time_format_is_read(read_text, date_format):
    frames = build_frames()
    lines = [format_clx000(frame, date_format) for frame in frames]
    log = read_text("\n".join(["# Time format: 0", "Timestamp;Type;ID;Data", *lines, ""]))
    assert get_relative_fields(log.frames) == get_relative_fields(frames)


ASAMMDF_HEADER = "timestamps,CAN_DataFrame.ID,CAN_DataFrame.DataBytes"
CLX000_HEADER = "# Time format: 1\nTimestamp;Lost;Type;ID;Length;Data"
CSS_HEADER = VENDOR_FORMATS["CSS Electronics CSV"][0]


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("00:00:01:5000 Rx 2 0x123 xr 4", "can2 00000123#R4"),
        ("0:0:1:500 Rx 0 00000123 s 1 11", "can0 123#11"),
        ("00:00:01:5000 Tx 1 0x123 s-fd 12" + " 11" * 12, "can1 123##0" + "11" * 12),
        ("00:00:01:5000 Rx 1 0x000 ERR Stuff error", f"can1 {ERROR_BODY}"),
        ("***DEC***\n00:00:01:5000 Rx 1 291 s 1 17", "can1 123#11"),
        (" 1    00000123 XR      2                  1.500000 R", "can1 00000123#R2"),
        (" 0    00000123 X FB    1  11              1,500000 T", "can0 00000123##111"),
        (" 0    00000000   ErrorFrame    1.500000 R\nLogging stopped.", f"can0 {ERROR_BODY}"),
        ("1.500 R11 00000123 11\n1.6 CEV Event vehicle.on", "can1 123#11"),
        ("1500000 3T29 123", "can3 00000123#"),
        ("01,500\t2\t0007\t123\t2\t\t00000000\t\n------\tmark", "can2 00000123#R2"),
        ("@ TEXT @ 2 @\n1,500 0 0004 123 1 11", "can0 123#11"),
        ("Time ID DLC Data Comment\n01.500 123 1 11    AB test", "can0 123#11"),
        (f"{CLX000_HEADER}\n01500;0;9;12;1;11", "can0 00000012#11"),
        ("1.5000;RX;0x123x;1;0x11;0x00;0x00;0x00;0x00;0x00;0x00;0xF0", "can0 00000123#11"),
        ("Microchip Technology Inc.\n1500;TX;291;2;17;200;", "can0 123#11C8"),
        ("1970-01-01T02:00:01.500+02:00,6,59904,5,35,1,11", "can0 18EA2305#11"),
        ("# format=PLAIN\n00:00:01.500,2,127250,35,255,1,11", "can0 09F11223#11"),
        (f"{CSS_HEADER}\n1.5;2;123;0;9;12;0;1;1;1;0;{'11' * 12}", "can2 123##3" + "11" * 12),
        (f"{CSS_HEADER}\n1.5;1;123;1;4;0;0;0;0;0;1;", "can1 00000123#R4"),
        (f"{CSS_HEADER}\n1.5;1;123;0;13;8;0;0;0;0;0;{'11' * 8}", f"can1 123#{'11' * 8}_D"),
        ("Bus;ID;Time;Len;D0;D1\nCAN 2;0x123;1.5;1;11;", "can2 123#11"),
        ("time,channel,id,data\n1.5,Body bus,123,11", "Body_bus 123#11"),
        ("time,id,type,data\n00:00:01.500,123,Extended data,11-2A", "can0 00000123#112A"),
        ("time; id; dlc; rtr; data\n1.5; 123; 2; 1; ", "can0 123#R2"),
        ("time,bus,id,d0,d1\n1.5,CAN\u00a01,123.0,11.0,AB", "can1 123#11AB"),
        ("base hex\n1.5 1\u00a0123 Rx\u00a0d 1 11", "can0 123#11"),
        ("1.5,0123,1.0,11,R", "can0 123#11"),
        (f"{ASAMMDF_HEADER}\n1.5,419361024,[ 17 200]", "can0 18FEF100#11C8"),
    ],
)  # fmt: skip
def test_variant_is_read(read_text, text, line):
    log = read_text(f"{text}\n")
    assert (log.lines, log.warnings) == ([f"(0000000001.500000) {line}"], "")


def test_busmaster_modes_apply_to_their_own_session(read_text):
    log = read_text(
        "***HEX***\n***RELATIVE MODE***\n"
        + "00:00:00:2500 Rx 1 0x123 s 1 11\n" * 2
        + "***DEC***\n***ABSOLUTE MODE***\n00:00:01:0000 Rx 1 291 s 1 017\n"
    )
    assert [frame.timestamp_ns / SECOND for frame in log.frames] == [0.25, 0.5, 1]
    assert log.bodies == ["123#11"] * 3


def test_canking_delta_times_accumulate(read_text):
    deltas = [0, 9, 1, 9, 1, 9, 1]
    log = read_text("".join(f" 0  00000123  1  11  0.00{delta}000 R\n" for delta in deltas))
    assert log.frames[-1].timestamp_ns == sum(deltas) * MILLISECOND


def test_reordering_around_a_wrap_adds_no_period(read_text):
    times = ["59,998", "00,001", "59,999", "00,002"]
    log = read_text("".join(f"{time}\t1\t0004\t123\t1\t11\t00000000\n" for time in times))
    assert [f.timestamp_ns // MILLISECOND for f in log.frames] == [59_998, 60_001, 59_999, 60_002]


def test_reassembled_canboat_message_is_not_read_as_an_fd_frame(read_text):
    prefix = "2023-11-14-22:13:20.004,3,129029,35,255"
    log = read_text(f"{prefix},1,11\n{prefix},12{',11' * 12}\n")
    assert (log.bodies, log.skipped_count) == (["0DF80523#11"], 1)
    assert "reassembled" in log.warnings


@pytest.mark.parametrize("name", VENDOR_FORMATS)
def test_corrupt_line_does_not_affect_the_payloads_of_other_lines(read_text, name):
    rng, frames = random.Random(2), build_frames(name)[:12]
    *head, line, last = format_vendor_log(name, frames).encode().splitlines(keepends=True)
    for _ in range(25):
        offset = rng.randrange(len(line) - 4)
        noise = bytes(rng.choices(b'0189aFx-.,:;" \t\0\xff', k=rng.randrange(4)))
        log = read_text(b"".join([*head, line[:offset], noise, line[offset + 2 :], last]))
        actual, expected = [*log.frames[:10], log.frames[-1]], [*frames[:10], frames[-1]]
        assert [(f.can_id, f.data) for f in actual] == [(f.can_id, f.data) for f in expected]


@pytest.mark.parametrize("name", VENDOR_FORMATS)
def test_random_corruption_raises_only_user_error(read_text, name):
    rng, original = random.Random(3), format_vendor_log(name, build_frames(name)[:4]).encode()
    for _ in range(25):
        content = bytearray(original)
        for _ in range(rng.randrange(1, 12)):
            content[rng.randrange(len(content))] = rng.randrange(256)
        with contextlib.suppress(UserError):
            assert all(len(frame.data) <= 64 for frame in read_text(bytes(content)).frames)
