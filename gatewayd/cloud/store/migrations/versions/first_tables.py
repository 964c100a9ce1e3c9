"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

Key = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")


def upgrade() -> None:
    op.create_table(
        "events",
        sa.Column("vehicle", Key, primary_key=True),
        sa.Column("incident", Key, primary_key=True),
        sa.Column("sequence", sa.Integer, primary_key=True),
        sa.Column("body", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "incidents",
        sa.Column("vehicle", Key, primary_key=True),
        sa.Column("incident", Key, primary_key=True),
        sa.Column("sequence", sa.Integer, nullable=False),
        sa.Column("arrived", sa.BigInteger, nullable=False),
        sa.Column("updated", sa.Double, nullable=False),
        sa.Column("source", Key, nullable=False),
        sa.Column("severity", Key, nullable=False),
        sa.Column("ended", sa.Boolean, nullable=False),
        sa.Column("predicted", sa.Text, nullable=False),
        sa.Column("probability", sa.Double, nullable=False),
        sa.Column("label", Key, nullable=False),
        sa.Column("corrected_by", sa.Text),
        sa.Column("acknowledged", sa.Boolean, nullable=False),
        sa.Column("acknowledged_by", sa.Text),
        sa.Column("alert_due", sa.Double),
        sa.Index("incidents_by_vehicle", "vehicle", "arrived"),
        sa.Index("incidents_by_state", "severity", "acknowledged", "source", "arrived"),
        sa.Index("incidents_by_label", "label", "severity", "acknowledged", "source", "arrived"),
        sa.Index(
            "incidents_to_alert",
            "alert_due",
            sqlite_where=sa.text("alert_due IS NOT NULL"),
            postgresql_where=sa.text("alert_due IS NOT NULL"),
        ),
    )
    op.create_table(
        "vehicles",
        sa.Column("name", Key, primary_key=True),
        sa.Column("seen", sa.Double, nullable=False),
        sa.Column("connected", sa.Boolean, nullable=False),
        sa.Column("status", sa.Text),
    )
    op.create_table(
        "set_aside",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
        sa.Column("received", sa.Double, nullable=False),
        sa.Column("topic", sa.Text, nullable=False),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("detail", sa.Text, nullable=False),
        sa.Column("payload", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "retrained",
        sa.Column("file", sa.Text, primary_key=True),
        sa.Column("trained", sa.Double, nullable=False),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "constants",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.Text, nullable=False),
    )
    op.create_table(
        "operators",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("password", sa.Text),
        sa.Column("link", sa.Text),
        sa.Column("link_expires", sa.Double, nullable=False),
    )
    op.create_table(
        "sessions",
        sa.Column("token", sa.Text, primary_key=True),
        sa.Column(
            "operator", sa.Text, sa.ForeignKey("operators.name", ondelete="CASCADE"), nullable=False
        ),
        sa.Column("csrf", sa.Text, nullable=False),
        sa.Column("expires", sa.Double, nullable=False),
    )
