"""The incident list, an incident, the campaigns, and exports."""

import time
from dataclasses import replace
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from gatewayd.cloud import filters
from gatewayd.cloud.classify.classifier import CLASSES
from gatewayd.cloud.console.login import Reader, require_login
from gatewayd.cloud.console.parameters import Database, DescendingPage, IncidentCriteria, Key
from gatewayd.cloud.console.rendering import render_page
from gatewayd.cloud.export.formats import ExportFormat, encode_incidents
from gatewayd.cloud.store import audit, campaigns, incidents, search, triage
from gatewayd.cloud.store.incidents import Incident
from gatewayd.cloud.store.paging import PageRequest
from gatewayd.cloud.store.search import IncidentFilter
from gatewayd.methods.ensemble import UNKNOWN

TIMELINE_LENGTH = 50
CAMPAIGN_PAGE_SIZE = 25
LISTED_MODEL_COUNT = 8
EXPORT_FILES: dict[ExportFormat, tuple[str, str]] = {
    "csv": ("incidents.csv", "text/csv"),
    "jsonl": ("incidents.jsonl", "application/jsonl"),
    "ocsf": ("findings.ocsf.jsonl", "application/jsonl"),
}

router = APIRouter(dependencies=[Depends(require_login)])


def load_incident(database: Database, vehicle: Key, incident: Key) -> Incident:
    with database.connect() as connection:
        match = incidents.find_incident(connection, vehicle, incident)
    if match is None:
        raise HTTPException(404, "There is no such incident. It may have been deleted for its age.")
    return match


RequestedIncident = Annotated[Incident, Depends(load_incident)]


def load_incident_list(
    request: Request, connection: sa.Connection, criteria: IncidentFilter, page: PageRequest
) -> dict[str, object]:
    """Returns the values that the template `incident_list.html` needs."""
    entry_number = filters.parse_integer("done", request.query_params.get("done", ""))
    open_criteria = replace(criteria, acknowledged=False)
    return {
        "displayed_ns": time.time_ns(),  # before the queries, so no later incident counts as seen
        "incidents": search.list_incidents(connection, criteria, page),
        "total": search.count_incidents(connection, criteria),
        "open_total": search.Total(0)
        if criteria.acknowledged
        else search.count_incidents(connection, open_criteria),
        "last_action": entry_number and audit.find_entry(connection, entry_number),
    }


@router.get("/incidents")
def show_incidents(
    request: Request, database: Database, criteria: IncidentCriteria, page: DescendingPage
) -> Response:
    with database.connect() as connection:
        values = load_incident_list(request, connection, criteria, page)
        labels = sorted({*search.list_labels(connection), *CLASSES, UNKNOWN})
    return render_page(request, "incidents.html", 200, labels=labels, **values)


@router.get("/incidents/{vehicle}/{incident}")
def show_incident(request: Request, database: Database, record: RequestedIncident) -> Response:
    with database.connect() as connection:
        timeline = incidents.load_timeline(connection, record, TIMELINE_LENGTH)
        notes = triage.list_notes(connection, record)
        campaign = campaigns.find_campaign(connection, record.campaign)
    classifier = request.app.state.classifiers.get_classifier(record.event)
    return render_page(
        request,
        "incident.html",
        incident=record,
        timeline=timeline,
        notes=notes,
        campaign=campaign,
        current_label=classifier.classify([record.event])[0][0],
        explanation=classifier.explain_event(record.event),
        labels=classifier.classes,
    )


@router.get("/campaigns")
def show_campaigns(
    request: Request,
    database: Database,
    page: DescendingPage,
    min_vehicles: str = "",
    only_open: Annotated[str, Query(alias="open")] = "",
) -> Response:
    with database.connect() as connection:
        result = campaigns.list_campaigns(
            connection,
            PageRequest(CAMPAIGN_PAGE_SIZE, page.cursor, page.backward),
            filters.parse_integer("the number of vehicles", min_vehicles) or 1,
            bool(filters.parse_boolean("open", only_open)),
        )
        return render_page(
            request,
            "campaigns.html",
            campaigns=result,
            activities=campaigns.load_activity(connection, result.items),
            sole_models=campaigns.find_sole_models(connection, result.items),
        )


@router.get("/campaigns/{campaign_id}")
def show_campaign(
    request: Request, database: Database, campaign_id: Key, page: DescendingPage
) -> Response:
    with database.connect() as connection:
        campaign = campaigns.find_campaign(connection, campaign_id)
        if campaign is None:
            detail = "There is no such campaign. Its incidents may have changed class."
            raise HTTPException(404, detail)
        return render_page(
            request,
            "campaign.html",
            200,
            campaign=campaign,
            activity=campaigns.load_activity(connection, [campaign])[campaign.id],
            models=campaigns.list_models(connection, campaign.id, LISTED_MODEL_COUNT),
            **load_incident_list(request, connection, IncidentFilter(campaign=campaign.id), page),
        )


@router.get("/export")
def export_incidents(
    request: Request,
    database: Database,
    operator: Reader,
    criteria: IncidentCriteria,
    format_name: Annotated[str, Query(alias="format")] = "",
) -> Response:
    export_format: ExportFormat = filters.parse_choice("format", format_name, EXPORT_FILES) or "csv"
    with database.begin() as connection:
        audit.record_action(connection, operator["name"], "exported", request.url.query)
    file_name, media_type = EXPORT_FILES[export_format]
    return StreamingResponse(
        encode_incidents(search.iterate_incidents(database, criteria), export_format),
        media_type=media_type,
        headers={"Content-Disposition": f'attachment; filename="{file_name}"'},
    )
