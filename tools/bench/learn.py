"""Times `learn` on five minutes of a busy bus and on fifty, and its memory on an hour.

The bus is the busiest real one in GATEWAYD_DATA, repeated; without that directory, it is
the simulated car.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from itertools import count, takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

from gatewayd.frames.frame import SECOND
from gatewayd.logs.reader import open_log
from gatewayd.logs.writer import write_log
from tools.bench.measure import GATEWAYD_COMMAND, measure_cost, print_result

BUSIEST_LOG = "vehicles/giulia/learn/00.log.gz"
TYPICAL_MINUTES, GROWTH_FACTOR, MEMORY_TEST_MINUTES = 5, 10, 60
MAX_SECONDS, MAX_MEGABYTES = 30, 1000
PAUSE_NS = 2 * SECOND  # between repetitions, so that the boundary is not a step in every signal


def load_drive():
    if "GATEWAYD_DATA" not in os.environ:
        from gatewayd.sim.traffic import simulate_traffic

        return simulate_traffic(TYPICAL_MINUTES * 60)
    with open_log(Path(os.environ["GATEWAYD_DATA"], BUSIEST_LOG)) as log:
        return [frame for batch in log for frame in batch]


def write_drive(path, minutes):
    frames = load_drive()
    start, duration_ns = frames[0].timestamp_ns, frames[-1].timestamp_ns - frames[0].timestamp_ns
    end = start + minutes * 60 * SECOND
    end += (end - start) // duration_ns * PAUSE_NS
    repeated = (
        f.with_timestamp(f.timestamp_ns + repetition * (duration_ns + PAUSE_NS))
        for repetition in count()
        for f in frames
    )
    write_log(path, takewhile(lambda frame: frame.timestamp_ns < end, repeated), ["can0"])


def measure_learning(minutes):
    with TemporaryDirectory() as scratch:
        log = Path(scratch, "drive.log")
        # In a process of its own, since a command's peak memory is counted from its parent's.
        with ProcessPoolExecutor(1) as writer:
            writer.submit(write_drive, log, minutes).result()
        return measure_cost([*GATEWAYD_COMMAND, "learn", log, "--model", Path(scratch, "model")], 1)


def main():
    typical, large, hour = map(
        measure_learning, (TYPICAL_MINUTES, GROWTH_FACTOR * TYPICAL_MINUTES, MEMORY_TEST_MINUTES)
    )
    print_result("learn: five minutes of a busy bus", typical.seconds, under=MAX_SECONDS)
    print_result("  its CPU time", typical.cpu_seconds)
    print_result(
        "learn: fifty minutes, beside five", large.seconds, typical.seconds, within=GROWTH_FACTOR
    )
    print_result("  its CPU time", large.cpu_seconds, typical.cpu_seconds)
    print_result("learn: memory on an hour", hour.megabytes, unit="MB", under=MAX_MEGABYTES)


if __name__ == "__main__":
    main()
