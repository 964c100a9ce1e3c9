"""The MQTT credential options, shared by every command that has --mqtt."""

from collections.abc import Callable

import click

CREDENTIAL_OPTIONS = (
    ("--mqtt-ca", "PEM", "CA certificate that verifies the broker."),
    ("--mqtt-cert", "PEM", "Client certificate for the broker."),
    ("--mqtt-key", "PEM", "Private key of --mqtt-cert."),
    ("--mqtt-user", "NAME", "User name for the broker."),
    ("--mqtt-password-file", "FILE", "File that contains the password."),
)


def add_broker_credential_options[Command: Callable[..., None]](command: Command) -> Command:
    """Each option defaults to None, and has the name of its `ReportSettings` field."""
    for name, metavar, help_text in reversed(CREDENTIAL_OPTIONS):
        command = click.option(name, metavar=metavar, help=help_text)(command)
    return command
