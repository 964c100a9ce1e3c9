"""Runs every check. None sends a frame, writes a file, or takes a resource from a gateway."""

from collections.abc import Callable
from contextlib import ExitStack
from socket import socket

from gatewayd import is_compiled
from gatewayd.common.errors import UserError
from gatewayd.gateway.config import Settings, validate_settings
from gatewayd.gateway.doctor.broker import check_broker
from gatewayd.gateway.doctor.buses import check_bus, check_bypass
from gatewayd.gateway.doctor.findings import CheckResults, Finding
from gatewayd.gateway.doctor.traffic import check_traffic
from gatewayd.model.storage import load_model
from gatewayd.telemetry.reporter.outputs import validate_settings as validate_report_settings


def run_checks(read_settings: Callable[[], Settings]) -> list[Finding]:
    try:
        settings = read_settings()
    except UserError as error:
        return [Finding("problem", "settings", str(error))]
    findings = []
    sockets: dict[str, socket] = {}  # `check_bus` adds the buses that the model check can read
    with ExitStack() as stack:
        checks = [
            ("settings", _check_settings(settings)),
            ("build", _check_build()),
            *((name, check_bus(name, settings.bitrate, sockets, stack)) for name in settings.bus),
            ("model", _check_model(settings, sockets)),
            ("bypass", check_bypass(settings.bus)),
            ("broker", check_broker(settings.get_report_settings())),
        ]
        for subject, results in checks:
            try:
                for status, text in results:
                    findings.append(Finding(status, subject, text))
            except (UserError, OSError) as error:
                findings.append(Finding("problem", subject, str(error)))
    return findings


def _check_settings(settings: Settings) -> CheckResults:
    validate_settings(settings)
    validate_report_settings(settings.get_report_settings(), create_directory=False)
    mode = "protect" if settings.is_protect_mode else "shadow"
    yield "ok", f"{mode} mode; rules: {len(settings.rule)}"
    if settings.state and settings.state.is_file():
        yield "problem", f"{settings.state} is a file; `state` must be a directory"
    if settings.diagnostics == "all":
        yield "warning", 'any ECU can be reflashed; set diagnostics = "read" after the workshop'


def _check_build() -> CheckResults:
    if is_compiled():
        yield "ok", "compiled"
    else:
        yield "warning", "interpreted, so slow; install gcc, then reinstall gatewayd"


def _check_model(settings: Settings, sockets: dict[str, socket]) -> CheckResults:
    if settings.model is None:
        yield "warning", "none, so no attack is stopped; run `gatewayd learn`, and set `model`"
        return
    model = load_model(settings.model)
    yield "ok", f"{model.digest}: {len(model.messages)} IDs, from {model.seconds:.0f} s of traffic"
    for note in model.notes:
        yield "warning", note
    yield from check_traffic(model, settings, sockets)
