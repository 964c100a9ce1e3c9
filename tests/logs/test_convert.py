import sqlite3
from contextlib import closing

import pytest
from support.cli import run_gatewayd
from support.logs import read_log

from gatewayd.common.errors import UserError
from gatewayd.logs.convert import convert_log

LINES = [
    "(1700000000.100000) can0 123#1122",
    "(1700000000.200000) can1 18FEF100#0001020304050607",
    "(1700000000.300000) can0 00000123#R3",
    "(1700000000.400000) can1 456##1000102030405060708090A0B",
    "(1700000000.500000) can0 20000080#0000000000000000",
]


@pytest.fixture
def source(tmp_path):
    (path := tmp_path / "drive.log").write_text("".join(f"{line}\n" for line in LINES))
    return path


@pytest.mark.parametrize("suffix", [".log", ".asc", ".ASC.gz", ".blf", ".mf4", ".trc"])
def test_conversion_keeps_frames_channels_and_intervals(source, suffix):
    notes = convert_log(source, output := source.with_name(f"out{suffix}"))
    log, expected = read_log(output), LINES[:-1] if suffix == ".trc" else LINES
    assert [line.split()[1:] for line in log.lines] == [line.split()[1:] for line in expected]
    span_ns = log.frames[3].timestamp_ns - log.frames[0].timestamp_ns
    assert span_ns == pytest.approx(300_000_000, abs=1_000)
    assert notes == [".trc does not keep the log's error frames"] * (suffix == ".trc")
    assert set(source.parent.iterdir()) == {source, output}


def test_database_has_every_frame_and_its_losses_are_reported(source):
    notes = convert_log(source, output := source.with_suffix(".db"))
    with closing(sqlite3.connect(output)) as database:
        assert database.execute("SELECT count(*) FROM messages").fetchone() == (len(LINES),)
    assert [note.partition("log's ")[2] for note in notes] == ["FD flags", "channels"]


def test_channels_with_the_same_number_stay_separate(source):
    source.write_text("(1.0) can1 123#11\n(1.1) vcan1 123#22\n(1.2) body 123#33\n")
    convert_log(source, output := source.with_suffix(".asc"))
    assert read_log(output).channels == ["can1", "can0", "can2"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("out.xyz", "must end in"), ("drive.log", "also being read"), ("out.blf", "unknown format")],
)
def test_failed_conversion_keeps_the_previous_output(source, name, cause):
    source.write_text("previous")
    (output := source.with_name(name)).write_text("previous")
    with pytest.raises(UserError, match=cause):
        convert_log(source, output)
    assert {path.read_text() for path in source.parent.iterdir()} == {"previous"}


def test_command_converts_a_pipe_to_standard_output():
    result = run_gatewayd(
        "convert", "-", "-", "--time-unit", "ms", input="time,id,data,label\n1500,1A4,11,T\n"
    )
    assert result.stdout == "(0000000001.500000) can0 1A4#11\n"
    assert "does not keep the log's labels" in result.stderr
