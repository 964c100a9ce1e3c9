"""Ambiguous units, radixes and columns, and the options that settle them."""

import pytest
from support.cli import run_gatewayd

from gatewayd.common.errors import UserError
from gatewayd.frames.frame import MILLISECOND

UNITS_PER_MILLISECOND = {"ms": 1, "us": 1_000, "ns": 1_000_000}


def format_periodic_csv(unit, start_ms=4_200, header="Time"):
    times = [(start_ms + 10 * n) * UNITS_PER_MILLISECOND[unit] for n in range(4)]
    return f"{header},ID,Data\n" + "".join(f"{time},1A4,11\n" for time in times)


def get_milliseconds(log):
    return [frame.timestamp_ns // MILLISECOND for frame in log.frames]


@pytest.mark.parametrize("unit", UNITS_PER_MILLISECOND)
def test_undeclared_time_unit_is_refused_with_the_option_that_reads_it(read_text, unit):
    with pytest.raises(UserError, match=f"pass --time-unit {unit},"):
        read_text(format_periodic_csv(unit))
    log = read_text(format_periodic_csv(unit), time_unit=unit)
    assert get_milliseconds(log) == [4_200, 4_210, 4_220, 4_230]


@pytest.mark.parametrize("unit", UNITS_PER_MILLISECOND)
def test_header_or_unix_time_settles_the_unit(read_text, unit):
    named = read_text(format_periodic_csv(unit, header=f"Timestamp [{unit}]"))
    unix = read_text(format_periodic_csv(unit, 1_700_000_000_000))
    assert (get_milliseconds(named)[1], get_milliseconds(unix)[1]) == (4_210, 1_700_000_000_010)


def test_flood_does_not_hide_milliseconds(read_text):
    ids = {0: "1A4", 1: "2B0"}
    rows = "".join(f"{n / 4},{ids.get(n % 40, '000')},11\n" for n in range(200))
    with pytest.raises(UserError, match="--time-unit ms"):
        read_text(f"time,id,data\n{rows}")


@pytest.mark.parametrize(
    ("rows", "decimal_body", "hex_body"),
    [
        ("1000,a1,05", "3E8#A105", "00001000#A105"),
        ("291,0,0", "123#0000", "291#0000"),
        ("1A4,7,16", "1A4#0710", "1A4#0716"),
        ("291,200,16", "123#C810", "291#C810"),
    ],
)
def test_ambiguous_radix_is_refused_and_the_option_sets_only_ambiguous_columns(
    read_text, rows, decimal_body, hex_body
):
    text = f"id,d0,d1\n{rows}\n"
    with pytest.raises(UserError, match="--radix dec or --radix hex"):
        read_text(text)
    assert read_text(text, radix="dec").bodies == [decimal_body]
    assert read_text(text, radix="hex").bodies == [hex_body]


@pytest.mark.parametrize(
    ("row", "body"),
    [
        ("0C0,218,7", "0C0#DA07"),
        ("1100,120.0,12", "44C#780C"),
        ("419361024,a1,05", "18FEF100#A105"),
        ("2147483939,a1,05", "00000123#A105"),
    ],
)
def test_digits_settle_the_radix(read_text, row, body):
    assert read_text(f"id,d0,d1\n{row}\n").bodies == [body]


def test_few_ids_without_a_letter_are_read_as_hex_with_a_warning(read_text):
    log = read_text("time,id,data\n1.5,100,a1\n1.6,200,05\n")
    assert log.bodies == ["100#A1", "200#05"]
    assert "--radix dec" in log.warnings


UNKNOWN_CSV = "Fahrt 3\nZeit;Kennung;Kanal;Nutzdaten\n1,5;1A4;1;1122334455667788\n"


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        (UNKNOWN_CSV, "time=Zeit,id=kennung,channel=Kanal,data=Nutzdaten"),
        (UNKNOWN_CSV, "time,id,channel,data"),
        ("bus,time,Kennung,data\n1,1.5,1A4,1122334455667788\n", "id=3"),
        ("7,1,1A4,11,22,33,44,55,66,77,88,1.5\n", "channel=2,id=3,data=4,time=12"),
        ("1.5,1,1A4,11,22,33,44,55,66,77,88,99\n", "time,channel,id,data=4..11"),
        ("t,bus,id,O1,O2,O3,O4,O5,O6,O7,O8,n\n1.5,1,1A4,11,22,33,44,55,66,77,88,99\n", "data=O1"),
    ],
)
def test_columns_maps_any_csv(read_text, text, columns):
    log = read_text(text, columns=columns)
    assert (log.lines, log.warnings) == (["(0000000001.500000) can1 1A4#1122334455667788"], "")


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        (None, "unknown format.*--columns"),
        ("id=Name,data=4", "no column 'name'.*Zeit;Kennung"),
        ("id=2,data=9", "no column '9'"),
        ("id=2", "needs id=COLUMN and data=COLUMN"),
        ("speed=2", "invalid or repeated entry 'speed=2'"),
    ],
)
def test_unknown_or_wrong_columns_are_refused(read_text, columns, cause):
    with pytest.raises(UserError, match=cause):
        read_text(UNKNOWN_CSV, columns=columns)


def test_invalid_option_is_refused(read_text):
    with pytest.raises(UserError, match="time_unit is 'min'"):
        read_text(UNKNOWN_CSV, time_unit="min")


@pytest.mark.parametrize(
    "command",
    [
        ("--replay", "log"),
        ("learn", "log", "--model", "model"),
        ("evaluate", "log"),
        ("inject", "log", "--attack", "spoof"),
        ("convert", "log", "out.log"),
    ],
    ids=lambda command: command[0],
)
def test_command_passes_the_options_to_the_reader(tmp_path, command):
    (tmp_path / "log").write_text(UNKNOWN_CSV)
    options = "--columns", "id=missing", "--radix", "dec", "--time-unit", "ms"
    result = run_gatewayd(*command, *options, check=False, cwd=tmp_path)
    assert "no column 'missing'" in result.stderr
