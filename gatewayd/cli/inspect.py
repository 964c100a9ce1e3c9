"""`gatewayd inspect`: shows a model's contents and coverage gaps."""

from pathlib import Path

import click

from gatewayd.cli.output import (
    json_option,
    print_json,
    print_line,
    print_notes,
    print_records,
    print_rows,
)


@click.command(
    short_help="Show what a model has learned, and its blind spots.",
    epilog="Example: gatewayd inspect my-car --dbc-out my-car.dbc",
)
@click.argument("directory", metavar="MODEL", type=Path)
@click.option("--dbc-out", type=Path, metavar="FILE", help="Also write the layout as a DBC.")
@json_option
def command(directory: Path, dbc_out: Path | None, as_json: bool) -> None:
    """Show each ID's period, fields and checks, and how well it is protected. A check's level
    is off, report or enforce; only `enforce` drops or repairs frames on learned evidence.

    A field is given as BYTE.BIT+WIDTH, by its lowest bit.
    """
    from gatewayd.common.files import write_atomic
    from gatewayd.learning.provenance import list_recording_records
    from gatewayd.learning.summary import describe_model, describe_provenance
    from gatewayd.logs.outputs import check_output_paths
    from gatewayd.model.storage import load_model

    check_output_paths([directory], [dbc_out])
    model = load_model(directory, lazy=True)
    if dbc_out:
        from gatewayd.learning.dbc.export import export_dbc

        write_atomic(dbc_out, export_dbc(model).encode("cp1252", "replace"))
    summary = describe_model(model)
    if as_json:
        print_json(summary)
        return
    print_rows(summary.signals, "Signals")
    print_rows(summary.messages, "IDs")
    print_rows(summary.checks, "Checks")
    print_records(list_recording_records(summary.provenance), "Recordings")
    print_line("\n".join([*describe_provenance(summary.provenance), *summary.summary]))
    print_notes(summary.notes)
