"""The current schema. Each change here needs a migration in migrations/versions.

Times are on the cloud's clock, in Unix seconds unless noted: a vehicle's clock is not trusted.
"""

import sqlalchemy as sa

metadata = sa.MetaData()

# Compared byte by byte on PostgreSQL too: faster, and in the same order as on SQLite.
Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Serial = sa.BigInteger().with_variant(sa.Integer, "sqlite")  # SQLite increments only INTEGER

DIFFERS_SQL = "expected_model <> model OR expected_mode <> mode"


def _create_partial_index(name: str, condition: str, *columns: str) -> sa.Index:
    where = sa.text(condition)
    return sa.Index(name, *columns, sqlite_where=where, postgresql_where=where)


# The primary key makes a duplicate delivery harmless.
events = sa.Table(
    "events",
    metadata,
    sa.Column("vehicle", Key, primary_key=True),
    sa.Column("incident", Key, primary_key=True),
    sa.Column("sequence", sa.Integer, primary_key=True),
    sa.Column("body", sa.LargeBinary, nullable=False),  # JSON as received, with its version
)

# Only columns that are filtered on or set by the cloud. The rest is in the event at `sequence`.
incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("vehicle", Key, primary_key=True),
    sa.Column("incident", Key, primary_key=True),
    sa.Column("sequence", sa.Integer, nullable=False),
    sa.Column("arrived", sa.BigInteger, nullable=False),  # in nanoseconds, the paging order
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("source", Key, nullable=False),
    sa.Column("severity", Key, nullable=False),
    sa.Column("ended", sa.Boolean, nullable=False),
    sa.Column("predicted", sa.Text, nullable=False),
    sa.Column("probability", sa.Double, nullable=False),
    sa.Column("label", Key, nullable=False),  # the class: as predicted, unless corrected
    sa.Column("corrected_by", sa.Text),
    sa.Column("acknowledged", sa.Boolean, nullable=False),
    sa.Column("acknowledged_by", sa.Text),
    sa.Column("alert_due", sa.Double),  # when to call the webhook; NULL once delivered
    sa.Column("severity_changed", sa.Double),
    sa.Column("acknowledgement", sa.BigInteger),  # the number of its audit log entry
    sa.Index("incidents_by_vehicle", "vehicle", "arrived"),
    sa.Index("incidents_by_state", "severity", "acknowledged", "source", "arrived"),
    sa.Index("incidents_by_label", "label", "severity", "acknowledged", "source", "arrived"),
    _create_partial_index("incidents_to_alert", "alert_due IS NOT NULL", "alert_due"),
    _create_partial_index(
        "incidents_by_acknowledgement", "acknowledgement IS NOT NULL", "acknowledgement"
    ),
)

vehicles = sa.Table(
    "vehicles",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("seen", sa.Double, nullable=False),  # time of its last status; 0 if none
    sa.Column("connected", sa.Boolean, nullable=False),
    # Copied from its status, for grouping and filtering. NULL until there is one.
    sa.Column("inventory_group", Key),  # JSON: the release, model and mode
    sa.Column("model", Key),
    sa.Column("mode", Key),
    sa.Column("model_mismatch", sa.Boolean),
    sa.Column("restarted", sa.Double),  # when a status last showed a restart of the gateway
    sa.Column("attacked", sa.Double),  # the latest update of an attack incident that has no end
    sa.Column("expected_model", Key),
    sa.Column("expected_mode", Key),
    sa.Index("vehicles_by_lowercase_name", sa.text("lower(name)")),
    sa.Index("vehicles_by_group", "inventory_group", "name"),
    _create_partial_index("vehicles_attacked", "attacked IS NOT NULL", "name"),
    _create_partial_index("vehicles_mismatched", "model_mismatch", "name"),
    _create_partial_index("vehicles_differing", DIFFERS_SQL, "name"),
)

# Apart from `vehicles`, whose rows stay narrow for the scans that count the fleet.
vehicle_statuses = sa.Table(
    "vehicle_statuses",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("status", sa.Text, nullable=False),  # JSON: the last one that was not a last will
)

