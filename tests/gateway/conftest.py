import itertools
import socket
import subprocess

import pytest
from support.live import BusEndpoint, run_ip

_sequence_numbers = itertools.count()


@pytest.fixture
def vcan():
    """Creates virtual interfaces private to the test, so that tests can run in parallel."""
    interfaces = []

    def create_interface(name=None, mtu=72):
        name = name or f"test{next(_sequence_numbers)}"
        run_ip(f"link add {name} mtu {mtu} up type vcan")
        interfaces.append(name)
        return BusEndpoint.open_can(name)

    yield create_interface
    for name in interfaces:
        subprocess.run(["ip", "link", "delete", name], capture_output=True)


@pytest.fixture(params=["seqpacket", "dgram", pytest.param("vcan", marks=pytest.mark.vcan)])
def any_buses(request, vcan):
    if request.param == "vcan":
        return vcan(), vcan()
    socket_type = socket.SOCK_DGRAM if request.param == "dgram" else socket.SOCK_SEQPACKET
    return BusEndpoint.create_pair(socket_type), BusEndpoint.create_pair(socket_type)


@pytest.fixture(scope="session")
def repairable_id(model):
    messages = [model.messages[index] for index in model.repair_networks]
    return min(messages, key=lambda message: message.period).can_id


@pytest.fixture
def buses():
    return BusEndpoint.create_pair(), BusEndpoint.create_pair()
