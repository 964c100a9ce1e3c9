import httpx
import jsonschema
import pytest
from support.cli import run_gatewayd
from support.cloud import make_event
from support.mosquitto import wait_until

from gatewayd.cloud.store import operators, tokens
from gatewayd.cloud.store.database import open_database


@pytest.fixture(scope="module")
def api(server):
    server.send_events("van", *(make_event(f"i{index}") for index in range(7)))
    token = run_gatewayd("cloud", "token", "siem", "--db", server.db).stdout.strip()
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as client:
        wait_until(lambda: client.get("/api/v1/campaigns").json()["items"])
        yield client


def get_routes(api):
    """Maps a concrete path to each operation in the OpenAPI description."""
    paths = api.get("/api/openapi.json").json()["paths"]
    values = {"vehicle": "car", "name": "car", "incident": "i1"}
    return {path.format(**values): methods["get"] for path, methods in paths.items()}


def test_every_response_conforms_to_the_openapi_description(api):
    components = api.get("/api/openapi.json").json()["components"]
    assert len(get_routes(api)) == 6
    for path, operation in get_routes(api).items():
        schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
        body = api.get(path).raise_for_status().json()
        jsonschema.validate(body, schema | {"components": components})


def test_cursor_visits_each_incident_once_while_new_ones_arrive(server, api):
    names, parameters = [], {"vehicle": "VAN", "limit": 3, "cursor": ""}
    while parameters["cursor"] is not None:
        page = api.get("/api/v1/incidents", params=parameters).json()
        names += [item["incident"] for item in page["items"]]
        parameters["cursor"] = page["next_cursor"]
        server.send_events("van", make_event(f"new{len(names)}"))
    assert names == [f"i{index}" for index in reversed(range(7))]


def test_token_gives_read_access_to_the_api_only(api, operator_client):
    for path in get_routes(api):
        assert operator_client.get(path).status_code == 401
        assert api.post(path).status_code == 405
    assert api.get("/incidents").status_code == 303
    assert "limit must be a whole number" in api.get("/api/v1/incidents?limit=0").json()["error"]


def test_token_stops_working_when_it_or_its_creator_is_revoked(server, api):
    def get_status(token):
        return api.get("/api/v1/vehicles", headers={"Authorization": f"Bearer {token}"}).status_code

    with open_database(server.db) as database:
        with database.begin() as connection:
            operators.invite_operator(connection, "leaver", "")
            first = tokens.create_token(connection, "first", "leaver")
            second = tokens.create_token(connection, "second", "leaver")
        run_gatewayd("cloud", "token", "first", "--revoke", "--db", server.db)
        assert (get_status(first), get_status(second)) == (401, 200)
        with database.begin() as connection:
            operators.revoke_operator(connection, "leaver")
    assert get_status(second) == 401
