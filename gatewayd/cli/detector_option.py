"""The option of every command that scores a user's detector."""

import click

# Not a key of the configuration file, which must never run code.
detector_option = click.option(
    "--detector",
    "detectors",
    metavar="FILE.py:CLASS",
    multiple=True,
    help="Also run and score this Python detector; see docs/api.md. May be repeated.",
)
