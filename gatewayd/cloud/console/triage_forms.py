"""The forms that acknowledge, reopen, correct and annotate incidents."""

import re
from typing import Annotated

from fastapi import APIRouter, Form, HTTPException, Path, Request, Response
from fastapi.responses import RedirectResponse
from starlette.datastructures import URL

from gatewayd.cloud import filters
from gatewayd.cloud.console.incident_pages import RequestedIncident
from gatewayd.cloud.console.login import NextPath, WriterName
from gatewayd.cloud.console.parameters import Database, Field, IncidentCriteria, get_local_path
from gatewayd.cloud.store import triage
from gatewayd.cloud.store.incidents import Incident
from gatewayd.cloud.store.triage import MAX_NOTE_LENGTH, Selection
from gatewayd.common.errors import UserError

SELECTION_PATTERN = re.compile(r"([\w.-]+)/([\w-]+)/(attack|suspect)")

router = APIRouter()


@router.post("/incidents/{vehicle}/{incident}/acknowledge")
def acknowledge_incident(
    database: Database, operator: WriterName, record: RequestedIncident, severity: Field = ""
) -> Response:
    """`severity` is the one that was on screen. The page reports it if it has changed since."""
    selection = Selection(*record.key, filters.parse_text("severity", severity))
    entry_number = triage.acknowledge_incidents(database, [selection], operator)
    is_skipped = entry_number is None and not record.acknowledged
    return _redirect_to_incident(record, "?skipped=1" if is_skipped else "")


@router.post("/incidents/{vehicle}/{incident}/reopen")
def reopen_incident(
    database: Database, operator: WriterName, record: RequestedIncident
) -> Response:
    with database.begin() as connection:
        triage.reopen_incident(connection, record, operator)
    return _redirect_to_incident(record)


@router.post("/incidents/{vehicle}/{incident}/correct")
def correct_label(
    request: Request,
    database: Database,
    operator: WriterName,
    record: RequestedIncident,
    label: Field = "",
) -> Response:
    if label not in request.app.state.classifiers.get_classifier(record.event).classes:
        raise HTTPException(400, "Choose one of the listed classes.")
    with database.begin() as connection:
        triage.correct_label(connection, record, label, operator)
    return _redirect_to_incident(record)


@router.post("/incidents/{vehicle}/{incident}/notes")
def add_note(
    database: Database, operator: WriterName, record: RequestedIncident, text: Field = ""
) -> Response:
    text = text.replace("\r\n", "\n").strip()
    if not 0 < len(text) <= MAX_NOTE_LENGTH:
        raise UserError(f"a note has 1 to {MAX_NOTE_LENGTH:,} characters")
    with database.begin() as connection:
        triage.add_note(connection, record, text, operator)
    return _redirect_to_incident(record, "#notes")


@router.post("/acknowledge/selected")
def acknowledge_selected(
    database: Database,
    operator: WriterName,
    selected: Annotated[list[str], Form(default_factory=list)],
    next_path: NextPath = "",
) -> Response:
    matches = filter(None, map(SELECTION_PATTERN.fullmatch, selected))
    selections = [Selection(*match.groups()) for match in matches]
    entry_number = triage.acknowledge_incidents(database, selections, operator)
    return _redirect_with_result(next_path, entry_number)


@router.post("/acknowledge/matching")
def acknowledge_matching(
    request: Request,
    database: Database,
    operator: WriterName,
    criteria: IncidentCriteria,
    displayed_ns: Field = "",
    next_path: NextPath = "",
) -> Response:
    displayed = filters.parse_integer("displayed_ns", displayed_ns) or 0
    selections = triage.select_matching(database, criteria, displayed)
    terms = ", ".join(f"{name} {value}" for name, value in request.query_params.items())
    scope = f"matching {terms}" if terms else ""
    entry_number = triage.acknowledge_incidents(database, selections, operator, scope)
    return _redirect_with_result(next_path, entry_number)


@router.post("/audit/{number}/undo")
def undo_acknowledgement(
    database: Database,
    operator: WriterName,
    number: Annotated[int, Path(ge=0, le=filters.MAX_INT64)],
    next_path: NextPath = "",
) -> Response:
    return _redirect_with_result(next_path, triage.undo_acknowledgement(database, number, operator))


def _redirect_to_incident(incident: Incident, suffix: str = "") -> Response:
    return RedirectResponse(f"/incidents/{incident.vehicle}/{incident.incident}{suffix}", 303)


def _redirect_with_result(next_path: str, entry_number: int | None) -> Response:
    result = {"done": entry_number} if entry_number else {"skipped": 1}
    return RedirectResponse(URL(get_local_path(next_path)).include_query_params(**result), 303)
