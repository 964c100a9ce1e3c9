"""`gatewayd rules check`, the errors in a rule, and the signals that a DBC supplies."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from support.cli import run_gatewayd
from support.rules import create_rule_pipeline

from gatewayd.common.errors import UserError
from gatewayd.gateway.config import Settings, read_settings
from gatewayd.gateway.pipeline_adapter import PipelineAdapter
from gatewayd.logs.writer import write_log
from gatewayd.model.storage import load_model
from gatewayd.shipped import DBC_DIR

WHEEL_SPEEDS_ID = 176


@pytest.fixture(scope="module")
def directory(drive, tmp_path_factory):
    """Contains `drive.log`, and the `model` learned from it with the car's DBC."""
    directory = tmp_path_factory.mktemp("rules")
    write_log(directory / "drive.log", drive(), ["can-b"])
    run_gatewayd("learn", "drive.log", "--dbc", DBC_DIR / "car.dbc", "--model=model", cwd=directory)
    return directory


def run_check(directory, rules):
    (directory / "rules.toml").write_text(f'model = "model"\n{rules}')
    arguments = "rules", "check", "drive.log", "--config", "rules.toml", "--json"
    result = run_gatewayd(*arguments, cwd=directory, check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def test_documented_rules_are_checked_against_a_log(directory, drive):
    manual = (Path(__file__).parents[3] / "docs/rules.md").read_text()
    status, report = run_check(directory, re.search(r"```toml\n(.*?)```", manual, re.S)[1])
    brake, *_, rate = report["rules"]
    assert (status, report["never_match"]) == (0, {})
    assert (brake["matched"], brake["ids"]) == (sum(f.can_id == 0xD0 for f in drive()), "0D0")
    assert 0 < rate["dropped"] < rate["matched"]


def test_report_applies_the_model_and_rules_of_a_configuration(directory):
    rule = '{name = "no-steering", id = 0x80, action = "drop"}'
    (directory / "report.toml").write_text(f'model = "model"\nrule = [{rule}]')
    run_gatewayd("report", "drive.log", "--config", "report.toml", cwd=directory)
    assert "matches the rule no-steering" in (directory / "report.html").read_text()


def test_rules_that_can_never_match_are_named(directory):
    status, report = run_check(
        directory,
        """rule = [
            {id = 0x100, mask = 0x700, action = "alert"},
            {id = 0x100, mask = 0x700, action = "pass"},
            {name = "shadowed", id = 0x120, action = "drop"},
            {name = "impossible", if = {signal = "WheelSpeedRR", above = 700}, action = "drop"},
            {id = 0, mask = 0x400, action = "pass"},
        ]""",
    )
    assert (status, list(report["never_match"])) == (3, ["shadowed", "impossible"])


@pytest.mark.parametrize(("raw", "is_flagged"), [(43_300, True), (0xFFFF, False), (0xFE00, False)])
def test_dbc_range_is_checked_without_a_rule_and_codes_are_exempt(
    directory, drive, raw, is_flagged
):
    pipeline = PipelineAdapter(Settings(), ["can-b"], load_model(directory / "model", lazy=True))
    frames = drive(3)
    for frame in frames:
        pipeline.process_frame(frame)
        assert pipeline.verdict.reason.name != "out-of-range"
    last = [frame for frame in frames if frame.can_id == WHEEL_SPEEDS_ID][-1]
    forged = last.with_data(raw.to_bytes(2) + last.data[2:])
    assert pipeline.process_frame(forged.with_timestamp(last.timestamp_ns + 20_000_000))
    explanation = pipeline.verdict.format_explanation()
    assert (explanation == "WheelSpeedFL is 433; the limit in its DBC is 300") == is_flagged


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ('action = "drop", if = {signal = "Torqe", above = 1}', "did you mean `Torque`"),
        ('action = "drop", if = {signal = "x", above = 1}', "learned with --dbc"),
        ('action = "drop", if = {signal = "Speed", above = 1}', "is in 100 and 300; set `id`"),
        ('action = "drop", if = {signal = "Torque"}', "exactly one of above"),
        ('action = "drop", if = {signal = "Torque", above = nan}', "must be finite"),
        ('action = "drop", if = {signal = "Torque", within = [2, 1]}', "lowest, highest"),
        ('action = "drop", if = {bits = "0|8@1+", above = 1}', "requires an `id`"),
        ('id = 1, action = "drop", if = {bits = "511|8@1+", above = 1}', "inside the payload"),
        ('action = "drop", while = {bits = "0|8@1+", above = 1}', "`id` of its message"),
        ('action = "repair", if = {signal = "Secure.Speed", above = 1}', "cannot be recomputed"),
        ('id = 1, action = "repair", if = {bits = "0|8@1+", above = 1}', "checksum of 001"),
        ('id = 1, action = "suppress", reason = "rule"', "use one of unknown-id"),
        ('name = "=1+1", action = "drop"', "`name` is a letter"),
    ],
)
def test_invalid_rule_is_refused_with_the_fix(rule, message):
    with pytest.raises((UserError, msgspec.ValidationError), match=re.escape(message)):
        create_rule_pipeline(rule)


def test_misspelt_condition_key_is_refused(tmp_path):
    path = tmp_path / "rules.toml"
    path.write_text('[[rule]]\naction = "drop"\nif = [{signal = "Torque", abov = 1}]')
    with pytest.raises(UserError, match="did you mean `above`"):
        read_settings(path, {})
