"""The read-only HTTP API, and its OpenAPI description."""

from collections.abc import Callable
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from fastapi.openapi.utils import get_openapi
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gatewayd import __version__
from gatewayd.cloud import filters
from gatewayd.cloud.console.fleet_pages import RequestedVehicle
from gatewayd.cloud.console.incident_pages import RequestedIncident
from gatewayd.cloud.console.parameters import Database, IncidentCriteria, VehicleCriteria
from gatewayd.cloud.export import documents
from gatewayd.cloud.export.ocsf import build_finding
from gatewayd.cloud.store import campaigns, fleet, search, tokens
from gatewayd.cloud.store.paging import Page, PageRequest

PREFIX = "/api/v1"
DEFAULT_LIMIT, MAX_LIMIT = 100, 1000

Limit = Annotated[str, Query(description=f"Items per page: {DEFAULT_LIMIT}, up to {MAX_LIMIT}.")]
Cursor = Annotated[str, Query(description="The previous response's next_cursor.")]
Credentials = Annotated[HTTPAuthorizationCredentials | None, Depends(HTTPBearer(auto_error=False))]


class ResultPage[Item](msgspec.Struct):
    """next_cursor is null on the last page."""

    items: list[Item]
    next_cursor: str | None


class FindingPage(ResultPage[dict[str, Any]]):
    """Each item is an OCSF Detection Finding."""


class Error(msgspec.Struct):
    error: str


def require_token(database: Database, credentials: Credentials) -> None:
    with database.connect() as connection:
        if not (credentials and tokens.is_valid_token(connection, credentials.credentials)):
            detail = "Send a valid API token as `Authorization: Bearer TOKEN`."
            raise HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})


async def _parse_text_cursor(limit: Limit = "", cursor: Cursor = "") -> PageRequest:
    size = filters.parse_integer("limit", limit, 1, MAX_LIMIT) or DEFAULT_LIMIT
    return PageRequest(size, filters.parse_text("cursor", cursor) or None)


PageByName = Annotated[PageRequest, Depends(_parse_text_cursor)]


async def _parse_numeric_cursor(page: PageByName) -> PageRequest:
    return PageRequest(page.size, filters.parse_integer("cursor", str(page.cursor or "")))


PageByTime = Annotated[PageRequest, Depends(_parse_numeric_cursor)]

router = APIRouter(prefix=PREFIX, dependencies=[Depends(require_token)])


@router.get("/incidents")
def list_incidents(database: Database, criteria: IncidentCriteria, page: PageByTime) -> Response:
    """Incidents, newest first."""
    with database.connect() as connection:
        result = search.list_incidents(connection, criteria, page)
    return _encode_page(result, documents.describe_incident)


@router.get("/incidents/{vehicle}/{incident}")
def get_incident(record: RequestedIncident) -> Response:
    """One incident."""
    return encode_response(documents.describe_incident(record))


@router.get("/findings")
def list_findings(database: Database, criteria: IncidentCriteria, page: PageByTime) -> Response:
    """Incidents as OCSF Detection Findings, newest first."""
    with database.connect() as connection:
        return _encode_page(search.list_incidents(connection, criteria, page), build_finding)


@router.get("/campaigns")
def list_campaigns(database: Database, page: PageByTime) -> Response:
    """Campaigns, the most recently active first."""
    with database.connect() as connection:
        return _encode_page(campaigns.list_campaigns(connection, page), documents.describe_campaign)


@router.get("/vehicles")
def list_vehicles(database: Database, criteria: VehicleCriteria, page: PageByName) -> Response:
    """Vehicles, by name."""
    with database.connect() as connection:
        result = fleet.list_vehicles(connection, criteria, page)
    return _encode_page(result, documents.describe_vehicle)


@router.get("/vehicles/{name}")
def get_vehicle(vehicle: RequestedVehicle) -> Response:
    """One vehicle."""
    return encode_response(documents.describe_vehicle(vehicle))


RESPONSE_TYPES: dict[str, Any] = {
    "/incidents": ResultPage[documents.IncidentDocument],
    "/incidents/{vehicle}/{incident}": documents.IncidentDocument,
    "/findings": FindingPage,
    "/campaigns": ResultPage[documents.CampaignDocument],
    "/vehicles": ResultPage[documents.VehicleDocument],
    "/vehicles/{name}": documents.VehicleDocument,
}


def build_specification() -> dict[str, Any]:
    """FastAPI describes the requests, and msgspec the responses."""
    specification = get_openapi(title="gatewayd cloud", version=__version__, routes=router.routes)
    (error_schema, *schemas), components = msgspec.json.schema_components(
        [Error, *RESPONSE_TYPES.values()], ref_template="#/components/schemas/{name}"
    )
    specification["components"]["schemas"] = components
    for path, schema in zip(RESPONSE_TYPES, schemas, strict=True):
        specification["paths"][PREFIX + path]["get"]["responses"] = {
            status: {"description": description, "content": {"application/json": {"schema": body}}}
            for status, description, body in (("200", "OK", schema), ("4XX", "Error", error_schema))
        }
    return specification


def encode_response(body: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(body), status, media_type="application/json")


def _encode_page[Item](page: Page[Item], convert: Callable[[Item], object]) -> Response:
    next_cursor = None if page.next_cursor is None else str(page.next_cursor)
    return encode_response(ResultPage(list(map(convert, page.items)), next_cursor))
