"""The audit log, API tokens and rejected messages."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from gatewayd.cloud.console.login import WriterName, require_login
from gatewayd.cloud.console.parameters import Database, DescendingPage, Field
from gatewayd.cloud.console.rendering import render_page
from gatewayd.cloud.store import audit, fleet, tokens

router = APIRouter(dependencies=[Depends(require_login)])


@router.get("/audit")
def show_audit_log(request: Request, database: Database, page: DescendingPage) -> Response:
    with database.connect() as connection:
        return render_page(request, "audit.html", entries=audit.list_entries(connection, page))


@router.get("/set-aside")
def show_rejected(request: Request, database: Database, page: DescendingPage) -> Response:
    with database.connect() as connection:
        return render_page(request, "rejected.html", messages=fleet.list_rejected(connection, page))


@router.get("/api")
def show_tokens(request: Request, database: Database) -> Response:
    with database.connect() as connection:
        return render_page(request, "tokens.html", tokens=tokens.list_tokens(connection))


@router.post("/api")
def create_token(
    request: Request, database: Database, operator: WriterName, name: Field = ""
) -> Response:
    with database.begin() as connection:
        token = tokens.create_token(connection, name.strip(), operator)
        listed = tokens.list_tokens(connection)
    return render_page(request, "tokens.html", tokens=listed, new_token=token)


@router.post("/api/revoke")
def revoke_token(database: Database, operator: WriterName, name: Field = "") -> Response:
    with database.begin() as connection:
        tokens.revoke_token(connection, name, operator)
    return RedirectResponse("/api", 303)


@router.get("/api/docs")
def show_api_reference(request: Request) -> Response:
    """Rendered here, since the usual viewers load scripts from another site."""
    return render_page(request, "api.html", specification=request.app.state.api_specification)
