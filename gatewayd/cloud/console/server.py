"""The web application, and the server that runs it."""

import ipaddress
import socket
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from pathlib import Path

import sqlalchemy as sa
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from gatewayd.cloud import metrics
from gatewayd.cloud.classify.registry import ClassifierRegistry
from gatewayd.cloud.console import (
    admin_pages,
    api,
    fleet_pages,
    incident_pages,
    login,
    triage_forms,
)
from gatewayd.cloud.console.parameters import Database
from gatewayd.cloud.console.rendering import render_page
from gatewayd.cloud.ingest.connection import BrokerConnection
from gatewayd.cloud.store import fleet, operators
from gatewayd.cloud.store.database import set_constant
from gatewayd.common.errors import UserError
from gatewayd.telemetry.reporter.outputs import open_listener

FIRST_OPERATOR = "admin"
MAX_FORM_BYTES = 64 * 1024
SECURITY_HEADERS = {
    # Markup that bypassed the escaping could neither run nor load anything.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Console:
    def __init__(self, database: sa.Engine, listen_address: str, public_url: str | None) -> None:
        self._database = database
        self._socket = open_listener(listen_address, "--listen")
        host, port = self._socket.getsockname()[:2]
        if ipaddress.ip_address(host).is_unspecified:
            host = socket.gethostname()
        self._url = public_url or (
            f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
        )

    def create_banner(self) -> str:
        """Returns the console's URL, with an invitation until an operator has a password."""
        with self._database.begin() as connection:
            set_constant(connection, operators.CONSOLE_URL_KEY, self._url)  # for `cloud invite`
            if operators.any_has_password(connection):
                return f"Console: {self._url}"
            link = operators.invite_operator(connection, FIRST_OPERATOR, self._url)
        return f"Console: {link}  (sets the first password)"

    async def run(self, classifiers: ClassifierRegistry, broker: BrokerConnection) -> None:
        config = uvicorn.Config(
            _create_application(self._database, classifiers, broker),
            lifespan="off",
            ws="none",
            log_level="error",  # and so no access log, which would hold one-time links
            timeout_graceful_shutdown=2,
        )
        server = uvicorn.Server(config)
        server.capture_signals = nullcontext  # type: ignore[assignment]
        try:
            await server.serve([self._socket])
        finally:
            if server.started:
                await server.shutdown()


def _create_application(
    database: sa.Engine, classifiers: ClassifierRegistry, broker: BrokerConnection
) -> FastAPI:
    application = FastAPI(openapi_url=None)
    application.state.database = database
    application.state.classifiers = classifiers
    application.state.login_attempts = Counter()
    application.state.attempts_reset_time = 0
    application.state.broker_connection = broker
    application.state.api_specification = specification = api.build_specification()
    for module in (login, fleet_pages, incident_pages, triage_forms, admin_pages, api):
        application.include_router(module.router)
    application.get("/api/openapi.json")(lambda: specification)
    application.get("/metrics")(_export_metrics)
    application.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    application.middleware("http")(_apply_security_policy)
    for error_type in (HTTPException, UserError, RequestValidationError, sa.exc.DBAPIError):
        application.add_exception_handler(error_type, _render_error)
    return application


async def _apply_security_policy(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    error = _check_form_request(request)
    response = _render_error(request, error) if error else await call_next(request)
    response.headers.update(SECURITY_HEADERS)
    return response


def _check_form_request(request: Request) -> HTTPException | None:
    if request.method != "POST":
        return None
    # The login form has no session to tie a token to, so Sec-Fetch-Site protects it.
    if request.headers.get("Sec-Fetch-Site", "same-origin") != "same-origin":
        return HTTPException(403, "This form came from another site.")
    length = int(request.headers.get("Content-Length", 0))
    if length > MAX_FORM_BYTES or "Transfer-Encoding" in request.headers:
        return HTTPException(413, "This form is too large.")
    return None


def _render_error(request: Request, error: Exception) -> Response:
    if isinstance(error, UserError):
        error = HTTPException(400, f"That is not valid: {error}.")
    elif isinstance(error, RequestValidationError):
        error = HTTPException(400, f"“{error.errors()[0]['loc'][-1]}” cannot have that value.")
    elif not isinstance(error, HTTPException):
        error = HTTPException(503, "The database does not respond. Vehicles keep their events.")
    if request.url.path.startswith(api.PREFIX):
        response = api.encode_response(api.Error(error.detail), error.status_code)
    else:
        response = render_page(request, "problem.html", error.status_code, problem=error.detail)
    response.headers.update(error.headers or {})
    return response


def _export_metrics(database: Database) -> Response:
    # The other metrics matter most when the database is down.
    with suppress(sa.exc.DBAPIError), database.connect() as connection:
        online_count, total_count = fleet.count_online(connection)
        metrics.vehicles.labels("online").set(online_count)
        metrics.vehicles.labels("offline").set(total_count - online_count)
    return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)
