import socket
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gatewayd.gateway.bus.socket_reader import SocketReader
from gatewayd.gateway.bus.sockets import open_bus

MAX_MESSAGE_BYTES = 73


def create_socket_pair():
    peer, bus = socket.socketpair(type=socket.SOCK_SEQPACKET)
    return peer, open_bus(f"fd:{bus.detach()}", 500_000)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.lists(st.binary(max_size=2 * MAX_MESSAGE_BYTES), max_size=8))
def test_messages_are_read_with_their_timestamps_and_truncated_to_the_limit(messages):
    peer, bus = create_socket_pair()
    with peer, bus:
        reader, times = SocketReader(bus, MAX_MESSAGE_BYTES), [time.time_ns()]
        for message in messages:
            peer.send(message)
            times.append(time.time_ns())
        for message, before, after in zip(messages, times, times[1:], strict=False):
            assert reader.read_message() == message[:MAX_MESSAGE_BYTES]
            assert before <= reader.timestamp_ns <= after
        assert (reader.read_message(), reader.overflow_count) == (None, 0)


def test_empty_message_is_not_eof():
    peer, bus = create_socket_pair()
    with bus:
        with peer:
            peer.send(b"")
        reader = SocketReader(bus, MAX_MESSAGE_BYTES)
        assert reader.read_message() == b""
        with pytest.raises(EOFError):
            reader.read_message()


def test_read_does_not_block_on_a_blocking_socket():
    peer, bus = create_socket_pair()
    with peer, bus:
        bus.setblocking(True)
        assert SocketReader(bus, MAX_MESSAGE_BYTES).read_message() is None


def test_socket_error_keeps_its_errno():
    peer, bus = create_socket_pair()
    with bus:
        bus.send(b"never read")
        peer.close()
        with pytest.raises(ConnectionResetError):
            SocketReader(bus, MAX_MESSAGE_BYTES).read_message()
