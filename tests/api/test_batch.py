import numpy as np
import pandas as pd
import pytest
from support.cli import run_gatewayd
from support.replay import add_attacks

from gatewayd import api
from gatewayd.evaluation.truth_file import write_truth
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.model.schema import FEATURES
from gatewayd.sim.vehicle import load_truck


class ZeroId:
    def __init__(self, model):
        pass

    def evaluate_frame(self, frame):
        return api.Evidence("attack", "zero") if frame.id == 0 else None


@pytest.fixture(scope="module")
def attacked_drive(drive):
    return add_attacks(drive(6))


@pytest.fixture
def attacked_log(attacked_drive, write_log):
    path = write_log(attacked_drive.frames)
    write_truth(get_truth_path(path), attacked_drive.truth)
    return path


def test_read_log_has_a_row_for_every_frame_kind(tmp_path):
    path = tmp_path / "kinds.log"
    path.write_text(
        "(1.5) can0 1E5#0102\n(2.0) can1 18FEF100#R3\n"
        "(2.5) can0 7FF##1000102030405060708090AFF\n(3.0) can0 20000080#0000000000000000\n"
    )
    log = api.read_log(str(path))
    table = pd.DataFrame(log.columns)
    assert table["time"].tolist() == [1.5, 2, 2.5, 3]
    assert table["channel"].tolist() == ["can0", "can1", "can0", "can0"]
    assert table["id"].tolist()[:3] == [0x1E5, 0x18FEF100, 0x7FF]
    assert table["length"].tolist() == [2, 3, 12, 8]
    assert table["byte_1"].tolist() == [2, 0, 1, 0]
    assert table["byte_11"].tolist() == [0, 0, 255, 0]
    flags = ("is_extended", "is_remote", "is_fd", "is_error")
    assert [table[flag].tolist().index(True) for flag in flags] == [1, 1, 2, 3]
    assert log[1:3].columns["id"].tolist() == [0x18FEF100, 0x7FF]
    assert len(pd.DataFrame(log[:0].columns)) == 0


def test_judge_log_equals_the_outputs_of_a_replay(attacked_log, model, model_dir, tmp_path):
    outputs = ["--verdicts", tmp_path / "v.csv", "--features", tmp_path / "f.parquet"]
    run_gatewayd("--replay", attacked_log, "--model", model_dir, *outputs)
    replay = api.judge_log(attacked_log, model)
    table = pd.DataFrame(replay.columns)
    verdicts = pd.read_csv(tmp_path / "v.csv", dtype=str, keep_default_na=False)
    for name in ("verdict", "action", "reason", "label", "channel", "rule"):
        assert table[name].tolist() == verdicts[name].tolist()
    repaired = [(payload or b"").hex().upper() for payload in replay.columns["repaired"]]
    assert repaired == verdicts["data"].tolist()
    features = pd.read_parquet(tmp_path / "f.parquet")
    pd.testing.assert_frame_equal(features, table[features.columns])
    assert "flood" in {incident.finding for incident in replay.incidents}
    assert {incident.phase for incident in replay.incidents} == {"end"}


def test_features_are_missing_exactly_for_unmeasured_frames(attacked_log, model):
    table = pd.DataFrame(api.judge_log(attacked_log, model).columns)
    assert table[table["id"] == 0][list(FEATURES)].isna().all(axis=None)
    assert (table["earliness"].notna() == (table["score"] > 0)).all()
    assert table["payload"].max() > 20


def test_labels_and_detectors_change_no_verdict(attacked_drive, attacked_log, model):
    labelled = api.judge_log(attacked_log, model, detectors=[ZeroId])
    get_truth_path(attacked_log).unlink()
    unlabelled = api.judge_log(attacked_log, model)
    for name in ("verdict", "action", "score"):
        assert np.array_equal(labelled.columns[name], unlabelled.columns[name])
    assert unlabelled.scores == {}
    truth = attacked_drive.truth
    flood_count = sum(entry.kind == "flood" for entry in truth.values())
    genuine_count = len(attacked_drive.frames) - len(truth)
    expected = api.Score(flood_count, 0, len(truth) - flood_count, genuine_count)
    assert labelled.scores["ZeroId"] == expected


def test_config_applies_its_rules(drive, write_log, model, tmp_path):
    config = tmp_path / "live.toml"
    config.write_text('bus = ["a", "b"]\n[[rule]]\nname = "mute"\nid = 0xA0\naction = "drop"\n')
    table = pd.DataFrame(api.judge_log(write_log(drive(1)), model, config=config).columns)
    assert set(table[table["action"] == "drop"]["id"]) == {0xA0}
    assert set(table[table["id"] == 0xA0]["rule"]) == {"mute"}


def test_learn_gives_the_command_s_digest_on_any_date(drive, write_log, tmp_path):
    log = write_log(drive(4, 1, load_truck()))
    run_gatewayd("learn", log, "--model", tmp_path / "command")
    model = api.learn(log)
    model.provenance.date = "2001-02-03"
    api.save_model(model, tmp_path / "api")
    loaded = api.load_model(tmp_path / "api")
    assert loaded.digest == api.load_model(tmp_path / "command").digest
    assert loaded.provenance.date == "2001-02-03"


def test_evaluate_scores_a_detector_beside_gatewayd(drive, write_log):
    log = api.read_log(write_log(drive(20, 1, load_truck())))
    middle = len(log) // 2
    evaluation = api.evaluate(log[middle:], api.learn([log[:middle]]), detectors=[ZeroId])
    assert [row.use for row in evaluation.logs] == ["held out"]
    rows = {(row["attack"], row["detector"]): row for row in evaluation.build_attack_table()}
    assert (rows["flood", "ZeroId"]["stopped"], rows["spoof", "ZeroId"]["stopped"]) == (1, 0)
    assert rows["spoof", "gatewayd"]["stopped"] > 0.5
    assert evaluation.detectors["ZeroId"].clean.harmed == 0
