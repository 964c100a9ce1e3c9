"""`gatewayd flows`: the vehicle's IP traffic."""

from pathlib import Path
from typing import Any

import click

from gatewayd.cli import run
from gatewayd.cli.output import (
    json_option,
    print_json,
    print_line,
    print_notes,
    print_rows,
    print_table,
)

EXAMPLES = """\b
Examples:
  gatewayd flows learn monday.csv tuesday.csv --model flows
  gatewayd flows watch today.csv --model flows --events events.jsonl
  tail -n +1 -F live.csv | gatewayd flows watch --model flows \\
      --mqtt mqtts://broker:8883 --vehicle van-7.flows --state /var/lib/gatewayd-flows
"""


@click.group(epilog=EXAMPLES)
def command() -> None:
    """Filter network flows, and send the anomalies to the cloud."""


@command.command(epilog=EXAMPLES, short_help="Learn the filter from normal flows.")
@click.argument("files", metavar="CSV...", nargs=-1, required=True, type=Path)
@click.option("--model", metavar="DIR", required=True, type=Path, help="The output directory.")
@click.option(
    "--normal-percent",
    default=5.5,
    type=click.FloatRange(0, 50),
    help="The target false-positive rate on normal flows, in percent.",
)
@click.option("--seed", default=0, type=click.IntRange(0), help="Random seed for training.")
@json_option
def learn(
    files: tuple[Path, ...], model: Path, normal_percent: float, seed: int, as_json: bool
) -> None:
    """Learn the filter from normal flows and, given labels, the cloud's classifier."""
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.flows.learn import learn_flow_model
    from gatewayd.flows.model import FLOW_MODEL_STORE, save_flow_model

    FLOW_MODEL_STORE.check_directory(model)
    with show_progress_bar() as progress:
        result = learn_flow_model(files, normal_percent / 100, seed, progress)
    save_flow_model(result.model, model)
    print_notes(result.warnings)
    if as_json:
        print_json(result.classes)
        return
    print_rows(result.classes, "Training flows")
    print_line(
        f"The filter is in {model}, with {len(result.model.features.column_is_text)} columns."
    )
    if result.model.classes:
        print_line(f"To classify its incidents: gatewayd cloud serve --flow-model {model}")
    else:
        print_line(
            "No flow is labelled as an attack, so the cloud will classify incidents as unknown."
        )


@command.command(epilog=EXAMPLES, short_help="Filter flows, and report the anomalies.")
@click.argument("file", metavar="[CSV|-]", default="-", type=Path)
@click.option("--model", metavar="DIR", required=True, type=Path, help="From `flows learn`.")
@json_option
def watch(file: Path, model: Path, as_json: bool, **options: Any) -> None:
    """Filter a file or standard input, and report the anomalies as incidents."""
    from gatewayd.flows.model import load_flow_model
    from gatewayd.flows.watch import open_flows, watch_flows
    from gatewayd.gateway.config import load_settings
    from gatewayd.logs.outputs import check_output_paths
    from gatewayd.telemetry.reporter.factory import open_reporter

    flags = {name: value for name, value in options.items() if value is not None}
    settings = load_settings(None, {"replay": str(file), **flags})
    check_output_paths([file, model], [settings.events])
    flow_model = load_flow_model(model)
    reader = open_flows(file, flow_model)
    report_settings = settings.get_report_settings()
    with (
        reader.source.handle_stop_signals(),
        open_reporter(report_settings, live=False, streaming=reader.source.is_pipe) as reporter,
    ):
        summary = watch_flows(reader, flow_model, reporter)
        for warning in summary.notes:
            reporter.log_message("warning", warning)
    if as_json:
        print_json(summary)
        return
    if any(summary.labels):
        rows = [(name or None, *counts) for name, counts in summary.labels.items()]
        print_table(("label", "flows", "anomalies"), rows)
    print_line(
        f"{summary.flows:,} flows, {summary.anomalies:,} anomalies, {summary.incidents:,} incidents"
    )


# Events use the gateway's reporter, so the command shares the gateway's options.
watch.params += [
    option
    for option in run.command.params
    if str(option.name).startswith(("events", "mqtt", "vehicle", "state", "spool"))
]
