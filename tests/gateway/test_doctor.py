"""`gatewayd doctor`."""

import os
import pty
import re
import select
from contextlib import suppress

import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.live import TIMEOUT_SECONDS, GatewayProcess, wait_until
from support.mosquitto import CertificateAuthority, Mosquitto

from gatewayd.frames.frame import make_frame
from gatewayd.gateway.bus.netlink import BitTiming, ControllerSettings
from gatewayd.gateway.doctor.buses import check_controller


def test_doctor_reports_every_problem(tmp_path, model_dir):
    valid_result = run_gatewayd("doctor", "--bus", "virtual:a", "--model", model_dir)
    assert "IDs, from" in valid_result.stdout
    result = run_gatewayd(
        "doctor", "--bus", "fd:77", "--model", tmp_path, "--mqtt", "mqtt://127.0.0.1:1",
        "--vehicle", "car", "--state", tmp_path, check=False,
    )  # fmt: skip
    assert result.returncode == 1
    assert re.findall(r"^problem +(\S+)", result.stdout, re.M) == ["fd:77", "model", "broker"]


def test_doctor_leaves_a_running_gateway_connected(buses, tmp_path):
    authority = CertificateAuthority(tmp_path / "pki")
    cert, key = authority.issue_certificate("car")
    config = authority.create_broker_config() + (
        "require_certificate true\nuse_identity_as_username true\nuse_username_as_clientid true"
    )
    with Mosquitto(tmp_path, config) as broker:
        options = ["--mqtt", broker.url, "--vehicle", "car", "--mqtt-ca", authority.cert]
        credentials = ["--mqtt-cert", cert, "--mqtt-key", key]
        with GatewayProcess(buses, *options, *credentials, "--state", tmp_path / "live"):
            wait_until(lambda: "New client connected" in broker.log.read_text())
            options += ["--bus", "virtual:a", "--state", tmp_path / "unused"]
            assert "reachable" in run_gatewayd("doctor", *options, *credentials).stdout
            assert broker.log.read_text().count("New client connected") == 1
        cert, key = CertificateAuthority(tmp_path / "other").issue_certificate("car")
        result = run_gatewayd(
            "doctor", *options, "--mqtt-cert", cert, "--mqtt-key", key, check=False
        )
    assert re.findall(r"^problem +(\S+)", result.stdout, re.M) == ["broker"]
    assert not (tmp_path / "unused").exists()


def test_doctor_does_not_open_a_serial_adapter(tmp_path):
    master_fd, slave_fd = pty.openpty()
    run_gatewayd("doctor", "--bus", f"slcan:{os.ttyname(slave_fd)}")
    assert select.select([master_fd], [], [], 0)[0] == []
    os.close(master_fd)
    os.close(slave_fd)
    assert run_gatewayd("doctor", "--bus", f"slcan:{tmp_path}/absent", check=False).returncode == 1


def make_controller(driver, bitrate=500_000, restart_ms=0, modes=0, supported_modes=0):
    timing = BitTiming(bitrate, 875)
    return ControllerSettings(driver, timing, timing, restart_ms, modes, supported_modes, False)


@pytest.mark.parametrize(
    ("controller", "expected_fixes"),
    [
        (make_controller("gs_usb"), []),
        (make_controller("", bitrate=0), []),
        (make_controller("mcp251x", restart_ms=100), []),
        (make_controller("mcp251x", bitrate=0), ["bitrate 500000", "restart-ms 100"]),
        (make_controller("gs_usb", supported_modes=0x100), ["cc-len8-dlc on"]),
        (make_controller("gs_usb", modes=0x100, supported_modes=0x100), []),
    ],
)
def test_doctor_suggests_only_commands_that_the_driver_accepts(controller, expected_fixes):
    results = list(check_controller("can0", controller))
    assert re.findall(r"type can (.*?)`", str(results)) == expected_fixes
    assert all("type can" in text for status, text in results if status == "problem")


@pytest.mark.parametrize(("id_mask", "exit_code"), [(0, 0), (0x555, 1)], ids=["own", "foreign"])
def test_doctor_compares_the_model_with_the_traffic(
    buses, drive, model_dir, write_log, id_mask, exit_code
):
    frames = [
        make_frame(frame.timestamp_ns, frame.can_id ^ id_mask, frame.data) for frame in drive(8)
    ]
    result = run_gatewayd(
        "doctor", "--replay", write_log(frames), "--model", model_dir, check=False
    )
    assert (result.returncode, "model-mismatch" in result.stdout) == (exit_code, bool(exit_code))
    command = [*GATEWAYD_COMMAND, "doctor"]
    with GatewayProcess(buses[:1], "--model", model_dir, command=command, metrics=False) as doctor:
        with suppress(ConnectionError):  # doctor exits after its sample
            buses[0].play_frames(frames)
        assert doctor.process.wait(TIMEOUT_SECONDS) == exit_code
