"""The queue between the broker connection and the worker, with size and per-topic rate limits."""

import asyncio
import time
from collections import deque

from gatewayd.cloud import metrics
from gatewayd.cloud.ingest.validation import Message

MAX_QUEUE_BYTES = 128 * 2**20  # about 80,000 events: a few seconds of work
MESSAGE_OVERHEAD_BYTES = 300  # memory that a message takes beyond its topic and payload
MAX_BURST_BYTES = 256 * 2**20  # four full spools of the default size
RATE_BYTES_PER_SECOND = 32 * 2**10  # twenty events; an incident has three and lasts over a second
REPORT_INTERVAL_SECONDS = 60


class TopicRateLimiter:
    """One leaky bucket per topic, so a vehicle's heartbeat passes while its events are limited."""

    def __init__(self) -> None:
        self._drain_times: dict[str, float] = {}
        self._reported_topics: set[str] = set()
        self._next_cleanup_time = 0.0

    def try_consume(self, topic: str, size_bytes: int, now: float) -> bool:
        if now > self._next_cleanup_time:
            self._next_cleanup_time = now + REPORT_INTERVAL_SECONDS
            self._drain_times = {name: end for name, end in self._drain_times.items() if end > now}
            self._reported_topics.clear()
        start_time = max(self._drain_times.get(topic, now), now)
        drain_time = start_time + size_bytes / RATE_BYTES_PER_SECOND
        if (drain_time - now) * RATE_BYTES_PER_SECOND > MAX_BURST_BYTES:
            return False
        self._drain_times[topic] = drain_time
        return True

    def should_report(self, topic: str) -> bool:
        """Returns True for the first violation on `topic` in each report interval."""
        is_first = topic not in self._reported_topics
        self._reported_topics.add(topic)
        return is_first


class MessageQueue:
    """A shed message is not acknowledged, so the vehicle keeps it and retransmits it."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Message, int]] = deque()  # with the size in bytes
        self._size_bytes = 0
        self._not_empty = asyncio.Event()
        self._rate_limiter = TopicRateLimiter()

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, message: Message) -> None:
        if self._size_bytes > MAX_QUEUE_BYTES:
            metrics.messages_shed.labels("full").inc()
            return
        size_bytes = len(message.payload) + len(message.topic) + MESSAGE_OVERHEAD_BYTES
        if not self._rate_limiter.try_consume(message.topic, size_bytes, time.monotonic()):
            metrics.messages_shed.labels("excessive").inc()
            if not self._rate_limiter.should_report(message.topic):
                return
            message.is_rate_limited = True
        self._size_bytes += size_bytes
        self._entries.append((message, size_bytes))
        self._not_empty.set()

    async def get_batch(self, max_count: int) -> list[Message]:
        while not self._entries:
            self._not_empty.clear()
            await self._not_empty.wait()
        entries = [self._entries.popleft() for _ in range(min(max_count, len(self)))]
        self._size_bytes -= sum(size_bytes for _, size_bytes in entries)
        return [message for message, _ in entries]
