"""Interface faults on SocketCAN. Start-up is slow in a guest, so the tests share one gateway,
which also shows that it recovers from each fault."""

import json
import os
import signal
import time
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.live import (
    BusEndpoint,
    GatewayProcess,
    make_numbered_frames,
    pack_classic,
    pack_fd,
    requires_guest,
    run_command,
    run_ip,
    wait_until,
)

from gatewayd.frames.frame import ERROR_FLAG

pytestmark = pytest.mark.vcan

MAX_AGE_SECONDS = 2.0  # emulation is too slow for the default
_sequence_numbers = count(0, 100_000)


def make_unique_frames(frame_count):
    return make_numbered_frames(frame_count, start=next(_sequence_numbers))


def send_paced(bus, messages, interval_seconds=0.005):
    for message in messages:
        bus.send(message)
        time.sleep(interval_seconds)


def assert_forwards_both_ways(bus_a, bus_b):
    """Resends a marker frame until the gateway has recovered."""
    for source, sink in ((bus_a, bus_b), (bus_b, bus_a)):
        [marker] = make_unique_frames(1)
        wait_until(lambda s=source, k=sink, m=marker: m in k.received[-50:] or s.send(m))
        messages = make_unique_frames(5)
        send_paced(source, messages)
        wait_until(lambda m=messages, k=sink: k.received[-5:] == m)


def wait_for_current_metrics(testbed):
    """Metrics lag behind the frames. An error frame, which is not forwarded, is the marker."""
    marker_count = testbed.gateway.get_metric("error_frames_total", side="bus_a")
    testbed.bus_a.send(pack_classic(ERROR_FLAG | 0x80, bytes(8)))
    testbed.gateway.wait_for_metric("error_frames_total", marker_count + 1, side="bus_a")


def get_cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    """The gateway is started while the second interface is absent."""
    events = tmp_path_factory.mktemp("live") / "events.jsonl"
    run_ip("link add bus_a up type vcan")
    with GatewayProcess(
        ["bus_a", "bus_b"], "--max-age-ms", MAX_AGE_SECONDS * 1000, "--events", events
    ) as gateway:
        gateway.wait_for_log("there is no interface bus_b")
        assert not gateway.find_log_lines("forwarding")
        run_ip("link add bus_b mtu 16 up type vcan")
        gateway.wait_until_ready()
        yield SimpleNamespace(
            gateway=gateway,
            bus_a=BusEndpoint.open_can("bus_a").start_receiving(),
            bus_b=BusEndpoint.open_can("bus_b").start_receiving(),
        )
        gateway.stop()
    run_ip("link delete bus_a")
    run_ip("link delete bus_b")
    assert not [e for e in map(json.loads, events.open()) if e["finding"] not in ("flood",)]


def test_interface_absent_at_start_up_is_opened_later(testbed):
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)
    assert len(testbed.gateway.find_log_lines("there is no interface bus_b")) == 1


def test_fd_frame_for_a_classic_interface_is_counted_as_refused(testbed):
    run_ip("link set bus_a down")
    run_ip("link set bus_a mtu 72 up")
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)
    testbed.bus_a.send(pack_fd(0x123, bytes(12)))
    testbed.gateway.wait_for_metric("lost_frames_total", side="bus_a", cause="refused")
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)


def test_repeated_interface_outage_is_logged_once(testbed):
    for _ in range(2):
        lost = testbed.gateway.get_metric("lost_frames_total", cause="link-down")
        run_ip("link set bus_b down")
        testbed.gateway.wait_for_metric("link_state", side="bus_b", state="down")
        testbed.bus_a.send(*make_unique_frames(3))
        testbed.gateway.wait_for_metric(
            "lost_frames_total", lost + 3, side="bus_a", cause="link-down"
        )
        run_ip("link set bus_b up")
        assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)
    assert len(testbed.gateway.find_log_lines("bus_b is down")) == 1


def test_deleted_interface_is_reopened(testbed):
    testbed.bus_b.test_socket.close()
    run_ip("link delete bus_b")
    testbed.gateway.wait_for_metric("link_state", side="bus_b", state="absent")
    run_ip("link add bus_b up type vcan")
    testbed.bus_b = BusEndpoint.open_can("bus_b").start_receiving()
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)


def test_carrier_loss_is_counted_as_bus_off(testbed):
    """As at bus-off, a vxcan whose peer is down stays up, and discards what it is sent."""
    testbed.bus_b.test_socket.close()
    run_ip("link delete bus_b")
    run_ip("link add bus_b up type vxcan peer name peer")
    testbed.gateway.wait_for_metric("link_state", side="bus_b", state="bus-off")
    lost = testbed.gateway.get_metric("lost_frames_total", cause="bus-off")
    testbed.bus_a.send(*make_unique_frames(3))
    wait_until(lambda: testbed.gateway.get_metric("lost_frames_total", cause="bus-off") == lost + 3)
    run_ip("link set peer up")
    assert_forwards_both_ways(testbed.bus_a, BusEndpoint.open_can("peer").start_receiving())
    run_ip("link delete bus_b")
    run_ip("link add bus_b up type vcan")
    testbed.bus_b = BusEndpoint.open_can("bus_b").start_receiving()
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)


