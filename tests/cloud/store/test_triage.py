import time

from support.cloud import find_incidents, make_event, store_messages

from gatewayd.cloud.store import audit, triage
from gatewayd.cloud.store.paging import PageRequest
from gatewayd.cloud.store.search import IncidentFilter


def list_acknowledged(database):
    return {incident.incident for incident in find_incidents(database, acknowledged=True)}


def test_acknowledgement_requires_the_displayed_severity(database):
    store_messages(database, "car", make_event("escalated"), make_event("same", severity="suspect"))
    selections = [("car", "escalated", "suspect"), ("car", "same", "suspect")]
    assert triage.acknowledge_incidents(database, selections, "ada")
    assert list_acknowledged(database) == {"same"}
    assert triage.acknowledge_incidents(database, selections, "bob") is None


def test_acknowledging_all_skips_what_arrived_or_escalated_after_display(database):
    store_messages(database, "car", make_event("updated"), make_event("worse", severity="suspect"))
    displayed_ns = time.time_ns()
    store_messages(database, "car", *(make_event(name, 1) for name in ("updated", "worse", "new")))
    selections = triage.select_matching(database, IncidentFilter(), displayed_ns)
    triage.acknowledge_incidents(database, selections, "ada")
    assert list_acknowledged(database) == {"updated"}


def test_undo_reopens_only_the_incidents_of_its_entry(database, monkeypatch):
    monkeypatch.setattr(triage, "BATCH_SIZE", 2)
    store_messages(database, "car", *(make_event(f"i{index}") for index in range(6)))
    triage.acknowledge_incidents(database, [("car", "i0", "attack")], "ada")
    selections = triage.select_matching(database, IncidentFilter(), time.time_ns())
    entry_number = triage.acknowledge_incidents(database, selections, "bob")
    assert len(list_acknowledged(database)) == 6
    triage.undo_acknowledgement(database, entry_number, "bob")
    assert list_acknowledged(database) == {"i0"}
    with database.connect() as connection:
        entries = audit.list_entries(connection, PageRequest()).items
    assert [(entry.operator, entry.action, entry.detail, entry.can_undo) for entry in entries] == [
        ("bob", "reopened", "5 incidents, undoing entry 2", False),
        ("bob", "acknowledged", "5 incidents", False),
        ("ada", "acknowledged", "1 incident", True),
    ]
