import csv
import io
import itertools
import json
import stat

import jsonschema
import pytest
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema
from support.cli import run_gatewayd
from support.cloud import find_incidents, make_event, store_messages

from gatewayd.cloud.export.formats import encode_incidents
from gatewayd.cloud.export.ocsf import OCSF_VERSION

pytestmark = pytest.mark.parametrize("db", ["sqlite"], indirect=True)


def export_text(database, export_format):
    return b"".join(encode_incidents(find_incidents(database), export_format)).decode("utf-8-sig")


@pytest.mark.parametrize("delimiter", ",;\t")
def test_no_csv_cell_is_a_formula_with_any_delimiter(database, delimiter):
    texts = ["=1+1", "+1", "-1", "@SUM(1)", " =1", "a;=1", 'a;"=1', "a\t=1", "a\n=1", "a,=1", '"=1']
    events = [make_event(f"-{index}", summary=text, model=text) for index, text in enumerate(texts)]
    store_messages(database, "car", *events)
    rows = csv.reader(io.StringIO(export_text(database, "csv"), newline=""), delimiter=delimiter)
    cells = [cell.lstrip() for row in rows for cell in row]
    assert len(cells) > len(texts)
    assert not any(cell.startswith(tuple("=+-@")) for cell in cells)


def test_csv_file_is_owner_only_and_keeps_can_ids_as_text(db, database, tmp_path):
    targets = [{"id": "1E3", "count": 1}]
    store_messages(database, "car", make_event(summary='é, "x"', targets=targets), make_event("i2"))
    path = tmp_path / "incidents.csv"
    run_gatewayd("cloud", "incidents", "--db", db, "--can-id", "0x1e3", "-o", path)
    [row] = csv.DictReader(path.read_text("utf-8-sig").splitlines())
    assert (row["vehicle"], row["targets"], row["summary"]) == ("car", "0x1E3", 'é, "x"')
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_findings_conform_to_the_ocsf_schema(database):
    variants = itertools.product(
        ["start", "end"],
        ["pass", "drop", "repair"],
        [("shadow", "suspect", 0), ("protect", "attack", 1.8e9)],
    )
    evidence = [{"reason": "flood", "count": 1, "text": "too fast"}]
    events = [
        make_event(
            f"i{index}", phase=phase, action=action, mode=mode, severity=severity, began=began,
            evidence=evidence,
        )
        for index, (phase, action, (mode, severity, began)) in enumerate(variants)
    ]  # fmt: skip
    store_messages(database, "car", *events)
    findings = [json.loads(line) for line in export_text(database, "ocsf").splitlines()]
    definition = get_ocsf_schema(version=OCSF_VERSION)
    profiles = findings[0]["metadata"]["profiles"]
    schema = OcsfJsonSchemaEmbedded(definition).get_class_schema("detection_finding", profiles)
    validator = jsonschema.Draft202012Validator(schema)
    attributes = definition["classes"]["detection_finding"]["attributes"]
    assert len(findings) == len(events)
    assert not validator.is_valid(findings[0] | {"not_in_the_schema": 1})
    for finding in findings:
        validator.validate(finding)
        for name in ("severity", "status", "action", "disposition"):
            member = attributes[f"{name}_id"]["enum"][str(finding[f"{name}_id"])]
            assert finding[name] == member["caption"]
        if finding["unmapped"]["mode"] == "shadow":
            assert (finding["action"], "start_time" in finding) == ("Observed", False)
