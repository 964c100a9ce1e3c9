"""Passes the embedded broker's password to the same user's other processes, through a file.

The broker locks the file for as long as it owns its port. A client uses only a locked file, so the
password is never sent to another program that listens on that port later.
"""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Final

from gatewayd.common.errors import UserError
from gatewayd.common.files import write_atomic

HOST: Final = "127.0.0.1"
USER: Final = "gatewayd"


def get_password_path(port: int) -> Path:
    """The name includes the host's, since machines may share a home directory."""
    state_directory = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (Path's raises without a home)
    return Path(state_directory, "gatewayd", f"broker-{socket.gethostname()}-{port}.password")


@contextmanager
def publish_password(port: int, password: str) -> Iterator[None]:
    path = get_password_path(port)
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_atomic(path, password.encode(), private=True)
    except OSError as error:
        raise UserError(
            f"cannot write the broker's password to {path}: {error.strerror}; "
            "set XDG_STATE_HOME to a writable directory"
        ) from error
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find_password(host: str, port: int) -> str | None:
    """Returns the password if this user's embedded broker is listening on `host` and `port`."""
    if host not in (HOST, "localhost"):
        return None
    try:
        with get_password_path(port).open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return file.read()
    except OSError:
        pass
    return None
