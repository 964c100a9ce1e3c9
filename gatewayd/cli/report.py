"""`gatewayd report`: writes an HTML report of a log's incidents."""

from pathlib import Path

import click

from gatewayd.cli.output import print_notes
from gatewayd.cli.read_options import add_read_options
from gatewayd.logs.options import ReadOptions

DEFAULT_OUTPUT = Path("report.html")


@click.command(
    short_help="Write an HTML report of a log's incidents.",
    epilog="Example: gatewayd report attacked.log --model my-car -o report.html",
)
@click.argument("log", type=Path)
@click.option("--model", type=Path, metavar="DIR", help="From `gatewayd learn`.")
@click.option(
    "--config", type=Path, metavar="TOML", help="Apply this file's model, rules and diagnostics."
)
@click.option(
    "--out", "-o", type=Path, metavar="HTML", show_default=str(DEFAULT_OUTPUT), help="Output file."
)
@add_read_options
def command(
    log: Path, model: Path | None, config: Path | None, out: Path | None, read_options: ReadOptions
) -> None:
    """Replay LOG in protect mode, and write one self-contained page.

    It has a timeline by ID, each incident with its evidence, and plots of the forged signals
    with the values that were forwarded instead.
    """
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.evaluation.default_outputs import check_default_output, is_report_file
    from gatewayd.evaluation.report.page import write_report
    from gatewayd.gateway.replay.policy import load_policy
    from gatewayd.logs.outputs import check_output_paths

    policy = load_policy(config)
    if (model := model or policy.model) is None:
        raise click.UsageError("pass --model, or a --config that sets `model`")
    check_output_paths([config], [out])
    if out is None:
        out = DEFAULT_OUTPUT
        check_default_output(out, is_report_file(out), "--out")
    with show_progress_bar() as progress:
        result = write_report(log, model, out, progress, read_options, policy)
    print_notes([*result.notes, f"wrote {out}; incidents: {result.incident_count:,}"])
