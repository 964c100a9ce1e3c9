import sqlite3
from contextlib import closing

import pytest
from support.reports import make_event

from gatewayd.telemetry.events import decode_event
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.uplink import spool as spool_module
from gatewayd.telemetry.uplink.spool import Spool

FILE_NAME = "spool.sqlite"


@pytest.fixture
def log_messages():
    return []


@pytest.fixture
def open_spool(tmp_path, log_messages):
    fault_log = FaultLog(lambda level, message: log_messages.append(message))
    return lambda max_bytes=10**6, directory=tmp_path: Spool(
        directory / FILE_NAME, max_bytes, fault_log
    )


def test_events_persist_in_order_until_removed(open_spool):
    spool = open_spool()
    for name in "cabc":
        spool.add_event(make_event(name))
    spool.remove_events(["a-0", "never-seen"])
    reopened = open_spool()
    assert list(reopened.event_ids) == ["c-0", "b-0"]
    assert decode_event(reopened.read_body("b-0")) == make_event("b")
    assert reopened.path.stat().st_mode & 0o077 == 0


def test_full_spool_sheds_updates_before_ends_and_counts_them(open_spool, log_messages):
    spool = open_spool(100_000)
    for index in range(60):
        for sequence, phase in enumerate(["start", "update", "update", "end"]):
            spool.add_event(make_event(f"n{index}", sequence, phase, summary="x" * 500))
    sequences = [name[-1] for name in spool.event_ids]
    assert sequences.count("0") == 60
    assert sequences.count("3") > sequences.count("1") + sequences.count("2")
    assert open_spool().shed_count == spool.shed_count == 240 - len(sequences) > 100
    assert spool.path.stat().st_size < 120_000
    assert len(log_messages) == 1


def test_events_stay_in_bounded_memory_while_the_disk_fails(
    open_spool, tmp_path, log_messages, monkeypatch
):
    monkeypatch.setattr(spool_module, "MAX_UNSAVED_EVENTS", 3)
    spool = open_spool(directory=tmp_path / "unmounted")
    spool.add_event(make_event("a"))
    for sequence in range(1, 6):
        spool.add_event(make_event("a", sequence, "update"))
    assert (list(spool.event_ids), spool.shed_count) == (["a-0", "a-4", "a-5"], 3)
    assert spool.read_body("a-0")
    (tmp_path / "unmounted").mkdir()
    spool.add_event(make_event("b"))
    assert list(open_spool(directory=tmp_path / "unmounted").event_ids) == [
        "a-0",
        "a-4",
        "a-5",
        "b-0",
    ]
    assert len(log_messages) == 2


def test_damaged_spool_is_renamed_without_replacing_an_earlier_one(
    open_spool, tmp_path, log_messages
):
    (tmp_path / FILE_NAME).write_bytes(b"garbage" * 1000)
    open_spool().add_event(make_event())
    assert list(open_spool().event_ids) == ["abc-0"]
    assert (tmp_path / "spool.damaged").read_bytes() == b"garbage" * 1000
    assert "damaged" in log_messages[0]
    (tmp_path / FILE_NAME).write_bytes(b"other" * 1000)
    open_spool()
    assert (tmp_path / "spool.damaged").read_bytes() == b"garbage" * 1000


def test_spool_of_a_newer_format_is_not_modified(open_spool, tmp_path, log_messages):
    sqlite3.connect(tmp_path / FILE_NAME).execute("PRAGMA user_version = 2").connection.close()
    original_bytes = (tmp_path / FILE_NAME).read_bytes()
    spool = open_spool()
    spool.add_event(make_event())
    assert spool.read_body("abc-0")
    assert (tmp_path / FILE_NAME).read_bytes() == original_bytes
    assert "newer gatewayd" in log_messages[0]


@pytest.mark.parametrize(
    "assignment",
    [
        "body = x'ff00fe'",
        "body = substr(body, 1, 50)",
        "body = CAST(x'ff' AS TEXT)",
        "body = 7",
        "body = x''",
        "body = replace(body, 'b-0', 'z-0')",
        "body = replace(body, 'van', 'vbn')",
        "id = 'x-0'",
        "id = CAST(x'ff' AS TEXT)",
        "id = x'00'",
    ],
)
def test_corrupt_row_is_quarantined_and_counted(tmp_path, assignment):
    path, fault_log = tmp_path / FILE_NAME, FaultLog(print)
    spool = Spool(path, 10**6, fault_log)
    for name in "abc":
        spool.add_event(make_event(name, vehicle="van"))
    with closing(sqlite3.connect(path, autocommit=True)) as database:
        database.execute(f"UPDATE events SET {assignment} WHERE id = 'b-0'")
        for _ in range(2):
            spool = Spool(path, 10**6, fault_log, "van")
            assert list(filter(spool.read_body, list(spool.event_ids))) == ["a-0", "c-0"]
            assert list(spool.event_ids) == ["a-0", "c-0"]
        assert database.execute("SELECT count(*) FROM quarantine").fetchall() == [(1,)]
    assert +fault_log.counts == {"spool-row-corrupt": 1}
