"""The vehicle's MQTT client: publishes the spooled events and the status."""

import asyncio
import math
import random
import time
from collections import deque
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Final

import aiomqtt
import msgspec

from gatewayd import __version__
from gatewayd.common.errors import UserError
from gatewayd.telemetry.broker import BrokerConfig
from gatewayd.telemetry.counters import Counters
from gatewayd.telemetry.coverage import compute_coverage, count_unknown_ids, list_coverage_gaps
from gatewayd.telemetry.events import Event
from gatewayd.telemetry.fault_log import FaultLog
from gatewayd.telemetry.protocol import HEARTBEAT_INTERVAL_SECONDS, Status, decode_ack, format_topic
from gatewayd.telemetry.settings import ReportSettings
from gatewayd.telemetry.uplink.budget import BandwidthBudget
from gatewayd.telemetry.uplink.spool import Spool

MAX_IN_FLIGHT_EVENTS: Final = 100  # a tenth of what Mosquitto queues for a cloud worker
KEEPALIVE_SECONDS: Final = 30  # the broker reports a lost vehicle offline within 45 s
MIN_RECONNECT_DELAY_SECONDS: Final = 0.5
MAX_RECONNECT_DELAY_SECONDS: Final = 30.0
MIN_ACK_TIMEOUT_SECONDS: Final = 3.0
MAX_ACK_TIMEOUT_SECONDS: Final = 60.0
SHUTDOWN_ACK_TIMEOUT_SECONDS: Final = 4.0  # allows one retransmission


