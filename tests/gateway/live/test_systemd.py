"""The unit, the bypass and the installer's set-up, under real systemd and udev."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from itertools import count
from pathlib import Path

import pytest
from support.cli import run_gatewayd
from support.live import (
    BusEndpoint,
    make_numbered_frames,
    pack_classic,
    requires_guest,
    run_command,
    run_ip,
    wait_until,
)

import gatewayd as package

REPOSITORY_ROOT = Path(__file__).parents[3]
UNIT = REPOSITORY_ROOT / "systemd/gatewayd.service"
CONFIG = Path("/etc/gatewayd/gatewayd.toml")
DROP_INS = Path("/etc/systemd/system/gatewayd.service.d")
RULES = Path("/etc/udev/rules.d/70-gatewayd.rules")
HOLD_FILE = Path("/run/hold-gatewayd")  # while this exists, the launcher blocks


def test_unit_is_hardened_and_valid(tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/usr/local/bin/gatewayd", sys.executable))
    (tmp_path / "gatewayd.service.d").mkdir()
    shutil.copy(REPOSITORY_ROOT / "systemd/bypass.conf", tmp_path / "gatewayd.service.d")
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert "gatewayd" not in result.stdout + result.stderr
    report = run_command(f"systemd-analyze security --offline=true {unit}")
    assert float(re.search(r"exposure level for \S+ ([\d.]+)", report)[1]) < 2


def get_unit_property(name):
    time.sleep(0.5)  # rate-limits polling, which would starve an emulated service
    return run_command(f"systemctl show --value -p {name} gatewayd").strip()


def list_cangw_routes():
    return subprocess.run(["cangw", "-L"], capture_output=True).stdout.splitlines()


def wait_until_forwarding():
    wait_until(lambda: get_unit_property("ActiveState") == "active")
    wait_until(lambda: " mode" in get_unit_property("StatusText"))
    assert not list_cangw_routes()


def read_journal():
    return run_command("journalctl -o cat -n 20")


def expose_python_to_service():
    """The unit hides /root, /home and /tmp, where the environment under test may be."""
    python = Path(sys.executable)
    source_root = Path(package.__file__).parents[1]
    directories = {
        Path(sys.prefix),
        Path(sys.base_prefix),
        python.resolve().parents[1],
        source_root,
    }
    directories |= {Path(package.__file__).with_name("shipped").joinpath("models").resolve()}
    for directory in {directory for path in directories for directory in (path, *path.parents)}:
        directory.chmod(directory.stat().st_mode | 0o005)
    launcher = Path("/usr/local/bin/gatewayd")
    launcher.unlink(missing_ok=True)
    launcher.write_text(
        f"#!/bin/sh\nwhile [ -e {HOLD_FILE} ]; do sleep 0.5; done\n"
        f'PYTHONPATH={source_root} exec {python} -P -m gatewayd "$@"\n'
    )
    launcher.chmod(0o755)
    DROP_INS.mkdir(parents=True, exist_ok=True)
    (DROP_INS / "test.conf").write_text(
        f"[Service]\nProtectHome=tmpfs\nBindReadOnlyPaths={' '.join(map(str, directories))}\n"
        "TimeoutStartSec=300\nWatchdogSec=6\n"  # emulation is slow
    )


def run_configure_script(*options):
    subprocess.run([REPOSITORY_ROOT / "deploy/pi/configure.sh", *options], check=True)


@pytest.fixture(scope="module")
def installed():
    expose_python_to_service()
    with subprocess.Popen(["/lib/systemd/systemd-udevd"], stderr=subprocess.DEVNULL) as udev:
        wait_until(Path("/run/udev/control").exists)
        yield
        udev.kill()
    run_command("systemctl stop gatewayd")


@pytest.fixture
def journal_on_failure():
    yield
    print(read_journal())


class BackgroundTraffic:
    """Sends numbered frames on can-a for the duration of the `with` block."""

    def __init__(self):
        self.bus_a, self.bus_b = (
            BusEndpoint.open_can("can-a").start_receiving(),
            BusEndpoint.open_can("can-b").start_receiving(),
        )
        self.sent = []
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._send)

    def _send(self):
        for index in count():
            if self._stop.wait(0.05):
                return
            self.sent += make_numbered_frames(1, start=index)
            self.bus_a.send(self.sent[-1])

    def wait_for_forwarding(self):
        self.bus_b.wait_for_frames(len(self.bus_b.received) + 5)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()
        wait_until(lambda: self.sent[-1] in self.bus_b.received)


@pytest.mark.systemd
@requires_guest
@pytest.mark.usefixtures("installed", "journal_on_failure")
class TestInstalled:
    """The tests depend on their order, since each start is slow under emulation."""

    def test_second_configure_run_keeps_port_names_and_settings(self):
        run_configure_script("--bitrate", "250000", "--sample-point", "0.75")
        rules = RULES.read_text()
        assert rules.count("bitrate 250000 sample-point 0.75") == 2
        RULES.write_text(re.sub(r".*cc-len8-dlc.*\n", "", rules))  # as 0.1 wrote them
        run_configure_script()
        assert "CC-LEN8-DLC" in run_command("ip -details link show can-a")
        CONFIG.write_text(edited := "max-age-ms = 9000\n" + CONFIG.read_text())
        run_command("systemctl stop gatewayd")
        run_ip("link set can-b down")  # keeps the next start, and its bypass, pending
        run_ip("link set can-b type can restart-ms 0")
        run_configure_script("--bypass")
        assert (CONFIG.read_text(), RULES.read_text()) == (edited, rules)
        assert get_unit_property("UnitFileState") == "enabled"

    def test_first_start_is_bypassed_and_doctor_names_the_cause(self):
        wait_until(lambda: get_unit_property("SubState") == "start")
        assert len(list_cangw_routes()) == 4
        findings = json.loads(run_gatewayd("doctor", "--json", check=False).stdout)
        assert {
            "status": "ok",
            "subject": "can-a",
            "text": "250000 bit/s, sample point 75 %",
        } in findings
        problems = [(f["subject"], f["text"]) for f in findings if f["status"] == "problem"]
        assert [subject for subject, _ in problems] == ["can-b", "can-b", "bypass"]
        assert "ip link set can-b up" in problems[0][1]
        assert "restart-ms 100" in problems[1][1]

    def test_service_is_ready_only_when_forwarding_and_is_not_root(self):
        wait_until(lambda: get_unit_property("StatusText") == "waiting for a bus to come up")
        assert get_unit_property("ActiveState") == "activating"
        for name in ("can-a", "can-b"):  # the emulated controllers have no other node
            device = Path("/sys/class/net", name, "device").resolve()
            (device / "driver/unbind").write_text(device.name)
            run_ip(f"link add {name} up type vcan")
        wait_until_forwarding()
        assert (
            Path(f"/proc/{get_unit_property('MainPID')}/status").read_text().count("\nUid:\t0\t")
            == 0
        )

    def test_events_are_kept_in_the_state_directory(self):
        BusEndpoint.open_can("can-a").send(pack_classic(0x7E0, b"\x02\x11\x01"))
        events = Path("/var/lib/gatewayd/events.jsonl")
        wait_until(lambda: '"finding":"diagnostic"' in events.read_text())

    def test_systemctl_reload_loses_no_frame(self):
        pid = get_unit_property("MainPID")
        with BackgroundTraffic() as traffic:
            traffic.wait_for_forwarding()
            CONFIG.write_text(CONFIG.read_text().replace('"shadow"', '"protect"'))
            run_command("systemctl reload gatewayd")
            wait_until(lambda: "protect mode" in get_unit_property("StatusText"))
            traffic.wait_for_forwarding()
        assert traffic.bus_b.received == traffic.sent
        assert get_unit_property("MainPID") == pid

    @pytest.mark.parametrize(
        "signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "hung"]
    )
    def test_failed_service_is_bypassed_and_restarted(self, signal_number):
        restarts = int(get_unit_property("NRestarts"))
        with BackgroundTraffic() as traffic:
            traffic.wait_for_forwarding()
            HOLD_FILE.touch()
            os.kill(int(get_unit_property("MainPID")), signal_number)
            wait_until(lambda: get_unit_property("SubState") == "start")
            assert len(list_cangw_routes()) == 4
            traffic.wait_for_forwarding()
            HOLD_FILE.unlink()
            wait_until_forwarding()
            traffic.wait_for_forwarding()
        assert int(get_unit_property("NRestarts")) == restarts + 1
        assert len(set(traffic.bus_b.received)) == len(traffic.bus_b.received)
        assert traffic.bus_a.received == []
