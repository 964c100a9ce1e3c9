"""The formats that python-can parses, including the lines that it misparses."""

import contextlib
import gzip
import random
import struct
import zlib

import asammdf
import can
import numpy as np
import pytest
from can.io import blf
from support.cli import run_gatewayd
from support.logs import read_log

from gatewayd.common.errors import UserError
from gatewayd.logs.messages import to_message
from gatewayd.logs.validation import DLC_LENGTHS

ASC_HEADER = "date Sam Sep 30 15:06:13.191 2017\nbase hex  timestamps absolute\n"
TRC_HEADER = ";$FILEVERSION=2.1\n;$STARTTIME=25569\n;$COLUMNS=N,O,T,B,I,d,R,L,D\n"


@pytest.fixture
def encode_with_python_can(tmp_path, frames):
    def encode(suffix, copies=1):
        with can.Logger(path := tmp_path / f"drive{suffix}") as logger:
            for frame in frames * copies:
                logger(to_message(frame, 0))
        return path.read_bytes()

    return encode


def build_container(objects):
    body = struct.pack("<H6xL4x", 2, len(objects)) + zlib.compress(objects, 1)
    return b"LOBJ" + struct.pack("<HHLL", 16, 1, 16 + len(body), 10) + body


def assert_matches_python_can(path):
    log = read_log(path)
    for frame, expected in zip(log.frames, can.LogReader(path), strict=True):
        actual = to_message(frame, int(log.channels[frame.channel_index][3:]))
        assert actual.equals(expected, timestamp_delta=1.1e-6)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("suffix", [".asc", ".blf", ".trc", ".csv", ".mf4"])
def test_files_written_by_python_can_are_read(
    encode_with_python_can, read_text, frames, write_log, suffix, compress
):
    log = read_text(compress(encode_with_python_can(suffix)))
    assert (log.bodies, log.channels, log.warnings) == (
        read_log(write_log(frames)).bodies,
        ["can0"],
        "",
    )
    span = log.frames[-1].timestamp_ns - log.frames[0].timestamp_ns
    assert span == pytest.approx(frames[-1].timestamp_ns - frames[0].timestamp_ns, abs=1000)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (ASC_HEADER + "1.5 2 123 Rx d 2 11 22", "can1 123#1122"),
        (ASC_HEADER + "1.5 1 3FF Tx d D 55 AA 01 02 03 04 05 06", "can0 3FF#55AA010203040506_D"),
        (ASC_HEADER + "1.5 1 123 Rx d 10" + " 11" * 16, "can0 123##0" + "11" * 16),
        (ASC_HEADER + "1.5 1 123 Rx d 13" + " 11" * 32, "can0 123##0" + "11" * 32),
        (ASC_HEADER + "1.5 1 123 Rx d F" + " 11" * 64, "can0 123##0" + "11" * 64),
        (ASC_HEADER + "1.5 1 123 Rx d 12" + " 11" * 12, "can0 123##0" + "11" * 12),
        (ASC_HEADER + "1.4 1 123 TxRq d 1 11\n1.5 1 123 Tx d 1 11", "can0 123#11"),
        (ASC_HEADER + "1.4 CANFD 1 TxRq 123 0 0 1 1 11\n1.5 1 123 Tx d 1 11", "can0 123#11"),
        (ASC_HEADER + "1.5 1 ACC Rx d 1 11  Length = 0 BitCount = 0 ID = 291", "can0 123#11"),
        (ASC_HEADER + "1.5 1 Door Rx r  Length = 0 BitCount = 0 ID = 291x", "can0 00000123#R"),
        (ASC_HEADER + "1.5 1 123x Rx r 3", "can0 00000123#R3"),
        (ASC_HEADER + "1.5 1 ErrorFrame", "can0 20000080#0000000000000000"),
        (
            ASC_HEADER
            + "0 CANFD Start of measurement\n1.5 CANFD 1 Rx 4B0 1 0 2 2 11 22 0 0 3000 0",
            "can0 4B0##11122",
        ),
        (ASC_HEADER + "1.5 CANFD 1 Rx 4B0 Name 0 0 2 2 11 22 0 0 0 0", "can0 4B0#1122"),
        (ASC_HEADER + "1.5 CANFD 1 Rx 4B0 0 0 0 0 0 0 1000 0", "can0 4B0##0"),
        (ASC_HEADER + "1.5 CANFD 1 Rx 4B0 0 0 5 0 0 0 10 0", "can0 4B0#R5"),
        ("base dec timestamps absolute\n1.5 1 291 Rx d 2 17 5", "can0 123#1105"),
        ("base hex timestamps relative\n1.0 1 Statistic: D 0\n0.5 1 123 Rx d 0", "can0 123#"),
        ("base dec\n1.5 CANFD 1 Rx 291x 0 1 2 2 17 5 1000 64 5000 0", "can0 00000123##21105"),
        (TRC_HEADER + "1 1500.0 FE 2 0123 Rx - 1 11", "can1 123##211"),
        (TRC_HEADER + "1 1500.0 BI 1 0123 Rx - 9 " + "11 " * 12, "can0 123##3" + "11" * 12),
        (TRC_HEADER + "1 1500.0 ER 2 - Rx - 5 04 00 02 00 00", "can1 20000080#0000000000000000"),
    ],
)
def test_lines_are_parsed_according_to_their_specification(read_text, text, line):
    log = read_text(f"{text}\n")
    assert (log.lines, log.warnings) == ([f"(0000000001.500000) {line}"], "")


