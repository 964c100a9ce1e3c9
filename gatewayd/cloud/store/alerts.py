"""The webhook's queues. Each is a column, of `incidents` or `campaigns`, so survives a restart."""

import time

import sqlalchemy as sa

from gatewayd.cloud.store.campaigns import CAMPAIGN_ALERTS_KEY, Campaign, load_campaigns
from gatewayd.cloud.store.database import get_or_create_constant
from gatewayd.cloud.store.incidents import WEBHOOK_ENABLED_KEY, Incident, load_incidents, match_key
from gatewayd.cloud.store.tables import campaigns, constants, incidents

MAX_RETRY_DELAY_SECONDS = 300

type Alert = Incident | Campaign


def enable_alerts(database: sa.Engine, per_campaign: bool = False) -> None:
    """The setting is stored, so that workers queue alerts while the server is down."""
    keys = WEBHOOK_ENABLED_KEY, CAMPAIGN_ALERTS_KEY
    with database.begin() as connection:
        get_or_create_constant(connection, keys[per_campaign], str(time.time_ns()))
        connection.execute(constants.delete().where(constants.c.name == keys[not per_campaign]))


def list_due(database: sa.Engine, limit: int, per_campaign: bool = False) -> list[Alert]:
    table = campaigns if per_campaign else incidents
    query = table.select().where(table.c.alert_due <= time.time())
    load = load_campaigns if per_campaign else load_incidents
    with database.connect() as connection:
        return list(load(connection, query.order_by(table.c.alert_due).limit(limit)))


def record_outcomes(database: sa.Engine, outcomes: list[tuple[Alert, bool]]) -> None:
    """Takes whether each alert was delivered. One that changed in the meantime stays due."""
    now = time.time()
    for alert, delivered in outcomes:
        if isinstance(alert, Campaign):
            table, condition, changed = (
                campaigns,
                campaigns.c.id == alert.id,
                alert.last_arrived / 1e9,
            )
        else:
            table, condition, changed = incidents, match_key(*alert.key), alert.updated
        # A delay equal to the alert's age gives exponential backoff with no attempt counter.
        retry_time = now + min(max(now - changed, 1), MAX_RETRY_DELAY_SECONDS)
        statement = table.update().where(condition, table.c.alert_due == alert.alert_due)
        with database.begin() as connection:  # one row at a time, so no lock order applies
            connection.execute(statement.values(alert_due=None if delivered else retry_time))
