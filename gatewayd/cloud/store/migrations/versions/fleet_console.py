"""Adds inventory, campaigns, search, notes, roles, API tokens and the audit log."""

import itertools
import time
from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

revision = "2"
down_revision = "1"

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")
BATCH_SIZE = 1000


def upgrade() -> None:
    _extend_tables()
    _create_tables()
    _move_statuses()
    _queue_incidents_for_indexing()
    if op.get_bind().dialect.name == "postgresql":
        # With free space in its page, a row is updated without writing to any index.
        for table, percent in (("incidents", 70), ("vehicles", 80), ("vehicle_statuses", 80)):
            op.execute(f"ALTER TABLE {table} SET (fillfactor = {percent})")


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def _extend_tables() -> None:
    op.add_column(
        "operators", sa.Column("role", sa.Text, nullable=False, server_default="operator")
    )
    op.add_column("incidents", sa.Column("severity_changed", sa.Double))
    op.add_column("incidents", sa.Column("acknowledgement", sa.BigInteger))
    op.create_index(
        "incidents_by_acknowledgement",
        "incidents",
        ["acknowledgement"],
        **_where("acknowledgement IS NOT NULL"),
    )
    for name in ("inventory_group", "model", "mode", "expected_model", "expected_mode"):
        op.add_column("vehicles", sa.Column(name, Key))
    op.add_column("vehicles", sa.Column("model_mismatch", sa.Boolean))
    op.add_column("vehicles", sa.Column("restarted", sa.Double))
    op.add_column("vehicles", sa.Column("attacked", sa.Double))
    op.create_index("vehicles_by_lowercase_name", "vehicles", [sa.text("lower(name)")])
    op.create_index("vehicles_by_group", "vehicles", ["inventory_group", "name"])
    for name, condition in (
        ("vehicles_attacked", "attacked IS NOT NULL"),
        ("vehicles_mismatched", "model_mismatch"),
        ("vehicles_differing", "expected_model <> model OR expected_mode <> mode"),
    ):
        op.create_index(name, "vehicles", ["name"], **_where(condition))


