"""`gatewayd cloud`: the cloud tier's commands."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gatewayd.cli.broker_options import add_broker_credential_options
from gatewayd.cli.output import print_line, print_table
from gatewayd.common.errors import require_extra

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from gatewayd.cloud.export.formats import ExportFormat
    from gatewayd.cloud.service import IngestSettings
    from gatewayd.cloud.store.incidents import Incident

EXAMPLES = """\b
Examples:
  gatewayd cloud serve
  gatewayd --replay attacked.log --mqtt mqtt://127.0.0.1 --vehicle car-1 --state car-1
  gatewayd cloud incidents --json
"""
TABLE_ROWS = 50
AUDIT_NAME = "(command line)"  # no operator's name has parentheses

# fmt: off
db_option = click.option(
    "--db", metavar="URL", default="sqlite:///gatewayd-cloud.db", envvar="GATEWAYD_DB",
    show_envvar=True, help="sqlite:///FILE or postgresql://USER@HOST/NAME.")
flow_model_option = click.option(
    "--flow-model", "flow_models", metavar="DIR", multiple=True, envvar="GATEWAYD_FLOW_MODELS",
    show_envvar=True, type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Classify flow incidents with a model from `flows learn`. May be repeated.")


@click.group(epilog=EXAMPLES)
@click.pass_context
def command(context: click.Context) -> None:
    """Collect, classify and show a fleet's incidents."""
    context.with_resource(require_extra("cloud"))


@command.command()
@click.option("--mqtt", metavar="URL", help="The broker, mqtt[s]://HOST:PORT. Default: embedded.")
@db_option
@click.option("--listen", metavar="HOST:PORT", default="127.0.0.1:8080", envvar="GATEWAYD_LISTEN",
              show_envvar=True, help="Where to serve the console, the API and /metrics.")
@click.option("--url", metavar="URL", envvar="GATEWAYD_URL", show_envvar=True,
              help="The console's address behind a proxy, for invitation links.")
@click.option("--broker-port", metavar="PORT", type=click.IntRange(0, 65535), default=1883,
              help="The embedded broker's port on 127.0.0.1.")
@flow_model_option
@click.option("--webhook", metavar="URL", envvar="GATEWAYD_WEBHOOK", show_envvar=True,
              help="POST each incident here, and again when it changes.")
@click.option("--webhook-per", type=click.Choice(["incident", "campaign"]), default="incident",
              envvar="GATEWAYD_WEBHOOK_PER", show_envvar=True,
              help="With campaign, an attack on many vehicles is one alert.")
@click.option("--webhook-token-file", metavar="FILE", type=Path,
              envvar="GATEWAYD_WEBHOOK_TOKEN_FILE", show_envvar=True,
              help="A file that holds a bearer token for the webhook.")
@click.option("--keep-days", metavar="DAYS", type=click.FloatRange(0, min_open=True),
              envvar="GATEWAYD_KEEP_DAYS", show_envvar=True,
              help="Delete older incidents.  [default: keep all]")
@add_broker_credential_options
def serve(
    listen: str, url: str | None, broker_port: int, webhook: str | None, webhook_per: str,
    webhook_token_file: Path | None, keep_days: float | None, **options: Any,
) -> None:
    """Ingest events and serve the console."""
    from gatewayd.cloud import service

    server = service.ServerSettings(
        listen, url, broker_port, keep_days, webhook, webhook_token_file, webhook_per == "campaign"
    )
    service.run_server(_build_settings(**options), server)


@command.command()
@click.option("--mqtt", metavar="URL", required=True, help="The broker, as mqtt[s]://HOST:PORT.")
@db_option
@click.option("--metrics", metavar="[HOST:]PORT",
              help="Serve Prometheus metrics, on loopback unless a host is overrides.")
@flow_model_option
@add_broker_credential_options
def worker(metrics: str | None, **options: Any) -> None:
    """IngestSettings a share of the events. Run as many as the fleet needs."""
    from gatewayd.cloud import service

    service.run_worker(_build_settings(**options), metrics)


@command.command()
@db_option
@click.option("--format", "export_format", type=click.Choice(["csv", "jsonl", "ocsf"]),
              help="Export every match in this format, instead of printing a table.")
@click.option("--json", "as_json", is_flag=True, help="The same as --format jsonl.")
@click.option("-o", "--out", metavar="FILE", type=Path,
              help="Export to this owner-only file.  [default format: csv for *.csv, else jsonl]")
@click.option("--vehicle", metavar="NAME", help="Only this vehicle's.")
@click.option("--class", "label", metavar="CLASS", help="Only this class.")
@click.option("--severity", type=click.Choice(["suspect", "attack"]), help="Only this severity.")
@click.option("--can-id", metavar="HEX", help="Only those that target this CAN ID.")
@click.option("--since", metavar="TIME", help="Only those received from this UTC time on.")
@click.option("--until", metavar="TIME", help="Only those received before this UTC time.")
@click.option("--limit", metavar="N", type=click.IntRange(1),
              help=f"Only the newest N.  [default: {TABLE_ROWS} in a table, else all]")
