"""Request parameters that the pages and the API share."""

import re
from typing import Annotated, get_args

import sqlalchemy as sa
from fastapi import Depends, Form, Path, Query, Request

from gatewayd.cloud import filters
from gatewayd.cloud.store.fleet import VehicleFilter, VehicleState
from gatewayd.cloud.store.paging import DEFAULT_PAGE_SIZE, PageRequest
from gatewayd.cloud.store.search import IncidentFilter

MAX_SILENT_HOURS = 87_600
TIME_FORMAT = "ISO 8601; UTC unless it has an offset."

Field = Annotated[str, Form()]
Key = Annotated[str, Path(pattern=r"^[\w.-]+$", max_length=64)]


async def _get_database(request: Request) -> sa.Engine:
    database: sa.Engine = request.app.state.database
    return database


async def _parse_incident_filter(
    vehicle: Annotated[str, Query(description="A vehicle's name, in any letter case.")] = "",
    label: Annotated[str, Query(alias="class", description="Such as spoof or flood.")] = "",
    severity: Annotated[str, Query(description="attack or suspect.")] = "",
    source: Annotated[str, Query(description="can or flow.")] = "",
    acknowledged: Annotated[str, Query(description="yes or no.")] = "",
    can_id: Annotated[str, Query(description="A targeted CAN ID, in hexadecimal.")] = "",
    campaign: Annotated[str, Query(description="A campaign's ID.")] = "",
    since: Annotated[str, Query(description=f"Received at or after. {TIME_FORMAT}")] = "",
    until: Annotated[str, Query(description=f"Received before. {TIME_FORMAT}")] = "",
) -> IncidentFilter:
    return filters.parse_incident_filter(
        vehicle, label, severity, source, acknowledged, can_id, campaign, since, until
    )


async def _parse_vehicle_filter(
    name: Annotated[str, Query(description="Part of a name, in any letter case.")] = "",
    state: Annotated[str, Query(description="attacked, online, silent, differs or mismatch.")] = "",
    silent_hours: Annotated[str, Query(description="Least age of a silent one's status.")] = "",
    online: Annotated[str, Query(include_in_schema=False)] = "",
    group: Annotated[str, Query(include_in_schema=False)] = "",
) -> VehicleFilter:
    is_online = filters.parse_boolean("online", online)
    if is_online is not None:
        state = state or ("online" if is_online else "silent")
    hours = filters.parse_integer("silent_hours", silent_hours, maximum=MAX_SILENT_HOURS) or 0
    return VehicleFilter(
        substring=filters.parse_text("name", name),
        state=filters.parse_choice("state", state, get_args(VehicleState)),
        silent_seconds=hours * 3600,
        inventory_group=filters.parse_text("group", group) or None,
    )


async def _parse_descending_page(before: str = "", after: str = "") -> PageRequest:
    cursor = filters.parse_integer("the page cursor", after or before)
    return PageRequest(DEFAULT_PAGE_SIZE, cursor, backward=bool(after.strip()))


async def _parse_ascending_page(before: str = "", after: str = "") -> PageRequest:
    cursor = filters.parse_text("the page cursor", before or after) or None
    return PageRequest(DEFAULT_PAGE_SIZE, cursor, backward=bool(before.strip()))


def get_local_path(target: str) -> str:
    """Returns `target` if it is a path on this site, so that no redirect leads to another."""
    return target if re.fullmatch(r"/(?![/\\])[!-~]*", target) else "/"


Database = Annotated[sa.Engine, Depends(_get_database)]
IncidentCriteria = Annotated[IncidentFilter, Depends(_parse_incident_filter)]
VehicleCriteria = Annotated[VehicleFilter, Depends(_parse_vehicle_filter)]
DescendingPage = Annotated[PageRequest, Depends(_parse_descending_page)]
AscendingPage = Annotated[PageRequest, Depends(_parse_ascending_page)]
