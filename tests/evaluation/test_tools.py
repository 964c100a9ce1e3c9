"""The demo and the scorer, run from the checkout."""

import json
import os
import subprocess
import sys

import pytest

from gatewayd.evaluation.truth_file import write_truth
from gatewayd.sim.attacks import Attack, apply_attacks
from gatewayd.sim.vehicle import load_truck


@pytest.fixture
def run_python(pytestconfig):
    def run(*arguments, **environment):
        command = [sys.executable, *map(str, arguments)]
        options = {"cwd": pytestconfig.rootpath, "env": os.environ | environment}
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options)

    return run


def test_demo_stops_attacks_without_harm_and_writes_a_report(run_python, tmp_path):
    lines = run_python("tools/demo.py", tmp_path).stdout.splitlines()
    assert any(line.startswith("0 of ") for line in lines)
    rows = {cells[0]: cells for cells in map(str.split, lines) if len(cells) == 7}
    assert float(rows["spoof"][3]) > 95
    assert int(rows["plateau"][4]) > 50
    assert lines[-1].endswith("report.html")
    assert "forged, before repair" in (tmp_path / "report.html").read_text()


def test_scorer_ranks_gatewayd_above_both_baselines(run_python, drive, write_log, tmp_path):
    (tmp_path / "vehicles/truck/learn").mkdir(parents=True)
    attacked = apply_attacks(drive(10, 2, load_truck()), [Attack("spoof", 3), Attack("garble", 7)])
    write_log(drive(60, 1, load_truck()), "vehicles/truck/learn/1.log.gz")
    write_log(attacked.frames, "vehicles/truck/case.log.gz")
    write_truth(tmp_path / "vehicles/truck/case.truth.csv.gz", attacked.truth)

    def compute_metrics(*arguments):
        run_python(
            "-m", "tools.score", *arguments, "--json", tmp_path / "out", GATEWAYD_DATA=str(tmp_path)
        )
        return json.loads((tmp_path / "out").read_text())

    gateway, rules, pd_ml = (
        compute_metrics(),
        compute_metrics("--baseline", "rules"),
        compute_metrics("--baseline", "pd-ml"),
    )
    harm = [metrics["attacked_harm_per_million"] for metrics in (gateway, rules, pd_ml)]
    assert harm == sorted(set(harm))
    assert gateway["injected_stopped"] > rules["injected_stopped"] > 0.5
    assert gateway["vehicles"]["truck"]["masquerades_caught"] == 1
    assert [row["attack"] for row in gateway["attacks"]] == ["garble", "spoof"]


def test_injection_scorer_totals_each_attack_kind(run_python, drive, write_log, tmp_path):
    (tmp_path / "vehicles/truck/learn").mkdir(parents=True)
    write_log(drive(20, 1, load_truck()), "vehicles/truck/learn/1.log.gz")
    write_log(drive(7, 2, load_truck()), "vehicles/truck/clean.log.gz")
    arguments = "--data", tmp_path, "--episodes", 1, "--json", tmp_path / "out"
    run_python("-m", "tools.score_injection", *arguments)
    rows = json.loads((tmp_path / "out").read_text())
    assert rows["just-before or just-after"]["episodes"] == 2
    assert rows["just-before or just-after"]["stopped"] > 0.8
    assert rows["replay"] == rows["truck replay"]
    assert rows["replay"]["injected"] > 0
