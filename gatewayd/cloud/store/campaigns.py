"""Campaigns: the incidents that share a signature, summarised across vehicles."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from gatewayd.cloud.store import bulk
from gatewayd.cloud.store.database import get_constant
from gatewayd.cloud.store.paging import Page, PageRequest
from gatewayd.cloud.store.signature import Signature
from gatewayd.cloud.store.tables import (
    campaign_activity,
    campaign_models,
    campaigns,
    partition_entries,
    partitions,
)
from gatewayd.telemetry.events import Severity

ANY_MODEL = "*"
ACTIVITY_INTERVALS_SECONDS = (60, 3600, 86_400)
ACTIVITY_BAR_COUNT = 60
CAMPAIGN_ALERTS_KEY = "campaign webhook was set"
ALERT_DELAY_SECONDS = 2  # a new incident's class often changes with its first update
QUIET_PERIOD_NS = 3600 * 10**9  # a campaign that resumes after this long alerts again


class Campaign(NamedTuple):
    """A row of `campaigns`."""

    id: str
    source: str
    label: str
    finding: str
    targets: str
    vehicle_count: int
    incident_count: int
    attack_count: int
    open_count: int
    open_attack_count: int
    first_arrived: int
    last_arrived: int
    alert_due: float | None = None

    @property
    def severity(self) -> Severity:
        return "attack" if self.attack_count else "suspect"


class Activity(NamedTuple):
    """Incident counts in consecutive intervals."""

    start_time: int
    interval_seconds: int
    counts: list[int]


class ModelShare(NamedTuple):
    model: str
    vehicle_count: int


def load_campaigns(connection: sa.Connection, query: sa.Select[Any]) -> list[Campaign]:
    return list(map(Campaign._make, connection.execute(query)))


def find_campaign(connection: sa.Connection, campaign_id: str) -> Campaign | None:
    matches = load_campaigns(connection, campaigns.select().where(campaigns.c.id == campaign_id))
    return matches[0] if matches else None


def list_campaigns(
    connection: sa.Connection, request: PageRequest, min_vehicles: int = 1, only_open: bool = False
) -> Page[Campaign]:
    """Returns a page, ordered by each campaign's latest incident."""
    query = campaigns.select().where(campaigns.c.vehicle_count >= min_vehicles)
    if only_open:
        query = query.where(campaigns.c.open_count > 0)
    items = load_campaigns(connection, request.restrict(query, campaigns.c.last_arrived, True))
    return request.build_page(items, lambda campaign: campaign.last_arrived, descending=True)


def list_open_attacks(connection: sa.Connection, limit: int) -> list[Campaign]:
    """Returns the widest campaigns that have unacknowledged attacks."""
    query = campaigns.select().where(sa.text("open_attack_count > 0"))  # as in the partial index
    order = campaigns.c.vehicle_count.desc(), campaigns.c.last_arrived.desc()
    return load_campaigns(connection, query.order_by(*order).limit(limit))


def list_models(connection: sa.Connection, campaign_id: str, limit: int) -> list[ModelShare]:
    columns = campaign_models.c
    query = sa.select(columns.model, columns.total).order_by(columns.total.desc()).limit(limit)
    query = query.where(columns.campaign == campaign_id, columns.model != ANY_MODEL)
    return list(map(ModelShare._make, connection.execute(query)))


def find_sole_models(connection: sa.Connection, items: Sequence[Campaign]) -> dict[str, str]:
    """Returns the model of each campaign in which every vehicle has the same one."""
    columns = campaign_models.c
    keys = [(campaign.id, campaign.vehicle_count) for campaign in items]
    query = sa.select(columns.campaign, columns.model).where(
        bulk.match_json_rows(connection.dialect.name, columns.campaign, columns.total),
        columns.model.not_in((ANY_MODEL, "")),
    )
    return {row.campaign: row.model for row in connection.execute(query, bulk.encode_rows(keys))}


