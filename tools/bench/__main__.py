"""Runs every benchmark in turn, or those named: python -m tools.bench [NAME...]"""

import subprocess
import sys

from tools.bench.measure import GATEWAYD_COMMAND, IMPORT_CAN, compare_with_peer

PYTHON = (sys.executable, "-P")
BENCHMARK_ARGUMENTS = {
    "replay": [],
    "live": ["build/latency.svg"],
    "vcan": [],
    "learn": [],
    "offline_commands": [],
    "methods": [],
    "classification": [],
    "cloud": [],
    "console": [],
}


def measure_command_line():
    peer = [*PYTHON, "-c", IMPORT_CAN]
    for option in ("--help", "--version"):
        compare_with_peer(
            f"gatewayd {option}", [*GATEWAYD_COMMAND, option], peer, within=1, runs=10
        )


def main():
    names = sys.argv[1:] or ["cli", *BENCHMARK_ARGUMENTS]
    failed = []
    for name in names:
        print(f"\n== {name}", flush=True)
        if name == "cli":
            measure_command_line()
        elif subprocess.run(
            [*PYTHON, "-m", f"tools.bench.{name}", *BENCHMARK_ARGUMENTS[name]]
        ).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"did not finish: {', '.join(failed)}")


if __name__ == "__main__":
    main()