def incidents(
    db: str, export_format: ExportFormat | None, as_json: bool, out: Path | None,
    limit: int | None, **filter_texts: str | None,
) -> None:
    """List or export incidents, newest first."""
    from gatewayd.cloud.export.formats import encode_incidents
    from gatewayd.cloud.filters import parse_incident_filter
    from gatewayd.cloud.store.database import open_database
    from gatewayd.cloud.store.indexing import drain_queue
    from gatewayd.cloud.store.search import iterate_incidents
    from gatewayd.common.files import open_atomic

    criteria = parse_incident_filter(**{name: text or "" for name, text in filter_texts.items()})
    with open_database(db) as database:
        if criteria.can_id:
            drain_queue(database)  # no server may be running to do it
        matches = iterate_incidents(database, criteria)
        if not (export_format or as_json or out):
            _print_incidents(matches, limit)
            return
        is_csv_file = out is not None and out.suffix.lower() == ".csv" and not as_json
        export_format = export_format or ("csv" if is_csv_file else "jsonl")
        with open_atomic(out, private=True) if out else nullcontext(sys.stdout.buffer) as file:
            file.writelines(encode_incidents(islice(matches, limit), export_format))
            file.flush()  # so that a write error reaches the exit status


@command.command()
@db_option
@click.option("--undo", is_flag=True, help="Go back to the shipped classifier.")
def train(db: str, undo: bool) -> None:
    """Retrain the classifier with operators' corrections."""
    from gatewayd.cloud.classify import registry
    from gatewayd.cloud.store.audit import record_action
    from gatewayd.cloud.store.database import open_database

    classifier = "shipped" if undo else "new"
    with open_database(db) as database:
        if undo:
            registry.install_classifier(database, {})
        else:
            corrections, before, after = registry.retrain_classifier(database)
            print_line(f"It agrees with {after} of {corrections} corrections; before, {before}.")
        with database.begin() as connection:
            record_action(connection, AUDIT_NAME, "installed classifier", classifier)
    print_line(f"Servers and workers now use the {classifier} classifier.")


@command.command()
@click.argument("name")
@db_option
@click.option("--role", type=click.Choice(["operator", "read-only"]),
              help="What they may do.  [default: their present role, or operator]")
@click.option("--url", help="The console's address.  [default: the server's own]")
def invite(name: str, db: str, role: str | None, url: str | None) -> None:
    """Print a one-time link for a new operator, or a lost password."""
    from gatewayd.cloud.store import audit, operators
    from gatewayd.cloud.store.database import get_constant

    with _begin_transaction(db) as connection:
        url = url or get_constant(connection, operators.CONSOLE_URL_KEY) or "http://127.0.0.1:8080"
        link = operators.invite_operator(connection, name, url, role)
        detail = f"{name} as {role}" if role else name
        audit.record_action(connection, AUDIT_NAME, "invited", detail)
    print_line(link)


@command.command()
@click.argument("name")
@db_option
def revoke(name: str, db: str) -> None:
    """Remove an operator, with their sessions and API tokens."""
    from gatewayd.cloud.store import audit, operators

    with _begin_transaction(db) as connection:
        operators.revoke_operator(connection, name)
        audit.record_action(connection, AUDIT_NAME, "removed operator", name)


@command.command()
@click.argument("name")
@db_option
@click.option("--revoke", "should_revoke", is_flag=True, help="Revoke the token instead.")
def token(name: str, db: str, should_revoke: bool) -> None:
    """Print a new token for the read-only HTTP API."""
    from gatewayd.cloud.store import tokens

    with _begin_transaction(db) as connection:
        if should_revoke:
            tokens.revoke_token(connection, name, AUDIT_NAME)
        else:
            print_line(tokens.create_token(connection, name, AUDIT_NAME))


@contextmanager
def _begin_transaction(db: str) -> Iterator[Connection]:
    from gatewayd.cloud.store.database import open_database

    with open_database(db) as database, database.begin() as connection:
        yield connection


def _print_incidents(matches: Iterator[Incident], limit: int | None) -> None:
    rows = [
        (time.strftime("%F %T", time.gmtime(item.arrived / 1e9)), item.vehicle, item.label,
         item.severity, item.state, item.incident, item.event.summary)
        for item in islice(matches, limit or TABLE_ROWS)
    ]
    if not rows:
        click.echo("No incident matches.", err=True)
        return
    headings = "received (UTC)", "vehicle", "class", "severity", "state", "incident", "evidence"
    print_table(headings, rows)
    if not limit and next(matches, None):
        click.echo("There are older ones: use --limit or --json.", err=True)


def _build_settings(db: str, flow_models: tuple[Path, ...], **mqtt: Any) -> IngestSettings:
    from gatewayd.cloud.service import IngestSettings
    from gatewayd.telemetry.settings import ReportSettings

    overrides = {name: value for name, value in mqtt.items() if value}
    return IngestSettings(db, ReportSettings(**overrides), flow_models)
