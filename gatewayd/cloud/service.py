"""Assembles the processes: `cloud serve` runs every component, and `cloud worker` only ingests."""

import asyncio
import signal
import sys
import time
from collections.abc import Coroutine, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
import uvloop
from msgspec.structs import replace

from gatewayd.cloud import metrics
from gatewayd.cloud.classify.registry import ClassifierRegistry
from gatewayd.cloud.indexer import run_indexer
from gatewayd.cloud.ingest.worker import IngestWorker
from gatewayd.cloud.retry import run_with_retry
from gatewayd.cloud.store import retention
from gatewayd.cloud.store.database import open_database
from gatewayd.common.logging import log_message
from gatewayd.telemetry.metrics import serve_metrics
from gatewayd.telemetry.reporter.outputs import open_listener
from gatewayd.telemetry.settings import ReportSettings

SECONDS_PER_DAY = 86_400
RETENTION_INTERVAL_SECONDS = 3600


@dataclass(frozen=True)
class IngestSettings:
    database_url: str
    broker: ReportSettings
    flow_model_directories: Sequence[Path]


@dataclass(frozen=True)
class ServerSettings:
    listen_address: str
    public_url: str | None
    broker_port: int
    retention_days: float | None
    webhook_url: str | None
    webhook_token_file: Path | None
    webhook_per_campaign: bool


def run_worker(settings: IngestSettings, metrics_address: str | None) -> None:
    if metrics_address:
        listener = open_listener(metrics_address)
        serve_metrics(listener, metrics.registry.collect)
        log_message("info", f"metrics on port {listener.getsockname()[1]}")
    with open_database(settings.database_url, create=True) as database:
        classifiers = ClassifierRegistry(database, settings.flow_model_directories)
        worker = IngestWorker(database, classifiers, settings.broker, use_shared_subscription=True)
        _run_until_signalled(worker.run())


def run_server(settings: IngestSettings, server: ServerSettings) -> None:
    from gatewayd.cloud.console.server import Console
    from gatewayd.cloud.ingest.embedded_broker import run_embedded_broker
    from gatewayd.cloud.webhook import Webhook

    external_url = settings.broker.mqtt

    async def run_components(database: sa.Engine) -> None:
        classifiers = ClassifierRegistry(database, settings.flow_model_directories)
        console = Console(database, server.listen_address, server.public_url)
        webhook = None
        if server.webhook_url:
            webhook = Webhook(
                database, server.webhook_url, server.webhook_token_file, server.webhook_per_campaign
            )
        broker = (
            nullcontext(external_url) if external_url else run_embedded_broker(server.broker_port)
        )
        async with broker as broker_url:
            broker_settings = replace(settings.broker, mqtt=broker_url)
            worker = IngestWorker(database, classifiers, broker_settings, bool(external_url))
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(worker.run())
                tasks.create_task(console.run(classifiers, worker.connection))
                tasks.create_task(run_indexer(database, worker.is_busy))
                if webhook:
                    tasks.create_task(webhook.run())
                if server.retention_days:
                    tasks.create_task(_apply_retention(database, server.retention_days))
                await worker.connection.first_attempt_done.wait()
                print(f"Broker:  {broker_url}", console.create_banner(), sep="\n", flush=True)

    with open_database(settings.database_url, create=True) as database:
        _run_until_signalled(run_components(database))


async def _apply_retention(database: sa.Engine, retention_days: float) -> None:
    while True:
        cutoff_time, total_count = max(0, time.time() - retention_days * SECONDS_PER_DAY), 0
        while count := await run_with_retry(retention.delete_expired_batch, database, cutoff_time):
            total_count += count
            await asyncio.sleep(0.1)  # a blocked SQLite writer polls for the lock at this interval
        if total_count:
            log_message("info", "deleted old incidents", incidents=total_count)
        await asyncio.sleep(RETENTION_INTERVAL_SECONDS)


def _run_until_signalled(coroutine: Coroutine[Any, Any, None]) -> None:
    async def run_cancellable() -> None:
        task = asyncio.create_task(coroutine)
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(signal_number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    # Between statements, the database is idle until the writer thread reacquires the GIL.
    sys.setswitchinterval(0.0001)
    uvloop.run(run_cancellable())
