"""The live gateway on SocketCAN beside python-can's bridge and the kernel's cangw.

It runs in a guest, under emulation: only the ratios mean anything.
"""

import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from tools.bench import harness
from tools.bench.measure import GATEWAYD_COMMAND, IMPORT_CAN, print_result

REPLICA_INDICES = range(16)
TRAFFIC_SECONDS = 2
FRAME_RATES_HZ = [round(250 * 2 ** (step / 2)) for step in range(13)]  # up to 16,000
STEADY_RATES_HZ = 500, 2000  # a quiet bus, and a usual one
ROUND_COUNT = 8


def prepare_inputs(directory):
    """On the host, where it is quick."""
    from gatewayd.model.storage import load_model, save_model
    from gatewayd.shipped import MODELS_DIR
    from gatewayd.sim.traffic import simulate_traffic

    save_model(
        harness.replicate_model(load_model(MODELS_DIR / "car"), [REPLICA_INDICES]),
        directory / "model",
    )
    traffic = harness.replicate_traffic(
        harness.pack_records(simulate_traffic(TRAFFIC_SECONDS, seed=3)), REPLICA_INDICES
    )
    ids, counts = np.unique(traffic["id"], return_counts=True)
    for rate in FRAME_RATES_HZ:
        chosen = ids[np.cumsum(counts) <= rate * TRAFFIC_SECONDS]
        traffic[np.isin(traffic["id"], chosen)].tofile(directory / f"{rate}.script")
    for fixture in ("driver", "relay"):
        harness.compile_fixture(fixture, directory)


def open_bus(name):
    can_socket = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
    can_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2 << 20)
    can_socket.bind((name,))
    return can_socket


def create_interface_pair(name):
    """Each bridge has its own pair, so that measurements can alternate."""
    pair = f"{name}1", f"{name}2"
    for interface in pair:
        subprocess.run(["ip", "link", "add", interface, "up", "type", "vcan"], check=True)
    return pair


def load_script(rate, directory):
    """Whole IDs only, so it may fall a little short of the rate."""
    return np.fromfile(directory / f"{rate}.script", harness.RECORD_DTYPE)


def send_traffic(pair, rate, directory):
    """The rate at which frames were sent, and whether all were forwarded."""
    script = load_script(rate, directory)
    with open_bus(pair[0]) as input_socket, open_bus(pair[1]) as output_socket:
        sent, received = (
            harness.TrafficDriver(script, input_socket, output_socket, directory)
            .start()
            .wait_for_records()
        )
    return len(sent) / np.ptp(sent["time"]) * 1e9, len(received) == len(sent)


def measure_min_gap(pair, directory):
    """In microseconds. Each rate gets two attempts, since the host may stall the guest."""
    best = 1.0
    for rate in FRAME_RATES_HZ[2:]:
        attempts = (send_traffic(pair, rate, directory) for _ in range(2))
        if not (reached := next((sent for sent, is_lossless in attempts if is_lossless), 0)):
            break
        best = max(best, reached)
    return 1e6 / best


@contextmanager
def run_bridge(pair, command, descriptors=()):
    devnull = subprocess.DEVNULL
    with subprocess.Popen(command, stdout=devnull, stderr=devnull, pass_fds=descriptors) as process:
        try:
            with open_bus(pair[0]) as input_socket, open_bus(pair[1]) as output_socket:
                output_socket.settimeout(0.5)
                while process.poll() is None and not _is_forwarding(input_socket, output_socket):
                    pass
            while _measure_cpu_seconds(process.pid, time.sleep, 1) > 0.3:  # it is still starting
                pass
            yield process.pid
        finally:
            process.kill()


def _is_forwarding(input_socket, output_socket):
    input_socket.send(bytes(16))
    try:
        return output_socket.recv(16)
    except TimeoutError:
        return None


def _measure_cpu_seconds(pid, job, *arguments):
    before = sum(map(harness.get_cpu_seconds, harness.get_process_family(pid)))
    job(*arguments)
    return sum(map(harness.get_cpu_seconds, harness.get_process_family(pid))) - before


def run_gateway(pair, directory):
    buses = [f"--bus={name}" for name in pair]
    return run_bridge(
        pair, [*GATEWAYD_COMMAND, *buses, "--mode=protect", "--model", directory / "model"]
    )


def run_can_bridge(pair):
    command = [sys.executable, "-c", f"{IMPORT_CAN}.bridge; can.bridge.main()"]
    for index, name in enumerate(pair, 1):
        command += [f"--bus{index}-interface", "socketcan", f"--bus{index}-channel", name]
    return run_bridge(pair, command)


def run_c_relay(pair, directory):
    """Shows what the guest's kernel alone takes to wake a process for each frame."""
    descriptors = [open_bus(name).detach() for name in pair]
    return run_bridge(pair, [directory / "relay", *map(str, descriptors)], descriptors)


def measure_cpu_per_frame(pids, rate, directory):
    """In microseconds, for each pair's bridge. Alternates them, to share the host's load."""
    rounds = [
        [
            _measure_cpu_seconds(pid, send_traffic, pair, rate, directory)
            for pair, pid in pids.items()
        ]
        for _ in range(ROUND_COUNT)
    ]
    return np.min(rounds, axis=0) / len(load_script(rate, directory)) * 1e6


def run_in_guest(directory):
    ours, peer, relay, kernel = map(create_interface_pair, ("ours", "peer", "relay", "kernel"))
    with run_can_bridge(peer) as peer_pid, run_c_relay(relay, directory) as relay_pid:
        with run_gateway(ours, directory) as pid:
            pids = {ours: pid, peer: peer_pid, relay: relay_pid}
            costs = {rate: measure_cpu_per_frame(pids, rate, directory) for rate in STEADY_RATES_HZ}
            gap = measure_min_gap(ours, directory)
        peer_gap = measure_min_gap(peer, directory)
    subprocess.run(["cangw", "-A", "-s", kernel[0], "-d", kernel[1], "-e"], check=True)
    for rate, (cpu, peer_cpu, relay_cpu) in costs.items():
        sent = len(load_script(rate, directory)) / TRAFFIC_SECONDS
        label = f"vcan: CPU per frame at {sent:.0f} a second, beside can.bridge"
        print_result(label, cpu, peer_cpu, unit="us", faster=2)
        print_result("  a C relay's", relay_cpu, peer_cpu, unit="us")
    print_result(
        "vcan: minimum gap without loss, beside can.bridge", gap, peer_gap, unit="us", faster=2
    )
    print_result(
        "vcan: minimum gap without loss, beside cangw",
        gap,
        measure_min_gap(kernel, directory),
        unit="us",
    )


def main():
    if sys.argv[1:]:
        run_in_guest(Path(sys.argv[1]))
        return
    with tempfile.TemporaryDirectory() as directory:
        prepare_inputs(Path(directory))
        guest = Path(__file__).parents[1] / "with-vcan"
        subprocess.run([guest, sys.executable, "-m", "tools.bench.vcan", directory], check=True)


if __name__ == "__main__":
    main()
