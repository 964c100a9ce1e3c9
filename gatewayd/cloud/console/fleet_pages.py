"""The fleet overview, a vehicle's page, and the inventory."""

from dataclasses import replace
from typing import Annotated, get_args

from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from gatewayd.cloud import filters
from gatewayd.cloud.console.incident_pages import load_incident_list
from gatewayd.cloud.console.login import WriterName, require_login
from gatewayd.cloud.console.parameters import (
    AscendingPage,
    Database,
    DescendingPage,
    Field,
    Key,
    VehicleCriteria,
)
from gatewayd.cloud.console.rendering import render_page
from gatewayd.cloud.store import campaigns, fleet, inventory, search
from gatewayd.cloud.store.fleet import Vehicle, VehicleFilter, VehicleState
from gatewayd.cloud.store.paging import PageRequest
from gatewayd.cloud.store.search import IncidentFilter
from gatewayd.telemetry.events import Mode

SUMMARY_ROW_COUNT = 5
HISTORY_ROW_COUNT = 10
GROUP_PAGE_SIZE = 20
PROBLEM_STATES: tuple[VehicleState, ...] = ("differs", "mismatch", "silent")

router = APIRouter(dependencies=[Depends(require_login)])


def load_vehicle(database: Database, name: Key) -> Vehicle:
    with database.connect() as connection:
        vehicle = fleet.find_vehicle(connection, name)
    if vehicle is None:
        raise HTTPException(404, "No vehicle of that name has reported.")
    return vehicle


RequestedVehicle = Annotated[Vehicle, Depends(load_vehicle)]


@router.get("/")
def show_fleet(
    request: Request, database: Database, criteria: VehicleCriteria, page: AscendingPage
) -> Response:
    is_attacked = VehicleFilter(state="attacked")
    with database.connect() as connection:
        vehicles = fleet.list_vehicles(connection, criteria, page)
        attacked = fleet.list_vehicles(
            connection, is_attacked, PageRequest(SUMMARY_ROW_COUNT)
        ).items
        open_campaigns = campaigns.list_open_attacks(connection, SUMMARY_ROW_COUNT)
        online_count, total_count = fleet.count_online(connection)
        return render_page(
            request,
            "fleet.html",
            online_count=online_count,
            total_count=total_count,
            attacked=attacked,
            attacked_count=fleet.count_vehicles(connection, is_attacked) if attacked else 0,
            open_totals={
                severity: search.count_incidents(
                    connection, IncidentFilter(severity=severity, acknowledged=False)
                ).value
                for severity in ("attack", "suspect")
            },
            campaigns=open_campaigns,
            activities=campaigns.load_activity(connection, open_campaigns),
            sole_models=campaigns.find_sole_models(connection, open_campaigns),
            criteria=criteria,
            vehicles=vehicles,
            latest_incidents=fleet.load_latest_incidents(connection, attacked + vehicles.items),
        )


@router.get("/vehicles/{name}")
def show_vehicle(
    request: Request, database: Database, vehicle: RequestedVehicle, page: DescendingPage
) -> Response:
    with database.connect() as connection:
        return render_page(
            request,
            "vehicle.html",
            200,
            vehicle=vehicle,
            history=fleet.list_history(connection, vehicle.name, PageRequest(HISTORY_ROW_COUNT)),
            **load_incident_list(request, connection, IncidentFilter(vehicle=vehicle.name), page),
        )


@router.get("/vehicles/{name}/history")
def show_history(
    request: Request, database: Database, vehicle: RequestedVehicle, page: DescendingPage
) -> Response:
    with database.connect() as connection:
        history = fleet.list_history(connection, vehicle.name, page)
    return render_page(request, "history.html", vehicle=vehicle, history=history)


@router.get("/inventory")
def show_inventory(
    request: Request, database: Database, criteria: VehicleCriteria, page: AscendingPage
) -> Response:
    group_page, silent_seconds = replace(page, size=GROUP_PAGE_SIZE), criteria.silent_seconds
    with database.connect() as connection:
        groups = inventory.list_groups(connection, group_page)
        silent_counts = inventory.count_silent(connection, groups.items, silent_seconds)
        problems = {}
        for state in PROBLEM_STATES:
            problem = VehicleFilter(state=state, silent_seconds=silent_seconds)
            if state == "silent":
                count = sum(silent_counts.values())
            else:
                count = fleet.count_vehicles(connection, problem)
            first_rows = PageRequest(SUMMARY_ROW_COUNT)
            vehicles = fleet.list_vehicles(connection, problem, first_rows).items if count else []
            problems[state] = count, vehicles
    return render_page(
        request, "inventory.html", groups=groups, silent_counts=silent_counts, problems=problems
    )


@router.get("/inventory/expectation")
def show_expectation_form(request: Request, database: Database, group: str = "") -> Response:
    with database.connect() as connection:
        match = inventory.find_group(connection, filters.parse_text("group", group))
    if match is None:
        raise HTTPException(404, "No vehicle is in that group now.")
    return render_page(request, "expectation.html", group=match)


@router.post("/inventory/expectation")
def set_expectation(
    database: Database, operator: WriterName, group: Field = "", model: Field = "", mode: Field = ""
) -> Response:
    with database.begin() as connection:
        vehicle_count = inventory.set_expectation(
            connection,
            filters.parse_text("group", group),
            filters.parse_text("model", model) or None,
            filters.parse_choice("mode", mode, get_args(Mode)),
            operator,
        )
    if not vehicle_count:
        raise HTTPException(404, "No vehicle is in that group now.")
    return RedirectResponse("/inventory", 303)
