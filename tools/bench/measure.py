"""Times a job beside its peer, and prints one row with their ratio and the target."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

GATEWAYD_COMMAND = (sys.executable, "-P", "-m", "gatewayd")

# With the mf4 extra installed, `import can` takes a second longer, which would bias the ratio.
IMPORT_CAN = "import sys; sys.modules['asammdf'] = None; import can"

Job = Callable[[], object] | Sequence[object] | str
"""A callable, a command's arguments, or a shell line."""


@dataclass(frozen=True, order=True)
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: (
        float  # a command's peak memory, which Linux counts from its parent's; 0 for a callable
    )


def measure_cost(job: Job, runs: int = 3) -> Cost:
    """The fastest of several runs, since noise only ever adds time."""
    return min(
        _measure_callable(job) if callable(job) else _measure_command(job) for _ in range(runs)
    )


def compare_with_peer(
    label: str, job: Job, peer: Job, *, faster: float = 0, within: float = 0, runs: int = 3
) -> bool:
    ours, peer_cost = measure_cost(job, runs), measure_cost(peer, runs)
    return print_result(label, ours.seconds, peer_cost.seconds, faster=faster, within=within)


def print_result(
    label: str,
    ours: float,
    peer: float | None = None,
    *,
    unit: str = "s",
    faster: float = 0,
    within: float = 0,
    under: float = 0,
) -> bool:
    """Prints a cost (less is better) and says whether it meets its target, if it has one.

    The target is to be so many times `faster` than the peer, or `within` so many times of it, or
    `under` a fixed figure.
    """
    line, target, met = f"{label:58}{ours:10.4g} {unit:5}", "", True
    if under:
        target, met = f"under {under:g}", ours < under
    if peer is not None and faster:
        line += f" peer {peer:9.4g} {peer / ours:7.2f}x faster  "
        target, met = f"{faster:g}x", peer / ours >= faster
    elif peer is not None:
        line += f" peer {peer:9.4g} {ours / peer:7.2f}x the peer"
        if within:
            target, met = f"within {within:g}x", ours / peer <= within
    print(f"{line} target {target}: {'met' if met else 'MISSED'}" if target else line, flush=True)
    return met


def _measure_callable(job: Callable[[], object]) -> Cost:
    start, cpu = time.perf_counter(), time.process_time()
    job()
    return Cost(time.perf_counter() - start, time.process_time() - cpu, 0)


def _measure_command(job: Sequence[object] | str) -> Cost:
    command = ["sh", "-c", job] if isinstance(job, str) else [str(word) for word in job]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        assert process.stderr
        error_output = process.stderr.read()
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(command)} failed:\n{error_output[-2000:].decode(errors='replace')}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
