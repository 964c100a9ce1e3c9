"""Bearer tokens for the read-only HTTP API."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from gatewayd.cloud.store import audit
from gatewayd.cloud.store.database import build_insert
from gatewayd.cloud.store.operators import NAME_PATTERN, hash_token
from gatewayd.cloud.store.tables import api_tokens
from gatewayd.common.errors import UserError

TOKEN_PREFIX = "gwd_"  # lets a secret scanner recognise a leaked token


def create_token(connection: sa.Connection, name: str, operator: str) -> str:
    if not NAME_PATTERN.fullmatch(name):
        raise UserError("a token's name is 1 to 64 letters, digits or any of . _ @ -")
    token = TOKEN_PREFIX + secrets.token_urlsafe()
    statement = build_insert(connection.dialect.name, api_tokens).values(
        name=name, token=hash_token(token), created=time.time(), created_by=operator
    )
    if not connection.scalar(statement.on_conflict_do_nothing().returning(api_tokens.c.name)):
        raise UserError(f"there is already a token named {name}: revoke it, or use another name")
    audit.record_action(connection, operator, "created token", name)
    return token


def revoke_token(connection: sa.Connection, name: str, operator: str) -> None:
    statement = api_tokens.delete().where(api_tokens.c.name == name)
    if not (NAME_PATTERN.fullmatch(name) and connection.execute(statement).rowcount):
        raise UserError(f"there is no token named {name}")
    audit.record_action(connection, operator, "revoked token", name)


def list_tokens(connection: sa.Connection) -> Sequence[sa.Row[Any]]:
    query = sa.select(*api_tokens.c["name", "created", "created_by"]).order_by(api_tokens.c.name)
    return connection.execute(query).all()


def is_valid_token(connection: sa.Connection, token: str) -> bool:
    query = sa.select(api_tokens.c.name).where(api_tokens.c.token == hash_token(token))
    return connection.scalar(query) is not None
