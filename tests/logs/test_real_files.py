"""Log files written by third-party tools."""

import can
import pytest
from support.logs import read_log

from gatewayd.frames.frame import (
    ATTACK_LABEL_FLAG,
    ERROR_FLAG,
    ID_MASK,
    LABELLED_FLAG,
    REMOTE_FLAG,
    UNTIMED_FLAG,
)


def test_every_candump_style_yields_the_same_frames(real_data):
    directory = real_data / "formats/candump"
    reference = read_log(directory / "L_logformat.txt")
    assert reference.lines == (directory / "L_logformat.txt").read_text().splitlines()
    for path in directory.glob("*.txt"):
        log = read_log(path)
        assert log.skipped_count == 0
        for actual, expected in zip(log.frames, reference.frames, strict=True):
            assert (actual.can_id, actual.length, actual.data) == (
                expected.can_id,
                expected.length,
                expected.data,
            )
            if not actual.flags & UNTIMED_FLAG:
                assert (
                    actual.timestamp_ns - log.frames[0].timestamp_ns
                    == expected.timestamp_ns - reference.frames[0].timestamp_ns
                )
        if "x" in path.stem:
            assert log.bodies == reference.bodies


@pytest.mark.parametrize("pattern", ["hcrl/*", "other/*.csv"])
def test_every_row_of_every_table_is_read_with_its_label(real_data, pattern):
    for path in (real_data / "formats").glob(pattern):
        rows = [row for row in path.read_text().splitlines() if row[0].isdigit() or "ID:" in row]
        for frame, row in zip(read_log(path).frames, rows, strict=True):
            assert bool(frame.flags & LABELLED_FLAG) == row.endswith((",R", ",T", "Normal"))
            assert bool(frame.flags & ATTACK_LABEL_FLAG) == row.endswith(",T")
            assert bool(frame.can_id & REMOTE_FLAG) == (" 100    DLC" in row)
            assert bool(frame.flags & UNTIMED_FLAG) == path.stem.endswith(("damaged", "resaved"))
            cells = row.replace(",", " ").split()
            assert frame.can_id & ID_MASK == int(cells[3 if "ID:" in row else 1], 16)


@pytest.mark.parametrize("pattern", ["*/*.asc*", "*/*.blf", "*/*.trc", "*/*.MF4"])
def test_traces_agree_with_python_can(real_data, pattern):
    for path in (real_data / "formats").glob(pattern):
        log = read_log(path)
        assert log.warnings == ""
        for frame, message in zip(log.frames, can.LogReader(path), strict=True):
            assert frame.timestamp_ns / 1e9 == pytest.approx(message.timestamp, abs=1e-6)
            assert bool(frame.can_id & ERROR_FLAG) == message.is_error_frame
            if not frame.can_id & (ERROR_FLAG | REMOTE_FLAG):
                assert frame.can_id & ID_MASK == message.arbitration_id
                assert frame.data.startswith(message.data)  # python-can truncates one frame


def test_every_case_yields_its_expected_frames(real_data):
    def get_fields(log):
        frames = [frame for frame in log.frames if not frame.can_id & ERROR_FLAG]
        start_ns = frames[0].timestamp_ns
        return [
            (f.timestamp_ns - start_ns, f.can_id, f.length, f.data, f.flags & 0xFF, f.channel_index)
            for f in frames
        ]

    for expected_path in (directory := real_data / "cases/logs").glob("*.expected.log"):
        name = expected_path.name.removesuffix(".expected.log")
        (path,) = set(directory.glob(f"{name}.*")) - {expected_path}
        log = read_log(path, time_unit="ms" if "milliseconds" in name else None)
        assert (get_fields(log), log.skipped_count) == (get_fields(read_log(expected_path)), 0), (
            name
        )
