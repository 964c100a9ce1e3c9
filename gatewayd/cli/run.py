"""`gatewayd` with no subcommand: the gateway itself."""

import signal
from pathlib import Path
from typing import Any

import click

from gatewayd import __version__, is_compiled
from gatewayd.cli.broker_options import add_broker_credential_options
from gatewayd.cli.detector_option import detector_option
from gatewayd.cli.read_options import add_read_flags

EXAMPLES = """\b
Examples:
  gatewayd learn drive.log --model car
  gatewayd --replay attacked.log --model car --out clean.log
  candump can0 | gatewayd --replay
  gatewayd --bus can0 --bus can1 --model car --mode protect
"""

VERSION = f"{__version__} ({'compiled' if is_compiled() else 'interpreted'})"


def select_given_options(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value not in (None, ())}


# Defaults belong to `Settings`, so that an omitted flag does not override the file.
# fmt: off
@click.command(epilog=EXAMPLES)
@click.version_option(VERSION, message="%(prog)s %(version)s")
@click.option("--config", metavar="TOML", type=Path,
              help="Read these settings, and rules, from a file. Flags override it.")
@click.option("--bus", metavar="BUS", multiple=True,
              help="can0, fd:N, or INTERFACE:CHANNEL of python-can. Two forward; one listens.")
@click.option("--replay", metavar="[LOG]", is_flag=False, flag_value="-",
              help="Filter a log, or standard input. With --bus, transmit the result.")
@click.option("--model", metavar="DIR", help="A model from `learn`. Without one, warm up first.")
@click.option("--mode", type=click.Choice(["shadow", "protect"]),
              help="Only report, or also drop and repair.  [default: shadow live, else protect]")
@click.option("--out", metavar="LOG", help="Write the forwarded frames; - is stdout.")
@click.option("--verdicts", metavar="CSV", help="Write a row for each frame of a replay.")
@click.option("--features", metavar="FILE",
              help="Write each frame's features and label, as CSV or .parquet.")
@detector_option
@click.option("--events", metavar="JSONL", help="Write a line for each event of an incident.")
@click.option("--speed", type=float, help="Speed factor of a replay onto a bus.  [default: 1]")
@add_read_flags
@click.option("--one-way", metavar="BUS", help="Forward only the frames received on this bus.")
@click.option("--diagnostics", type=click.Choice(["read", "all"]),
              help="Which diagnostic requests pass.  [default: read]")
@click.option("--diagnostic-id", metavar="HEX", multiple=True,
              help="An additional ID that carries diagnostic requests.")
@click.option("--on-error", type=click.Choice(["pass", "drop"]),
              help="Action for a frame whose evaluation fails.  [default: pass]")
@click.option("--max-age-ms", type=float, help="Never send an older frame.  [default: 50]")
@click.option("--bitrate", type=int,
              help="Bits a second, for adapters and the bus load.  [default: 500000]")
@click.option("--state", metavar="DIR", help="Directory for events, the spool and captures.")
@click.option("--capture-megabytes", type=float, help="Disk quota of captures.  [default: 64]")
@click.option("--spool-megabytes", type=float, help="Disk quota of the spool.  [default: 64]")
@click.option("--metrics", metavar="[HOST:]PORT",
              help="Serve Prometheus metrics, on loopback unless a host is given.")
@click.option("--mqtt", metavar="URL", help="Send events to mqtt[s]://HOST:PORT.")
@click.option("--vehicle", metavar="NAME", help="This vehicle's name in events.")
@add_broker_credential_options
def command(config: Path | None, detectors: tuple[str, ...], **options: Any) -> None:
    """An intrusion-preventing CAN gateway that learns its vehicle."""
    flags = select_given_options(options)
    if subcommand := click.get_current_context().invoked_subcommand:
        if flags or config or detectors:
            raise click.UsageError(f"put the options after `{subcommand}`")
        return
    from gatewayd.gateway.config import LivePolicySettings, load_settings

    settings = load_settings(config, flags)
    if isinstance(settings, LivePolicySettings):
        from gatewayd.common.logging import log_message

        message = f"{config} is a live configuration: only its model, rules and diagnostics apply"
        log_message("info", message)
    if settings.replay is not None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # a replay does not reload
        from gatewayd.gateway.replay.runner import run_replay

        run_replay(settings, detectors)
    elif detectors:
        raise click.UsageError("--detector needs --replay")
    else:
        from gatewayd.gateway.live.daemon import run_daemon

        run_daemon(settings, lambda: load_settings(config, flags))
