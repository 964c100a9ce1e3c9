"""The classes of a 0.1 vehicle's events, and of findings that are their own class."""

from pathlib import Path

import pytest
from support.reports import make_event

from gatewayd.cloud.classify.classifier import load_shipped_classifier
from gatewayd.cloud.classify.registry import CLASS_FINDINGS, ClassifierRegistry
from gatewayd.telemetry.events import decode_event

RELEASE_EVENTS = Path(__file__).parents[2] / "fixtures" / "release-0.1" / "events.jsonl"


def test_events_of_a_release_vehicle_are_classified():
    events = map(decode_event, RELEASE_EVENTS.read_bytes().splitlines())
    results = load_shipped_classifier().classify([item for item in events if item.phase == "end"])
    assert [label for label, _ in results] == ["masquerade", "spoof"]


@pytest.mark.parametrize("finding", CLASS_FINDINGS)
def test_finding_that_states_a_fact_is_its_own_class(database, finding):
    assert ClassifierRegistry(database).classify([make_event(finding=finding)]) == [(finding, 1.0)]
