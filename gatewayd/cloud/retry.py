"""Runs database operations outside the event loop, and retries them through an outage."""

import asyncio
from collections.abc import Callable

import sqlalchemy as sa

from gatewayd.cloud import metrics
from gatewayd.cloud.store.database import describe_error
from gatewayd.common.logging import log_message

MIN_RETRY_DELAY_SECONDS = 0.1
MAX_RETRY_DELAY_SECONDS = 5


async def run_with_retry[**P, T](operation: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """`operation` must be idempotent."""
    delay_seconds = MIN_RETRY_DELAY_SECONDS
    while True:
        try:
            return await asyncio.to_thread(operation, *args, **kwargs)
        except sa.exc.DBAPIError as error:
            metrics.database_errors.inc()
            log_message("error", "waiting for the database", cause=describe_error(error))
        await asyncio.sleep(delay_seconds)
        delay_seconds = min(2 * delay_seconds, MAX_RETRY_DELAY_SECONDS)
