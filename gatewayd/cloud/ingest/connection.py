"""A worker's connection to the broker, with automatic reconnection.

It uses gmqtt, which reads and writes many packets per system call. Receiving and acknowledging an
event takes 64 µs of CPU with aiomqtt, and 8 µs with gmqtt.
"""

import asyncio
import logging
import secrets
import time
from contextlib import suppress
from typing import Any

import gmqtt
from gmqtt.mqtt.constants import MQTTv311

from gatewayd.cloud import metrics
from gatewayd.cloud.ingest.message_queue import MessageQueue
from gatewayd.cloud.ingest.validation import Message
from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message
from gatewayd.telemetry.broker import BrokerConfig
from gatewayd.telemetry.settings import ReportSettings

CONNECT_TIMEOUT_SECONDS = 10
RECONNECT_DELAY_SECONDS = 1
KEEPALIVE_SECONDS = 10  # an unresponsive broker is detected within about twice this
SUBACK_FAILURE = 0x80


class Client(gmqtt.Client):  # type: ignore[misc]
    async def reconnect(self, delay: bool = False) -> None:
        """Disabled: gmqtt stops after a refusal. BrokerConnection retries and logs the cause."""


class BrokerConnection:
    def __init__(self, settings: ReportSettings, topics: list[str]) -> None:
        self.queue = MessageQueue()
        self.first_attempt_done = asyncio.Event()
        self.disconnected_since: float | None = time.time()
        self._settings = settings
        self._broker = BrokerConfig.from_settings(settings)  # invalid settings fail at start-up
        self._topics = topics
        self._client: Client | None = None
        self._last_error = ""
        logging.getLogger("gmqtt").setLevel(logging.CRITICAL)

    def publish(self, topic: str, payload: bytes) -> None:
        """Publishes at QoS 0, or not at all while disconnected."""
        if self._client:
            self._client.publish(topic, payload)

    async def run(self) -> None:
        while True:
            try:
                await self._connect_and_receive()
            except (OSError, UserError, gmqtt.MQTTConnectError) as error:
                cause = str(error) or "timeout: check the address and the certificate"
                if cause != self._last_error:
                    self._last_error = cause
                    log_message("error", f"no connection to {self._broker}; retrying", cause=cause)
            self.first_attempt_done.set()
            await asyncio.sleep(RECONNECT_DELAY_SECONDS)

    async def _connect_and_receive(self) -> None:
        # Credentials are read for each attempt, since they may have changed.
        broker, disconnected = BrokerConfig.from_settings(self._settings), asyncio.Event()
        granted_qos: asyncio.Queue[tuple[int, ...]] = asyncio.Queue()
        # Vehicle names contain no colon, so no vehicle can take over a worker's session.
        client = Client(f"worker:{secrets.token_hex(8)}")
        client.on_message = self._enqueue_message
        client.on_subscribe = lambda _, packet_id, qos, properties: granted_qos.put_nowait(qos)
        client.on_disconnect = lambda *_: disconnected.set()
        if broker.user:
            client.set_auth_credentials(broker.user, broker.password)
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
                await client.connect(
                    broker.host, broker.port, broker.tls, KEEPALIVE_SECONDS, MQTTv311
                )
                self._client = client
                # QoS 0 suffices: a vehicle retransmits an event until the cloud acknowledges it.
                client.subscribe([gmqtt.Subscription(topic) for topic in self._topics])
                if SUBACK_FAILURE in await granted_qos.get():
                    raise ConnectionError("the broker refused the subscription")
            log_message("info", f"subscribed at {broker}")
            self._last_error = ""
            self.disconnected_since = None
            self.first_attempt_done.set()
            metrics.broker_connected.set(1)
            await disconnected.wait()
            raise ConnectionError("the connection was closed")
        finally:
            self._client = None
            self.disconnected_since = self.disconnected_since or time.time()
            metrics.broker_connected.set(0)
            with suppress(OSError):
                await asyncio.wait_for(client.disconnect(), 1)

    def _enqueue_message(self, _: Client, topic: str, payload: bytes, qos: int, flags: Any) -> None:
        self.queue.put(Message(topic, payload, flags["retain"], time.time()))
