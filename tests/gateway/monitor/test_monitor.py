"""`gatewayd monitor` on a log, a bus and a running gateway."""

import re
import socket
import subprocess

import msgspec
import pytest
from support.cli import GATEWAYD_COMMAND, run_gatewayd
from support.live import GatewayProcess, pack_classic

from gatewayd.engine.verdict import Verdict
from gatewayd.frames.frame import EXTENDED_FLAG, SECOND, make_frame
from gatewayd.gateway.config import Settings
from gatewayd.gateway.monitor.activity import MAX_IDS, ActivityTable
from gatewayd.gateway.monitor.server import SOCKET_NAME, MonitorServer, open_socket_address
from gatewayd.gateway.monitor.snapshot import Snapshot
from gatewayd.gateway.monitor.sources import MAX_SNAPSHOT_BYTES, read_gateway
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.sim.attacks import Attack, apply_attacks

ECU_RESET = pack_classic(0x7E0, b"\x02\x11\x01")


def find_row(output, label):
    [row] = [line for line in output.splitlines() if re.match(rf"\S+ +{label} ", line)]
    return row


def test_log_shows_rates_signals_counts_and_open_incidents(drive, write_log, model_dir):
    frames = apply_attacks(drive(), [Attack("spoof", 9, 0.9, 0xC0)]).frames
    output = run_gatewayd("monitor", write_log(frames), "--model", model_dir).stdout
    assert "open incidents: 1" in output
    assert re.search(r"^attack \(\S+\) 0C0 Brake", output, re.MULTILINE)
    _, _, _, rate, count, *_ = find_row(output, "0B0 WheelSpeeds").split()
    expected_count = sum(frame.can_id == 0xB0 for frame in frames)
    assert int(count.replace(",", "")) == expected_count
    assert float(rate) == pytest.approx(expected_count / 10, rel=0.05)
    assert re.search(r"WheelSpeedFL [\d.]+ km/h", output)


def test_bus_is_shown_until_it_closes_and_nothing_is_sent():
    vehicle, bus = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with vehicle, bus:
        vehicle.send(ECU_RESET)
        vehicle.shutdown(socket.SHUT_WR)
        result = run_gatewayd("monitor", "--bus", f"fd:{bus.fileno()}", pass_fds=[bus.fileno()])
        assert find_row(result.stdout, "7E0").split()[-2:] == ["1", "021101"]
        with pytest.raises(BlockingIOError):
            vehicle.recv(16, socket.MSG_DONTWAIT)


def test_running_gateway_reports_its_own_verdicts(buses, tmp_path):
    state = tmp_path / ("long-name-" * 12)
    command = [*GATEWAYD_COMMAND, "monitor", "--state", state]
    with GatewayProcess(buses, "--state", state, "--mode", "protect").wait_until_ready() as gateway:
        assert (state / SOCKET_NAME).stat().st_mode & 0o777 == 0o600
        snapshots = read_gateway(state)
        next(snapshots)
        buses[0].send(ECU_RESET)
        snapshot = next(snapshot for snapshot in snapshots if snapshot.incidents)
        assert [(row.can_id, row.dropped_count) for row in snapshot.rows] == [(0x7E0, 1)]
        assert snapshot.incidents[0].finding == "diagnostic"
        gateway.stop()
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "no gateway is running" in result.stderr) == (1, True)


def test_stalled_monitor_never_blocks_the_gateway_and_a_closed_one_is_dropped(tmp_path):
    server, pipeline = MonitorServer(), PipelineAdapter(Settings(), ["can0"], None)
    server.listen(tmp_path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as monitor:
        with open_socket_address(tmp_path) as address:
            monitor.connect(address)
        for second in range(2000):
            server.publish_snapshot(second * SECOND, pipeline)
        assert server.activity is not None
    for second in (2000, 2001):
        server.publish_snapshot(second * SECOND, pipeline)
    assert server.activity is None
    server.close()


def test_snapshot_of_a_fuzzed_bus_is_bounded_and_counts_every_frame():
    activity = ActivityTable()
    for can_id in range(5 * MAX_IDS):
        activity.record_frame(make_frame(0, can_id | EXTENDED_FLAG, bytes(64)), Verdict())
    pipeline = PipelineAdapter(Settings(), ["can0"], None)
    message = msgspec.msgpack.encode(activity.create_snapshot(0, pipeline, {}))
    rows = msgspec.msgpack.decode(message, type=Snapshot).rows
    assert len(message) < MAX_SNAPSHOT_BYTES
    assert (len(rows), sum(row.frame_count for row in rows)) == (MAX_IDS + 1, 5 * MAX_IDS)
