"""The tables of trackers."""

from typing import Any

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0002"
down_revision = "0001"

Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")


def _keys(*names: str) -> list[Column[Any]]:
    return [Column(name, Text, primary_key=True) for name in names]


def upgrade() -> None:
    op.create_table(
        "tracker_tallies",
        *_keys("tracker", "owner"),
        Column("window_ms", BigInteger),
        Column("sweep_at", BigInteger),
        Column("buckets", Text, nullable=False),
    )
    op.create_table(
        "tracker_values",
        *_keys("tracker", "owner", "digest"),
        Column("bucket", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
