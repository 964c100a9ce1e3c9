"""The embedded MQTT broker, for one user on one machine: loopback only, with a password."""

import asyncio
import logging
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from typing import Any

from amqtt.adapters import BufferReader, ReaderAdapter, StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker
from amqtt.mqtt.connack import NOT_AUTHORIZED, ConnackPacket
from amqtt.mqtt.connect import ConnectPacket
from amqtt.mqtt.packet import MQTTFixedHeader

from gatewayd.common.errors import UserError
from gatewayd.common.logging import log_message
from gatewayd.telemetry.events import MAX_EVENT_BYTES
from gatewayd.telemetry.local_broker import HOST, publish_password

# As in deploy/cloud/mosquitto.conf: up to here, the worker records an oversized event as rejected.
MAX_PACKET_BYTES = 2 * MAX_EVENT_BYTES
CONNECT_TIMEOUT_SECONDS = 10
SHUTDOWN_TIMEOUT_SECONDS = 2


class PacketReader(ReaderAdapter):  # type: ignore[misc]
    """Buffers one packet at a time, and fails before reading one over MAX_PACKET_BYTES."""

    def __init__(self, stream: asyncio.StreamReader) -> None:
        self._stream = StreamReaderAdapter(stream)
        self._buffer = b""

    async def peek_packet(self) -> bytes:
        """Returns the unread bytes of the current packet, which are empty at end of stream."""
        if not self._buffer and (header := await MQTTFixedHeader.from_stream(self._stream)):
            if header.remaining_length > MAX_PACKET_BYTES:
                cause = f"a packet of {header.remaining_length} bytes exceeds {MAX_PACKET_BYTES}"
                log_message("warning", "disconnected an MQTT client", cause=cause)
                raise ConnectionAbortedError(cause)
            self._buffer = header.to_bytes() + await self._stream.read(header.remaining_length)
        return self._buffer

    async def read(self, n: int = -1) -> bytes:
        packet = await self.peek_packet() if n else self._buffer
        size = len(packet) if n < 0 else n
        self._buffer = packet[size:]
        return packet[:size]

    def feed_eof(self) -> None:
        self._stream.feed_eof()


@asynccontextmanager
async def run_embedded_broker(port: int) -> AsyncIterator[str]:
    """Runs the broker, on any free port if `port` is 0, and yields its URL."""
    for name in ("amqtt", "transitions"):  # they log a traceback when a client disconnects
        logging.getLogger(name).setLevel(logging.CRITICAL)
    asyncio.get_running_loop().set_exception_handler(_log_connection_error)
    # amqtt modifies the session that a client names before its plugins authenticate that client,
    # so the password is checked here and amqtt sees only accepted connections.
    broker = Broker(
        {
            "listeners": {"default": {"type": "external"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {}},
        }
    )
    password = secrets.token_urlsafe()

    async def serve_client(stream: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            reader = PacketReader(stream)
            if await _authenticate(reader, password):
                await broker.external_connected(reader, StreamWriterAdapter(writer), "default")
            else:
                writer.write(ConnackPacket.build(0, NOT_AUTHORIZED).to_bytes())

    listener = _bind_listener(port)
    port = listener.getsockname()[1]
    await broker.start()
    server = await asyncio.start_server(serve_client, sock=listener)
    try:
        # The password is withdrawn before the port is released to other programs.
        with closing(server), publish_password(port, password):
            yield f"mqtt://{HOST}:{port}"
    finally:
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), SHUTDOWN_TIMEOUT_SECONDS)


async def _authenticate(reader: PacketReader, password: str) -> bool:
    async with asyncio.timeout(CONNECT_TIMEOUT_SECONDS):
        packet = await ConnectPacket.from_stream(BufferReader(await reader.peek_packet()))
    return secrets.compare_digest((packet.password or "").encode(), password.encode())


def _bind_listener(port: int) -> socket.socket:
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        raise UserError(
            f"cannot start a broker on port {port}: choose another --broker-port, "
            f"or use the broker that runs there with --mqtt mqtt://{HOST}:{port}"
        ) from error


def _log_connection_error(_: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """A client that does not speak MQTT ends a task with an exception, which needs no traceback."""
    if isinstance(error := context.get("exception"), Exception):
        log_message("warning", "an MQTT connection failed", cause=repr(error))
