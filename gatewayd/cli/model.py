"""`gatewayd model`: compares models, and restores the previous one."""

from pathlib import Path

import click

from gatewayd.cli.output import json_option, print_json, print_line, print_rows


@click.group(short_help="Compare two models, or restore the previous one.")
def command() -> None:
    """`learn` keeps the model that it replaces in DIR/previous."""


@command.command("diff", epilog="Example: gatewayd model diff my-car/previous my-car")
@click.argument("old_directory", metavar="OLD", type=Path)
@click.argument("new_directory", metavar="NEW", type=Path)
@json_option
def print_differences(old_directory: Path, new_directory: Path, as_json: bool) -> None:
    """Show the IDs, periods, framing and enforcement levels that differ."""
    from gatewayd.learning.comparison import compare_models, summarise_losses
    from gatewayd.model.storage import load_model

    differences = compare_models(
        load_model(old_directory, lazy=True), load_model(new_directory, lazy=True)
    )
    if as_json:
        print_json(differences)
        return
    print_rows(differences)
    print_line(summarise_losses(differences) or "The new model loses no protection.")


@command.command("rollback", epilog="Example: gatewayd model rollback my-car")
@click.argument("directory", metavar="DIR", type=Path)
def restore_previous_model(directory: Path) -> None:
    """Exchange the model in DIR with the previous one. A second rollback undoes the first."""
    from gatewayd.model.history import roll_back_model

    model = roll_back_model(directory)
    click.echo(
        f"{directory} holds model {model.digest} again. Reload a running gateway to use it.",
        err=True,
    )
