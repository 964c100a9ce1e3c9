"""Vehicles' states, history and inventory."""

import time
from dataclasses import astuple

from support.cloud import find_incidents, find_vehicles, make_event, store_messages, store_status

from gatewayd.cloud.store import fleet, inventory, retention
from gatewayd.cloud.store.paging import PageRequest


def list_changes(database, vehicle):
    with database.connect() as connection:
        rows = fleet.list_history(connection, vehicle, PageRequest()).items
    return [row.change for row in reversed(rows)]


def list_groups(database, *page):
    with database.connect() as connection:
        return inventory.list_groups(connection, PageRequest(*page))


def test_online_state_follows_heartbeats_and_last_wills(database):
    store_status(database, "beating", time=5)  # its clock is wrong, which does not matter
    store_status(database, "beating", retain=True, online=False, time=0)  # a replayed old will
    store_status(database, "died", mode="protect")
    store_status(database, "died", online=False, time=0)
    store_status(database, "retained-fresh", retain=True)
    store_status(database, "retained-stale", retain=True, time=time.time() - 600)
    store_messages(database, "events_only", make_event())
    with database.connect() as connection:
        assert fleet.count_online(connection) == (2, 5)
    assert list(find_vehicles(database, state="online")) == ["beating", "retained-fresh"]
    assert list(find_vehicles(database, state="silent", substring="S_")) == ["events_only"]
    long_silent = find_vehicles(database, state="silent", silent_seconds=300)
    assert list(long_silent) == ["events_only", "retained-stale"]
    assert find_vehicles(database)["died"].status.mode == "protect"


def test_history_records_each_change_once_even_within_a_batch(database):
    store_status(database, "car", retain=True, time=time.time() - 600, mode="shadow", frames=9)
    heartbeat = {"version": 1, "online": True, "time": 1, "mode": "protect"}
    will = {"version": 1, "online": False}
    store_messages(database, "car", heartbeat, heartbeat, will, channel="status")
    assert list_changes(database, "car") == [
        "online", "offline: heartbeat timeout", "online", "gateway restarted",
        "mode is now protect", "offline: connection lost",
    ]  # fmt: skip


def test_attack_is_ongoing_only_while_its_vehicle_can_report_it(database):
    def get_state():
        [incident] = find_incidents(database)
        return incident.state, find_vehicles(database)["car"].under_attack

    store_status(database, "car", frames=10)
    store_messages(database, "car", make_event())
    assert get_state() == ("ongoing", True)
    store_status(database, "car", online=False, time=0)
    assert get_state() == ("cut off", False)
    store_status(database, "car", frames=20)  # the link is back
    assert get_state() == ("ongoing", True)
    store_status(database, "car", frames=1)  # the gateway has restarted
    assert get_state() == ("cut off", False)
    store_messages(database, "car", make_event(sequence=1, phase="end"))
    assert get_state() == ("ended", False)


def test_attacked_vehicle_shows_its_attack_rather_than_a_newer_incident(database):
    store_messages(database, "car", make_event("attack"))
    store_messages(database, "car", make_event("newer", severity="suspect"))
    store_messages(
        database, "van", make_event("ended", phase="end"), make_event("newer", phase="end")
    )
    vehicles = list(find_vehicles(database).values())
    with database.connect() as connection:
        latest = fleet.load_latest_incidents(connection, vehicles)
    assert (latest["car"].incident, latest["van"].incident) == ("attack", "newer")


def test_expectation_stays_with_a_vehicle_that_leaves_its_group(database):
    for name in ("a", "b", "c"):
        store_status(database, name, release="1", model="m1", mode="protect")
    [group] = list_groups(database).items
    with database.begin() as connection:
        assert inventory.set_expectation(connection, group.key, "m1", "protect", "ada") == 3
    store_status(database, "b", release="1", model="m1", mode="shadow")
    store_status(database, "c", release="1", model="m2", mode="protect", model_mismatch=True)
    store_status(database, "a", online=False, time=0)
    assert list(find_vehicles(database, state="differs")) == ["b", "c"]
    assert list(find_vehicles(database, state="mismatch")) == ["c"]
    groups = list_groups(database).items
    with database.connect() as connection:
        assert inventory.count_silent(connection, groups, 0) == {groups[0].key: 1}
    assert [(*group.values[1:], *astuple(group)[1:4]) for group in groups] == [
        ("m1", "protect", 1, 0, 0),
        ("m1", "shadow", 1, 1, 0),
        ("m2", "protect", 1, 1, 1),
    ]
    first_page = list_groups(database, 2)
    second_page = list_groups(database, 2, first_page.next_cursor)
    assert list_groups(database, 2, second_page.previous_cursor, True) == first_page
    retention.delete_expired_batch(database, time.time())
    assert list_groups(database).items == []
