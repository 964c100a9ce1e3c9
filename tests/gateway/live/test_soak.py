"""Long runs, for `make soak`. They need an otherwise idle machine."""

import os
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace
from support.live import NO_EXPIRY, BusEndpoint, GatewayProcess

from gatewayd.frames.frame import EXTENDED_FLAG, MILLISECOND, SECOND
from gatewayd.model.storage import save_model

sys.path.append(str(Path(__file__).parents[3]))
from tools.bench import harness

pytestmark = pytest.mark.soak

FULL_BUS_FRAMES_PER_SECOND = 21_276  # empty frames a second, at 1 Mbit/s
DURATION_SECONDS = int(os.environ.get("SOAK_SECONDS", 120))
REPLICA_INDEXES = range(17), range(17, 34)  # of the car, on each bus: slightly more than a full bus
INJECTED = EXTENDED_FLAG | 1 << 28


def create_large_buffer_buses():
    pairs = harness.create_socket_pair(), harness.create_socket_pair()
    return [
        BusEndpoint(f"fd:{gateway_socket.fileno()}", test_socket, gateway_socket)
        for test_socket, gateway_socket in pairs
    ]


def make_fuzzing_records(times, seed):
    frames, rng = np.zeros(len(times), harness.RECORD_DTYPE), np.random.default_rng(seed)
    frames["time"], frames["shape"] = times, 8
    frames["id"] = INJECTED | rng.integers(0, 1 << 28, len(times))
    frames["data"] = rng.integers(0, 1 << 63, len(times))
    return frames


def make_attack_records(channel_index):
    """Of every ten seconds, two of fuzzing and then two of flooding, on each bus in turn."""
    times = np.arange(5 * SECOND, DURATION_SECONDS * SECOND, MILLISECOND // 4)
    phase = (times // SECOND + 5 * channel_index) % 10
    frames = make_fuzzing_records(times, channel_index)
    frames["id"][phase >= 2], frames["data"][phase >= 2] = INJECTED, 0
    return frames[phase < 4]


def get_memory_megabytes(gateway):
    return np.array(
        [
            harness.get_resident_megabytes(pid)
            for pid in harness.get_process_family(gateway.process.pid)
        ]
    )


def test_two_full_buses_under_attack_while_scraped_and_reloaded(drive, model, tmp_path):
    models = harness.replicate_model(model, REPLICA_INDEXES)
    for name in ("even", "odd"):
        save_model(replace(models, notes=[name]), tmp_path / name)
    config = tmp_path / "gatewayd.toml"
    config.write_text('model = "even"')
    car = harness.pack_records(drive(DURATION_SECONDS))
    genuine = [
        harness.replicate_traffic(car, replica_indexes) for replica_indexes in REPLICA_INDEXES
    ]
    buses = create_large_buffer_buses()
    drivers = [
        harness.TrafficDriver(
            harness.merge_by_time(genuine[channel_index], make_attack_records(channel_index)),
            *(buses[channel_index].test_socket, buses[1 - channel_index].test_socket),
            *(tmp_path, f"side{channel_index}"),
        )
        for channel_index in (0, 1)
    ]
    options = "--config", config, "--mode", "protect", "--state", tmp_path / "state"
    with GatewayProcess(
        buses, *options, "--events", tmp_path / "events"
    ).wait_until_ready() as gateway:
        sizes = []
        for driver in drivers:
            driver.start()
        while all(driver.process.poll() is None for driver in drivers):
            time.sleep(1)
            assert gateway.scrape_metrics()
            sizes.append(get_memory_megabytes(gateway))
            config.write_text(f'model = "{("even", "odd")[len(sizes) // 10 % 2]}"')
            gateway.process.send_signal(signal.SIGHUP)
        results = [driver.wait_for_records() for driver in drivers]
        all_totals = gateway.stop()
    for expected, (sent, received), totals in zip(genuine, results, all_totals, strict=True):
        assert totals["lost"] == {}
        assert len(expected) / np.ptp(sent["time"]) * SECOND >= FULL_BUS_FRAMES_PER_SECOND
        forwarded = received[received["id"] & INJECTED != INJECTED]
        assert len(forwarded) == len(expected)
        assert np.array_equal(forwarded[harness.FRAME_FIELDS], expected[harness.FRAME_FIELDS])
        assert len(received) - len(forwarded) < 0.05 * (len(sent) - len(expected))
    third = len(sizes) // 3
    early, late = np.max(sizes[third : 2 * third], axis=0), np.max(sizes[2 * third :], axis=0)
    print("megabytes:", early, late)
    assert (late < early + 5).all()


def test_ten_million_random_ids_leave_memory_labels_and_log_bounded(model_dir, tmp_path):
    buses = create_large_buffer_buses()
    options = *NO_EXPIRY, "--model", model_dir, "--mode", "protect", "--state", tmp_path / "state"
    sizes, series = [], []
    with GatewayProcess(buses, *options).wait_until_ready() as gateway:
        for million in range(10):
            script = make_fuzzing_records(np.zeros(1_000_000), million)
            harness.TrafficDriver(
                script, buses[0].test_socket, buses[1].test_socket, tmp_path
            ).start().wait_for_records()
            sizes.append(get_memory_megabytes(gateway))
            series.append(len(gateway.scrape_metrics()))
        gateway.wait_for_metric("frames_total", 10_000_000)
        gateway.stop()
    print("megabytes:", sizes[2], sizes[-1])
    assert (sizes[-1] < np.max(sizes[:3], axis=0) + 5).all()
    assert series[-1] <= series[1] + 2
    assert len(gateway.lines) < 60  # each million is one incident, of about four lines
