import json
import subprocess
import sys

import numpy as np
import pytest
from support.cli import run_gatewayd
from support.flows import generate_flow_rows, write_flows

from gatewayd.cli.methods import CLASSIFIERS
from gatewayd.common.errors import UserError
from gatewayd.evaluation.default_outputs import is_report_file
from gatewayd.evaluation.truth_file import write_truth
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.lab import protocols
from gatewayd.lab.compare import ComparisonOptions, compare_methods
from gatewayd.lab.dataset import load_dataset
from gatewayd.lab.log_splits import find_split_index
from gatewayd.sim.attacks import Attack, apply_attacks

ATTACK_STARTS = [("flood", 2), ("fuzz", 4)]


@pytest.fixture
def flows(tmp_path):
    return write_flows(tmp_path / "flows.csv", generate_flow_rows(300))


@pytest.fixture
def attacked_log(drive, write_log):
    attacks = [
        Attack(kind, start + 7 * repeat, 0.3) for repeat in (0, 1) for kind, start in ATTACK_STARTS
    ]
    attacked = apply_attacks(drive(12), attacks)
    path = write_log(attacked.frames)
    write_truth(get_truth_path(path), attacked.truth)
    return path


def get_single_split(dataset, protocol=protocols.NO_LEAKS, rows=10**6):
    (split,) = protocols.generate_splits(dataset, protocol, 0, rows)
    return split


def test_every_method_learns_and_is_reported(tmp_path):
    rows = generate_flow_rows(200)
    for row in rows:
        row[-2] = row[-2].replace("Scan", "<script>$\\scan$")
    flows = write_flows(tmp_path / "<b>.csv", rows)
    json_path, page = tmp_path / "out.json", tmp_path / "out.html"
    run = run_gatewayd("methods", "compare", flows, "--json", json_path, "--report", page)
    results = {result["method"]: result for result in json.loads(json_path.read_text())}
    assert len(results) == len(CLASSIFIERS) + 4
    assert all(name in results and name in run.stdout for name in CLASSIFIERS)
    for name, result in results.items():
        binary = name.startswith("pd-ml")
        assert len(result["classes"]) == (2 if binary else 4)
        assert result["auc" if binary else "macro_f1"] > 0.8, name
        assert np.sum(result["confusion"]) == result["test_rows"] == 60
    assert [len(results[name]["studies"]) for name in ("he-mlp", "xnn")] == [4, 2]
    assert page.read_text().count("<img") > len(results)
    assert "<b>" not in page.read_text()
    assert is_report_file(page)


def test_shuffled_labels_score_at_chance_unless_the_protocol_leaks(tmp_path):
    """Each row occurs five times, and its address, time and second label leak its class."""
    rows = generate_flow_rows(400, classes=["Normal", "DoS"])
    measurements = np.random.default_rng(0).permutation([row[3:10] for row in rows]).tolist()
    for row, shuffled in zip(rows, measurements, strict=True):
        row[3:10] = shuffled
    dataset = load_dataset([write_flows(tmp_path / "flows.csv", rows * 5)])
    methods = ["he-mlp", "knn", "tree", "random-forest", "xgboost"]
    for result in compare_methods(dataset, methods, ComparisonOptions(studies=False)).results:
        assert 0.35 < result.accuracy < 0.65, result.method
    (leaky,) = compare_methods(dataset, ["tree"], ComparisonOptions(as_published=True)).results
    assert leaky.accuracy == 1


def test_scaler_is_fitted_to_the_training_set_only(flows):
    dataset = load_dataset([flows])
    original = get_single_split(dataset)
    dataset.table["Idle Max"][original.test.indices] *= 1000
    np.testing.assert_array_equal(get_single_split(dataset).train.rows, original.train.rows)


def test_five_folds_test_each_row_once(flows):
    folds = list(protocols.generate_splits(load_dataset([flows]), protocols.XNN, 0, 1000))
    assert sorted(np.concatenate([fold.test.indices for fold in folds])) == list(range(300))
    assert not any(set(fold.train.indices) & set(fold.test.indices) for fold in folds)


def test_same_seed_gives_the_same_result(flows):
    dataset = load_dataset([flows])
    runs = [
        compare_methods(dataset, ["pd-ml"], ComparisonOptions(seed=seed)).results[0].auc
        for seed in (1, 1, 2)
    ]
    assert runs[0] == runs[1] != runs[2]


def test_can_log_is_split_by_time_and_includes_gatewayd(attacked_log):
    dataset = load_dataset([attacked_log])
    split = get_single_split(dataset, rows=3000)
    assert dataset.classes == ["benign", "flood", "fuzz"]
    assert split.train.indices.max() < split.test.indices.min()
    assert "CAN time" not in split.features
    assert len(split.train.rows) + len(split.test.rows) == pytest.approx(3000, abs=10)
    results = compare_methods(dataset, ["tree", "gatewayd"], ComparisonOptions(binary=True)).results
    assert [result.method for result in results if result.macro_f1 > 0.9] == ["tree", "gatewayd"]
    assert results[0].test_rows == results[1].test_rows


def test_split_index_leaves_attacks_in_both_subsets():
    attacks = np.zeros(1000, bool)
    attacks[200:301] = True
    assert find_split_index(attacks, 0.3) == 270


def test_can_and_flows_share_one_table(attacked_log, flows):
    dataset = load_dataset([flows, attacked_log])
    assert dataset.classes == ["benign", "dos", "exploit", "flood", "fuzz", "scan"]
    is_flow = dataset.table["is a flow"] == 1
    assert is_flow.sum() == 300
    assert not dataset.table["CAN ID"][is_flow].any()
    assert not dataset.table["Idle Max"][~is_flow].any()
    assert compare_methods(dataset, ["tree"], ComparisonOptions()).results[0].macro_f1 > 0.85
    with pytest.raises(UserError, match="CAN logs only"):
        compare_methods(dataset, ["gatewayd"], ComparisonOptions())


def test_data_that_cannot_be_scored_is_refused(tmp_path, drive, write_log):
    (tmp_path / "notes.txt").write_text("plain text\n")
    for path, message in [
        (write_log(drive(1)), "no row is labelled as an attack"),
        (write_flows(tmp_path / "few.csv", generate_flow_rows(5)), "too few distinct rows"),
        (tmp_path / "notes.txt", "nor is it a flow CSV"),
    ]:
        with pytest.raises(UserError, match=message):
            compare_methods(load_dataset([path]), ["tree"], ComparisonOptions())


def test_missing_extra_is_named_in_the_error(flows):
    script = "import sys; sys.modules['sklearn'] = None; import gatewayd.__main__"
    command = [sys.executable, "-P", "-c", script, "methods", "compare", flows]
    run = subprocess.run(command, capture_output=True, text=True)
    assert "[lab]" in run.stderr
    assert "Traceback" not in run.stderr


@pytest.mark.soak
@pytest.mark.parametrize(
    ("name", "lightgbm"),
    [
        ("unsw-nb15", 0.576),
        ("cicids2017", 0.940),
        ("cicids2017-relabelled", 0.979),
        ("cicddos2019", 0.636),
    ],
)
def test_networks_score_close_to_lightgbm_on_public_flows(real_data, name, lightgbm):
    dataset = load_dataset([real_data / "flows" / f"{name}.csv.gz"])
    results = compare_methods(dataset, ["he-mlp", "xnn"], ComparisonOptions(studies=False)).results
    assert max(result.macro_f1 for result in results) > lightgbm - 0.07
