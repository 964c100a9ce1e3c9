"""Scores the `gatewayd` command as a subprocess, on real captures: python -m tools.score --help

$GATEWAYD_DATA/vehicles has a directory per vehicle, with clean recordings in learn/*.log.gz and
cases in *.log.gz. A case is attacked if it has a truth file, as `gatewayd inject` writes.
"""

import csv
import json
import shlex
import subprocess
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from gatewayd.cli.output import print_rows, print_table
from gatewayd.common.files import write_atomic
from gatewayd.engine.verdict import ACTION_NAMES, LEVEL_NAMES
from gatewayd.evaluation.outcomes import Outcome
from gatewayd.evaluation.scoring import CLEAN_SEGMENT, score_outcomes
from gatewayd.evaluation.tables import build_attack_row
from gatewayd.evaluation.tally import compute_ratio, sum_tallies
from gatewayd.evaluation.truth_file import read_truth
from gatewayd.frames.frame import SECOND
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.logs.reader import open_log
from tools.baselines import BASELINES
from tools.bench.measure import GATEWAYD_COMMAND


def read_frames(path):
    with open_log(path) as log:
        return [frame for batch in log for frame in batch]


def train_command(command, scratch_directory, recordings):
    """Returns a function from a case to outcomes."""
    model, case_copy, verdicts_path = (
        scratch_directory / name for name in ("model", "case.log.gz", "verdicts.csv")
    )

    def run_command(*arguments):
        process = subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True)
        if process.returncode:
            status = f"gatewayd {arguments[0]} exited with {process.returncode}"
            sys.exit(f"{process.stderr[-2000:]}\n{status}")

    def evaluate_case(case, frames):
        # The copy has no truth file beside it, so the command cannot read the labels.
        case_copy.write_bytes(case.read_bytes())
        options = ["--model", model, "--mode", "protect", "--verdicts", verdicts_path]
        run_command("--replay", case_copy, *options)
        with verdicts_path.open(newline="") as file:
            rows = [row[1:4] for row in csv.reader(file)][1:]
        if len(rows) != len(frames):
            sys.exit(f"{case}: expected {len(frames)} verdicts, got {len(rows)}")
        return {
            index: Outcome(
                LEVEL_NAMES.index(level),
                ACTION_NAMES.index(action),
                bytes.fromhex(data) if action == "repair" else None,
            )
            for index, (level, action, data) in enumerate(rows)
            if (level, action) != ("ok", "pass")
        }

    run_command("learn", *recordings, "--model", model)
    return evaluate_case


def train_baseline(name, recordings):
    evaluate_frames = BASELINES[name]([read_frames(path) for path in recordings])
    return lambda case, frames: evaluate_frames(frames)


def score_vehicle(directory, train, swap):
    """Yields a scope (clean, attacked or swapped), an attack kind and a tally."""
    recordings, clean = sorted(directory.glob("learn/*.log.gz")), directory / "clean.log.gz"
    rounds = [("clean", recordings, sorted(directory.glob("*.log.gz")))]
    if swap and clean.exists():
        rounds.append(("swapped", [clean], recordings))
    for scope, training_paths, cases in rounds:
        evaluate_case = train(training_paths)
        for case in cases:
            frames = read_frames(case)
            truth = read_truth(get_truth_path(case)) if get_truth_path(case).exists() else {}
            tallies = score_outcomes(frames, truth, evaluate_case(case, frames))
            tallies[CLEAN_SEGMENT].seconds = (
                frames[-1].timestamp_ns - frames[0].timestamp_ns
            ) / SECOND
            for segment, tally in tallies.items():
                yield "attacked" if truth else scope, segment.kind, tally


def sum_by_kind(results):
    kinds = defaultdict(list)
    for _, kind, tally in results:
        kinds[kind].append(tally)
    return {kind: sum_tallies(kinds[kind]) for kind in sorted(kinds) if kind}


