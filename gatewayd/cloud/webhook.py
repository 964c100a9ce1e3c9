"""Posts each incident, or each campaign, to a webhook at least once, and again when it changes."""

import asyncio
from pathlib import Path

import httpx
import msgspec
import sqlalchemy as sa

from gatewayd.cloud import metrics
from gatewayd.cloud.export.documents import describe_campaign, describe_incident
from gatewayd.cloud.retry import run_with_retry
from gatewayd.cloud.store import alerts
from gatewayd.cloud.store.campaigns import Campaign
from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message

MAX_CONCURRENT_REQUESTS = 16
POLL_INTERVAL_SECONDS = 0.5
REQUEST_TIMEOUT_SECONDS = 10


class Webhook:
    """The URL may contain a secret, so no message includes it."""

    def __init__(
        self, database: sa.Engine, url: str, token_file: Path | None, per_campaign: bool
    ) -> None:
        self._per_campaign = per_campaign
        self._database = database
        self._url = _parse_url(url)
        self._headers = {"Content-Type": "application/json"}
        if token_file:
            self._headers["Authorization"] = f"Bearer {_read_token(token_file)}"
        alerts.enable_alerts(database, per_campaign)
        self._last_error = ""

    async def run(self) -> None:
        async with httpx.AsyncClient(headers=self._headers, timeout=None) as client:
            while True:
                due = await run_with_retry(
                    alerts.list_due, self._database, MAX_CONCURRENT_REQUESTS, self._per_campaign
                )
                delivered = await asyncio.gather(*(self._post(client, item) for item in due))
                outcomes = list(zip(due, delivered, strict=True))
                await run_with_retry(alerts.record_outcomes, self._database, outcomes)
                if not any(delivered):
                    await asyncio.sleep(POLL_INTERVAL_SECONDS)

    async def _post(self, client: httpx.AsyncClient, alert: alerts.Alert) -> bool:
        body = msgspec.json.encode(
            describe_campaign(alert) if isinstance(alert, Campaign) else describe_incident(alert)
        )
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_SECONDS):
                response = await client.post(self._url, content=body)
            cause = "" if response.is_success else f"status {response.status_code}"
        except (httpx.HTTPError, TimeoutError) as error:
            cause = type(error).__name__
        if cause and cause != self._last_error:
            log_message("error", "the webhook request failed; retrying", cause=cause)
        self._last_error = cause
        metrics.webhook_calls.labels("failed" if cause else "delivered").inc()
        return not cause


def _parse_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or (url.port or 0) > 65535:
        raise UserError("--webhook takes a URL such as https://HOST/PATH")
    return url


def _read_token(path: Path) -> str:
    token = path.read_text("utf-8-sig", errors="replace").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise UserError(f"{path} must contain the webhook's token, on one line")
    return token
