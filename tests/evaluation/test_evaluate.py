import json

import pytest
from support.cli import run_gatewayd

from gatewayd.common.progress import ignore_progress
from gatewayd.evaluation.clean_log import CleanLog
from gatewayd.evaluation.held_out import learn_with_holdout
from gatewayd.evaluation.requirements import find_objections
from gatewayd.evaluation.tally import Tally
from gatewayd.sim.attacks import ATTACK_KINDS
from gatewayd.sim.vehicle import load_truck


def test_vehicle_with_matching_model_is_ready(drive, write_log, model_dir):
    options = "--model", model_dir, "--json", "--min-minutes", 0.4
    frames = drive(30, 2)  # the shipped model was learned from seed 1
    run = run_gatewayd("evaluate", write_log(frames), *options)
    result = json.loads(run.stdout)
    assert result["ready"]
    assert (result["clean"]["frames"], result["clean"]["harmed"]) == (len(frames), 0)
    attacks = {row["attack"]: row for row in result["attacks"]}
    assert list(attacks) == list(ATTACK_KINDS)
    assert attacks["spoof"]["stopped"] > 0.9
    assert attacks["garble"]["error_left"] < 0.9
    assert 0 < attacks["suspension"]["ms_to_detect"] < 2000
    ids = {row["id"]: row for row in result["ids"]}
    assert {"0A0", "0B0"} <= ids.keys()
    # At one frame per second, these pass only if the attack duration is extended.
    assert attacks["lone-fuzz"]["stopped"] > 0.5
    assert ids["3D0"]["injected_stopped"] > 0.5
    assert result["evidence"].startswith("no harm in ")


def test_model_of_another_vehicle_is_not_ready(drive, write_log, model_dir):
    run = run_gatewayd(
        "evaluate", write_log(drive(8, 1, load_truck())), "--model", model_dir, check=False
    )
    assert run.returncode == 3
    assert run.stdout.splitlines()[-1].startswith("Not ready: model-mismatch: the traffic on can0")


def test_model_mismatch_alone_prevents_readiness():
    stopped_attack = Tally(injected=100, stopped=100, genuine=1000)
    (objection,) = find_objections(Tally(mismatched_channels=["can1", "can1"]), [stopped_attack])
    assert objection.startswith("model-mismatch: the traffic on can1 does not match")


def test_last_third_is_held_out_without_a_model(drive, write_log):
    frames = drive(60, 1, load_truck())
    result = json.loads(run_gatewayd("evaluate", write_log(frames), "--json", check=False).stdout)
    assert result["clean"]["frames"] == pytest.approx(len(frames) / 3, abs=1)
    (objection,) = result["objections"]
    assert not result["ready"]
    assert objection.endswith(" s of held-out traffic (minimum 30 minutes)")
    assert result["next_step"].startswith(("record 89 more", "record 90 more"))


@pytest.mark.parametrize("with_model", [True, False])
def test_short_log_is_an_error(drive, write_log, model_dir, with_model):
    arguments = ["--model", model_dir] if with_model else []
    run = run_gatewayd("evaluate", write_log(drive(3)), *arguments, check=False)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (1, "", 1)


@pytest.mark.parametrize(
    ("clean_harm", "stopped", "harmed", "objection_count"),
    [(0, 81, 6, 0), (1, 81, 6, 1), (0, 79, 6, 1), (0, 81, 7, 1), (1, 0, 99, 3)],
)
def test_each_criterion_objects_and_kinds_have_equal_weight(
    clean_harm, stopped, harmed, objection_count
):
    flood = Tally(injected=10**6, stopped=10**6, genuine=1000)
    spoof = Tally(injected=100, stopped=stopped, genuine=1000, harmed=harmed)
    assert len(find_objections(Tally(harmed=clean_harm), [flood, spoof])) == objection_count


def test_every_third_short_log_is_held_out(drive):
    drives = [drive(15, seed, load_truck()) for seed in range(4)]
    logs = [CleanLog("drive", ["can0"], frames, []) for frames in drives]
    _, (held_out,) = learn_with_holdout(logs, ignore_progress)
    assert held_out.frames == drives[2]