def compute_metrics(results):
    clean, swapped, attacked = (
        sum_tallies(tally for scope, _, tally in results if scope == selected_scope)
        for selected_scope in ("clean", "swapped", "attacked")
    )
    kinds = sum_by_kind(results)
    return {
        "clean_minutes": round(clean.seconds / 60, 1),
        "clean_frames_harmed": clean.harmed,
        "clean_harm_per_million": clean.harm_per_million,
        "clean_false_alarms": clean.false_alarms,
        "clean_share_suspected": compute_ratio(clean.suspected, clean.genuine),
        "swapped_minutes": round(swapped.seconds / 60, 1),
        "swapped_frames_harmed": swapped.harmed,
        "swapped_false_alarms": swapped.false_alarms,
        "attacked_harm_per_million": attacked.harm_per_million,
        "injected_stopped": attacked.stopped_ratio,
        "injected_stopped_by_kind": {
            kind: tally.stopped_ratio for kind, tally in kinds.items() if tally.injected
        },
        "masquerades_caught": compute_ratio(attacked.caught, attacked.masquerades),
        "masquerades_noticed": compute_ratio(attacked.noticed, attacked.masquerades),
        "masquerade_frames_flagged": compute_ratio(attacked.flagged, attacked.forged),
        "masquerade_error_left": attacked.residual_error_ratio,
        "masquerade_share_repaired": compute_ratio(attacked.repaired, attacked.flagged),
        "repair_bytes_spoiled": compute_ratio(attacked.corrupted_bytes, attacked.scored_repairs),
        "repair_error": attacked.repair_error,
        "repair_error_vs_hold": compute_ratio(attacked.error_repaired, attacked.error_held),
        "ms_to_detect": attacked.milliseconds_to_detect,
    }


PER_VEHICLE_METRICS = (
    "clean_frames_harmed", "clean_false_alarms", "swapped_frames_harmed", "clean_share_suspected",
    "attacked_harm_per_million", "injected_stopped", "masquerades_caught", "masquerades_noticed",
    "masquerade_error_left", "ms_to_detect",
)  # fmt: skip


@click.command(help=__doc__)
@click.argument("vehicles", nargs=-1)
@click.option(
    "--data", envvar="GATEWAYD_DATA", required=True, type=click.Path(True, path_type=Path)
)
@click.option(
    "--gatewayd", "command", default=shlex.join(GATEWAYD_COMMAND), help="The command to score."
)
@click.option("--corpus", default="vehicles", help="The directory in --data to score.")
@click.option("--baseline", type=click.Choice(list(BASELINES)), help="Score this instead.")
@click.option("--swap/--no-swap", default=True, help="Also learn from `clean`, and replay `learn`.")
@click.option("--json", "json_path", type=Path, help="Also write all metrics to this file.")
def main(vehicles, data, command, corpus, baseline, swap, json_path):
    directories = {
        path.parent.name: path.parent for path in sorted((data / corpus).glob("*/learn"))
    }
    if not directories or set(vehicles) - set(directories):
        raise click.UsageError(f"{data / corpus} has {', '.join(directories) or 'no vehicles'}")
    results = {}
    for name in vehicles or directories:
        click.echo(f"Scoring {name}", err=True)
        with TemporaryDirectory() as scratch_directory:
            train = (
                partial(train_baseline, baseline)
                if baseline
                else partial(train_command, shlex.split(command), Path(scratch_directory))
            )
            results[name] = list(score_vehicle(directories[name], train, swap))
    all_results = [result for values in results.values() for result in values]
    vehicle_metrics = {name: compute_metrics(values) for name, values in results.items()}
    attacks = [build_attack_row(kind, tally) for kind, tally in sum_by_kind(all_results).items()]
    print_table(
        ["vehicle", *(key.replace("_", " ") for key in PER_VEHICLE_METRICS)],
        [
            [name, *(values[key] for key in PER_VEHICLE_METRICS)]
            for name, values in vehicle_metrics.items()
        ],
    )
    print_rows(attacks)
    totals = compute_metrics(all_results)
    click.echo(json.dumps(totals, indent=1))
    if json_path:
        document = totals | {"vehicles": vehicle_metrics, "attacks": attacks}
        write_atomic(json_path, json.dumps(document, indent=1, default=vars).encode())


if __name__ == "__main__":
    main()
