"""`gatewayd rules`: tries an owner's rules on a log."""

from pathlib import Path

import click

from gatewayd.cli.read_options import add_read_options
from gatewayd.logs.options import ReadOptions

EXIT_UNREACHABLE_RULE = 3


@click.group("rules")
def command() -> None:
    """Try an owner's rules."""


@command.command("check", epilog="Example: gatewayd rules check drive.log --config gatewayd.toml")
@click.argument("log", type=Path)
@click.option("--config", metavar="TOML", type=Path, required=True, help="The file of rules.")
@click.option("--model", metavar="DIR", help="Overrides the model that the file names.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")
@add_read_options
def check_rules_command(
    log: Path, config: Path, model: str | None, as_json: bool, read_options: ReadOptions
) -> None:
    """Show what each rule would match in LOG.

    Nothing is sent or written. The exit status is 3 if a rule can never match.
    """
    from gatewayd.cli.output import print_json, print_line, print_notes, print_rows
    from gatewayd.common.errors import UserError
    from gatewayd.gateway.config import read_settings
    from gatewayd.gateway.rule_check import check_rules
    from gatewayd.logs.reader import open_log
    from gatewayd.model.storage import load_model

    settings = read_settings(config, {"replay": str(log)} | ({"model": model} if model else {}))
    if not settings.rule:
        raise UserError(f"{config} has no rules; add a [[rule]] table to it")
    loaded_model = load_model(settings.model, lazy=True) if settings.model else None
    with open_log(log, read_options) as reader:
        report = check_rules(settings, loaded_model, reader)
    print_notes(reader.warnings + report.warnings)
    if as_json:
        print_json(report)
    else:
        print_rows(report.rules)
        for name, cause in report.never_match.items():
            print_line(f"Rule {name} can never match: {cause}.")
    if report.never_match:
        raise SystemExit(EXIT_UNREACHABLE_RULE)