class Uplink:
    def __init__(self, settings: ReportSettings, fault_log: FaultLog) -> None:
        spool_path = Path(settings.state, f"spool-{settings.vehicle}.sqlite")
        max_bytes = int(settings.spool_megabytes * 1e6)
        self.spool = Spool(spool_path, max_bytes, fault_log, settings.vehicle)
        self.budget = BandwidthBudget(self.spool, time.monotonic())
        self.is_connected = False
        self.sent_bytes = 0
        self._settings = settings
        self._fault_log = fault_log
        self._counters: Counters | None = None
        self._send_queue: deque[str] = deque()
        self._send_times: dict[str, float] = {}  # of the events in flight
        self._retry_queue: deque[str] = deque()  # resent after the next acknowledgement
        self._ack_timeout = MIN_ACK_TIMEOUT_SECONDS
        self._next_heartbeat_time = 0.0
        self._is_stopping = False
        self._wakeup = asyncio.Event()
        self._progress = asyncio.Event()
        self._task = asyncio.create_task(self._maintain_connection())

    def submit_event(self, event: Event) -> None:
        self._enqueue_events(self.budget.submit_event(event, time.monotonic()))

    def update_counters(self, counters: Counters) -> None:
        if self._task.done():
            self._task.result()  # raises its unexpected error, so that the reporter is restarted
        self._enqueue_events(self.budget.release_affordable(time.monotonic()))
        previous, self._counters = self._counters, counters
        if previous is None or _get_model_state(previous) != _get_model_state(counters):
            self._next_heartbeat_time = 0.0
            self._wakeup.set()

    async def shut_down(self, timeout_seconds: float | None) -> bool:
        """Keep sending while the cloud acknowledges. Return whether no event was lost."""
        self._enqueue_events(self.budget.release_affordable(time.monotonic()))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                while self.spool.released_count or not self.is_connected:
                    self._progress.clear()
                    timeout = SHUTDOWN_ACK_TIMEOUT_SECONDS if self.spool.released_count else 1
                    await asyncio.wait_for(self._progress.wait(), timeout)
        if self.is_connected:
            self._is_stopping = True
            self._wakeup.set()
            await asyncio.wait([self._task], timeout=1)
        self._task.cancel()
        self.spool.flush()
        self._log_undelivered_events()
        return not self.spool.unsaved_rows

    def _log_undelivered_events(self) -> None:
        spool, log_message = self.spool, self._fault_log.log_message
        saved_ids = spool.event_ids.keys() - spool.unsaved_rows.keys()
        if lost_count := len(spool.unsaved_rows):
            log_message("error", f"{lost_count} events were neither delivered nor spooled")
        if delayed_count := len(saved_ids & spool.delayed_ids):
            log_message(
                "info",
                f"{delayed_count} suspect incidents are delayed by the budget of 2 kB a minute: "
                f"they stay in {spool.path}, and later runs send them",
            )
        if unacknowledged_count := len(saved_ids - spool.delayed_ids):
            log_message(
                "warning",
                f"the cloud has not acknowledged {unacknowledged_count} events: they stay spooled "
                f"in {spool.path}, and the next run sends them",
            )

    def _enqueue_events(self, event_ids: list[str]) -> None:
        if event_ids and self.is_connected:
            self._send_queue += event_ids
            self._wakeup.set()

    async def _maintain_connection(self) -> None:
        delay = MIN_RECONNECT_DELAY_SECONDS
        while not self._is_stopping:
            start_time = time.monotonic()
            try:
                await self._run_session()
            except* (aiomqtt.MqttError, UserError) as errors:
                self._record_connection_failure(errors)
            finally:
                self.is_connected = False
            if time.monotonic() - start_time > MAX_RECONNECT_DELAY_SECONDS:
                delay = MIN_RECONNECT_DELAY_SECONDS
            if not self._is_stopping:
                await asyncio.sleep(delay * random.uniform(0.5, 1))  # jitter spreads a fleet's load
                delay = min(2 * delay, MAX_RECONNECT_DELAY_SECONDS)

    def _record_connection_failure(self, error: BaseException) -> None:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        url, vehicle = self._settings.mqtt, self._settings.vehicle
        message = f"no connection to {url} ({error}): spooling events, and reconnecting"
        if self.is_connected:
            # MQTT 3.1.1 gives no reason when another client takes over the client ID.
            message += (
                f"; if this repeats, the likely cause is a duplicate --vehicle {vehicle} on "
                "another gateway"
            )
        self._fault_log.record_fault("broker-lost", message)

    async def _run_session(self) -> None:
        vehicle = self._settings.vehicle
        last_will = msgspec.json.encode(Status(version=1, online=False))
        # Credentials are read at each connection, so a renewed certificate needs no restart.
        client = BrokerConfig.from_settings(self._settings).create_client(
            vehicle,
            will=aiomqtt.Will(format_topic(vehicle, "status"), last_will, qos=1, retain=True),
            keepalive=KEEPALIVE_SECONDS,
            timeout=KEEPALIVE_SECONDS,
            max_queued_incoming_messages=2 * MAX_IN_FLIGHT_EVENTS,
        )
        async with client, asyncio.TaskGroup() as tasks:
            await client.subscribe(format_topic(vehicle, "acks"), qos=1)
            self._fault_log.clear_fault("broker-lost", f"connected to {self._settings.mqtt}")
            self.is_connected = True
            self._progress.set()
            receiver = tasks.create_task(self._receive_acks(client))
            await self._publish_until_stopped(client)
            await self._publish_status(client, online=False)  # DISCONNECT discards the last will
            receiver.cancel()

    async def _publish_until_stopped(self, client: aiomqtt.Client) -> None:
        delayed_ids = self.spool.delayed_ids
        self._send_queue = deque(key for key in self.spool.event_ids if key not in delayed_ids)
        self._send_times, self._retry_queue = {}, deque()
        self._next_heartbeat_time = 0.0
        while not self._is_stopping:
            self._wakeup.clear()
            if time.monotonic() >= self._next_heartbeat_time:
                self._next_heartbeat_time = time.monotonic() + HEARTBEAT_INTERVAL_SECONDS
                await self._publish_status(client, online=True)
            if time.monotonic() >= self._get_ack_deadline():
                self._handle_ack_timeout()
            await self._publish_events(client)
            deadline = min(self._next_heartbeat_time, self._get_ack_deadline())
            with suppress(TimeoutError):
                async with asyncio.timeout_at(deadline):
                    await self._wakeup.wait()

    def _get_ack_deadline(self) -> float:
        if self._send_times:
            return min(self._send_times.values()) + self._ack_timeout
        return 0.0 if self._retry_queue and not self._send_queue else math.inf

    def _handle_ack_timeout(self) -> None:
        """Probe with one event at a time, round robin, because mobile data is metered."""
        pending_ids = dict.fromkeys(chain(self._retry_queue, self._send_queue, self._send_times))
        self._retry_queue = deque(key for key in pending_ids if key in self.spool.event_ids)
        self._send_queue = deque([self._retry_queue.popleft()] if self._retry_queue else [])
        self._send_times.clear()
        self._ack_timeout = min(2 * self._ack_timeout, MAX_ACK_TIMEOUT_SECONDS)
        self._fault_log.record_fault(
            "cloud-silent",
            "the broker accepts events but the cloud does not acknowledge them: check that it is "
            f"running, and that the broker's ACL allows the vehicle {self._settings.vehicle}",
        )

    async def _publish_events(self, client: aiomqtt.Client) -> None:
        topic = format_topic(self._settings.vehicle, "events")
        async with asyncio.TaskGroup() as tasks:
            while self._send_queue and len(self._send_times) < MAX_IN_FLIGHT_EVENTS:
                event_id = self._send_queue.popleft()
                if (body := self.spool.read_body(event_id)) is None:
                    self._progress.set()  # a quarantined row no longer holds up the shutdown
                    continue
                self._send_times[event_id] = time.monotonic()
                self.sent_bytes += len(body)
                tasks.create_task(client.publish(topic, body, qos=1))

    async def _receive_acks(self, client: aiomqtt.Client) -> None:
        async for message in client.messages:
            if message.topic.value != format_topic(self._settings.vehicle, "acks"):
                continue
            try:
                ack = decode_ack(message.payload)
            except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
                self._fault_log.record_fault("bad-ack", "ignoring a malformed acknowledgement")
                continue
            if event_ids := [event_id for event_id in ack.ids if event_id in self.spool.event_ids]:
                self._handle_ack(event_ids)

    def _handle_ack(self, event_ids: list[str]) -> None:
        self.spool.remove_events(event_ids)
        for event_id in event_ids:
            self._send_times.pop(event_id, None)
        self._send_queue += self._retry_queue
        self._retry_queue.clear()
        self._ack_timeout = MIN_ACK_TIMEOUT_SECONDS
        self._fault_log.clear_fault("cloud-silent", "the cloud acknowledges events again")
        self._progress.set()
        self._wakeup.set()

    async def _publish_status(self, client: aiomqtt.Client, *, online: bool) -> None:
        status = Status(
            version=1,
            online=online,
            time=round(time.time()),
            release=__version__,
            spooled=len(self.spool.event_ids),
            shed=self.spool.shed_count,
            withheld=len(self.spool.delayed_ids),
        )
        if (counters := self._counters) is not None:
            status.mode = "protect" if counters.mode == "protect" else "shadow"
            status.model = counters.model
            status.config = counters.config
            status.coverage = compute_coverage(counters.channels)
            status.unknown_ids = count_unknown_ids(counters.channels)
            status.gaps = list_coverage_gaps(counters.channels)
            status.model_mismatch = counters.model_mismatch
            status.frames = sum(
                outcome.frame_count for channel in counters.channels for outcome in channel.outcomes
            )
        body = msgspec.json.encode(status)
        self.sent_bytes += len(body)
        topic = format_topic(self._settings.vehicle, "status")
        await client.publish(topic, body, qos=1, retain=True)


def _get_model_state(counters: Counters) -> tuple[str, str, str, bool]:
    """The status fields whose change is published without waiting for the heartbeat."""
    return counters.mode, counters.model, counters.config, counters.model_mismatch
