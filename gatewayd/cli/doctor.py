"""`gatewayd doctor`."""

import sys
from pathlib import Path
from typing import Any

import click

from gatewayd.cli import run
from gatewayd.cli.output import json_option, print_json, print_table

INSTALLED_CONFIG = Path("/etc/gatewayd/gatewayd.toml")


@click.command(
    params=[option for option in run.command.params if option.expose_value],
    epilog="Example: gatewayd doctor --bus can0 --bus can1 --model my-car",
)
@json_option
def command(config: Path | None, as_json: bool, **options: Any) -> None:
    """Check the settings, buses, model and broker, and suggest fixes.

    Takes the gateway's own options. With none, it reads /etc/gatewayd/gatewayd.toml.
    It sends no frame and does not disturb a running gateway. Exits with 1 if it finds a problem.
    """
    from gatewayd.gateway.config import read_settings
    from gatewayd.gateway.doctor.checks import run_checks

    flags = run.select_given_options(options)
    if not (config or flags) and INSTALLED_CONFIG.exists():
        config = INSTALLED_CONFIG
    findings = run_checks(lambda: read_settings(config, flags))
    if as_json:
        print_json([finding._asdict() for finding in findings])
    else:
        print_table(("status", "subject", "finding"), findings)
    sys.exit(int(any(finding.status == "problem" for finding in findings)))
