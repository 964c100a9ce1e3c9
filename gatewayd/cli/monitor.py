"""`gatewayd monitor`: a terminal view of a running gateway, a bus or a log."""

from pathlib import Path
from typing import Any

import click

from gatewayd.cli.read_options import add_read_flags

EXAMPLES = """\b
Examples:
  sudo gatewayd monitor --config /etc/gatewayd/gatewayd.toml
  gatewayd monitor --bus can0 --model my-car --id 0B0
  gatewayd monitor drive.log --model my-car --speed 4"""


# fmt: off
@click.command(short_help="Watch a running gateway, a bus or a log.", epilog=EXAMPLES)
@click.argument("log", required=False)
@click.option("--config", metavar="TOML", type=Path,
              help="Attach to the gateway of this file; with LOG or --bus, use its policy.")
@click.option("--state", metavar="DIR", help="Attach to the gateway with this state directory.")
@click.option("--bus", metavar="BUS", multiple=True, help="Listen to this bus. No frame is sent.")
@click.option("--model", metavar="DIR", help="Decodes signals, and evaluates LOG or --bus.")
@click.option("--id", "can_ids", metavar="HEX", multiple=True, help="Show only this ID, in full.")
@click.option("--speed", type=float, help="Playback rate of a log.  [default: 1]")
@add_read_flags
def command(log: str | None, config: Path | None, can_ids: tuple[str, ...], **options: Any) -> None:
    """Show each ID's rate, signals and verdict counts, and the open incidents.

    Ctrl-C ends it. If standard output is not a terminal, only the last view is printed.
    """
    from gatewayd.gateway.monitor.runner import run_monitor

    flags = {name: value for name, value in options.items() if value not in (None, ())}
    run_monitor(config, flags | ({"replay": log} if log else {}), can_ids)
