"""Learns the simulated car, attacks it, and shows what was stopped, repaired and harmed."""

import shlex
import subprocess
import sys
from pathlib import Path

import click

from gatewayd.cli.output import print_table
from gatewayd.evaluation.tables import build_attack_row
from gatewayd.evaluation.trials import Subject, run_attack_trials, run_clean_trial
from gatewayd.logs.writer import write_log
from gatewayd.model.storage import load_model
from gatewayd.sim.attackers import DEFAULT_DURATION_SECONDS, SPARSE_KINDS
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.traffic import simulate_traffic
from gatewayd.sim.traffic_profile import TrafficProfile
from gatewayd.sim.vehicle import load_car

LEARNING_SECONDS = 300
ATTACK_INTERVAL_SECONDS = 12
SPARSE_ATTACK_SECONDS = 9  # such an attack sends one frame a second, and detection needs two
COLUMNS = "attack", "on", "false", "stopped %", "repaired", "harmed", "ms to detect"
ATTACK_TARGETS = {
    "flood": None,
    "fuzz": None,
    "replay": None,
    "spoof": "Engine",
    "flam": "WheelSpeeds",
    "lone-fuzz": "Brake",
    "lone-replay": "Speed",
    "masquerade": "Speed",
    "plateau": "Stability",
    "drift": "FrontAxle",
    "garble": "Brake",
    "suspension": "Steering",
}


def run_gatewayd(*arguments):
    command = ["gatewayd", *map(str, arguments)]
    click.secho(f"$ {shlex.join(command)}", dim=True)
    if status := subprocess.run([sys.executable, "-P", "-m", *command]).returncode:
        sys.exit(status)


def print_heading(text):
    click.echo(f"\n{text}")


def build_cells(trial):
    row = build_attack_row(trial.kind, trial.tally)
    stopped = None if row.stopped is None else round(100 * row.stopped, 1)
    counts = row.false_frames, stopped, row.repaired, row.harmed
    return trial.kind, ATTACK_TARGETS[trial.kind], *counts, row.ms_to_detect


@click.command(help=__doc__)
@click.argument("output_directory", type=Path, default="build/demo")
def main(output_directory):
    output_directory.mkdir(parents=True, exist_ok=True)
    names = "drive.log", "model", "attacked.log", "report.html"
    drive_log, model_dir, attacked_log, report_path = (output_directory / name for name in names)

    print_heading("1. Learn the car from a clean drive, with no labels and no DBC.")
    run_gatewayd("simulate", "--seconds", LEARNING_SECONDS, "--seed", 1, "-o", drive_log)
    run_gatewayd("learn", drive_log, "--model", model_dir)
    model, channels = load_model(model_dir), load_car().channels

    print_heading("2. Replay another drive, which has an emergency stop in it.")
    seconds = ATTACK_INTERVAL_SECONDS * (len(ATTACK_TARGETS) + 1)
    clean = run_clean_trial(
        Subject(model), channels, TrafficProfile(simulate_traffic(seconds, 2, emergency_stop=30))
    )
    click.echo(f"{clean.harmed:,} of {clean.genuine:,} frames were harmed.")

    print_heading("3. Attack a third drive, for a few seconds at a time.\n")
    attacks = [
        Attack(
            kind,
            ATTACK_INTERVAL_SECONDS * index,
            SPARSE_ATTACK_SECONDS if kind in SPARSE_KINDS else DEFAULT_DURATION_SECONDS,
            load_car().get_message(target).can_id if target else None,
        )
        for index, (kind, target) in enumerate(ATTACK_TARGETS.items(), 1)
    ]
    attacked = apply_attacks(simulate_traffic(seconds, 3), attacks)
    print_table(COLUMNS, map(build_cells, run_attack_trials(Subject(model), channels, attacked)))

    click.echo("4. Write a report.")
    write_log(attacked_log, attacked.frames, channels)
    run_gatewayd("report", attacked_log, "--model", model_dir, "-o", report_path)
    print_heading(f"Open {report_path.resolve().as_uri()}")


if __name__ == "__main__":
    main()
