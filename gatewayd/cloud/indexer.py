"""Runs the indexing queue in the server, at a lower priority than ingest."""

import asyncio
import time
from collections.abc import Callable

import sqlalchemy as sa

from gatewayd.cloud import metrics
from gatewayd.cloud.retry import run_with_retry
from gatewayd.cloud.store.indexing import process_queue

POLL_INTERVAL_SECONDS = 0.1
MAX_DEFERRAL_SECONDS = 2  # so that the console still updates while ingest is saturated


async def run_indexer(database: sa.Engine, is_ingest_busy: Callable[[], bool]) -> None:
    while True:
        deadline = time.monotonic() + MAX_DEFERRAL_SECONDS
        while is_ingest_busy() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
        indexed_count = await run_with_retry(process_queue, database)
        metrics.incidents_indexed.inc(indexed_count)
        # SQLite's writers poll for its lock, so they need a gap between batches.
        if not indexed_count or database.dialect.name == "sqlite":
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
