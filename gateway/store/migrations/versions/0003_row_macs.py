"""A MAC for each row that grants something, and the manifest.

This only makes room for them. Anyone who can write to the database can make a migration run again,
so rows/upgrade.py decides whether the rows get their MACs.
"""

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Column

revision = "0003"
down_revision = "0002"

Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")


def _mac(name: str = "mac") -> Column[str]:
    return Column(name, Text, nullable=False, server_default="")


def upgrade() -> None:
    for table in (
        *("servers", "sandboxes", "operators", "secrets", "policy_revisions", "policy_events"),
        *("exposed_names", "approvals", "tracker_tallies", "tracker_values"),
    ):
        op.add_column(table, _mac())
    op.add_column("audit_head", _mac("manifest_mac"))
    op.create_table(
        "manifest",
        Column("version", BigInteger, nullable=False),
        Column("body", Text, nullable=False),
        _mac(),
    )