def test_error_frames_set_the_link_state_and_are_not_forwarded(testbed):
    wait_for_current_metrics(testbed)
    received = len(testbed.bus_a.received)
    testbed.bus_b.send(
        *[pack_classic(ERROR_FLAG | 0x88, bytes(8))] * 200,
        pack_classic(ERROR_FLAG | 0x40, bytes(8)),
    )
    testbed.gateway.wait_for_metric("link_state", side="bus_b", state="bus-off")
    testbed.bus_b.send(pack_classic(ERROR_FLAG | 0x100, bytes(8)))
    testbed.gateway.wait_for_metric("link_state", side="bus_b", state="up")
    assert testbed.gateway.get_metric("error_frames_total", side="bus_b") == 202
    assert testbed.gateway.get_metric("faults_total", fault="bus-off") == 1
    assert len(testbed.bus_a.received) == received
    assert len(testbed.gateway.find_log_lines("bus_b reports error frames")) == 1
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)


@pytest.fixture
def vxcan_peer(testbed):
    """vcan shows a frame to listeners before its queue, so the second bus becomes a vxcan pair."""
    testbed.bus_b.test_socket.close()
    run_ip("link delete bus_b")
    run_ip("link add bus_b up type vxcan peer name peer")
    run_ip("link set peer up")
    peer = BusEndpoint.open_can("peer").start_receiving()
    assert_forwards_both_ways(testbed.bus_a, peer)
    yield peer
    peer.test_socket.close()
    run_ip("link delete bus_b")
    run_ip("link add bus_b up type vcan")
    testbed.bus_b = BusEndpoint.open_can("bus_b").start_receiving()
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)


@pytest.mark.parametrize("queue_bytes", [32, 1600], ids=["ENOBUFS", "EAGAIN"])
def test_full_transmit_queue_keeps_order_and_expires_frames(testbed, vxcan_peer, queue_bytes):
    run_command(f"tc qdisc add dev bus_b root tbf rate 32kbit burst 100 limit {queue_bytes}")
    burst = make_unique_frames(100)
    testbed.bus_a.send(*burst)
    wait_until(lambda: burst[-1] in vxcan_peer.received)
    assert vxcan_peer.received[-100:] == burst

    run_command(f"tc qdisc change dev bus_b root tbf rate 8bit burst 100 limit {queue_bytes}")
    expired = testbed.gateway.get_metric("lost_frames_total", cause="expired")
    start_time, start_cpu_seconds = time.monotonic(), get_cpu_seconds(testbed.gateway.process)
    testbed.bus_a.send(*(stale := make_unique_frames(100)))
    vxcan_peer.send(*(reverse_frames := make_unique_frames(3)))
    wait_until(lambda: testbed.bus_a.received[-3:] == reverse_frames)
    testbed.gateway.wait_for_metric("lost_frames_total", expired + 100 - 16, cause="expired")
    wait_until(lambda: testbed.gateway.get_metric("queued_frames") == 0)
    assert get_cpu_seconds(testbed.gateway.process) - start_cpu_seconds < 0.5 * (
        time.monotonic() - start_time
    )
    run_command("tc qdisc delete dev bus_b root")
    assert_forwards_both_ways(testbed.bus_a, vxcan_peer)
    assert len(set(stale) & set(vxcan_peer.received)) <= 16


def test_receive_overflow_accounts_for_every_frame(testbed):
    def count_accounted_frames():
        names = ("forwarded_frames_total", "lost_frames_total")
        return sum(testbed.gateway.get_metric(name, side="bus_a") for name in names)

    wait_for_current_metrics(testbed)
    before = count_accounted_frames()
    testbed.gateway.process.send_signal(signal.SIGSTOP)
    max_buffer_bytes = int(Path("/proc/sys/net/core/rmem_max").read_text())
    testbed.bus_a.send(*(messages := make_unique_frames(min(max_buffer_bytes, 2 << 20) // 250)))
    testbed.gateway.process.send_signal(signal.SIGCONT)
    testbed.gateway.wait_for_metric("faults_total", fault="stall")
    wait_until(
        lambda: (
            testbed.gateway.get_metric("queued_frames") == 0 and count_accounted_frames() > before
        )
    )
    testbed.bus_a.send(*make_unique_frames(1))
    testbed.gateway.wait_for_metric("lost_frames_total", side="bus_a", cause="overflow")
    wait_until(lambda: count_accounted_frames() == before + len(messages) + 1)


@requires_guest
@pytest.mark.parametrize("step", [3600, -3600])
def test_wall_clock_step_loses_no_frame(testbed, step):
    steps = testbed.gateway.get_metric("faults_total", fault="clock-step")
    before, after = make_unique_frames(20), make_unique_frames(20)
    testbed.gateway.process.send_signal(signal.SIGSTOP)
    testbed.bus_a.send(*before)
    time.clock_settime(time.CLOCK_REALTIME, time.time() + step)
    testbed.bus_a.send(*after)
    testbed.gateway.process.send_signal(signal.SIGCONT)
    wait_until(lambda: testbed.bus_b.received[-40:] == before + after)
    testbed.gateway.wait_for_metric("faults_total", steps + 1, fault="clock-step")


def test_cangw_loop_is_suppressed(testbed):
    for rule in ("-s bus_a -d bus_b", "-s bus_b -d bus_a"):
        run_command(f"cangw -A {rule} -e")
    testbed.bus_a.send(*make_unique_frames(1))
    testbed.gateway.wait_for_log("return in a loop")
    wait_until(testbed.bus_b.is_idle)
    received = len(testbed.bus_b.received)
    send_paced(testbed.bus_a, messages := make_unique_frames(50), interval_seconds=0.02)
    wait_until(lambda: set(messages) <= set(testbed.bus_b.received))
    assert len(testbed.bus_b.received) - received < 4 * len(messages)
    run_command("cangw -F")
    assert_forwards_both_ways(testbed.bus_a, testbed.bus_b)
