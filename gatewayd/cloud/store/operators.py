"""Operator accounts: passwords, one-time links and sessions."""

import hashlib
import re
import secrets
import time

import sqlalchemy as sa
from argon2 import PasswordHasher
from argon2.exceptions import VerificationError

from gatewayd.cloud.store.database import build_insert
from gatewayd.cloud.store.tables import api_tokens, operators, sessions
from gatewayd.common.errors import UserError

NAME_PATTERN = re.compile(r"[\w.@-]{1,64}")
LINK_LIFETIME_SECONDS = 24 * 3600
SESSION_LIFETIME_SECONDS = 7 * 24 * 3600
MIN_PASSWORD_LENGTH = 12
READ_ONLY_ROLE = "read-only"
CONSOLE_URL_KEY = "console URL"

_hasher = PasswordHasher()


def invite_operator(
    connection: sa.Connection, name: str, console_url: str, role: str | None = None
) -> str:
    """Adds the operator if new, and returns a link that replaces any earlier one.

    Without `role`, an existing operator keeps theirs.
    """
    if not NAME_PATTERN.fullmatch(name):
        raise UserError("an operator's name is 1 to 64 letters, digits or any of . _ @ -")
    token = secrets.token_urlsafe()
    values = {"link": hash_token(token), "link_expires": time.time() + LINK_LIFETIME_SECONDS}
    if role:
        values["role"] = role
    statement = build_insert(connection.dialect.name, operators).values(name=name, **values)
    connection.execute(statement.on_conflict_do_update(index_elements=["name"], set_=values))
    return f"{console_url.rstrip('/')}/login?token={token}"


def revoke_operator(connection: sa.Connection, name: str) -> None:
    if not connection.execute(operators.delete().where(operators.c.name == name)).rowcount:
        names = ", ".join(connection.scalars(sa.select(operators.c.name))) or "none"
        raise UserError(f"there is no operator {name}; there are: {names}")
    connection.execute(api_tokens.delete().where(api_tokens.c.created_by == name))


def any_has_password(connection: sa.Connection) -> bool:
    return bool(connection.scalar(sa.select(sa.func.count(operators.c.password))))


def find_invited_name(connection: sa.Connection, token: str) -> str | None:
    name: str | None = connection.scalar(sa.select(operators.c.name).where(_match_link(token)))
    return name


def redeem_link(connection: sa.Connection, token: str) -> str | None:
    """Invalidates the link, and returns its operator's name if it was valid."""
    statement = operators.update().where(_match_link(token)).values(link=None)
    name: str | None = connection.scalar(statement.returning(operators.c.name))
    return name


def _match_link(token: str) -> sa.ColumnElement[bool]:
    return (operators.c.link == hash_token(token)) & (operators.c.link_expires > time.time())


def log_in(connection: sa.Connection, name: str, password: str) -> str | None:
    """Returns a session token if the password is correct."""
    return _start_session(connection, name) if verify_password(connection, name, password) else None


def verify_password(connection: sa.Connection, name: str, password: str) -> bool:
    query = sa.select(operators.c.password).where(operators.c.name == name)
    hashed = connection.scalar(query) if NAME_PATTERN.fullmatch(name) else None
    if hashed is None:
        _hasher.hash(password)  # takes as long as for an existing name
        return False
    try:
        return _hasher.verify(hashed, password)
    except VerificationError:
        return False


def set_password(connection: sa.Connection, name: str, password: str) -> str:
    """Ends the operator's sessions, and returns the token of a new one."""
    change = operators.update().where(operators.c.name == name)
    connection.execute(change.values(password=_hasher.hash(password)))
    connection.execute(sessions.delete().where(sessions.c.operator == name))
    return _start_session(connection, name)


def find_session(connection: sa.Connection, token: str) -> sa.RowMapping | None:
    query = (
        sa.select(operators.c.name, operators.c.password.is_not(None).label("has_password"))
        .add_columns(sessions.c.csrf, (operators.c.role != READ_ONLY_ROLE).label("can_write"))
        .join_from(sessions, operators)
        .where(sessions.c.token == hash_token(token), sessions.c.expires > time.time())
    )
    return connection.execute(query).mappings().first()


def log_out(connection: sa.Connection, token: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.token == hash_token(token)))


def _start_session(connection: sa.Connection, name: str) -> str:
    token, now = secrets.token_urlsafe(), time.time()
    connection.execute(sessions.delete().where(sessions.c.expires < now))
    connection.execute(
        sessions.insert().values(
            token=hash_token(token),
            operator=name,
            csrf=secrets.token_urlsafe(),
            expires=now + SESSION_LIFETIME_SECONDS,
        )
    )
    return token


def hash_token(token: str) -> str:
    """Tokens are stored hashed, so that a copy of the database grants no access."""
    return hashlib.sha256(token.encode()).hexdigest()
