"""Scores the hardest injection attacks, laid over real drives: python -m tools.score_injection

Each vehicle in $GATEWAYD_DATA/vehicles that has a `clean` case is learned from learn/*.log.gz.
Seeded two-second attacks are then applied to that case. The attacker knows every counter and
checksum that the model does.
"""

import json
from collections import defaultdict
from pathlib import Path

import click

from gatewayd.cli.output import print_table
from gatewayd.common.files import write_atomic
from gatewayd.common.progress import ignore_progress
from gatewayd.evaluation.clean_log import read_clean_log
from gatewayd.evaluation.tally import sum_tallies
from gatewayd.evaluation.trials import Subject, TrialRunner
from gatewayd.learning.learn import learn_model
from gatewayd.learning.recording import InMemoryRecording
from gatewayd.model.storage import load_model
from gatewayd.sim.protection import get_model_protections
from gatewayd.sim.traffic_profile import TrafficProfile

ADJACENT_KINDS = ("just-before", "just-after")  # one ID, with a valid counter and checksum
KINDS = (*ADJACENT_KINDS, "replay")  # a replay without a target ID covers the whole bus
COLUMNS = ("episodes", "injected", "stopped", "harmed", "harmed_per_million")


def learn_vehicle(directory):
    logs = [read_clean_log(path, ignore_progress) for path in sorted(directory.glob("learn/*"))]
    recordings = [InMemoryRecording(log.name, log.channels, log.frames) for log in logs]
    return learn_model(recordings, ignore_progress)


def run_trials(model, clean_path, seeds):
    """Returns the tallies of each attack kind, one per seed."""
    log = read_clean_log(clean_path, ignore_progress)
    runner = TrialRunner(log.channels, TrafficProfile(log.frames))
    subject, protections = Subject(model), get_model_protections(model)
    return {
        kind: [runner.run_trial(subject, kind, None, protections, seed).tally for seed in seeds]
        for kind in KINDS
    }


def compute_metrics(tallies):
    total = sum_tallies(tallies)
    values = total.episodes, total.injected, total.stopped_ratio, total.harmed
    return dict(zip(COLUMNS, (*values, round(total.harm_per_million or 0)), strict=True))


@click.command(help=__doc__)
@click.argument("vehicles", nargs=-1)
@click.option(
    "--data", envvar="GATEWAYD_DATA", required=True, type=click.Path(True, path_type=Path)
)
@click.option("--corpus", default="vehicles", help="The subdirectory of --data to score.")
@click.option("--models", type=Path, help="Load each model from MODELS/VEHICLE; do not learn it.")
@click.option("--episodes", default=8, type=click.IntRange(1), help="Per vehicle and attack kind.")
@click.option("--seed", default=0, help="The seed of the first episode.")
@click.option("--json", "json_path", type=Path, help="Also write all metrics to this file.")
def main(vehicles, data, corpus, models, episodes, seed, json_path):
    clean_paths = {path.parent.name: path for path in sorted(data.glob(f"{corpus}/*/clean.log.gz"))}
    if not clean_paths or set(vehicles) - set(clean_paths):
        raise click.UsageError(f"{data / corpus} has {', '.join(clean_paths) or 'no clean cases'}")
    rows, totals = {}, defaultdict(list)
    for name in vehicles or clean_paths:
        click.echo(f"Scoring {name}", err=True)
        clean_path = clean_paths[name]
        model = load_model(models / name) if models else learn_vehicle(clean_path.parent)
        for kind, tallies in run_trials(model, clean_path, range(seed, seed + episodes)).items():
            rows[f"{name} {kind}"] = compute_metrics(tallies)
            totals[kind] += tallies
    totals["just-before or just-after"] = [t for kind in ADJACENT_KINDS for t in totals[kind]]
    rows |= {kind: compute_metrics(tallies) for kind, tallies in totals.items()}
    print_table(
        ["attack", *(column.replace("_", " ") for column in COLUMNS)],
        [[name, *metrics.values()] for name, metrics in rows.items()],
    )
    if json_path:
        write_atomic(json_path, json.dumps(rows, indent=1).encode())


if __name__ == "__main__":
    main()
