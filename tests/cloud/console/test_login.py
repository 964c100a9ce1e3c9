import re
import sqlite3
from contextlib import closing

import pytest
from support.cli import run_gatewayd
from support.cloud import (
    PASSWORD,
    accept_invitation,
)

from gatewayd.cloud.store import operators

PAGES = [
    "/", "/incidents", "/incidents/car/i1", "/incidents/car/none", "/set-aside", "/password",
    "/vehicles/car", "/vehicles/car/history", "/inventory", "/inventory/expectation", "/campaigns",
    "/campaigns/none", "/audit", "/api", "/api/docs", "/export",
]  # fmt: skip
WRITE_FORMS = [
    *(f"/incidents/car/i1/{action}" for action in ("acknowledge", "reopen", "correct", "notes")),
    "/acknowledge/selected", "/acknowledge/matching", "/audit/1/undo", "/inventory/expectation",
    "/api", "/api/revoke",
]  # fmt: skip
FORMS = [*WRITE_FORMS, "/password", "/logout"]


def get_csrf_token(client):
    return re.search(r'name="csrf" value="(.+?)"', client.get("/password").text)[1]


def is_logged_in(client):
    return client.get("/").status_code == 200


def test_pages_and_forms_require_login(create_client):
    anonymous = create_client()
    anonymous.cookies["gatewayd_session"] = "guess"
    for response in [*map(anonymous.get, PAGES), *map(anonymous.post, FORMS)]:
        assert (response.status_code, response.headers["location"][:6]) == (303, "/login")
    assert anonymous.get("/docs").status_code == anonymous.get("/openapi.json").status_code == 404
    assert "car" not in anonymous.get("/metrics").text


def test_logout_invalidates_the_cookie(create_client):
    bob, copy = create_client("bob"), create_client()
    copy.cookies = bob.cookies
    assert is_logged_in(copy)
    bob.post("/logout", data={"csrf": get_csrf_token(bob)})
    assert not is_logged_in(copy)


def test_forms_require_csrf_token_and_same_origin(create_client):
    victim, other = create_client("victim"), create_client("other")
    cross_site = {"Sec-Fetch-Site": "same-site"}
    for form in FORMS:
        for token in ["", "é", get_csrf_token(other)]:
            assert victim.post(form, data={"csrf": token}).status_code == 403
        assert (
            victim.post(form, data={"csrf": get_csrf_token(victim)}, headers=cross_site).status_code
            == 403
        )
    assert "Acknowledged by" not in victim.get("/incidents/car/i1").text
    assert "another site" in create_client().post("/login", headers=cross_site).text


def test_login_attempts_are_rate_limited(create_client):
    guesser = create_client()
    status_codes = (guesser.post("/login", data={"name": "x"}).status_code for _ in range(22))
    assert 429 in status_codes


def test_oversized_form_and_unknown_class_are_rejected(create_client):
    client = create_client("odd")
    assert client.post("/login", data={"name": "x" * 70_000}).status_code == 413
    correction = {"csrf": get_csrf_token(client), "label": "made up"}
    assert client.post("/incidents/car/i1/correct", data=correction).status_code == 400


def test_invitation_is_single_use_and_session_token_is_hashed(server, create_client):
    first, second = create_client(), create_client()
    cookie = accept_invitation(first, server.login_link).headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert accept_invitation(second, server.login_link).status_code == 403
    assert (is_logged_in(first), is_logged_in(second)) == (True, False)
    with closing(sqlite3.connect(server.db.removeprefix("sqlite:///"))) as connection:
        assert first.cookies["gatewayd_session"] not in "".join(connection.iterdump())


def test_fetching_an_invitation_changes_nothing_and_revoke_removes_access(server, create_client):
    eve, preview, laptop = create_client("eve", "read-only"), create_client(), create_client()
    link = run_gatewayd("cloud", "invite", "eve", "--db", server.db).stdout.strip()
    assert link.startswith(server.url)
    assert [preview.get(link).status_code for _ in range(2)] == [200, 200]
    laptop.post("/login", data={"name": "eve", "password": PASSWORD})
    assert list(map(is_logged_in, (eve, laptop, preview))) == [True, True, False]
    mistyped = {"token": link.partition("=")[2], "new": PASSWORD, "repeat": "another password"}
    assert "passwords differ" in eve.post("/invitation", data=mistyped).text
    accept_invitation(eve, link)
    assert "eve (read-only)" in eve.get("/").text
    run_gatewayd("cloud", "revoke", "eve", "--db", server.db)
    assert not is_logged_in(eve)


def test_changing_a_password_requires_the_old_one_and_ends_other_sessions(create_client):
    ada, laptop = create_client("ada"), create_client()
    assert laptop.post("/login", data={"name": "ada", "password": ""}).status_code == 403
    laptop.post("/login", data={"name": "ada", "password": PASSWORD})
    assert is_logged_in(laptop)
    change = {"csrf": get_csrf_token(ada), "new": PASSWORD * 2, "repeat": PASSWORD * 2}
    assert ada.post("/password", data=change).status_code == 403
    change["old"] = PASSWORD
    assert ada.post("/password", data=change | {"new": "a", "repeat": "a"}).status_code == 400
    assert ada.post("/password", data=change | {"repeat": PASSWORD}).status_code == 400
    ada.post("/password", data=change)
    assert (is_logged_in(ada), is_logged_in(laptop)) == (True, False)


def test_links_and_sessions_expire(database, monkeypatch):
    monkeypatch.setattr(operators, "SESSION_LIFETIME_SECONDS", -1)
    monkeypatch.setattr(operators, "LINK_LIFETIME_SECONDS", -1)
    with database.begin() as connection:
        token = operators.invite_operator(connection, "ada", "").partition("=")[2]
        assert operators.redeem_link(connection, token) is None
        session = operators.set_password(connection, "ada", PASSWORD)
        assert operators.find_session(connection, session) is None


def test_login_redirects_only_within_the_site(create_client):
    client = create_client("traveller")
    for target, expected in {
        "/incidents?class=flood": "/incidents?class=flood",
        "//other.invalid": "/",
        "/\\other.invalid": "/",
        "/\t/other.invalid": "/",
        "https://other.invalid": "/",
    }.items():
        form = {"name": "traveller", "password": PASSWORD, "next": target}
        assert client.post("/login", data=form).headers["location"] == expected


def test_read_only_role_reads_every_page_and_changes_nothing(create_client):
    auditor = create_client("auditor", "read-only")
    for path in PAGES:
        page = auditor.get(path)
        assert page.status_code in (200, 404)
        assert "Acknowledge " not in page.text
    for form in WRITE_FORMS:
        response = auditor.post(form, data={"csrf": get_csrf_token(auditor)})
        assert (response.status_code, "Your role is read-only" in response.text) == (403, True)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/incidents?severity=<b>", "severity must be one of: attack, suspect"),
        ("/incidents?can_id=xyz", "a CAN ID is 1 to 8 hexadecimal digits"),
        ("/incidents?since=soon", "since must be a time such as"),
        ("/incidents?since=2027-02-01&until=2027-01-01", "ends before it starts"),
        (f"/incidents?before={2**63}", "must be a whole number"),
        ("/incidents?vehicle=%00", "vehicle must be printable text"),
        ("/?state=fine", "state must be one of"),
        ("/set-aside?before=-1", "must be a whole number"),
        ("/export?format=xml", "format must be one of"),
        ("/incidents/%00/x", "cannot have that value"),
    ],
)
def test_invalid_parameter_gets_a_plain_message(operator_client, path, message):
    response = operator_client.get(path)
    assert (response.status_code, message in response.text) == (400, True)
