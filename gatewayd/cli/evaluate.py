"""`gatewayd evaluate`: checks whether a vehicle is ready for protect mode."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gatewayd.cli.detector_option import detector_option
from gatewayd.cli.output import (
    json_option,
    print_json,
    print_line,
    print_notes,
    print_records,
    print_rows,
)
from gatewayd.cli.read_options import add_read_options
from gatewayd.evaluation.requirements import MIN_HELD_OUT_MINUTES
from gatewayd.logs.options import ReadOptions
from gatewayd.logs.outputs import check_output_paths, open_output
from gatewayd.logs.source import STANDARD_STREAM

if TYPE_CHECKING:
    from gatewayd.evaluation.readiness import Evaluation

EXIT_NOT_READY = 3  # 1 is an error, and 2 a usage error


@click.command(
    short_help="Check whether a vehicle is ready for protect mode.",
    epilog="Example: gatewayd evaluate tuesday.log --model my-car",
)
@click.argument("logs", metavar="LOG...", type=Path, nargs=-1, required=True)
@click.option(
    "--model",
    type=Path,
    metavar="DIR",
    help="A model learned from other logs. Without it, one is learned from the first two thirds "
    "of each LOG, and the last third is held out.",
)
@click.option(
    "--config", type=Path, metavar="TOML", help="Apply this file's rules and diagnostics."
)
@click.option(
    "--min-minutes",
    type=click.FloatRange(0),
    default=MIN_HELD_OUT_MINUTES,
    help="The held-out driving that readiness requires.",
)
@click.option(
    "--sweep", is_flag=True, help="Also test the step limit that `inspect` states for each signal."
)
@click.option("--html", type=Path, metavar="FILE", help="Also write one page for an audit.")
@detector_option
@click.option("--seed", type=int, default=0, help="Random seed for the attacks.")
@json_option
@add_read_options
def command(
    logs: tuple[Path, ...],
    model: Path | None,
    config: Path | None,
    min_minutes: float,
    sweep: bool,
    html: Path | None,
    detectors: tuple[str, ...],
    seed: int,
    as_json: bool,
    read_options: ReadOptions,
) -> None:
    """Replay clean logs unchanged and under every attack kind, and score the verdicts.

    The exit status is 0 if the vehicle is ready for protect mode, and 3 if it is not.
    """
    from gatewayd.common.progress import show_progress_bar
    from gatewayd.evaluation.readiness import EvaluationOptions, evaluate_readiness
    from gatewayd.evaluation.report.audit import render_audit_page
    from gatewayd.gateway.replay.policy import load_policy
    from gatewayd.gateway.replay.user_detectors import list_detector_files, load_detectors
    from gatewayd.model.storage import load_model

    policy = load_policy(config)
    model = model or policy.model
    check_output_paths([*logs, model, config, *list_detector_files(detectors)], [html])
    options = EvaluationOptions(
        seed, min_minutes, policy, load_detectors(detectors), read_options, sweep
    )
    # Opened first, so that an unwritable path fails before the trials.
    with open_output(html) if html else nullcontext() as page, show_progress_bar() as progress:
        result, tested_model = evaluate_readiness(
            logs, load_model(model) if model else None, options, progress
        )
        if page:
            page.write(render_audit_page(result, tested_model))
    print_notes(result.notes)
    if html != STANDARD_STREAM:
        (print_json if as_json else _print_evaluation)(result)
    sys.exit(0 if result.ready else EXIT_NOT_READY)


def _print_evaluation(result: Evaluation) -> None:
    print_rows(result.ids, "By ID, under flam and under masquerade")
    print_records(result.build_attack_table(), "By attack")
    if result.sweep:
        print_rows(result.sweep, "Forged offsets on protected signals")
    print_records(result.build_clean_table(), "Clean traffic")
    print_line(f"Evidence: {result.evidence}.")
    print_line(f"Next: {result.next_step}.")
    reasons = "; ".join(result.objections)
    print_line("Ready for protect." if result.ready else f"Not ready: {reasons}.")
