import pytest
from support.logs import format_hcrl, format_log, get_common_fields

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    FD_FLAG,
    LABELLED_FLAG,
    SECOND,
    UNTIMED_FLAG,
    make_frame,
)

ATTACK_FLAGS = LABELLED_FLAG | ATTACK_LABEL_FLAG
SAVVYCAN_HEADER = "Time Stamp,ID,Extended,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n"


@pytest.mark.parametrize(
    ("text", "body", "flags"),
    [
        ("1.5,0316,2,05,21,R", "316#0521", LABELLED_FLAG),
        ("1.5,0316,2,05,21,T", "316#0521", ATTACK_FLAGS),
        ("1.5,0316,2,05,21", "316#0521", 0),
        ("1.5,0316,0,T", "316#", ATTACK_FLAGS),
        ("1.5,0316,2,05,21,00,00,00,00,00,00,T", "316#0521", ATTACK_FLAGS),
        ("1.5,0316,2,05,21,,,,,,,T", "316#0521", ATTACK_FLAGS),
        ("1.5,0316,2,05,21,T,,,,,,", "316#0521", ATTACK_FLAGS),
        ("1.5,316,3,5,0,a,R", "316#05000A", LABELLED_FLAG),
        ("1.5,0316,2,05 21,T", "316#0521", ATTACK_FLAGS),
        ("1.5e+00,0316,2,05,21", "316#0521", 0),
        ("1.5,18fef100,1,05", "18FEF100#05", 0),
        (f"1.5,0130,12,{'ab,' * 12}T", f"130##0{'AB' * 12}", FD_FLAG | ATTACK_FLAGS),
        (f"1.5,0130,15,{'ab,' * 64}R", f"130##0{'AB' * 64}", FD_FLAG | LABELLED_FLAG),
        ("Timestamp,ID,DLC,Payload,label\n1.5,00000541,2,05 21,1.0", "541#0521", ATTACK_FLAGS),
        (
            "Timestamp,Arbitration_ID,DLC,Data,Class,SubClass\n1.5,356,1,05,Attack,Flooding",
            "356#05",
            ATTACK_FLAGS,
        ),
        (
            "Timestamp,CAN ID,DLC,DATA[0],DATA[1],DATA[2],Flag\n1.5,0316,2,05,21,T",
            "316#0521",
            ATTACK_FLAGS,
        ),
        (",Data,ID,DLC,Time (ms)\n0,0x0521,0x316,2.0,1500", "316#0521", 0),
        ('time,note,id,data\n1.5,"a ""b"", c",316,0521', "316#0521", 0),
        (f"{SAVVYCAN_HEADER}1500000,00000123,true,0,1,05,", "00000123#05", 0),
        ("Timestamp: 1.5  ID: 0153  100  DLC: 2", "153#R2", 0),
    ],
)
def test_each_layout_is_read(read_text, text, body, flags):
    log = read_text(f"{text}\n")
    assert log.lines == [f"(0000000001.500000) can0 {body}"]
    assert (log.frames[0].flags, log.warnings) == (flags, "")


def test_savvycan_channels_and_negative_timestamp_intervals_are_preserved(read_text):
    rows = "-1769872318259854,00000141,false,1,1,1A,\n-1769872318258841,00000142,false,0,1,55,\n"
    log = read_text(SAVVYCAN_HEADER + rows)
    assert log.lines == ["(0000000000.740146) can1 141#1A", "(0000000000.741159) can0 142#55"]
    assert "negative" in log.warnings


def test_data_past_the_stated_length_is_discarded_with_a_warning(read_text):
    log = read_text("1.5,02b0,5,8d,ff,00,07,00,00,00,02,R\n")
    assert log.bodies == ["2B0#8DFF000700"]
    assert "past their stated length" in log.warnings


def test_unknown_label_is_ignored_with_a_warning(read_text):
    log = read_text("time,id,data,label\n1.5,316,05,Normal\n1.6,316,05,unsure\n1.7,316,05,\n")
    assert [frame.flags for frame in log.frames] == [LABELLED_FLAG, 0, 0]
    assert "neither normal nor attack" in log.warnings


@pytest.mark.parametrize(
    "timestamp", ["1478198445", "1.4782E+09", "1.478.198.445.389.420", "1478198445389"]
)
def test_timestamps_corrupted_by_a_spreadsheet_disable_timing(read_text, timestamp):
    log = read_text(f"{timestamp};316;2;05;21;R\n" * 6)
    assert [frame.flags for frame in log.frames] == [UNTIMED_FLAG | LABELLED_FLAG] * 6
    assert "spreadsheet" in log.warnings
    assert "timing evidence is off" in log.warnings


def test_low_rate_log_in_whole_seconds_keeps_its_timestamps(read_text):
    frames = [make_frame(n * SECOND, 0x316, b"\x05") for n in range(9)]
    log = read_text(format_log(format_hcrl, frames))
    assert (get_common_fields(log.frames), log.warnings) == (get_common_fields(frames), "")


@pytest.mark.parametrize(("ids", "is_untimed"), [([1, 2, 3], False), ([1, 2, 1], True)])
def test_tenths_of_a_second_are_too_coarse_only_if_an_id_repeats_in_one(read_text, ids, is_untimed):
    frames = [make_frame(n * SECOND // 10, can_id, b"") for n in range(30) for can_id in ids]
    assert (
        "tenths of a second" in read_text(format_log(format_hcrl, frames)).warnings
    ) == is_untimed


@pytest.mark.parametrize("number", ["1.00E+05", "1,00E+05", "1E+05", "100000"])
def test_id_converted_to_a_number_is_skipped(read_text, number):
    log = read_text(f"1.5;316;1;05;R\n1.6;{number};1;05;R\n1.7;2;1;05;R\n")
    assert log.bodies == ["316#05", "002#05"]
    assert "line 2" in log.warnings
    assert "a spreadsheet has turned its ID into a number" in log.warnings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("".join(f"1.{n},{n * 97},1,05,R\n" for n in range(1, 14)), "decimal numbers"),
        (
            "timestamp,arbitration_id,data_field\n1.5,362,0\n1.6,3C9,7.06E+14\n",
            "payloads into numbers",
        ),
        ("time,id,d2,d1\n1.5,316,05,21\n", "in their order"),
    ],
)
def test_ambiguous_csv_is_rejected_with_the_cause(read_text, text, cause):
    with pytest.raises(UserError, match=cause):
        read_text(text)
