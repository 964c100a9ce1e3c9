"""Errors that every kind of bus can raise."""

from gatewayd.common.errors import UserError


class BusAbsentError(UserError):
    """The bus does not exist now, but opening it may succeed later."""
