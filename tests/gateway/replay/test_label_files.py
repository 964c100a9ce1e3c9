import gzip
import json

import pytest
from support.cli import run_gatewayd
from support.replay import find_log_record, read_verdict_rows

from gatewayd.api import UserError, read_log

FRAMES = [
    "(1000.000000) can0 0D0#0000000000FF0000",  # before the interval
    "(1001.100001) can0 0D0#0102030405FF0708",  # at its start
    "(1001.500000) can0 0D0#0102030405060708",
    "(1001.600000) can0 0D1#FFFFFFFFFFFFFFFF",
    "(1002.000000) can0 0D0#0000000000FF0000",  # at its end
    "(1002.005000) can0 0D0#FFFFFFFFFFFFFFFF",
]
INTERVAL = {"injection_interval": [1.100001, 2.0]}


@pytest.fixture
def log_path(tmp_path):
    path = tmp_path / "drive.1.log"
    path.write_text("\n".join(FRAMES) + "\n")
    return path


def read_labels(path):
    return "".join(label[:1] or "-" for label in read_log(path).columns["label"])


@pytest.mark.parametrize("suffix", ["csv", "csv.gz"])
@pytest.mark.parametrize(
    "text",
    [
        "frame,kind,episode,original,field\n1,flam,1,,\n4,flam,1,,\n",
        "\ufeffTruth\r\n\r\nKind;Frame\r\nflam;4\r\n;\r\nflam;1\r\n",
        '"frame"\n1\n\n4',
    ],
)
def test_truth_file_is_read_as_users_save_it(log_path, suffix, text):
    compress = gzip.compress if suffix.endswith("gz") else bytes
    log_path.with_suffix(f".truth.{suffix}").write_bytes(compress(text.encode()))
    assert read_labels(log_path) == "nannan"


@pytest.mark.parametrize("text", ["", "a,b\n1,2\n", "frame\n-1\n", "frame\n1.5\n", "frame\n6\n"])
def test_invalid_truth_file_is_refused(log_path, text):
    log_path.with_suffix(".truth.csv").write_text(text)
    with pytest.raises(UserError, match=r"truth\.csv.*regenerate"):
        read_log(log_path)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (INTERVAL | {"injection_id": "0xd0", "injection_data_str": "XXXXXXXXXXFFXXXX"}, "nannan"),
        (INTERVAL | {"injection_id": "XXX", "injection_data_str": "F" * 16}, "nnnana"),
        ({"elapsed_sec": 2.005, "on_dyno": True}, "nnnnnn"),
        ({"injection_interval": None, "injection_id": None}, "------"),
    ],
)
def test_road_metadata_labels_frames(log_path, entry, expected):
    log_path.with_name("capture_metadata.json").write_text(json.dumps({"drive.1": entry}))
    assert read_labels(log_path) == expected


@pytest.mark.parametrize("text", ["[", "[]", '{"drive.1": {"injection_id": "wheel"}}'])
def test_invalid_road_metadata_is_refused(log_path, text):
    log_path.with_name("capture_metadata.json").write_text(text)
    with pytest.raises(UserError, match=r"capture_metadata\.json"):
        read_log(log_path)


def test_replay_scores_a_matching_truth_file_only(log_path, model_dir):
    truth = log_path.with_suffix(".truth.csv")
    truth.write_text("frame\n1\n4\n")
    arguments = "--replay", log_path, "--model", model_dir
    matrix = find_log_record(run_gatewayd(*arguments).stderr, "confusion")
    assert (matrix["false_negatives"], matrix["true_negatives"]) == (2, 4)
    truth.write_text("frame\n60\n")
    stderr = run_gatewayd(*arguments).stderr
    assert "not scored" in stderr
    assert "confusion" not in stderr
    assert run_gatewayd(*arguments, "--verdicts", truth, check=False).returncode == 1
    assert truth.read_text() == "frame\n60\n"


def test_truth_file_does_not_affect_the_warm_up(drive, write_log, tmp_path):
    log, verdicts, scores = write_log(drive(4)), tmp_path / "verdicts.csv", []
    for indices in ([], range(0, len(drive(4)), 2)):
        log.with_suffix(".truth.csv").write_text("\n".join(map(str, ["frame", *indices])))
        run_gatewayd("--replay", log, "--verdicts", verdicts)
        scores.append([float(row["score"]) for row in read_verdict_rows(verdicts)])
    assert any(scores[0])
    assert scores[0] == scores[1]
