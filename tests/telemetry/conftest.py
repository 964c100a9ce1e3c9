import os
from contextlib import suppress
from pathlib import Path

import pytest
from support.mosquitto import Mosquitto, wait_until

from gatewayd.telemetry.reporter.process import SERVICE_MODULE


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as mosquitto:
        yield mosquitto


@pytest.fixture
def poll_until():
    """Polls a reporter, as the forwarder does, until a condition is true."""
    return lambda reporter, condition: wait_until(lambda: reporter.poll() or condition(), 120)


@pytest.fixture
def get_reporter_pid():
    """Returns the ID of the reporter process that this test started."""

    def find_pid():
        with suppress(OSError):  # a thread or child exited during the scan
            for children in Path(f"/proc/{os.getpid()}/task").glob("*/children"):
                for pid in children.read_text().split():
                    if SERVICE_MODULE.encode() in Path(f"/proc/{pid}/cmdline").read_bytes():
                        return int(pid)
        return None

    return lambda: wait_until(find_pid)
