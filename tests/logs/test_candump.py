import datetime
import shutil
import subprocess

import can
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.logs import read_log

from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    LABELLED_FLAG,
    RAW_DLC_SHIFT,
    REMOTE_FLAG,
    UNTIMED_FLAG,
    Frame,
    make_frame,
)
from gatewayd.logs.messages import to_message
from gatewayd.logs.writer import write_log

VALID_LINE = "(1700000000.000001) can0 123#DEADBEEF00010203\n"

timestamps = st.integers(0, 4 * 10**15).map(lambda microseconds: microseconds * 1000)
ids = st.integers(0, 0x7FF) | st.integers(EXTENDED_FLAG, EXTENDED_FLAG | 0x1FFFFFFF)
channel_indices = st.integers(0, 2)
full_payloads = st.binary(min_size=8, max_size=8)
fd_data = st.sampled_from([0, 3, 8, 12, 16, 20, 24, 32, 48, 64]).flatmap(
    lambda size: st.binary(min_size=size, max_size=size)
)
any_frame = st.one_of(
    st.builds(make_frame, timestamps, ids, st.binary(max_size=8), st.just(0), channel_indices),
    st.builds(
        make_frame, timestamps, ids, fd_data, st.integers(FD_FLAG, FD_FLAG | 3), channel_indices
    ),
    st.builds(
        make_frame,
        timestamps,
        ids,
        full_payloads,
        st.integers(9, 15).map(lambda n: n << RAW_DLC_SHIFT),
        channel_indices,
    ),
    st.builds(
        make_frame,
        timestamps,
        st.integers(ERROR_FLAG, ERROR_FLAG | 0x1FF),
        full_payloads,
        st.just(0),
        channel_indices,
    ),
    st.builds(
        lambda t, i, n: Frame(t, i | REMOTE_FLAG, n, 0, b"", 0, 0),
        timestamps,
        ids,
        st.integers(0, 8),
    ),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(any_frame, min_size=1, max_size=12))
def test_every_frame_type_round_trips(tmp_path_factory, frames):
    path, channels = (
        tmp_path_factory.getbasetemp() / "any.log",
        ["can0", "can10", "powertrain-left"],
    )
    write_log(path, frames, channels)
    log = read_log(path)

    def get_fields(frame, names):
        return (
            frame.timestamp_ns,
            frame.can_id,
            frame.length,
            frame.data,
            frame.flags & ~UNTIMED_FLAG,
            names[frame.channel_index],
        )

    assert [get_fields(f, log.channels) for f in log.frames] == [
        get_fields(f, channels) for f in frames
    ]


@pytest.mark.parametrize(
    ("line", "body"),
    [
        ("can0 123#de.ad.beef", "123#DEADBEEF"),
        ("can0 123#1122 R", "123#1122"),
        ("can0 123#1122 T", "123#1122"),
        ("can0 123#r", "123#R"),
        ("can0 123#R R", "123#R"),
        ("can0 123#R8_E", "123#R8_E"),
        ("can0 123#1122334455667788_9", "123#1122334455667788_9"),
        ("can0 123##5112233", "123##1112233"),
        ("can0 FFF#11", "FFF#11"),
        ("  can0 00000123#11", "00000123#11"),
        (" can0  123   [2]  11 22", "123#1122"),
        (" can0  123   {E}  11 22 33 44 55 66 77 88", "123#1122334455667788_E"),
        (" can0  123   [3]  remote request", "123#R3"),
        (" can0  123  [02]  11 22", "123##01122"),
        (" can0  TX B E  123  [02]  11 22", "123##31122"),
        (" can0  RX - E       123  [02]  11 22", "123##21122"),
        (" can0  123   [4]  41 20 23 5B               'A #['", "123#4120235B"),
        (" can0  123   [2]  00010001 10100010", "123#11A2"),
        (" can0  123   [3]  33`22`11", "123#112233"),
        (" can0  123   [2]  42`41                     `BA`", "123#4142"),
        (" can0  123   [2]  10100010`00010001", "123#11A2"),
        (" \x1b[1m\x1b[34mcan0\x1b[0m  123   [1]  11", "123#11"),
        (
            " can0  20000004   [1]  20   ERRORFRAME\n\tcontroller-problem{tx-error-passive}",
            "20000004#20",
        ),
    ],
)
def test_each_option_of_candump_is_read(read_text, line, body):
    log = read_text(f"{VALID_LINE}(1700000000.000002) {line}\n")
    assert (log.bodies[1:], log.skipped_count, log.channels) == ([body], 0, ["can0"])
    assert not log.frames[1].flags & LABELLED_FLAG