def _create_tables() -> None:
    op.create_table(
        "inventory_counts",
        sa.Column("inventory_group", Key, primary_key=True),
        sa.Column("expected_model", Key, primary_key=True),
        sa.Column("expected_mode", Key, primary_key=True),
        sa.Column("model_mismatch", sa.Boolean, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "vehicle_statuses",
        sa.Column("name", Key, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
    )
    op.create_table(
        "vehicle_history",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("vehicle", Key, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("change", sa.Text, nullable=False),
        sa.Index("vehicle_history_by_vehicle", "vehicle", "number"),
    )
    op.create_table(
        "api_tokens",
        sa.Column("name", Key, primary_key=True),
        sa.Column("token", sa.Text, nullable=False, unique=True),
        sa.Column("created", sa.Double, nullable=False),
        sa.Column("created_by", sa.Text, nullable=False),
    )
    op.create_table(
        "notes",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("vehicle", Key, nullable=False),
        sa.Column("incident", Key, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("text", sa.Text, nullable=False),
        sa.Index("notes_by_incident", "vehicle", "incident"),
    )
    op.create_table(
        "audit_log",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("operator", sa.Text, nullable=False),
        sa.Column("action", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("vehicle", Key),
        sa.Column("incident", Key),
    )
    op.create_table(
        "index_queue",
        sa.Column("number", Serial, primary_key=True),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("incident_keys", sa.Text, nullable=False),
    )
    op.create_table(
        "indexed_incidents",
        sa.Column("vehicle", Key, primary_key=True),
        sa.Column("incident", Key, primary_key=True),
        sa.Column("arrived", sa.BigInteger, nullable=False),
        sa.Column("label", Key, nullable=False),
        sa.Column("source", Key, nullable=False),
        sa.Column("severity", Key, nullable=False),
        sa.Column("acknowledged", sa.Boolean, nullable=False),
        sa.Column("campaign", Key, nullable=False),
        sa.Column("model", Key, nullable=False),
        sa.Column("can_ids", Key, nullable=False),
        sa.Column("attacked", sa.Double),
        sa.Index("indexed_attacks", "vehicle", "attacked", **_where("attacked IS NOT NULL")),
    )
    op.create_table(
        "partitions",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("term", Key, nullable=False),
        sa.Column("label", Key, nullable=False),
        sa.Column("source", Key, nullable=False),
        sa.Column("severity", Key, nullable=False),
        sa.Column("acknowledged", sa.Boolean, nullable=False),
        sa.Column("total", sa.BigInteger, nullable=False),
        sa.Index("partitions_by_term", "term"),
    )
    op.create_table(
        "partition_entries",
        sa.Column("partition_id", sa.BigInteger, primary_key=True),
        sa.Column("arrived", sa.BigInteger, primary_key=True),
        sa.Column("vehicle", Key, primary_key=True),
        sa.Column("incident", Key, primary_key=True),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "campaigns",
        sa.Column("id", Key, primary_key=True),
        sa.Column("source", Key, nullable=False),
        sa.Column("label", Key, nullable=False),
        sa.Column("finding", sa.Text, nullable=False),
        sa.Column("targets", sa.Text, nullable=False),
        sa.Column("vehicle_count", sa.BigInteger, nullable=False),
        sa.Column("incident_count", sa.BigInteger, nullable=False),
        sa.Column("attack_count", sa.BigInteger, nullable=False),
        sa.Column("open_count", sa.BigInteger, nullable=False),
        sa.Column("open_attack_count", sa.BigInteger, nullable=False),
        sa.Column("first_arrived", sa.BigInteger, nullable=False),
        sa.Column("last_arrived", sa.BigInteger, nullable=False),
        sa.Column("alert_due", sa.Double),
        sa.Index("campaigns_by_arrival", "last_arrived"),
        sa.Index("campaigns_open", "vehicle_count", **_where("open_attack_count > 0")),
        sa.Index("campaigns_to_alert", "alert_due", **_where("alert_due IS NOT NULL")),
    )
    op.create_table(
        "campaign_vehicles",
        sa.Column("campaign", Key, primary_key=True),
        sa.Column("model", Key, primary_key=True),
        sa.Column("vehicle", Key, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "campaign_models",
        sa.Column("campaign", Key, primary_key=True),
        sa.Column("model", Key, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
        sa.Index("campaign_models_by_total", "campaign", "total"),
    )
    op.create_table(
        "campaign_activity",
        sa.Column("campaign", Key, primary_key=True),
        sa.Column("seconds", sa.Integer, primary_key=True),
        sa.Column("start", sa.BigInteger, primary_key=True),
        sa.Column("total", sa.BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )


def _move_statuses() -> None:
    op.execute(
        "INSERT INTO vehicle_statuses SELECT name, status FROM vehicles WHERE status IS NOT NULL"
    )
    op.execute("ALTER TABLE vehicles DROP COLUMN status")
    connection = op.get_bind()
    query = sa.text("SELECT name, status FROM vehicle_statuses")
    update = sa.text(
        "UPDATE vehicles SET inventory_group = :inventory_group, model = :model, mode = :mode, "
        "model_mismatch = :model_mismatch WHERE name = :name"
    )
    rows = []
    for name, status_json in connection.execute(query).all():
        status = msgspec.json.decode(status_json)
        release, model, mode = (
            status.get(key, "").replace("\0", "\ufffd") for key in ("release", "model", "mode")
        )
        rows.append(
            {
                "name": name,
                "inventory_group": msgspec.json.encode([release, model, mode]).decode(),
                "model": model,
                "mode": mode,
                "model_mismatch": status.get("model_mismatch", False),
            }
        )
    if rows:
        connection.execute(update, rows)
    op.execute(
        "INSERT INTO inventory_counts SELECT inventory_group, '', '', model_mismatch, count(*) "
        "FROM vehicles WHERE inventory_group IS NOT NULL GROUP BY inventory_group, model_mismatch"
    )


def _queue_incidents_for_indexing() -> None:
    """The server indexes them in the background, so a large database is soon available."""
    connection = op.get_bind()
    query = sa.text("SELECT vehicle, incident FROM incidents")
    insert = sa.text("INSERT INTO index_queue (time, incident_keys) VALUES (:time, :keys)")
    with connection.execute(query, execution_options={"yield_per": BATCH_SIZE}) as rows:
        for keys in itertools.batched(map(tuple, rows), BATCH_SIZE, strict=False):
            keys_json = msgspec.json.encode(keys).decode()
            connection.execute(insert, {"time": time.time(), "keys": keys_json})
