"""`gatewayd methods`: runs the published methods on the user's data."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gatewayd.cli.detector_option import detector_option
from gatewayd.cli.output import print_notes, print_table
from gatewayd.cli.read_options import add_read_options
from gatewayd.common.errors import UserError, require_extra
from gatewayd.common.progress import show_progress_bar
from gatewayd.evaluation.default_outputs import check_default_output, is_report_file
from gatewayd.logs.options import ReadOptions
from gatewayd.logs.outputs import check_output_paths, open_output
from gatewayd.logs.source import STANDARD_STREAM

if TYPE_CHECKING:
    from gatewayd.lab.report import Section
    from gatewayd.lab.results import Row, Tables

CLASSIFIERS = (
    "pd-ml", "he-mlp", "xnn", "knn", "tree", "lstm", "deep-autoencoder", "random-forest", "xgboost",
)  # fmt: skip

DEFAULT_EXPLANATION = Path("explanation.html")
EXAMPLES = """\b
Examples:
  gatewayd methods compare unsw-nb15.csv --report methods.html
  gatewayd methods compare DoS.csv Fuzzy.csv --method pd-ml --method gatewayd
  gatewayd methods compare road/ --binary --detector mine.py:Mine
  gatewayd methods repair drive.log
  gatewayd methods explain unsw-nb15.csv --method xnn --report why.html
