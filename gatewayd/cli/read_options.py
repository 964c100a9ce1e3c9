"""The options of every command that reads a log."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from gatewayd.logs.options import BASE_BY_RADIX, NANOSECONDS_BY_UNIT, ReadOptions

_FLAGS = (
    click.option(
        "--time-unit",
        type=click.Choice(list(NANOSECONDS_BY_UNIT)),
        help="Unit of a log's times, if its format does not fix one.",
    ),
    click.option(
        "--radix",
        type=click.Choice(list(BASE_BY_RADIX)),
        help="Radix of a log's IDs and bytes, where their digits fit both.",
    ),
    click.option(
        "--columns",
        metavar="MAP",
        help="A CSV log's columns, by name or number, as in time=Zeit,id=3,data=5..12.",
    ),
)


def add_read_flags[Command: Callable[..., None]](command: Command) -> Command:
    """Each flag defaults to None, and has the name of its `ReadOptions` field."""
    for add_flag in reversed(_FLAGS):
        command = add_flag(command)
    return command


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags, and passes their values to `command` as one parameter, `read_options`."""

    @wraps(command)
    def invoke_command(time_unit: Any, radix: Any, columns: str | None, **parameters: Any) -> None:
        command(read_options=ReadOptions(time_unit, radix, columns), **parameters)

    return add_read_flags(invoke_command)
