"""The embedded broker's password and packet size limit."""

import queue
import socket
import stat
from contextlib import closing

import paho.mqtt.client as paho
import pytest
from support.cloud import Client, Server, make_event

from gatewayd.cloud.ingest.embedded_broker import MAX_PACKET_BYTES
from gatewayd.telemetry.broker import BrokerConfig
from gatewayd.telemetry.local_broker import get_password_path
from gatewayd.telemetry.settings import ReportSettings


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cloud")) as server:
        yield server


def resolve_broker(url):
    return BrokerConfig.from_settings(ReportSettings(mqtt=url))


@pytest.mark.parametrize("password", [None, "", "wrong", "é"])
def test_client_without_the_password_is_refused_and_disturbs_no_session(server, password):
    with closing(Client(server.broker_port, "car", identifier="car")) as vehicle:
        reason_codes = queue.Queue()
        client = paho.Client(paho.CallbackAPIVersion.VERSION2, "car", reconnect_on_failure=False)
        client.on_connect = lambda _, __, ___, reason, properties: reason_codes.put(reason)
        client.username_pw_set("gatewayd", password)
        client.connect("127.0.0.1", server.broker_port)
        client.loop_forever()
        assert reason_codes.get_nowait() == "Not authorized"
        vehicle.deliver_events(make_event())


def test_password_file_is_owner_only(server):
    assert stat.S_IMODE(get_password_path(server.broker_port).stat().st_mode) == 0o600


def test_password_is_used_only_for_the_embedded_brokers_address(server):
    port = server.broker_port
    for host in ("127.0.0.1", "localhost"):
        broker = resolve_broker(f"mqtt://{host}:{port}")
        assert (broker.host, broker.password) == ("127.0.0.1", get_password_path(port).read_text())
    for url in (f"mqtt://127.0.0.2:{port}", f"mqtt://[::1]:{port}", f"mqtts://127.0.0.1:{port}"):
        assert resolve_broker(url).password is None


def test_password_is_not_used_after_the_broker_has_crashed_or_stopped(tmp_path):
    with Server(tmp_path) as server:
        crashed_port = server.broker_port
        server.kill()
        assert resolve_broker(f"mqtt://127.0.0.1:{crashed_port}").password is None
        get_password_path(crashed_port).unlink()
        port = server.start().broker_port
    assert not get_password_path(port).exists()


def test_oversized_packet_disconnects_only_its_sender(server):
    with closing(Client(server.broker_port, "van")) as vehicle:
        vehicle.send_unconfirmed(bytes(MAX_PACKET_BYTES))
        server.wait_for_log(f"exceeds {MAX_PACKET_BYTES}")
    with socket.create_connection(("127.0.0.1", server.broker_port), timeout=60) as connection:
        connection.sendall(b"\x10\xff\xff\xff\x7f")  # the header of a 256 MB CONNECT packet
        assert connection.recv(1) == b""
    server.send_events("car", make_event("after"))
    assert server.get_metric("messages_set_aside_total", reason="oversized") == 0