@pytest.mark.parametrize("suffix", [".asc", ".blf", ".trc"])
def test_fast_path_matches_python_can_on_mixed_frames(tmp_path, drive, suffix):
    rng, path = random.Random(5), tmp_path / f"mixed{suffix}"
    with can.Logger(path) as logger:
        for frame in drive(3):
            message = to_message(frame, rng.randrange(3))
            message.timestamp += 1_700_000_000
            message.is_extended_id = rng.random() < 0.2
            if suffix != ".trc" and rng.random() < 0.4:
                message.is_fd, message.dlc = True, rng.choice(DLC_LENGTHS[1:])
                message.data = bytearray(rng.randbytes(message.dlc))
                message.bitrate_switch = rng.random() < 0.5
                message.error_state_indicator = rng.random() < 0.5
            logger(message)
    assert_matches_python_can(path)


def test_blf_fd_64_objects_match_python_can(tmp_path, encode_with_python_can):
    """python-can writes another object type. Data may be short, or precede an extension."""
    rng, objects = random.Random(6), b""
    for number in range(300):
        flags = rng.choice([0, 0x10, 0x1000, 0x3000, 0x5000, 0x7000])
        dlc = rng.randrange(16 if flags & 0x1000 else 9)
        data = rng.randbytes(rng.choice([DLC_LENGTHS[dlc], 0, 64]))
        extension = rng.choice([b"", b"\xff" * 8])
        can_id = rng.choice([0x123, 0x8000_0123])
        body = blf.CAN_FD_MSG_64_STRUCT.pack(
            1 + number % 2, dlc, DLC_LENGTHS[dlc], 0, can_id, 0, flags, *[0] * 6,
            72 + len(data) if extension else 0, 0,
        ) + data + extension  # fmt: skip
        header = 32, 1, 32 + len(body), blf.CAN_FD_MESSAGE_64, 1 + number % 2, 0, 0, 1000 * number
        objects += b"LOBJ" + struct.pack("<HHLLLHHQ", *header) + body + bytes(len(body) % 4)
    (path := tmp_path / "fd.blf").write_bytes(
        encode_with_python_can(".blf")[:144] + build_container(objects)
    )
    assert_matches_python_can(path)


@pytest.mark.parametrize("length", ["L", "l"])
def test_fd_frames_of_a_trc_keep_their_flags(read_text, length):
    size, frame_types = 9 if length == "L" else 12, ["FD", "FB", "FE", "BI"] * 2
    lines = [
        f"1 1500.0 {frame_type} 1 0123 Rx - {size}{' 11' * 12}\n" for frame_type in frame_types
    ]
    log = read_text(TRC_HEADER.replace(",L,", f",{length},") + "".join(lines))
    assert log.bodies == [f"123##{flags}{'11' * 12}" for flags in "0123" * 2]


def test_relative_timestamps_accumulate_over_every_line_type(read_text):
    events = ["1 123 Rx d 0", "1 123 Rx r", "1 Statistic: D 0", "CANFD 1 Rx 123 0 0 1 1 11"]
    log = read_text("base hex timestamps relative\n" + "".join(f"0.5 {e}\n" for e in events))
    assert [frame.timestamp_ns / 1e9 for frame in log.frames] == [0.5, 1, 2]


def test_negative_times_in_an_asc_lose_no_frame(read_text):
    log = read_text(ASC_HEADER + "-0.25 1 123 Rx d 1 11\n0.25 1 123 Rx d 1 22\n")
    assert log.lines == ["(0000000000.750000) can0 123#11", "(0000000001.250000) can0 123#22"]


@pytest.mark.parametrize(
    ("header", "valid_line", "malformed_line"),
    [
        (ASC_HEADER, "1.5 1 123 Rx d 2 11 22", malformed_line)
        for malformed_line in [
            "1.5 1 123 Rx d 2 11",
            "1.5 1 123 Rx d 2 11 2",
            "1.5 1 123 Rx d 2 11 ZZ",
            "1.5 1 Speed Rx d 2 11 22",
            "1.x 1 123 Rx d 2 11 22",
            "1.5 1 123 R",
            "1.5 1 123 Rx d 9" + " 11" * 10,
            f"1.5 1 {'F' * 20} Rx d 2 11 22",
            f"1.5 {'9' * 20} 123 Rx d 2 11 22",
            f"{'9' * 20}.5 1 123 Rx d 2 11 22",
            "1.5 CANFD 1 Rx 123 1 0 9 12 11 22",
            "1.5 CANFD 1 Rx 123 1 0 2 2 11 2",
            "1.5 CANFD 1 Rx 123 1 0 2 2 11 102203 133 303000 0 0",
            "1.5 CANFD 1 Rx 123 1 0 9 9" + " 11" * 9,
        ]
    ]
    + [
        (TRC_HEADER, "1 1500.0 DT 1 0123 Rx - 2 11 22", malformed_line)
        for malformed_line in [
            "1 1500.0 DT 1 0123 Rx - 2 11",
            "1 1500.0 DT 1 0123 Rx - 2 11 2",
            "1 1500.0 DT",
        ]
    ],
)
def test_malformed_line_does_not_affect_other_lines(read_text, header, valid_line, malformed_line):
    log = read_text(f"{header}{valid_line}\n{malformed_line}\n{valid_line}\n")
    assert (log.bodies, log.skipped_count) == (["123#1122"] * 2, 1)
    assert f"line {len(header.splitlines()) + 2} " in log.warnings


