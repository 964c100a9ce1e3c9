"""`gatewayd simulate`: writes the traffic of a simulated vehicle."""

from itertools import chain
from pathlib import Path

import click

MAX_DURATION_SECONDS = 2 * 3600  # a drive is planned in memory, at about 500 MB per hour


@click.command(
    epilog="Example: gatewayd simulate --seconds 300 -o drive.log",
    short_help="Write the traffic of a simulated vehicle.",
)
@click.option("--out", "-o", type=Path, default="-", metavar="LOG", help="- is standard output.")
@click.option(
    "--seconds",
    type=click.IntRange(1, MAX_DURATION_SECONDS),
    default=60,
    help="Duration of the drive.",
)
@click.option("--seed", type=click.IntRange(0), default=0, help="Random seed of the drive.")
@click.option(
    "--vehicle",
    type=click.Choice(["car", "truck"]),
    default="car",
    help="The truck has J1939 IDs and FD frames.",
)
def command(out: Path, seconds: int, seed: int, vehicle: str) -> None:
    """Write a clean drive of a simulated vehicle, in candump's log format."""
    from gatewayd.logs.writer import write_log
    from gatewayd.sim.drive import Drive
    from gatewayd.sim.traffic import generate_frame_batches
    from gatewayd.sim.vehicle import load_car, load_truck

    definition = load_car() if vehicle == "car" else load_truck()
    frames = chain.from_iterable(generate_frame_batches(definition, Drive(seconds, seed), seconds))
    write_log(out, frames, definition.channels)