# The vehicles that have a status, counted. "" stands for no expectation.
inventory_counts = sa.Table(
    "inventory_counts",
    metadata,
    sa.Column("inventory_group", Key, primary_key=True),
    sa.Column("expected_model", Key, primary_key=True),
    sa.Column("expected_mode", Key, primary_key=True),
    sa.Column("model_mismatch", sa.Boolean, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
)

vehicle_history = sa.Table(
    "vehicle_history",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("vehicle", Key, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("change", sa.Text, nullable=False),
    sa.Index("vehicle_history_by_vehicle", "vehicle", "number"),
)

rejected_messages = sa.Table(
    "set_aside",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("received", sa.Double, nullable=False),
    sa.Column("topic", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Column("payload", sa.LargeBinary, nullable=False),
)

# The files of the classifier that `cloud train` produced, stored here for every worker.
retrained = sa.Table(
    "retrained",
    metadata,
    sa.Column("file", sa.Text, primary_key=True),
    sa.Column("trained", sa.Double, nullable=False),
    sa.Column("content", sa.LargeBinary, nullable=False),
)

# Named values that processes share.
constants = sa.Table(
    "constants",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)

operators = sa.Table(
    "operators",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("password", sa.Text),
    sa.Column("link", sa.Text),
    sa.Column("link_expires", sa.Double, nullable=False),
    sa.Column("role", sa.Text, nullable=False, server_default="operator"),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("token", sa.Text, primary_key=True),
    sa.Column("operator", sa.ForeignKey("operators.name", ondelete="CASCADE"), nullable=False),
    sa.Column("csrf", sa.Text, nullable=False),
    sa.Column("expires", sa.Double, nullable=False),
)

api_tokens = sa.Table(
    "api_tokens",
    metadata,
    sa.Column("name", Key, primary_key=True),
    sa.Column("token", sa.Text, nullable=False, unique=True),  # hashed
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("created_by", sa.Text, nullable=False),
)

notes = sa.Table(
    "notes",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("vehicle", Key, nullable=False),
    sa.Column("incident", Key, nullable=False),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("operator", sa.Text, nullable=False),
    sa.Column("text", sa.Text, nullable=False),
    sa.Index("notes_by_incident", "vehicle", "incident"),
)

audit_log = sa.Table(
    "audit_log",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("operator", sa.Text, nullable=False),
    sa.Column("action", sa.Text, nullable=False),
    sa.Column("detail", sa.Text, nullable=False),
    sa.Column("vehicle", Key),  # with `incident`, set if the action concerns one incident
    sa.Column("incident", Key),
)

# The remaining tables are derived from `incidents` and `events` by `indexing`.

# One row per ingested batch: the keys of the incidents that it may have changed.
index_queue = sa.Table(
    "index_queue",
    metadata,
    sa.Column("number", Serial, primary_key=True),
    sa.Column("time", sa.Double, nullable=False),
    sa.Column("incident_keys", sa.Text, nullable=False),  # JSON
)

# Each incident as last indexed, so that its contribution can be subtracted when it changes.
indexed_incidents = sa.Table(
    "indexed_incidents",
    metadata,
    sa.Column("vehicle", Key, primary_key=True),
    sa.Column("incident", Key, primary_key=True),
    sa.Column("arrived", sa.BigInteger, nullable=False),
    sa.Column("label", Key, nullable=False),
    sa.Column("source", Key, nullable=False),
    sa.Column("severity", Key, nullable=False),
    sa.Column("acknowledged", sa.Boolean, nullable=False),
    sa.Column("campaign", Key, nullable=False),
    sa.Column("model", Key, nullable=False),
    sa.Column("can_ids", Key, nullable=False),  # space-separated
    sa.Column("attacked", sa.Double),  # `updated`, for an attack that has no end
    _create_partial_index("indexed_attacks", "attacked IS NOT NULL", "vehicle", "attacked"),
)

# The incidents that share a search term and the value of every other filter column. A search
# selects whole partitions, so its total is a sum and its page is a merge of index ranges.
partitions = sa.Table(
    "partitions",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("term", Key, nullable=False),  # a CAN ID, a campaign, or "" for all incidents
    sa.Column("label", Key, nullable=False),
    sa.Column("source", Key, nullable=False),
    sa.Column("severity", Key, nullable=False),
    sa.Column("acknowledged", sa.Boolean, nullable=False),
    sa.Column("total", sa.BigInteger, nullable=False),
    sa.Index("partitions_by_term", "term"),
)

partition_entries = sa.Table(
    "partition_entries",
    metadata,
    sa.Column("partition_id", sa.BigInteger, primary_key=True),
    sa.Column("arrived", sa.BigInteger, primary_key=True),
    sa.Column("vehicle", Key, primary_key=True),
    sa.Column("incident", Key, primary_key=True),
    sqlite_with_rowid=False,
)

campaigns = sa.Table(
    "campaigns",
    metadata,
    sa.Column("id", Key, primary_key=True),
    sa.Column("source", Key, nullable=False),
    sa.Column("label", Key, nullable=False),
    sa.Column("finding", sa.Text, nullable=False),
    sa.Column("targets", sa.Text, nullable=False),  # space-separated
    sa.Column("vehicle_count", sa.BigInteger, nullable=False),
    sa.Column("incident_count", sa.BigInteger, nullable=False),
    sa.Column("attack_count", sa.BigInteger, nullable=False),
    sa.Column("open_count", sa.BigInteger, nullable=False),  # not acknowledged
    sa.Column("open_attack_count", sa.BigInteger, nullable=False),
    sa.Column("first_arrived", sa.BigInteger, nullable=False),
    sa.Column("last_arrived", sa.BigInteger, nullable=False),
    sa.Column("alert_due", sa.Double),
    sa.Index("campaigns_by_arrival", "last_arrived"),
    _create_partial_index("campaigns_open", "open_attack_count > 0", "vehicle_count"),
    _create_partial_index("campaigns_to_alert", "alert_due IS NOT NULL", "alert_due"),
)

# Incidents per vehicle. Here and in `campaign_models`, the model "*" stands for any model.
campaign_vehicles = sa.Table(
    "campaign_vehicles",
    metadata,
    sa.Column("campaign", Key, primary_key=True),
    sa.Column("model", Key, primary_key=True),
    sa.Column("vehicle", Key, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)

# Distinct vehicles per model.
campaign_models = sa.Table(
    "campaign_models",
    metadata,
    sa.Column("campaign", Key, primary_key=True),
    sa.Column("model", Key, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
    sa.Index("campaign_models_by_total", "campaign", "total"),
)

# Incidents per interval of `seconds`.
campaign_activity = sa.Table(
    "campaign_activity",
    metadata,
    sa.Column("campaign", Key, primary_key=True),
    sa.Column("seconds", sa.Integer, primary_key=True),
    sa.Column("start", sa.BigInteger, primary_key=True),
    sa.Column("total", sa.BigInteger, nullable=False),
    sqlite_with_rowid=False,
)