def test_concatenated_traces_keep_their_own_start_times(read_text):
    line = "1 1500.0 DT 1 0123 Rx - 1 11\n"
    log = read_text(TRC_HEADER + line + TRC_HEADER.replace("25569", "25570") + line)
    assert [frame.timestamp_ns / 1e9 for frame in log.frames] == [1.5, 86_401.5]


def test_truncated_blf_is_read_up_to_the_truncation(encode_with_python_can, read_text):
    content = encode_with_python_can(".blf", copies=400)
    complete, truncated = read_text(content), read_text(content[:-300])
    assert 0 < len(truncated.frames) < len(complete.frames)
    assert truncated.lines == complete.lines[: len(truncated.lines)]
    assert "truncated" in truncated.warnings


@pytest.mark.parametrize(
    "data",
    [b"LOBJ" + struct.pack("<HHLL", 32, 1, 0, 99) + bytes(64), bytes(40 << 20)],
    ids=["zero size", "oversized"],
)
def test_blf_with_an_invalid_object_size_is_rejected(encode_with_python_can, read_text, data):
    with pytest.raises(UserError, match=r"invalid object size|container exceeds"):
        read_text(encode_with_python_can(".blf")[:144] + build_container(data))


@pytest.mark.parametrize("suffix", [".asc", ".blf", ".trc", ".csv"])
def test_random_corruption_raises_only_user_error(
    encode_with_python_can, read_text, frames, suffix
):
    rng, original = random.Random(4), encode_with_python_can(suffix)
    for _ in range(80):
        content = bytearray(original)
        for _ in range(rng.randrange(1, 9)):
            content[rng.randrange(len(content))] = rng.choice(b"0189 .-;=$\n\0\xff")
        with contextlib.suppress(UserError):
            assert len(read_text(bytes(content)).frames) <= len(frames)


def test_corrupt_mf4_raises_user_error_without_a_traceback(
    encode_with_python_can, read_text, capfd
):
    with pytest.raises(UserError, match="MF4 is corrupt"):
        read_text(encode_with_python_can(".mf4")[:500])
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.parametrize("block_type", [b"##DG", b"##CG", b"##CN", b"##FH"])
def test_mf4_with_a_cyclic_list_is_refused(encode_with_python_can, read_text, block_type):
    content = bytearray(encode_with_python_can(".mf4"))
    offset = content.find(block_type)
    struct.pack_into("<Q", content, offset + 24, offset)
    with pytest.raises(UserError, match="cycle"):
        read_text(bytes(content))


def test_mf4_without_an_ide_channel_takes_the_flag_from_bit_31(tmp_path):
    fields = [("ID", "<u4"), ("DataLength", "u1"), ("DataBytes", "(8,)u1")]
    samples = np.array(
        [(0x123, 1, [0x11] * 8), (0x8000_0123, 2, [0x22] * 8)],
        [(f"CAN_DataFrame.{name}", dtype) for name, dtype in fields],
    )
    source = asammdf.Source("CAN", "", "", asammdf.Source.SOURCE_BUS, asammdf.Source.BUS_TYPE_CAN)
    with asammdf.MDF(version="4.10") as file:
        file.append(asammdf.Signal(samples, [0.0, 0.1], name="CAN_DataFrame", source=source))
        file.save(tmp_path / "drive.mf4")
    assert read_log(tmp_path / "drive.mf4").bodies == ["123#11", "00000123#2222"]


def test_trc_1_2_has_a_bus_column_and_no_reserved_one(read_text):
    events = ["1 Rx 0123 1 11", "2 Tx 00000123 2 11 22", "1 Rx 0123 3 RTR", "1 Warng FFFFFFFF 4"]
    lines = [f"  {number}) 1500.000 {event}\n" for number, event in enumerate(events, 1)]
    log = read_text("".join([";$FILEVERSION=1.2\n;$STARTTIME=25569\n", *lines]))
    assert [line.partition(" ")[2] for line in log.lines] == [
        "can0 123#11",
        "can1 00000123#1122",
        "can0 123#R3",
    ]
    assert log.warnings == ""


def test_mf4_that_asammdf_rejects_is_refused_in_one_line(encode_with_python_can, tmp_path):
    (path := tmp_path / "corrupt.mf4").write_bytes(
        encode_with_python_can(".mf4").replace(b"##CG", b"##XX")
    )
    result = run_gatewayd("convert", path, "-", check=False)
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert "MF4 is corrupt" in result.stderr
