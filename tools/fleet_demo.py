"""Starts the cloud and three simulated cars under attack, and prints the console's address.

Each car is a real gateway, which reads its traffic from a pipe in real time.
"""

import argparse
import itertools
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from gatewayd.frames.frame import SECOND, Frame
from gatewayd.logs.writer import CandumpWriter
from gatewayd.shipped import MODELS_DIR
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic

GATEWAYD_COMMAND = (sys.executable, "-P", "-m", "gatewayd")
CARS = {
    "courier-1": ("flood", "masquerade", "replay"),
    "shuttle-2": ("spoof", "suspension", "plateau"),
    "taxi-3": ("plateau", "fuzz", "flam"),
}
DRIVE_SECONDS = 45
ATTACK_INTERVAL_SECONDS = 15
TICK_SECONDS = 0.1


def generate_drive(kinds: tuple[str, ...], seed: int, first_attack: float) -> Iterator[bytes]:
    """One drive under attack, as a chunk of candump's text for each tick."""
    attacks = [
        Attack(kind, first_attack + index * ATTACK_INTERVAL_SECONDS, seconds=3)
        for index, kind in enumerate(kinds)
    ]
    frames = apply_attacks(simulate_traffic(DRIVE_SECONDS, seed), attacks, seed).frames
    writer, now = CandumpWriter(["can0"]), time.time_ns()
    for _, tick in itertools.groupby(
        frames, lambda f: f.timestamp_ns // int(TICK_SECONDS * SECOND)
    ):
        for f in tick:
            writer.add_frame(
                Frame(
                    now + f.timestamp_ns,
                    f.can_id,
                    f.length,
                    f.head,
                    f.tail,
                    f.flags,
                    f.channel_index,
                )
            )
        yield writer.take_bytes()


def drive_fleet(broker: str, directory: Path, drive_index: int, speed: float) -> None:
    with ExitStack() as stack:
        gateways, drives = [], []
        for index, (name, kinds) in enumerate(CARS.items()):
            arguments = ["--replay", "--model", MODELS_DIR / "car", "--vehicle", name]
            arguments += ["--mqtt", broker, "--state", directory / name]
            log = stack.enter_context((directory / f"{name}.log").open("w"))
            gateway = Popen(
                [*GATEWAYD_COMMAND, *arguments], stdin=PIPE, stdout=DEVNULL, stderr=log, bufsize=0
            )
            gateways.append(gateway)
            stack.callback(gateway.wait)
            stack.callback(gateway.stdin.close)
            drives.append(
                generate_drive(
                    kinds, seed=drive_index * len(CARS) + index, first_attack=3 + 3 * index
                )
            )
        for chunks in zip(*drives, strict=False):
            for gateway, chunk in zip(gateways, chunks, strict=True):
                with suppress(BrokenPipeError):  # its log says why, below
                    gateway.stdin.write(chunk)
            time.sleep(TICK_SECONDS / speed)
    for name, gateway in zip(CARS, gateways, strict=True):
        if gateway.returncode:
            sys.exit(f"{name}'s gateway failed:\n{(directory / f'{name}.log').read_text()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--drives", type=int, help="stop after so many, and list the incidents")
    parser.add_argument("--speed", type=float, default=1, help="multiple of real time")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as directory, suppress(KeyboardInterrupt):
        db = ("--db", f"sqlite:///{directory}/cloud.db")
        serve = [
            *GATEWAYD_COMMAND,
            "cloud",
            "serve",
            *db,
            "--listen",
            "127.0.0.1:0",
            "--broker-port",
            "0",
        ]
        # Without the user's GATEWAYD_WEBHOOK, which must not receive simulated attacks.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("GATEWAYD_")}
        with Popen(serve, stdout=PIPE, text=True, env=environment) as cloud:
            try:
                broker, console = cloud.stdout.readline(), cloud.stdout.readline()
                if not console:
                    sys.exit("The cloud did not start.")
                print(f"\n{console}\nThree cars are driving. Ctrl-C stops them.", flush=True)
                for drive_index in itertools.islice(itertools.count(), options.drives):
                    drive_fleet(broker.split()[-1], Path(directory), drive_index, options.speed)
                subprocess.run([*GATEWAYD_COMMAND, "cloud", "incidents", *db], check=True)
            finally:
                cloud.terminate()


if __name__ == "__main__":
    main()
