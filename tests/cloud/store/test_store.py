import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from subprocess import PIPE, Popen

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from support.cloud import (
    find_incidents,
    make_event,
    store_messages,
)

from gatewayd.cloud.store import alerts, incidents, retention, tables, triage
from gatewayd.cloud.store.database import open_database
from gatewayd.common.errors import UserError


def read_rows(database, table):
    with database.connect() as connection:
        return connection.execute(table.select()).all()


def apply_decision(database, decision, name, *arguments):
    with database.begin() as connection:
        decision(connection, incidents.find_incident(connection, "car", name), *arguments)


@pytest.mark.filterwarnings("ignore:.*expression-based index")
def test_migrations_produce_the_declared_schema(database):
    with database.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_concurrent_processes_migrate_once(db):
    script = """if True:
        import sys
        from gatewayd.cloud.store.database import open_database
        print(flush=True)
        sys.stdin.read()
        with open_database(sys.argv[1], create=True): pass"""
    arguments = [sys.executable, "-P", "-c", script, db]
    processes = [Popen(arguments, stdin=PIPE, stdout=PIPE) for _ in range(3)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.close()
    assert [process.wait() for process in processes] == [0, 0, 0]


def test_database_of_a_later_release_is_rejected(db, database):
    with database.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = 'future'"))
    with pytest.raises(UserError, match="later release"), open_database(db):
        pass


def test_writes_are_idempotent_in_any_order_and_concurrency(database):
    sent = [make_event(f"i{n}", s, finding=f"class{s}") for n in range(20) for s in range(4)]

    def write_shuffled(seed):
        rng = random.Random(seed)
        mixed = rng.sample(sent * 2, len(sent) * 2)
        for start in range(0, len(mixed), 16):
            store_messages(database, "car", *mixed[start : start + 16])

    with ThreadPoolExecutor(3) as writers:
        list(writers.map(write_shuffled, range(3)))
    assert len(read_rows(database, tables.events)) == len(sent)
    assert [(i.event.count, i.label) for i in find_incidents(database)] == [(4, "class3")] * 20


def test_incident_ids_are_scoped_to_their_vehicle(database):
    store_messages(database, "car", make_event(summary="mine"))
    store_messages(
        database, "rogue", make_event(summary="theirs"), make_event(sequence=9, summary="theirs")
    )
    assert [i.event.summary for i in find_incidents(database, vehicle="car")] == ["mine"]


def test_correction_survives_updates_and_escalation_clears_acknowledgement(database):
    store_messages(database, "car", make_event(severity="suspect"))
    apply_decision(database, triage.correct_label, "i1", "spoof", "ada")
    triage.acknowledge_incidents(database, [("car", "i1", "suspect")], "ada")
    store_messages(database, "car", make_event(sequence=1, severity="suspect", finding="replay"))
    [incident] = find_incidents(database)
    assert (incident.label, incident.predicted, incident.acknowledged) == ("spoof", "replay", True)
    store_messages(database, "car", make_event(sequence=2, severity="attack"))
    assert not find_incidents(database)[0].acknowledged


def test_retention_deletes_only_old_uncorrected_incidents(database):
    store_messages(
        database,
        "car",
        make_event("old"),
        make_event("corrected"),
        make_event("still-going"),
        b"junk",
    )
    store_messages(database, "sold", make_event())
    apply_decision(database, triage.correct_label, "corrected", "benign", "ada")
    cutoff = time.time()
    store_messages(database, "car", make_event("new"), make_event("still-going", 1))
    assert [retention.delete_expired_batch(database, cutoff) for _ in range(2)] == [2, 0]
    kept = {"corrected", "new", "still-going"}
    assert {i.incident for i in find_incidents(database)} == kept
    assert {row.incident for row in read_rows(database, tables.events)} == kept
    assert [row.name for row in read_rows(database, tables.vehicles)] == ["car"]
    assert read_rows(database, tables.rejected_messages) == []


def test_alert_is_due_only_after_a_change_and_survives_one_in_flight(database):
    store_messages(database, "car", make_event("history"))
    apply_decision(database, triage.correct_label, "history", "benign", "ada")
    alerts.enable_alerts(database)
    store_messages(database, "car", make_event())
    [in_flight] = alerts.list_due(database, 9)
    store_messages(database, "car", make_event(sequence=1, finding="fuzz"))
    alerts.record_outcomes(database, [(in_flight, True)])
    [changed] = alerts.list_due(database, 9)
    assert changed.label == "fuzz"
    alerts.record_outcomes(database, [(changed, True)])
    store_messages(database, "car", make_event(sequence=2, finding="fuzz"))
    assert alerts.list_due(database, 9) == []