"""

seed_option = click.option(
    "--seed", default=0, type=click.IntRange(0, 2**31), help="Random seed; runs are repeatable."
)
json_option = click.option(
    "--json", "json_path", metavar="FILE", type=Path, help="Write the results; - is stdout."
)
report_option = click.option("--report", metavar="HTML", type=Path, help="Write a page with plots.")


def create_method_option(extra_method: str, default: str) -> Callable[[Any], Any]:
    """The option accepts every classifier and `extra_method`."""
    names = [*CLASSIFIERS, extra_method]
    return click.option(
        "--method",
        "methods",
        metavar="NAME",
        multiple=True,
        type=click.Choice(names, case_sensitive=False),
        help=f"{', '.join(names)}. May be repeated.  [default: {default}]",
    )


@click.group(epilog=EXAMPLES)
def command() -> None:
    """Train, test and explain the published methods (the `lab` extra)."""


@command.command(epilog=EXAMPLES, short_help="Score the classifiers on labelled data.")
@click.argument("data", nargs=-1, required=True, type=Path)
@create_method_option("gatewayd", default="all that suit the data")
@detector_option
@click.option(
    "--split",
    type=click.Choice(["recording", "time"]),
    help="Test on whole CAN logs, or on the end of each."
    "  [default: recording for a directory, else time]",
)
@click.option("--binary", is_flag=True, help="Attack against normal, not all classes.")
@click.option("--as-published", is_flag=True, help="Each paper's own protocol, leaks included.")
@click.option(
    "--studies/--no-studies", default=True, help="HE-MLP's and xNN's further experiments."
)
@click.option(
    "--rows", default=200_000, type=click.IntRange(100), help="Sample larger data down to this."
)
@seed_option
@json_option
@report_option
@add_read_options
def compare(
    data: tuple[Path, ...],
    methods: tuple[str, ...],
    detectors: tuple[str, ...],
    split: str | None,
    json_path: Path | None,
    report: Path | None,
    read_options: ReadOptions,
    **options: Any,
) -> None:
    """Score classifiers on labelled CAN logs, flow CSVs, or both in one table.

    DATA may be a directory, such as that of the ROAD or an HCRL data set.
    """
    from gatewayd.gateway.replay.label_files import find_label_file
    from gatewayd.gateway.replay.user_detectors import list_detector_files, load_detectors
    from gatewayd.lab.data_files import expand_directories

    paths = expand_directories(data)
    label_files = filter(None, map(find_label_file, paths))
    _check_outputs((*paths, *label_files, *list_detector_files(detectors)), json_path, report)
    split = split or ("recording" if any(map(Path.is_dir, data)) else "time")
    factories = load_detectors(detectors)
    with require_extra("lab"):
        from gatewayd.lab.compare import ComparisonOptions, compare_methods
        from gatewayd.lab.dataset import load_dataset
        from gatewayd.lab.report import build_comparison_sections

    with show_progress_bar() as progress:
        comparison = compare_methods(
            load_dataset(paths, progress, read_options),
            methods,
            ComparisonOptions(split=split, detectors=factories, **options),
            progress,
        )
    tables = {"": [result.to_row() for result in comparison.results]}
    for result in comparison.results:
        tables |= result.get_study_tables()
    _print_tables(tables, comparison.notes, STANDARD_STREAM in (json_path, report))
    _write_json(json_path, comparison.results)
    if report:
        _write_report(
            report, "Methods", data, comparison.notes, build_comparison_sections(comparison)
        )


@command.command(epilog=EXAMPLES, short_help="Score AM-DDAE's repairs.")
@click.argument("logs", metavar="LOG...", nargs=-1, required=True, type=Path)
@seed_option
@json_option
@report_option
@add_read_options
def repair(
    logs: tuple[Path, ...],
    seed: int,
    json_path: Path | None,
    report: Path | None,
    read_options: ReadOptions,
) -> None:
    """Forge frames in one vehicle's logs, and compare AM-DDAE's repairs with the originals."""
    _check_outputs(logs, json_path, report)
    with require_extra("lab"):
        from gatewayd.lab.can_logs import read_can_log
        from gatewayd.lab.repair import build_repair_dataset, compare_repairs
        from gatewayd.lab.report import build_repair_sections

    can_logs = [read_can_log(path, read_options) for path in logs]
    with show_progress_bar() as progress:
        tables, curves = compare_repairs(
            build_repair_dataset(can_logs, seed, progress), seed, progress
        )
    notes = [note for log in can_logs for note in log.notes]
    _print_tables(tables, notes, STANDARD_STREAM in (json_path, report))
    _write_json(json_path, _flatten_tables(tables))
    if report:
        _write_report(report, "Repairs", logs, notes, build_repair_sections(tables, curves))


@command.command(epilog=EXAMPLES)
@click.argument("data", nargs=-1, required=True, type=Path)
@create_method_option("am-ddae", default="he-mlp, xnn and am-ddae, as the data allow")
@seed_option
@json_option
@click.option(
    "--report", metavar="HTML", type=Path, show_default=str(DEFAULT_EXPLANATION), help="The plots."
)
@add_read_options
def explain(
    data: tuple[Path, ...],
    methods: tuple[str, ...],
    seed: int,
    json_path: Path | None,
    report: Path | None,
    read_options: ReadOptions,
) -> None:
    """Plot SHAP and LIME for the classifiers and the repairer."""
    if report is None:
        report = DEFAULT_EXPLANATION
        check_default_output(report, is_report_file(report), "--report")
    _check_outputs(data, json_path, report)
    with require_extra("lab"):
        from gatewayd.lab.explain import explain_methods
        from gatewayd.lab.report import build_explanation_sections

    with show_progress_bar() as progress:
        explanations, notes = explain_methods(data, methods, seed, progress, read_options)
    tables = {explanation.title: explanation.to_rows() for explanation in explanations}
    _print_tables(tables, notes, STANDARD_STREAM in (json_path, report))
    _write_json(json_path, _flatten_tables(tables))
    _write_report(report, "Explanations", data, notes, build_explanation_sections(explanations))


def _check_outputs(inputs: tuple[Path, ...], *outputs: Path | None) -> None:
    """Fails before training, which can take minutes."""
    check_output_paths(inputs, outputs)
    for path in filter(None, outputs):
        if path.is_dir() or not path.parent.is_dir():
            raise UserError(f"{path} cannot be written; name a file in a directory that exists")


def _print_tables(tables: Tables, notes: list[str], is_stdout_in_use: bool) -> None:
    print_notes(notes)
    if not is_stdout_in_use:
        for title, rows in tables.items():
            print_table(list(rows[0]), [list(row.values()) for row in rows], title)


def _flatten_tables(tables: Tables) -> list[Row]:
    return [{"table": title, **row} for title, rows in tables.items() for row in rows]


def _write_json(path: Path | None, document: object) -> None:
    import msgspec

    if path:
        with open_output(path) as file:
            file.write(msgspec.json.encode(document) + b"\n")


def _write_report(
    path: Path, subject: str, data: tuple[Path, ...], notes: list[str], sections: list[Section]
) -> None:
    from gatewayd.lab.report import render_report

    page = render_report(
        f"{subject} on {', '.join(source.name for source in data)}", notes, sections
    )
    with open_output(path) as file:
        file.write(page)
    print_notes([f"wrote {path}"])