def load_activity(connection: sa.Connection, items: Sequence[Campaign]) -> dict[str, Activity]:
    """Uses, for each campaign, the shortest interval whose plot spans all its incidents."""
    activities, columns = {}, campaign_activity.c
    for campaign in items:
        first, last = campaign.first_arrived // 10**9, campaign.last_arrived // 10**9
        for seconds in ACTIVITY_INTERVALS_SECONDS:
            start_time = (last // seconds - ACTIVITY_BAR_COUNT + 1) * seconds
            if start_time <= first:
                break
        activities[campaign.id] = Activity(start_time, seconds, [0] * ACTIVITY_BAR_COUNT)
    ranges = [(key, item.interval_seconds, item.start_time) for key, item in activities.items()]
    values = bulk.unpack_json_rows(connection.dialect.name, *campaign_activity.primary_key)
    requested = sa.select(*(value.label(name) for name, value in values.items())).subquery()
    query = sa.select(columns.campaign, columns.start, columns.total).where(
        columns.campaign == requested.c.campaign,
        columns.seconds == requested.c.seconds,
        columns.start >= requested.c.start,
    )
    for campaign_id, start, total in connection.execute(query, bulk.encode_rows(ranges)):
        start_time, seconds, counts = activities[campaign_id]
        if (index := (start - start_time) // seconds) < len(counts):  # else newer than `items`
            counts[index] = total
    return activities


def refresh_campaigns(
    connection: sa.Connection, campaign_ids: set[str], signatures: dict[str, Signature]
) -> None:
    """Recomputes these campaigns from their counters. `signatures` must cover the new ones."""
    dialect, parameters = connection.dialect.name, bulk.encode_rows([(i,) for i in campaign_ids])
    query = campaigns.select().where(bulk.match_json_rows(dialect, campaigns.c.id))
    stored = {row.id: Campaign._make(row) for row in connection.execute(query, parameters)}
    arrived, models = partition_entries.c.arrived, campaign_models.c
    in_partition = partition_entries.c.partition_id == partitions.c.id
    is_total = (models.campaign == partitions.c.term) & (models.model == ANY_MODEL)
    query = sa.select(
        partitions,
        sa.select(sa.func.min(arrived)).where(in_partition).label("first_arrived"),
        sa.select(sa.func.max(arrived)).where(in_partition).label("last_arrived"),
        sa.select(models.total).where(is_total).label("vehicle_count"),
    ).where(bulk.match_json_rows(dialect, partitions.c.term))
    partitions_by_campaign = defaultdict(list)
    for row in connection.execute(query, parameters):
        partitions_by_campaign[row.term].append(row)
    alerts_enabled = get_constant(connection, CAMPAIGN_ALERTS_KEY)
    refreshed = []
    for campaign_id, rows in partitions_by_campaign.items():
        old = stored.get(campaign_id)
        new = _summarize(
            campaign_id, Signature(*old[1:5]) if old else signatures[campaign_id], rows
        )
        alert_due = old.alert_due if old else None
        if alerts_enabled and new.last_arrived >= int(alerts_enabled) and _needs_alert(old, new):
            alert_due = time.time() + ALERT_DELAY_SECONDS
        refreshed.append(new._replace(alert_due=alert_due))
    bulk.upsert_rows(connection, campaigns, refreshed)
    empty_ids = campaign_ids - partitions_by_campaign.keys()
    bulk.delete_rows(connection, campaigns, [(campaign_id,) for campaign_id in empty_ids])


def _summarize(campaign_id: str, signature: Signature, rows: list[sa.Row[Any]]) -> Campaign:
    attacks = [row for row in rows if row.severity == "attack"]
    return Campaign(
        campaign_id,
        *signature,
        vehicle_count=rows[0].vehicle_count,
        incident_count=sum(row.total for row in rows),
        attack_count=sum(row.total for row in attacks),
        open_count=sum(row.total for row in rows if not row.acknowledged),
        open_attack_count=sum(row.total for row in attacks if not row.acknowledged),
        first_arrived=min(row.first_arrived for row in rows),
        last_arrived=max(row.last_arrived for row in rows),
    )


def _needs_alert(old: Campaign | None, new: Campaign) -> bool:
    return (
        old is None
        or new.last_arrived - old.last_arrived > QUIET_PERIOD_NS
        or (new.attack_count > 0 and not old.attack_count)
        or len(str(new.vehicle_count)) > len(str(old.vehicle_count))  # a new order of magnitude
    )
