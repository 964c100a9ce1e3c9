from gatewayd.telemetry import fault_log
from gatewayd.telemetry.fault_log import FaultLog


def test_fault_is_counted_every_time_and_logged_once_until_cleared():
    lines = []
    faults = FaultLog(lambda *line: lines.append(line), ["disk", "other"])
    for _ in range(2):
        faults.record_fault("disk", "failed")
        faults.record_fault("disk", "failed")
        faults.clear_fault("disk", "recovered")
        faults.clear_fault("other", "recovered")
    assert lines == [("warning", "failed"), ("info", "recovered")] * 2
    assert dict(faults.counts) == {"disk": 4, "other": 0}


def test_fault_is_logged_again_after_the_suppression_interval(monkeypatch):
    faults, logged = FaultLog(lambda *_: None, [], suppression_seconds=30), []
    for now in (0, 29, 58, 88):
        monkeypatch.setattr(fault_log.time, "monotonic", lambda now=now: now)
        logged.append(faults.warn_once("link", "down"))
    assert logged == [True, False, False, True]
