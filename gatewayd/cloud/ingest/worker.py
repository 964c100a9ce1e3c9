"""Receives messages from the broker, stores them, and only then acknowledges them to the vehicle.

A worker is stateless: messages lost in a crash were not acknowledged, and are retransmitted.
"""

import asyncio
import secrets

import msgspec
import sqlalchemy as sa

from gatewayd.cloud import metrics
from gatewayd.cloud.classify.registry import ClassifierRegistry
from gatewayd.cloud.ingest.connection import BrokerConnection
from gatewayd.cloud.ingest.validation import build_batch
from gatewayd.cloud.retry import run_with_retry
from gatewayd.cloud.store.batches import Batch, write_batch
from gatewayd.cloud.store.database import get_or_create_constant
from gatewayd.telemetry.protocol import MAX_ACK_IDS, Ack, format_topic
from gatewayd.telemetry.settings import ReportSettings

# With two, PostgreSQL stays busy while one of them waits for the GIL or the disk.
WRITER_COUNTS = {"postgresql": 2, "sqlite": 1}
CLASSIFIER_POLL_SECONDS = 1


class IngestWorker:
    def __init__(
        self,
        database: sa.Engine,
        classifiers: ClassifierRegistry,
        broker_settings: ReportSettings,
        use_shared_subscription: bool,
    ) -> None:
        prefix = f"$share/{_get_subscription_group(database)}/" if use_shared_subscription else ""
        topics = [prefix + format_topic("+", "events"), prefix + format_topic("+", "status")]
        self.connection = BrokerConnection(broker_settings, topics)
        self._database = database
        self._classifiers = classifiers
        self._writer_slots = asyncio.Semaphore(WRITER_COUNTS[database.dialect.name])
        self._pending_batch_count = 0
        metrics.messages_queued.set_function(lambda: len(self.connection.queue))

    def is_busy(self) -> bool:
        """Whether messages are waiting for the database, beyond one batch in progress."""
        return len(self.connection.queue) > 0 or self._pending_batch_count > 1

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.connection.run())
            tasks.create_task(self._poll_classifier())
            while True:
                # The next batch is built while earlier ones are being committed.
                messages = await self.connection.queue.get_batch(MAX_ACK_IDS)
                batch = build_batch(messages, self._classifiers.classify)
                self._pending_batch_count += 1
                await self._writer_slots.acquire()
                tasks.create_task(self._store_batch(batch))
                await asyncio.sleep(0)  # lets the task start

    async def _store_batch(self, batch: Batch) -> None:
        with metrics.batch_seconds.time():
            inserted_count = await run_with_retry(write_batch, self._database, batch)
        self._writer_slots.release()
        self._pending_batch_count -= 1
        metrics.events_stored.inc(inserted_count)
        metrics.events_duplicate.inc(batch.accepted_count - inserted_count)
        for message in batch.rejected:
            metrics.messages_rejected.labels(message.reason).inc()
        for vehicle, event_ids in batch.ack_ids.items():
            self.connection.publish(
                format_topic(vehicle, "acks"), msgspec.json.encode(Ack(event_ids))
            )

    async def _poll_classifier(self) -> None:
        while True:
            await asyncio.sleep(CLASSIFIER_POLL_SECONDS)
            await run_with_retry(self._classifiers.reload_if_changed)


def _get_subscription_group(database: sa.Engine) -> str:
    """The name is secret: Mosquitto lets any client join a group, and discards that one's share."""
    with database.begin() as connection:
        return get_or_create_constant(connection, "subscription group", secrets.token_hex(16))
