"""The queue's size limit and per-topic rate limit."""

import json

from support.cloud import classify_by_finding, make_event

from gatewayd.cloud.ingest import message_queue
from gatewayd.cloud.ingest.message_queue import (
    MAX_BURST_BYTES,
    MAX_QUEUE_BYTES,
    RATE_BYTES_PER_SECOND,
    MessageQueue,
    TopicRateLimiter,
)
from gatewayd.cloud.ingest.validation import Message, build_batch
from gatewayd.telemetry.settings import ReportSettings

MEGABYTE = 2**20


async def test_full_queue_sheds_and_recovers():
    queue, payload = MessageQueue(), bytes(MEGABYTE)
    for _ in range(2):
        for n in range(500):
            queue.put(Message(f"t{n}", payload, False, 0))
        assert len(await queue.get_batch(500)) == MAX_QUEUE_BYTES // MEGABYTE


def test_burst_limit_admits_a_full_spool_twice():
    limiter, smallest = TopicRateLimiter(), 500
    events = int(ReportSettings().spool_megabytes * MEGABYTE) // smallest
    assert all(
        limiter.try_consume("t", smallest + message_queue.MESSAGE_OVERHEAD_BYTES, 0)
        for _ in range(2 * events)
    )


def test_steady_rate_applies_after_a_burst_and_idle_time_earns_one_burst():
    limiter = TopicRateLimiter()
    assert limiter.try_consume("t", MAX_BURST_BYTES, 0)
    ten_minutes = (tenth / 10 for tenth in range(6001))
    assert sum(limiter.try_consume("t", RATE_BYTES_PER_SECOND, now) for now in ten_minutes) == 600
    assert [limiter.try_consume("t", MAX_BURST_BYTES, 10**6) for _ in range(2)] == [True, False]


def test_rate_violation_is_reported_once_a_minute():
    limiter = TopicRateLimiter()

    def is_reported(now):
        return not limiter.try_consume("t", 2 * MAX_BURST_BYTES, now) and limiter.should_report("t")

    assert [now for now in range(1, 150) if is_reported(now)] == [1, 62, 123]


async def test_rate_limit_affects_only_the_offending_topic(monkeypatch):
    monkeypatch.setattr(message_queue, "RATE_BYTES_PER_SECOND", 0.001)
    monkeypatch.setattr(message_queue, "MAX_BURST_BYTES", 2000)
    queue = MessageQueue()
    for topic, message in [
        *(("fast/events", make_event(sequence=n)) for n in range(100)),
        ("fast/status", {"version": 1, "online": True}),
        ("slow/events", make_event()),
    ]:
        queue.put(Message(f"gatewayd/{topic}", json.dumps(message).encode(), False, 0))
    batch = build_batch(await queue.get_batch(1000), classify_by_finding)
    assert batch.ack_ids == {"fast": ["i1-0", "i1-1", "i1-2"], "slow": ["i1-0"]}
    assert [message[:2] for message in batch.rejected] == [("gatewayd/fast/events", "excessive")]
    assert [update.vehicle for update in batch.statuses] == ["fast"]
