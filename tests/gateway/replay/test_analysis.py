import json

import pandas as pd
import pytest
from support.cli import run_gatewayd
from support.replay import read_verdict_rows

from gatewayd import api
from gatewayd.evaluation.truth_file import write_truth
from gatewayd.gateway.replay.csv_text import format_text_cell
from gatewayd.gateway.replay.label_files import get_truth_path
from gatewayd.gateway.replay.user_detectors import load_detectors
from gatewayd.model.schema import FEATURES

DETECTOR_SOURCE = """\
from gatewayd.api import Evidence

class Mine:
    def __init__(self, model):
        pass

    def evaluate_frame(self, frame):
        return {}
"""


@pytest.fixture
def write_detector(tmp_path):
    def write(expression):
        (tmp_path / "mine.py").write_text(DETECTOR_SOURCE.format(expression))
        return f"{tmp_path}/mine.py:Mine"

    return write


def test_outputs_have_time_channel_and_id_as_text(write_log, model_dir, tmp_path):
    log = tmp_path / "drive.log"
    log.write_text("(1.500000) -A1 1E5#01\n(2.000000001) can1 00000123#02\n")
    outputs = ["--verdicts", tmp_path / "v.csv", "--features", tmp_path / "f.csv"]
    run_gatewayd("--replay", log, "--model", model_dir, *outputs)
    verdicts, features = (read_verdict_rows(tmp_path / name) for name in ("v.csv", "f.csv"))
    assert ",".join(verdicts[0]) == (
        "frame,verdict,action,data,score,reason,label,time,channel,id,rule"
    )
    assert [row["time"] for row in verdicts] == ["1.500000", "2.000000001"]
    for rows in (verdicts, features):
        cells = [(row["channel"], row["id"]) for row in rows]
        assert cells == [("'-A1", "0x1E5"), ("can1", "0x00000123")]


def test_detector_is_scored_and_features_match_the_api(
    attacked_drive, write_log, write_detector, model, model_dir, tmp_path
):
    log = write_log(attacked_drive.frames)
    write_truth(get_truth_path(log), attacked_drive.truth)
    detector = write_detector("Evidence('attack', '=1,\"2\"\\n', 2.5) if frame.id == 0 else None")
    outputs = ["--verdicts", tmp_path / "v.csv", "--features", tmp_path / "f.csv"]
    run = run_gatewayd("--replay", log, "--model", model_dir, "--detector", detector, *outputs)
    records = map(json.loads, run.stderr.splitlines())
    scores = {record["detector"]: record for record in records if "precision" in record}
    assert list(scores) == ["gatewayd", "Mine"]
    assert scores["Mine"]["precision"] == 1
    cells = {
        (row["id"] == "0x000", row["Mine_verdict"], row["Mine_score"], row["Mine_reason"])
        for row in read_verdict_rows(tmp_path / "v.csv")
    }
    assert cells == {(True, "attack", "2.5", '\'=1,"2" '), (False, "ok", "0", "")}
    names = ["frame", "time", *FEATURES, "score", "label"]
    expected = pd.DataFrame(api.judge_log(log, model).columns)[names]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "f.csv")[names], expected)


def test_detector_starts_after_the_warm_up(drive, write_log, write_detector, tmp_path):
    detector, verdicts = write_detector("Evidence('suspect')"), tmp_path / "v.csv"
    run_gatewayd("--replay", write_log(drive(3)), "--detector", detector, "--verdicts", verdicts)
    cells = {
        (row["reason"] == "warm-up", row["Mine_verdict"]) for row in read_verdict_rows(verdicts)
    }
    assert cells == {(True, "ok"), (False, "suspect")}


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("frame.label", r"Mine failed on frame 0: AttributeError.*mine\.py, line 8"),
        ("True", "it returned True; expected Evidence or None"),
        ("Evidence('bad')", r"expected ok, suspect or attack.*mine\.py, line 8"),
        ("(", "failed to load: SyntaxError"),
    ],
)
def test_detector_error_names_its_cause(
    drive, write_log, write_detector, model, expression, message
):
    with pytest.raises(api.UserError, match=message):
        api.judge_log(write_log(drive(1)), model, detectors=[write_detector(expression)])


@pytest.mark.parametrize(
    "references", [["mine.py"], ["absent.py:A"], ["json:Absent"], ["math:pi"], ["json:loads"] * 2]
)
def test_invalid_detector_reference_is_refused(references):
    with pytest.raises(api.UserError, match="detector"):
        load_detectors(references)


@pytest.mark.parametrize(
    ("text", "expected"),
    [("can0", "can0"), ("-1", "'-1"), ("\t@a", "' @a"), ("a;=b", '"a;\'=b"'), ('a"', '"a"""')],
)
def test_text_cell_is_never_a_formula(text, expected):
    assert format_text_cell(text) == expected