@pytest.mark.parametrize(
    "line",
    [
        "(1.0) can1 123#112",
        "(1.0) can1 123#112233445566778899",
        "(1.0) can1 123##0112233445566778899",
        "(1.0) can1 123#11G2",
        "(1.0) can1 12#11",
        "(1.0) can1 1234#11",
        "(1.0) can1 98FEF100#11",
        "(1.0) can1 123#R9",
        "(1.0) can1 123#1122_9",
        "(1.0) can1 123   [3]  11 22",
        "(1.0) can1 123   [1]  11 22",
        "(1.0) can1 45123#81:00:12345678#11223344",
        "(1.0) can1 123#11(1.1) can1 124#22",
        "(99999999999.0) can1 123#11",
        "(2023-13-14 22:13:20.9) can1 123#11",
        "(1.0) \xff\xfe 123#11",
        "can1 123#11",
    ],
)
def test_malformed_line_is_reported_and_registers_no_channel(read_text, line):
    log = read_text(f"{VALID_LINE}{line}\n{VALID_LINE}")
    assert (log.lines, log.skipped_count, log.channels) == ([VALID_LINE.strip()] * 2, 1, ["can0"])
    assert "recording: skipped line 2" in log.warnings


def format_timestamped_lines(timestamps):
    return "".join(f" ({timestamp})  can0  123   [1]  11\n" for timestamp in timestamps)


@pytest.mark.parametrize("gaps", [[0, 250, 9000, 310, 240, 4100, 260, 7000], [0, *[10250] * 7]])
def test_delta_and_zero_based_timestamps_are_distinguished(read_text, gaps):
    totals = [sum(gaps[: n + 1]) for n in range(len(gaps))]
    for written in gaps, totals:
        log = read_text(
            format_timestamped_lines(f"000.{microseconds:06}" for microseconds in written)
        )
        assert [frame.timestamp_ns // 1000 for frame in log.frames] == totals


def test_equal_timestamps_are_not_treated_as_deltas(read_text):
    log = read_text(format_timestamped_lines(["100.000250"] * 8))
    assert {frame.timestamp_ns for frame in log.frames} == {100_000_250_000}


def test_a_date_is_local_time(read_text):
    date = datetime.datetime.fromtimestamp(1_700_000_000)
    assert (
        read_text(format_timestamped_lines([f"{date}.25"])).frames[0].timestamp_ns
        == 1_700_000_000_250_000_000
    )


def test_timestamps_keep_their_precision_and_file_order(read_text):
    timestamps = [
        "1700000000.123456789",
        "0000000005.000001",
        "8999999999.999999",
        "1700000000.000000",
    ]
    assert [
        line[1:].split(")")[0] for line in read_text(format_timestamped_lines(timestamps)).lines
    ] == timestamps


def test_file_without_timestamps_is_untimed_with_a_warning(read_text):
    log = read_text("  can0  123   [1]  11\n" * 3)
    assert [frame.flags for frame in log.frames] == [UNTIMED_FLAG] * 3
    assert "timing evidence is off" in log.warnings


def test_dropcount_is_reported_and_not_counted_as_skipped(read_text):
    log = read_text(
        f"{VALID_LINE}DROPCOUNT: dropped 12 CAN frames on 'can0' socket (total drops 12)\n"
    )
    assert log.skipped_count == 0
    assert "lost 12 frames" in log.warnings


def test_a_digit_after_the_frame_is_its_label(read_text):
    log = read_text("(1.0) can0 123#11 0\n(1.1) can0 123#11 1\n")
    assert [frame.flags for frame in log.frames] == [
        LABELLED_FLAG,
        LABELLED_FLAG | ATTACK_LABEL_FLAG,
    ]


def test_python_can_reads_a_written_log(frames, write_log):
    expected = [to_message(frame, "can0") for frame in frames]
    actual = list(can.LogReader(write_log(frames)))
    assert all(a.equals(b) for a, b in zip(expected, actual, strict=True))


@pytest.mark.skipif(not shutil.which("log2long"), reason="can-utils is not installed")
@pytest.mark.parametrize("tool", [["log2long"], ["log2asc", "can0"], ["log2asc", "-f", "can0"]])
def test_can_utils_conversion_of_a_written_log_has_the_same_frames(
    frames, write_log, read_text, tool
):
    path = write_log(frames)
    converted = subprocess.run(tool, input=path.read_bytes(), capture_output=True, check=True)
    assert read_text(converted.stdout).bodies == read_log(path).bodies
