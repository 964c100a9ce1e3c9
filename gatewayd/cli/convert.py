"""`gatewayd convert`: writes a log in another format."""

from pathlib import Path

import click

from gatewayd.cli.output import print_notes
from gatewayd.cli.read_options import add_read_options
from gatewayd.logs.options import ReadOptions


@click.command(
    short_help="Write a log in another format.",
    epilog="Example: gatewayd convert capture.pcapng capture.asc",
)
@click.argument("input_path", metavar="IN", type=Path)
@click.argument("output_path", metavar="OUT", type=Path)
@add_read_options
def command(input_path: Path, output_path: Path, read_options: ReadOptions) -> None:
    """Read the log IN, and write it in the format that the suffix of OUT names.

    The suffixes are .log (candump), .asc, .blf, .trc, .mf4, .csv, .db and .txt, each with an
    optional .gz. "-" is standard input, or standard output in candump's format.
    """
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.logs.convert import convert_log

    with show_progress_bar() as progress:
        notes = convert_log(input_path, output_path, read_options, progress)
    print_notes(notes)
