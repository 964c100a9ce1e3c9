"""Every message is stored or rejected, without affecting the rest of its batch."""

import json
import random

import sqlalchemy as sa
from support.cloud import (
    find_incidents,
    find_vehicles,
    make_event,
    store_messages,
)

from gatewayd.cloud.ingest.validation import CLASSIFY_BATCH_SIZE
from gatewayd.cloud.store import (
    batches,
    fleet,
    tables,
)
from gatewayd.cloud.store.paging import PageRequest

INVALID_PAYLOADS = {
    b"": "malformed",
    b"\xff\x00\xfe": "malformed",
    b"[]": "malformed",
    b'{"x":' + b"[" * 60_000: "malformed",
    b'{"version":1,"summary":"\xff"}': "malformed",
    b'{"version":1,"summary":"\\ud800"}': "malformed",
    b'{"version":"\\u0000"}': "malformed",
    json.dumps(make_event("nan", duration=float("nan"))).encode(): "malformed",
    json.dumps(make_event("huge", 2**31)).encode(): "malformed",
    json.dumps(make_event("later", version=2)).encode(): "malformed",
    json.dumps(make_event("../up")).encode(): "malformed",
    json.dumps(make_event("big", padding="x" * 70_000)).encode(): "oversized",
    json.dumps(make_event("forged", vehicle="other")).encode(): "forged",
}


def test_invalid_messages_are_rejected_and_a_valid_one_in_the_batch_is_stored(database):
    batch = store_messages(database, "car", *INVALID_PAYLOADS, make_event("good", vehicle="car"))
    with database.connect() as connection:
        rejected = fleet.list_rejected(connection, PageRequest()).items[::-1]
    assert [(m.payload, m.reason) for m in rejected] == [
        (payload[:4096], reason) for payload, reason in INVALID_PAYLOADS.items()
    ]
    assert [i.incident for i in find_incidents(database)] == ["good"]
    # Not "later": the vehicle keeps that until the cloud can read it.
    assert batch.ack_ids == {"car": [f"huge-{2**31}", "good-0"]}


def test_any_unicode_text_is_stored_unchanged(database):
    text = "\0 \\u0000 \" ' %s :x é 🚗 \uffff"
    store_messages(
        database,
        "car",
        json.dumps(
            make_event(summary=text, model=text, targets=[{"id": text, "count": 1}]),
            ensure_ascii=False,
        ).encode(),
    )
    status = {"version": 1, "online": True, "time": 5e-324, "release": text}
    store_messages(database, "van", status, channel="status", retain=True)
    [incident] = find_incidents(database)
    assert incident.event.summary == find_vehicles(database)["van"].status.release == text


def test_unknown_fields_are_kept_unless_deeply_nested(database):
    raw = json.dumps(make_event("raw", extra="?")).encode().replace(b"?", b"\xff")
    deep = make_event("deep", extra=json.loads("[" * 600 + "]" * 600))
    store_messages(database, "car", raw, deep)
    with database.connect() as connection:
        bodies = {row.incident: row.body for row in connection.execute(tables.events.select())}
    assert (bodies["raw"], b"extra" in bodies["deep"]) == (raw, False)
    assert len(list(find_incidents(database))) == 2


def test_each_event_of_a_large_batch_keeps_its_body_and_class(database):
    sent = [
        make_event(f"i{n}", finding=f"é{n}", summary="🚗" * (n % 7))
        for n in range(3 * CLASSIFY_BATCH_SIZE)
    ]
    payloads = [json.dumps(item, ensure_ascii=False).encode() for item in sent]
    store_messages(database, "car", *payloads[:50], b"junk", *payloads)
    with database.connect() as connection:
        assert sorted(connection.scalars(sa.select(tables.events.c.body))) == sorted(payloads)
    found = find_incidents(database)
    assert {(i.incident, i.event.incident, i.label) for i in found} == {
        (item["incident"], item["incident"], item["finding"]) for item in sent
    }


def test_topic_without_a_valid_vehicle_name_is_rejected(database):
    for name in ["", "<b>", "x" * 65, "é\0"]:
        batch = store_messages(database, name, make_event())
        assert (batch.ack_ids, batch.statuses, len(batch.rejected)) == ({}, [], 1)


def test_each_corrupted_message_is_accepted_or_rejected(database):
    rng = random.Random(0)
    status = {"version": 1, "online": True, "time": 5, "release": "1"}
    for channel, original in [("events", make_event()), ("status", status)]:
        corrupted = [bytearray(json.dumps(original).encode()) for _ in range(1000)]
        for message in corrupted:
            message[rng.randrange(len(message))] = rng.randrange(256)
        batch = store_messages(database, "car", *map(bytes, corrupted), channel=channel)
        assert 500 < len(batch.rejected) < 1000
        assert batch.accepted_count == (1000 - len(batch.rejected) if channel == "events" else 0)


def test_only_the_newest_rejected_messages_are_kept(database, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REJECTED_ROWS", 3)
    store_messages(database, "car", *(b"%d" % n for n in range(9)))
    with database.connect() as connection:
        assert [m.payload for m in fleet.list_rejected(connection, PageRequest()).items] == [
            b"8",
            b"7",
            b"6",
        ]
