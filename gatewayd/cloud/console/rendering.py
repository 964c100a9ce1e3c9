"""Renders templates. Every value is escaped, and none is ever marked safe."""

import time
from http import HTTPStatus
from urllib.parse import urlencode

from fastapi import Request
from fastapi.responses import HTMLResponse

from gatewayd.cloud.console import plots
from gatewayd.cloud.export.documents import is_calendar_time
from gatewayd.cloud.store.operators import MIN_PASSWORD_LENGTH
from gatewayd.cloud.store.triage import MAX_NOTE_LENGTH
from gatewayd.common.templates import create_environment

TIME_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))
TRANSIENT_PARAMETERS = ("before", "after", "done", "skipped")


def render_page(
    request: Request, template: str, status: int = 200, **values: object
) -> HTMLResponse:
    def build_url(path: str = "", **changes: object) -> str:
        """Returns a URL with the request's filters and without its page cursor."""
        parameters = {
            name: value
            for name, value in request.query_params.items()
            if value and name not in TRANSIENT_PARAMETERS
        }
        query = urlencode({k: v for k, v in (parameters | changes).items() if v is not None})
        return (path or request.url.path) + (f"?{query}" if query else "")

    page = _templates.get_template(template).render(
        values,
        path=request.url.path,
        query=request.query_params,
        build_url=build_url,
        operator=getattr(request.state, "operator", None),
        health=getattr(request.state, "health", None),
        is_refreshable=request.method == "GET" and status == HTTPStatus.OK,
    )
    return HTMLResponse(page, status)


def _format_duration(seconds: float) -> str:
    for size, unit in TIME_UNITS:
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def _format_age(timestamp: float) -> str:
    seconds = time.time() - timestamp
    ages = (f"{seconds // size:.0f} {unit} ago" for size, unit in TIME_UNITS if seconds >= size)
    return next(ages, "now")


def _format_time(timestamp: float, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    if not is_calendar_time(timestamp):
        return f"{timestamp:,.1f} s on its own clock"
    return time.strftime(pattern, time.gmtime(timestamp))


def _format_percentage(fraction: float, decimals: int = 0) -> str:
    """Rounds down, so that only a whole shows as 100 %."""
    return f"{int(fraction * 10 ** (2 + decimals) + 1e-6) / 10**decimals:.{decimals}f} %"


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


_templates = create_environment("gatewayd.cloud.console", "templates")
_templates.globals.update(
    zip=zip, plots=plots, min_password_length=MIN_PASSWORD_LENGTH, max_note_length=MAX_NOTE_LENGTH
)
_templates.filters.update(
    duration=_format_duration,
    age=_format_age,
    utc=_format_time,
    counted=_format_count,
    significant=lambda value: f"{value:.6g}",
    thousands="{:,}".format,
    percent=_format_percentage,
)
_templates.tests.update(calendar_time=is_calendar_time)
