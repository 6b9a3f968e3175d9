"""The tables of freezes, grants and webhooks."""

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0005"
down_revision = "0004"

Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")


def upgrade() -> None:
    for documents in ("freezes", "grants", "webhooks"):
        op.create_table(
            documents,
            Column("name", Text, primary_key=True),
            Column("stamp", BigInteger, nullable=False),
            Column("body", Text, nullable=False),
            Column("mac", Text, nullable=False, server_default=""),
        )
    op.create_table(
        "webhook_states",
        Column("webhook_id", Text, primary_key=True),
        Column("sealed", Text, nullable=False),
    )
    op.create_table(
        "outbox",
        Column("id", Text, primary_key=True),
        Column("webhook_id", Text, nullable=False),
        Column("due_at", Text, nullable=False),
        Column("sealed", Text, nullable=False),
    )
    op.create_index("outbox_by_due_time", "outbox", ["webhook_id", "due_at"])
