"""`gatewayd inject`: injects attacks into a log."""

from pathlib import Path

import click

from gatewayd.cli.output import json_option, print_json, print_notes, print_rows
from gatewayd.cli.read_options import add_read_options
from gatewayd.frames.bit_times import DEFAULT_BITRATE
from gatewayd.logs.options import ReadOptions
from gatewayd.sim.attackers import (
    ATTACK_KINDS,
    DEFAULT_DURATION_SECONDS,
    SIGNAL_ATTACKS,
    SPARSE_DURATION_SECONDS,
)

_KINDS = ATTACK_KINDS | SIGNAL_ATTACKS
_KINDS_HELP = "\n".join(f"  {kind:18}{attacker.__doc__}" for kind, attacker in _KINDS.items())
MAX_DURATION_SECONDS = 3600  # a one-hour flood is ten million frames


@click.command(
    short_help="Inject attacks into a log, and write the ground truth.",
    epilog=f"\b\nAttack kinds:\n{_KINDS_HELP}\n\n"
    "Example: gatewayd inject drive.log --attack spoof -o attacked.log",
)
@click.argument("log", type=Path)
@click.option(
    "--attack",
    "kinds",
    type=click.Choice(list(_KINDS), case_sensitive=False),
    metavar="KIND",
    multiple=True,
    required=True,
    help="The attack kind. Repeat it to run several in sequence.",
)
@click.option("--out", "-o", type=Path, metavar="LOG", show_default="NAME-attacked.log beside LOG")
@click.option(
    "--id", "target", metavar="HEX", help="The ID to attack.", show_default="a frequent ID"
)
@click.option(
    "--start",
    type=click.FloatRange(0),
    help="Seconds into the log.",
    show_default="the middle",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, MAX_DURATION_SECONDS),
    help="Duration of each attack.",
    show_default=f"{DEFAULT_DURATION_SECONDS:g}, or {SPARSE_DURATION_SECONDS:g} for lone-*",
)
@click.option(
    "--model", type=Path, metavar="DIR", help="Forge valid counters and checksums from this model."
)
@click.option(
    "--signal", metavar="NAME", help="The signal to forge, as `inspect` names it. Needs --model."
)
@click.option(
    "--value", type=float, help="The forged value: in the unit of --signal, or else in raw counts."
)
@click.option("--offset", type=float, help="The forged value minus the genuine one, in that unit.")
@click.option(
    "--ramp-ms", type=click.FloatRange(0), default=0, help="Fade a masquerade in over this time."
)
@click.option(
    "--bitrate", type=click.IntRange(10_000, 1_000_000), default=DEFAULT_BITRATE, help="In bit/s."
)
@click.option("--seed", type=int, default=0, help="Random seed for the attacker.")
@json_option
@add_read_options
def command(
    log: Path,
    kinds: tuple[str, ...],
    out: Path | None,
    target: str | None,
    start: float | None,
    seconds: float | None,
    model: Path | None,
    signal: str | None,
    value: float | None,
    offset: float | None,
    ramp_ms: float,
    bitrate: int,
    seed: int,
    as_json: bool,
    read_options: ReadOptions,
) -> None:
    """Write an attacked copy of LOG, in candump's log format.

    Attack frames take part in arbitration, and delay genuine frames as on a real bus. A CSV file
    beside the copy, NAME.truth.csv, lists each attack frame.
    """
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.evaluation.forgery import ForgeryRequest
    from gatewayd.evaluation.injection import InjectionRequest, inject_attacks

    with show_progress_bar() as progress:
        forgery = ForgeryRequest(signal, value, offset, ramp_ms)
        request = InjectionRequest(kinds, target, start, seconds, seed, bitrate, forgery)
        result = inject_attacks(log, out, model, request, progress, read_options)
    print_notes(result.notes)
    if as_json:
        print_json(result)
    else:
        print_rows(result.attacks)
        print_notes([f"wrote {result.log} and its ground truth, {result.truth}"])
