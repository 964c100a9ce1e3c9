"""Search, totals and campaigns, compared with a plain computation over all incidents."""

import itertools
import random
import time
from collections import Counter

from support.cloud import find_incidents, make_event, store_messages

from gatewayd.cloud.store import alerts, campaigns, retention, search, tables, triage
from gatewayd.cloud.store.paging import PageRequest
from gatewayd.cloud.store.search import IncidentFilter, Total

DERIVED_TABLES = (
    "index_queue", "indexed_incidents", "partitions", "partition_entries", "campaigns",
    "campaign_vehicles", "campaign_models", "campaign_activity",
)  # fmt: skip


def make_targets(**counts):
    return [{"id": name.removeprefix("x"), "count": count} for name, count in counts.items()]


def apply_random_changes(database):
    """Stores incidents, then updates, acknowledges and corrects some of them."""
    rng = random.Random(0)
    for sequence, vehicle in itertools.product(range(2), ("car", "Van")):
        events = [
            make_event(
                f"i{index:02}",
                sequence,
                finding=rng.choice(["flood", "fuzz"]),
                severity=rng.choice(["attack", "suspect"]),
                source="flow" if index % 5 == 0 else "can",
                model=rng.choice("ab"),
                targets=rng.sample(make_targets(x0B4=9, x000000B5=9, x7E0=0), 2),
            )
            for index in rng.sample(range(30), 20)
        ]
        store_messages(database, vehicle, *events)
        *acknowledged, corrected = rng.sample(find_incidents(database), 8)
        triage.acknowledge_incidents(database, [(*i.key, i.severity) for i in acknowledged], "ada")
        with database.begin() as connection:
            triage.correct_label(connection, corrected, "benign", "ada")
    return find_incidents(database)


def is_match(incident, criteria):
    can_ids = {target.id[-3:] for target in incident.event.targets if incident.source == "can"}
    return (
        all(getattr(incident, name) == value for name, value in criteria.states.items())
        and (criteria.vehicle or incident.vehicle).lower() == incident.vehicle.lower()
        and criteria.can_id in (None, *can_ids)
        and criteria.campaign in (None, incident.campaign)
        and (criteria.since_ns or 0) <= incident.arrived < (criteria.until_ns or 2**63)
    )


def test_every_filter_lists_and_counts_exactly_its_incidents(database):
    all_incidents = apply_random_changes(database)
    time_range = {"since_ns": all_incidents[40].arrived, "until_ns": all_incidents[5].arrived}
    options = itertools.product(
        [{}, {"vehicle": "vAN"}],
        [{}, {"can_id": "0B5"}, {"campaign": all_incidents[0].campaign}],
        [{}, {"label": "fuzz", "source": "can"}, {"severity": "attack", "acknowledged": False}],
        [{}, time_range],
    )
    with database.connect() as connection:
        assert search.list_labels(connection) == ["benign", "flood", "fuzz"]
        for parts in options:
            criteria = IncidentFilter(**{k: v for part in parts for k, v in part.items()})
            expected = [incident for incident in all_incidents if is_match(incident, criteria)]
            assert search.list_incidents(connection, criteria, PageRequest(99)).items == expected
            assert search.count_incidents(connection, criteria) == Total(len(expected))


def test_next_and_previous_cursors_visit_the_same_pages(database):
    store_messages(database, "car", *(make_event(f"i{index}") for index in range(8)))
    with database.connect() as connection:

        def load_page(cursor, backward=False):
            request = PageRequest(3, cursor, backward)
            return search.list_incidents(connection, IncidentFilter(), request)

        pages = [load_page(None)]
        while pages[-1].next_cursor:
            pages.append(load_page(pages[-1].next_cursor))
        assert [load_page(page.previous_cursor, True) for page in pages[1:]] == pages[:-1]
    assert [item for page in pages for item in page.items] == find_incidents(database)
    assert (len(pages), pages[0].previous_cursor) == (3, None)


def test_total_of_a_time_range_stops_at_the_limit(database, monkeypatch):
    monkeypatch.setattr(search, "MAX_COUNTED_ROWS", 2)
    store_messages(database, "car", *(make_event(f"i{index}") for index in range(3)))
    with database.connect() as connection:
        assert str(search.count_incidents(connection, IncidentFilter(since_ns=0))) == "over 2"
        assert str(search.count_incidents(connection, IncidentFilter())) == "3"


def test_campaign_summaries_match_their_incidents(database):
    all_incidents = apply_random_changes(database)
    with database.connect() as connection:
        listed = campaigns.list_campaigns(connection, PageRequest(99)).items
        assert {item.id for item in listed} == {incident.campaign for incident in all_incidents}
        activities = campaigns.load_activity(connection, listed)
        for campaign in listed:
            members = [incident for incident in all_incidents if incident.campaign == campaign.id]
            assert campaign.incident_count == sum(activities[campaign.id].counts) == len(members)
            assert campaign.vehicle_count == len({incident.vehicle for incident in members})
            assert campaign.open_count == sum(not incident.acknowledged for incident in members)
            assert campaign.last_arrived == members[0].arrived
            pairs = {(incident.event.model, incident.vehicle) for incident in members}
            models = dict(campaigns.list_models(connection, campaign.id, 9))
            assert models == Counter(model for model, _ in pairs)


def test_campaign_ignores_minor_targets_and_names_a_sole_model(database):
    for index in range(3):
        targets = make_targets(x0B4=90, **{f"x10{index}": 10})
        spoof = make_event("spoof", finding="spoof", count=100, targets=targets, model="a")
        targets = make_targets(**{f"x20{index}": 1})
        fuzz = make_event("fuzz", finding="fuzz", count=100, targets=targets, model=str(index))
        store_messages(database, f"car-{index}", spoof, fuzz)
    with database.connect() as connection:
        listed = campaigns.list_campaigns(connection, PageRequest()).items
        assert campaigns.find_sole_models(connection, listed) == {listed[0].id: "a"}
    assert [(item.targets, item.vehicle_count) for item in listed] == [("0B4", 3), ("", 3)]


def test_retention_leaves_nothing_in_the_derived_tables(database):
    store_messages(database, "car", make_event(targets=make_targets(x0B4=1), model="a"))
    assert retention.delete_expired_batch(database, time.time()) == 1
    with database.connect() as connection:
        for name in DERIVED_TABLES:
            assert connection.execute(tables.metadata.tables[name].select()).all() == []


def test_campaign_alerts_when_new_when_it_escalates_and_at_ten_vehicles(database, monkeypatch):
    monkeypatch.setattr(campaigns, "ALERT_DELAY_SECONDS", 0)
    alerts.enable_alerts(database, per_campaign=True)
    alerted = []
    for index in range(12):
        severity = "suspect" if index < 3 else "attack"
        store_messages(database, f"car-{index}", make_event(severity=severity))
        due = alerts.list_due(database, 9, per_campaign=True)
        alerts.record_outcomes(database, [(campaign, True) for campaign in due])
        alerted += [(campaign.vehicle_count, campaign.severity) for campaign in due]
    assert alerted == [(1, "suspect"), (4, "attack"), (10, "attack")]
    assert alerts.list_due(database, 9) == []
