import httpx
import pytest
from support.cloud import Server, accept_invitation, make_event

from gatewayd.cloud.store import operators
from gatewayd.cloud.store.database import open_database


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("cloud")) as server:
        server.send_events("car", make_event())
        yield server


@pytest.fixture
def create_client(server, request):
    """Creates HTTP clients. Each test has its own forwarded address, and so its own rate limit."""

    def create(operator=None, role=None):
        headers = {"X-Forwarded-For": str(hash(request.node.name))}
        client = httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60)
        if operator:
            with open_database(server.db) as database, database.begin() as connection:
                link = operators.invite_operator(connection, operator, server.url, role)
            accept_invitation(client, link)
        return client

    return create


@pytest.fixture(scope="module")
def operator_client(server):
    """Logged in once per module, since hashing a password is slow."""
    with open_database(server.db) as database, database.begin() as connection:
        link = operators.invite_operator(connection, "shared", server.url)
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client:
        accept_invitation(client, link)
        yield client
