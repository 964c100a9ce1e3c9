"""The audit log: who did what, and when. Entries are never deleted."""

import time
from typing import Any

import sqlalchemy as sa

from gatewayd.cloud.store.bulk import replace_nul
from gatewayd.cloud.store.incidents import IncidentKey
from gatewayd.cloud.store.paging import Page, PageRequest, load_page
from gatewayd.cloud.store.tables import audit_log, incidents


def record_action(
    connection: sa.Connection,
    operator: str,
    action: str,
    detail: str = "",
    key: IncidentKey | None = None,
) -> int:
    """Returns the entry's number."""
    vehicle, incident_id = key or (None, None)
    statement = audit_log.insert().values(
        time=time.time(),
        operator=operator,
        action=action,
        detail=replace_nul(detail),
        vehicle=vehicle,
        incident=incident_id,
    )
    return int(connection.execute(statement.returning(audit_log.c.number)).scalar_one())


def set_detail(connection: sa.Connection, number: int, detail: str) -> None:
    statement = audit_log.update().where(audit_log.c.number == number)
    connection.execute(statement.values(detail=replace_nul(detail)))


def find_entry(connection: sa.Connection, number: int) -> sa.Row[Any] | None:
    return connection.execute(_select_entries().where(audit_log.c.number == number)).first()


def list_entries(connection: sa.Connection, request: PageRequest) -> Page[sa.Row[Any]]:
    return load_page(connection, _select_entries(), audit_log.c.number, request)


def _select_entries() -> sa.Select[Any]:
    acknowledged = sa.select(incidents.c.acknowledgement).where(
        incidents.c.acknowledgement == audit_log.c.number, incidents.c.acknowledged.is_(True)
    )
    # MIN compiles to one index lookup; for EXISTS, PostgreSQL may choose a table scan.
    first = acknowledged.with_only_columns(sa.func.min(incidents.c.acknowledgement))
    return sa.select(audit_log, first.scalar_subquery().is_not(None).label("can_undo"))
