"""Errors that the user can fix."""

from collections.abc import Iterator
from contextlib import contextmanager


class UserError(Exception):
    """Invalid input or set-up. The message is one line with the cause, the location and the fix."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wraps the imports, or the calls, that use the packages of the optional dependency `extra`."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(
            f"this needs gatewayd[{extra}] ({error.name} is missing): "
            f"in a checkout, run uv tool install --python 3.14 '.[{extra}]'"
        ) from error
