"""Validates the reporter's settings, and opens its listening socket."""

import errno
import os
import socket
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from gatewayd.common.errors import UserError
from gatewayd.telemetry.protocol import VEHICLE_NAME_PATTERN
from gatewayd.telemetry.settings import ReportSettings

# A failing disk, unlike a mistyped path, must not prevent a live gateway from starting.
DISK_FAILURE_ERRNOS: Final = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO)


def validate_settings(settings: ReportSettings, create_directory: bool = True) -> ReportSettings:
    """Return `settings` with the state directory resolved and created, or raise UserError."""
    if settings.vehicle and not VEHICLE_NAME_PATTERN.fullmatch(settings.vehicle):
        raise UserError(
            f"--vehicle {settings.vehicle!r}: use up to 64 letters, digits, dots, dashes or "
            "underscores, beginning with a letter or digit"
        )
    if not settings.mqtt:
        return settings
    from gatewayd.telemetry.broker import BrokerConfig

    BrokerConfig.from_settings(settings)
    if not settings.vehicle:
        raise UserError("--mqtt needs --vehicle NAME, which identifies the vehicle to the cloud")
    state_home = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    state_directory = Path(settings.state or state_home / "gatewayd" / settings.vehicle)
    try:
        if create_directory:
            state_directory.mkdir(0o700, parents=True, exist_ok=True)
    except OSError as error:
        if error.errno not in DISK_FAILURE_ERRNOS:
            raise UserError(
                f"{state_directory}: {error.strerror}; --state must be a writable directory"
            ) from None
    return replace(settings, state=str(state_directory))


def open_listener(address: str, option: str = "--metrics") -> socket.socket:
    """Listen on `[HOST:]PORT`, by default on loopback. Error messages name `option`."""
    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise UserError(f"{option} {address}: give PORT or HOST:PORT, such as 9108")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise UserError(f"{option} {address}: {cause}; choose another address") from None
