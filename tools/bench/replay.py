"""Replay, through each input and output, beside python-can only reading the same frames."""

import argparse
import itertools
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import can

from gatewayd.frames.frame import (
    ERROR_FLAG,
    EXTENDED_FLAG,
    FD_FLAG,
    ID_MASK,
    MILLISECOND,
    REMOTE_FLAG,
    SECOND,
    make_frame,
)
from gatewayd.logs.messages import to_message
from gatewayd.logs.reader import open_log
from gatewayd.logs.writer import write_log
from gatewayd.sim.attacks import ATTACK_KINDS, Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.traffic_profile import TrafficProfile
from tools.bench.measure import GATEWAYD_COMMAND, IMPORT_CAN, measure_cost, print_result
from tools.bench.vendor_logs import EXTENDED_ONLY_FORMATS, VENDOR_FORMATS

PEER_SCRIPT = f"{IMPORT_CAN}\nfor _ in can.LogReader(sys.argv[1]): pass"
READER_SCRIPT = """import pathlib, sys
from gatewayd.logs.reader import open_log
with open_log(pathlib.Path(sys.argv[1])) as log:
    assert sum(map(len, log)) == int(sys.argv[2]) and not log.warnings, log.warnings
"""
# A process inherits its parent's peak memory, so a small one runs in between.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
)
# python-can cannot write FD frames to TRC.
TRACES = [(".asc", False), (".blf", False), (".trc", False), (".asc", True), (".blf", True)]
CHANNELS = ["can0", "can1"]
PARTS = ["text", "formats", "traces", "attacks"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=4_000_000)
    parser.add_argument(
        "--vehicle", default="giulia", help="a directory in $GATEWAYD_DATA/vehicles"
    )
    parser.add_argument("--only", choices=PARTS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        benchmark = ReplayBenchmark(Path(name), options.vehicle, options.frames)
        for part in [options.only] if options.only else PARTS:
            getattr(benchmark, f"measure_{part}")()


class ReplayBenchmark:
    def __init__(self, directory, vehicle, frame_count):
        self.directory, self.frame_count = directory, frame_count
        self.model, self.out = directory / "model", directory / "out"
        if data := os.environ.get("GATEWAYD_DATA"):
            learning_logs = sorted(Path(data, "vehicles", vehicle, "learn").iterdir())
            with open_log(Path(data, "vehicles", vehicle, "clean.log.gz")) as log:
                self.drive = [frame for batch in log for frame in batch]
            print(f"Replay of the {vehicle}'s clean drive, repeated")
        else:
            learning_logs = [self.write_repeated("learn.log", simulate_traffic(120, 1), 150_000)]
            self.drive = simulate_traffic(60, 2)
            print("Replay of the simulated car; set GATEWAYD_DATA for real frames")
        learn = [*GATEWAYD_COMMAND, "learn", *learning_logs, "--model", self.model]
        subprocess.run(learn, check=True, capture_output=True)

    def write_repeated(self, name, frames, frame_count):
        write_log(self.directory / name, repeat_frames(frames, frame_count), CHANNELS)
        return self.directory / name

    def replay(self, *arguments, pipe=None, runs=3):
        command = [*GATEWAYD_COMMAND, "--replay", *arguments, "--model", self.model]
        job = f"cat {shlex.quote(str(pipe))} | {shlex.join(map(str, command))}" if pipe else command
        costs = []
        for _ in range(runs):
            self.out.unlink(missing_ok=True)  # freeing the last run's output is no part of this one
            costs.append(measure_cost(job, 1))
        return min(costs)

    def measure_peak_megabytes(self, log):
        arguments = [*GATEWAYD_COMMAND, "--replay", log, "--model", self.model, "--out", self.out]
        peak = subprocess.run(
            [sys.executable, "-c", PEAK_MEMORY_SCRIPT, *arguments], capture_output=True, check=True
        )
        return float(peak.stdout)

    def measure_text(self):
        log = self.write_repeated("drive.log", self.drive, self.frame_count)
        plain, peer = self.replay(log, "--out", self.out, runs=5), measure_peer(log, 2)
        print_result(f"candump, {self.frame_count:,} frames, --out", plain.seconds, peer, faster=10)
        table = self.directory / "drive.csv"
        with table.open("w") as file:
            file.writelines(map(format_hcrl_row, repeat_frames(self.drive, self.frame_count)))
        compressed = self.write_repeated("drive.log.gz", self.drive, self.frame_count)
        variants = {
            "HCRL CSV": self.replay(table, "--out", self.out),
            "a pipe": self.replay("--out", self.out, pipe=log),
            "gzip": self.replay(compressed, "--out", self.out),
            "--verdicts": self.replay(log, "--verdicts", self.out),
        }
        for label, cost in variants.items():
            print_result(f"  {label}, beside that", cost.seconds, plain.seconds, within=2)
        tenth, hundredth = self.frame_count // 10, self.frame_count // 100
        for frame_count in (hundredth, tenth):
            small = self.write_repeated("small.log", self.drive, frame_count)
            ours = self.replay(small, "--out", self.out).seconds
            print_result(
                f"candump, {frame_count:,} frames, --out", ours, measure_peer(small, 3), faster=1
            )
        peaks = self.measure_peak_megabytes(log), self.measure_peak_megabytes(small)
        print_result("memory, beside a tenth of the log", *peaks, unit="MB", within=1.1)

    def measure_formats(self):
        """CPU time to read each text format, and python-can's for the same frames from candump."""
        frame_count = self.frame_count // 4
        classic = [
            frame
            for frame in self.drive
            if frame.length
            and not (frame.can_id & (REMOTE_FLAG | ERROR_FLAG) or frame.flags & FD_FLAG)
        ]
        extended = [make_frame(f.timestamp_ns, f.can_id | EXTENDED_FLAG, f.data) for f in classic]
        candump = self.write_repeated("drive.log", classic, frame_count)
        peer = measure_cost([sys.executable, "-c", PEER_SCRIPT, candump], 2).cpu_seconds
        log = self.directory / "drive.txt"
        for name, (header, format_frame) in VENDOR_FORMATS.items():
            frames = repeat_frames(
                extended if name in EXTENDED_ONLY_FORMATS else classic, frame_count
            )
            with log.open("w") as file:
                file.write(f"{header}\n")
                file.writelines(f"{format_frame(frame)}\n" for frame in frames)
            cost = measure_cost([sys.executable, "-P", "-c", READER_SCRIPT, log, frame_count], 2)
            print_result(
                f"reading {name}, {frame_count:,} frames, CPU", cost.cpu_seconds, peer, faster=1
            )

    def measure_traces(self):
        frame_count = self.frame_count // 4
        for suffix, fd in TRACES:
            log = self.directory / f"drive{suffix}"
            with can.Logger(log) as logger:
                for frame in repeat_frames(self.drive, frame_count):
                    message = to_message(frame, "can0")
                    message.is_fd = message.bitrate_switch = fd
                    logger(message)
            ours = self.replay(log, "--out", self.out, runs=2).seconds
            label = f"{suffix[1:].upper()}{' of FD frames' * fd}, {frame_count:,} frames, --out"
            print_result(label, ours, measure_peer(log, 2), within=1.2)

    def measure_attacks(self):
        """Each attack is on for a third of the time."""
        profile, frame_count = TrafficProfile(self.drive), self.frame_count // 4
        seconds = (self.drive[-1].timestamp_ns - self.drive[0].timestamp_ns) / SECOND
        for kind in ATTACK_KINDS:
            episodes = [Attack(kind, start, 3) for start in range(3, int(seconds) - 4, 9)]
            log = self.write_repeated(
                "attacked.log", apply_attacks(profile, episodes).frames, frame_count
            )
            ours = self.replay(log, "--out", self.out, runs=2).seconds
            print_result(
                f"under {kind}, {frame_count:,} frames, --out", ours, measure_peer(log, 1), faster=3
            )


def measure_peer(log, runs):
    return measure_cost([sys.executable, "-c", PEER_SCRIPT, log], runs).seconds


def repeat_frames(frames, frame_count):
    duration_ns = (
        frames[-1].timestamp_ns - frames[0].timestamp_ns
    ) // MILLISECOND * MILLISECOND + MILLISECOND
    repeated = (
        frame.with_timestamp(frame.timestamp_ns + n * duration_ns)
        for n in itertools.count()
        for frame in frames
    )
    return itertools.islice(repeated, frame_count)


def format_hcrl_row(frame):
    data = "" if frame.can_id & (REMOTE_FLAG | ERROR_FLAG) else frame.data.hex(",")
    time = f"{frame.timestamp_ns // SECOND}.{frame.timestamp_ns % SECOND // 1000:06}"
    return f"{time},{frame.can_id & ID_MASK:04x},{len(frame.data)},{data}{',' * bool(data)}R\n"


if __name__ == "__main__":
    main()
