"""`gatewayd learn`: builds a model from clean traffic."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gatewayd.cli.output import print_notes
from gatewayd.cli.read_options import add_read_options
from gatewayd.frames.bit_times import DEFAULT_BITRATE
from gatewayd.logs.options import ReadOptions

if TYPE_CHECKING:
    from gatewayd.learning.dbc.loader import Dbc


@click.command(
    short_help="Learn a vehicle from clean traffic.",
    epilog="Example: gatewayd learn commute.log motorway.log.gz --model my-car",
)
@click.argument("logs", metavar="[LOG]...", type=Path, nargs=-1)
@click.option(
    "--model", "directory", type=Path, required=True, metavar="DIR", help="Where to write it."
)
@click.option(
    "--dbc",
    "dbc_arguments",
    multiple=True,
    metavar="[CHANNEL=]FILE",
    help="Take names, units and layouts from a DBC, ARXML, KCD or SYM file. May be repeated.",
)
@click.option(
    "--dbc-encoding",
    metavar="NAME",
    help="Text encoding of the --dbc files, such as gbk.",
    show_default="UTF-8, UTF-16 or Windows-1252",
)
@click.option(
    "--trust", "is_trusted", is_flag=True, help="Also learn traffic that looks like an attack."
)
@click.option(
    "--bus",
    "buses",
    multiple=True,
    metavar="BUS",
    help="Record this bus instead of reading logs. Given two, forward between them meanwhile.",
)
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), default=300, help="How long to record."
)
@click.option(
    "--bitrate", type=click.IntRange(1), default=DEFAULT_BITRATE, help="For a python-can adapter."
)
@add_read_options
def command(
    logs: tuple[Path, ...],
    directory: Path,
    dbc_arguments: tuple[str, ...],
    dbc_encoding: str | None,
    is_trusted: bool,
    buses: tuple[str, ...],
    seconds: float,
    bitrate: int,
    read_options: ReadOptions,
) -> None:
    """Learn a vehicle from clean traffic, with no labels. Each LOG is a separate recording, and
    "-" is standard input. Five minutes of varied driving is enough.
    """
    if bool(logs) == bool(buses):
        raise click.UsageError("give either logs or --bus")
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.learning.comparison import compare_models, summarise_losses
    from gatewayd.learning.learn import learn_model
    from gatewayd.learning.recording import Recording, open_logs
    from gatewayd.learning.summary import summarise_model
    from gatewayd.model.history import PREVIOUS_DIRECTORY_NAME, replace_model
    from gatewayd.model.storage import check_model_directory

    check_model_directory(directory)
    notes: list[str] = []
    with show_progress_bar() as progress:
        dbcs = [_load_dbc_argument(argument, dbc_encoding) for argument in dbc_arguments]
        recordings: Iterable[Recording] = open_logs(logs, notes, read_options)
        if buses:
            from gatewayd.gateway.live.recorder import record_buses

            recordings = [record_buses(buses, seconds, progress, bitrate)]
        model = learn_model(recordings, progress, dbcs, is_trusted)
    model.provenance.date = datetime.now(UTC).date().isoformat()
    replaced_model = replace_model(model, directory)
    print_notes(notes + model.notes)
    lines = [*summarise_model(model), f"The model is in {directory}."]
    if replaced_model and (losses := summarise_losses(compare_models(replaced_model, model))):
        previous_directory = directory / PREVIOUS_DIRECTORY_NAME
        lines += [
            f"{losses} See `gatewayd model diff {previous_directory} {directory}`;"
            f" `gatewayd model rollback {directory}` restores the previous model."
        ]
    click.echo("\n".join(lines), err=True)


def _load_dbc_argument(argument: str, encoding: str | None) -> Dbc:
    """A file whose own name contains `=` takes precedence over `CHANNEL=FILE`."""
    from gatewayd.learning.dbc.loader import load_dbc

    channel, separator, name = argument.partition("=")
    if separator and not Path(argument).exists():
        return load_dbc(Path(name).expanduser(), encoding, channel)
    return load_dbc(Path(argument), encoding)
