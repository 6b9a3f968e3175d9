"""Indexes the records' times within each block of the log, since a clock can jump."""

from alembic import op
from sqlalchemy import column, literal_column

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.drop_index("audit_by_timestamp", "audit_records")
    block = column("seq").op(">>")(literal_column("12"))
    op.create_index("audit_by_block_time", "audit_records", [block, "timestamp"])
