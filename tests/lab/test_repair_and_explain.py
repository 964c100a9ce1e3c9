import json

import numpy as np
import pytest
from support.cli import run_gatewayd
from support.flows import generate_flow_rows, write_flows

from gatewayd.common.errors import UserError
from gatewayd.common.progress import ignore_progress
from gatewayd.lab.can_logs import read_can_log
from gatewayd.lab.explain import explain_methods
from gatewayd.lab.repair import build_repair_dataset
from gatewayd.lab.report import build_explanation_sections, render_report


def test_deployed_repair_beats_hold_last_and_the_published_network(drive, write_log, tmp_path):
    log, page = write_log(drive(40)), tmp_path / "repair.html"
    run = run_gatewayd("methods", "repair", log, "--json", "-", "--report", page)
    rows = [row for row in json.loads(run.stdout) if "method" in row]
    assert len({row["table"] for row in rows}) == 4
    plateau = {row["method"]: row for row in rows if "plateau" in row["table"]}
    assert len(plateau) == 7
    assert plateau["am-ddae as deployed"]["times hold-last"] < 0.9
    published = plateau["am-ddae as published"]
    assert published["error against its input"] < 0.05
    assert published["times hold-last"] > 2
    assert page.read_text().count("<img") == 3


def test_short_log_is_rejected(drive, write_log):
    with pytest.raises(UserError, match="record at least 15 s"):
        build_repair_dataset([read_can_log(write_log(drive(2)))], 0)


def test_shap_and_lime_rank_the_discriminating_feature_first(tmp_path):
    flows = write_flows(tmp_path / "flows.csv", generate_flow_rows(300, classes=["Normal", "Scan"]))
    (explanation,), _ = explain_methods([flows], ["random-forest"], 0, ignore_progress)
    assert explanation.features[0] == explanation.weights[0][0] == "SYN Count"
    assert explanation.weights[0][1] > 0
    assert render_report("", [], build_explanation_sections([explanation])).count(b"<img") == 2


def test_deployed_repair_is_explained_by_signals_of_other_ids(drive, write_log):
    (published, *deployed), _ = explain_methods([write_log(drive(40))], [], 0, ignore_progress)
    assert published.features[published.importance[:, 3].argmax()] == "byte 3"
    assert deployed
    for explanation in deployed:
        assert np.any(explanation.importance)
        assert not any(name.startswith(explanation.title[-3:]) for name in explanation.features)
