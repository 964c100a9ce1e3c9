"""Logging in and out, and the access checks that every other page depends on."""

import secrets
import time
from typing import Annotated, NamedTuple
from urllib.parse import urlencode

import sqlalchemy as sa
from fastapi import APIRouter, Cookie, Depends, Form, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from gatewayd.cloud.console.parameters import Database, Field, get_local_path
from gatewayd.cloud.console.rendering import render_page
from gatewayd.cloud.store import audit, indexing, operators

SESSION_COOKIE = "gatewayd_session"
MAX_ATTEMPTS_PER_MINUTE = 10
MAX_INDEX_LAG_SECONDS = 5  # beyond this, pages say that totals and campaigns are behind
INVALID_LINK = "This link has been used, or has expired."

SessionToken = Annotated[str, Cookie(alias=SESSION_COOKIE)]
NextPath = Annotated[str, Form(alias="next")]

router = APIRouter()


class Health(NamedTuple):
    """What every page warns of."""

    disconnected_since: float | None
    unindexed_since: float | None


def require_login(request: Request, database: Database, token: SessionToken = "") -> sa.RowMapping:
    with database.connect() as connection:
        operator = operators.find_session(connection, token)
        if operator is None:
            raise HTTPException(303, "Log in first.", {"Location": _build_login_url(request)})
        queue_time = indexing.get_oldest_queue_time(connection)
    is_lagging = queue_time is not None and time.time() - queue_time > MAX_INDEX_LAG_SECONDS
    disconnected_since = request.app.state.broker_connection.disconnected_since
    request.state.health = Health(disconnected_since, queue_time if is_lagging else None)
    request.state.operator = operator
    return operator


Reader = Annotated[sa.RowMapping, Depends(require_login)]


def verify_csrf_token(operator: Reader, csrf: Field = "") -> sa.RowMapping:
    if not secrets.compare_digest(csrf.encode(), operator["csrf"].encode()):
        raise HTTPException(403, "This form is out of date. Go back, reload it and try again.")
    return operator


FormSender = Annotated[sa.RowMapping, Depends(verify_csrf_token)]


def require_write_access(operator: FormSender) -> str:
    if not operator["can_write"]:
        raise HTTPException(403, "Your role is read-only.")
    return str(operator["name"])


WriterName = Annotated[str, Depends(require_write_access)]


async def limit_attempts(request: Request) -> None:
    """By address, not by name: an attacker must not be able to lock an operator out."""
    state, now = request.app.state, time.monotonic()
    if now > state.attempts_reset_time:
        state.login_attempts.clear()
        state.attempts_reset_time = now + 60
    address = request.client and request.client.host
    state.login_attempts[address] += 1
    if state.login_attempts[address] > MAX_ATTEMPTS_PER_MINUTE:
        raise HTTPException(429, "Too many attempts. Wait a minute.", headers={"Retry-After": "60"})


@router.get("/login")
def show_login(
    request: Request,
    database: Database,
    token: str = "",
    next_path: Annotated[str, Query(alias="next")] = "",
) -> Response:
    """Changes nothing, since a chat client fetches an invitation link to preview it."""
    if not token:
        return render_page(request, "login.html", next_path=next_path)
    with database.connect() as connection:
        name = operators.find_invited_name(connection, token)
    if name is None:
        return render_page(request, "login.html", 403, problem=INVALID_LINK)
    return render_page(request, "password.html", invited_name=name, token=token)


@router.post("/invitation", dependencies=[Depends(limit_attempts)])
def accept_invitation(
    request: Request, database: Database, token: Field = "", new: Field = "", repeat: Field = ""
) -> Response:
    with database.begin() as connection:
        name = operators.find_invited_name(connection, token)
        if name and (problem := _check_new_password(new, repeat)):
            values = {"problem": problem, "invited_name": name, "token": token}
            return render_page(request, "password.html", 400, **values)
        if not (name := operators.redeem_link(connection, token)):
            return render_page(request, "login.html", 403, problem=INVALID_LINK)
        audit.record_action(connection, name, "accepted invitation")
        return _redirect_with_session(request, operators.set_password(connection, name, new))


@router.post("/login", dependencies=[Depends(limit_attempts)])
def log_in(
    request: Request,
    database: Database,
    name: Field = "",
    password: Field = "",
    next_path: NextPath = "",
) -> Response:
    with database.begin() as connection:
        if session := operators.log_in(connection, name.strip(), password):
            audit.record_action(connection, name.strip(), "logged in")
            return _redirect_with_session(request, session, next_path)
    problem = "Wrong name or password."
    return render_page(request, "login.html", 403, problem=problem, next_path=next_path)


@router.post("/logout")
def log_out(database: Database, _: FormSender, token: SessionToken) -> Response:
    with database.begin() as connection:
        operators.log_out(connection, token)
    response = RedirectResponse("/login", 303)
    response.delete_cookie(SESSION_COOKIE)
    return response


@router.get("/password")
def show_password_form(request: Request, _: Reader) -> Response:
    return render_page(request, "password.html")


@router.post("/password", dependencies=[Depends(limit_attempts)])
def change_password(
    request: Request,
    database: Database,
    operator: FormSender,
    old: Field = "",
    new: Field = "",
    repeat: Field = "",
) -> Response:
    if problem := _check_new_password(new, repeat):
        return render_page(request, "password.html", 400, problem=problem)
    name = operator["name"]
    with database.begin() as connection:
        # A session from release 0.1 may belong to an operator who has no password yet.
        if operator["has_password"] and not operators.verify_password(connection, name, old):
            return render_page(request, "password.html", 403, problem="That is not your password.")
        audit.record_action(connection, name, "changed password")
        return _redirect_with_session(request, operators.set_password(connection, name, new))


def _check_new_password(password: str, repetition: str) -> str | None:
    if len(password) < operators.MIN_PASSWORD_LENGTH:
        return f"A password needs {operators.MIN_PASSWORD_LENGTH} characters or more."
    return None if password == repetition else "The two passwords differ."


def _build_login_url(request: Request) -> str:
    target = request.url.path + (f"?{request.url.query}" if request.url.query else "")
    if request.method != "GET" or target == "/":
        return "/login"
    return "/login?" + urlencode({"next": target})


def _redirect_with_session(request: Request, session: str, next_path: str = "/") -> Response:
    response = RedirectResponse(get_local_path(next_path), 303)
    response.set_cookie(
        SESSION_COOKIE,
        session,
        max_age=operators.SESSION_LIFETIME_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.scheme == "https",
    )
    return response
