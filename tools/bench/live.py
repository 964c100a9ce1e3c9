"""The live gateway on fd:N beside a relay in C: delay, start-up, memory and idle CPU.

python -m tools.bench.live [PLOT.svg]
"""

import signal
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gatewayd.model.storage import load_model
from gatewayd.shipped import MODELS_DIR
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic
from tools.bench import harness
from tools.bench.measure import GATEWAYD_COMMAND, IMPORT_CAN, measure_cost, print_result

sys.path.append(str(Path(__file__).parents[2] / "tests"))
from support.mosquitto import Mosquitto, find_free_port

MODEL_DIRECTORY = MODELS_DIR / "car"
PROTECT_COMMAND = (*GATEWAYD_COMMAND, "--model", MODEL_DIRECTORY, "--mode", "protect")
WARM_UP_FRAMES = 2000  # until then the reporter is starting, and the channel is not matched


@contextmanager
def run_bridge(command, prefix="--bus=fd:"):
    """Yields the process, the two sockets, and the seconds until it forwarded a frame."""
    (input_socket, first), (output_socket, second) = (
        harness.create_socket_pair(),
        harness.create_socket_pair(),
    )
    descriptors = first.fileno(), second.fileno()
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [*map(str, command), *(f"{prefix}{end}" for end in descriptors)],
        pass_fds=descriptors,
        stderr=subprocess.DEVNULL,
    )
    with input_socket, output_socket, process:
        first.close()
        second.close()
        try:
            input_socket.send(bytes(16))
            assert output_socket.recv(16), "the bridge exited without forwarding"
            yield process, input_socket, output_socket, time.perf_counter() - start_time
        finally:
            process.terminate()


def measure_delays(script, input_socket, output_socket, directory, on_each_second=lambda: None):
    """In microseconds, from just before the write to just after the read; and which are repairs."""
    driver = harness.TrafficDriver(script, input_socket, output_socket, directory).start()
    while driver.process.poll() is None:
        time.sleep(1)
        on_each_second()
    sent, received = driver.wait_for_records()
    sources = sent[harness.match_sent_indices(sent, received)]
    delay = (received["time"] - sources["time"]) / 1000
    return delay[WARM_UP_FRAMES:], (received["data"] != sources["data"])[WARM_UP_FRAMES:]


def measure_idle_host(directory, relay):
    """Alternates the two, so that both run under the same host load."""
    script = harness.pack_records(simulate_traffic(8, seed=3))
    ours, peer_delays = [], []
    for _ in range(3):
        with run_bridge(PROTECT_COMMAND) as (_, input_socket, output_socket, _):
            ours.append(measure_delays(script, input_socket, output_socket, directory)[0])
        with run_bridge([relay], "") as (_, input_socket, output_socket, _):
            peer_delays.append(measure_delays(script, input_socket, output_socket, directory)[0])
    ours, peer_delays = np.concatenate(ours), np.concatenate(peer_delays)
    print_result(
        "live delay, median", np.median(ours), np.median(peer_delays), unit="us", within=1.35
    )
    return {"gatewayd": ours, "C relay": peer_delays}


def measure_under_load(directory, relay):
    """The relay carries the measured frames while a gatewayd beside it is scraped and reloaded."""
    attacks = [Attack("garble", start=start, seconds=0.3) for start in range(3, 28, 3)]
    script = harness.pack_records(apply_attacks(simulate_traffic(30, seed=4), attacks).frames)
    port = find_free_port()
    scraper = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with Mosquitto(directory) as broker:
        reporting_options = (
            "--metrics",
            port,
            "--mqtt",
            broker.url,
            "--vehicle",
            "car",
            "--state",
            directory,
        )
        with run_bridge([*PROTECT_COMMAND, *reporting_options]) as (
            process,
            input_socket,
            output_socket,
            _,
        ):

            def scrape_and_reload():
                scraper.open(f"http://127.0.0.1:{port}/metrics").read()
                process.send_signal(signal.SIGHUP)

            ours, _ = measure_delays(
                script, input_socket, output_socket, directory, scrape_and_reload
            )
            with run_bridge([relay], "") as (_, relay_near, relay_far, _):
                peer_delays, _ = measure_delays(
                    script, relay_near, relay_far, directory, scrape_and_reload
                )
            forwarder, reporter = harness.get_process_family(process.pid)
            print_result(
                "live memory, forwarder",
                harness.get_resident_megabytes(forwarder),
                unit="MB",
                under=100,
            )
            print_result(
                "live memory, reporter",
                harness.get_resident_megabytes(reporter),
                unit="MB",
                under=100,
            )
            before = harness.get_cpu_seconds(forwarder) + harness.get_cpu_seconds(reporter)
            time.sleep(10)
            cpu_seconds = (
                harness.get_cpu_seconds(forwarder) + harness.get_cpu_seconds(reporter) - before
            )
            print_result("live idle CPU, both processes", cpu_seconds * 10, unit="%", under=1)
    tails = np.percentile(ours, 99.9), np.percentile(peer_delays, 99.9)
    print_result(
        "live delay, 99.9th percentile, scraped, reloaded, MQTT", *tails, unit="us", within=2
    )
    return {"gatewayd, under load": ours, "C relay, under load": peer_delays}


def measure_repairs(directory, relay_delays):
    model = load_model(MODEL_DIRECTORY, lazy=True)
    target = min(
        (model.messages[n] for n in model.repair_networks), key=lambda message: message.period
    )
    attacks = [Attack("garble", at, seconds=0.5, can_id=target.can_id) for at in range(2, 20)]
    script = harness.pack_records(apply_attacks(simulate_traffic(21, seed=5), attacks).frames)
    with run_bridge(PROTECT_COMMAND) as (_, input_socket, output_socket, _):
        delay, repaired = measure_delays(script, input_socket, output_socket, directory)
    tails = np.percentile(delay[repaired], 99), np.percentile(relay_delays, 99)
    print_result("delay of a repaired frame, 99th percentile", *tails, unit="us", under=222 / 2)
    medians = np.median(delay[repaired]), np.median(delay[~repaired])
    print_result("  its median, beside the frames that passed", *medians, unit="us")
    return {"gatewayd, repaired frames": delay[repaired]}


def measure_start_up():
    starts, stops = [], []
    for _ in range(5):
        with run_bridge(PROTECT_COMMAND) as (*_, seconds):
            starts.append(seconds)
            time.sleep(1)  # for the reporter to start
            stopping = time.perf_counter()
        stops.append(time.perf_counter() - stopping)
    imports = sys.executable, "-c", f"{IMPORT_CAN}, onnxruntime"
    peer = measure_cost(["env", "ORT_DISABLE_TELEMETRY=1", *imports], 5)
    print_result("start to first forwarded frame", min(starts), peer.seconds, within=1.5)
    print_result("SIGTERM to the end of the process", min(stops))


def plot_delays(series, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for name, values in series.items():
        tail_fractions = np.geomspace(1, 3 / len(values), 200)
        color = "0.45" if "relay" in name else "C1" if "repaired" in name else "C0"
        style = "--" if "load" in name else "-"
        axes.loglog(
            np.quantile(values, 1 - tail_fractions), tail_fractions, style, color=color, label=name
        )
    axes.set(xlabel="delay through the gateway (µs)", ylabel="share of frames that took longer")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None})


def main():
    measure_start_up()
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        relay = harness.compile_fixture("relay", directory)
        series = measure_idle_host(directory, relay) | measure_under_load(directory, relay)
        series |= measure_repairs(directory, series["C relay"])
    if sys.argv[1:]:
        plot_delays(series, sys.argv[1])


if __name__ == "__main__":
    main()
