"""The first tables."""

from typing import Any

import sqlalchemy
from alembic import op
from sqlalchemy import BigInteger, Column, Computed, Integer

revision = "0001"
down_revision = None

Text = sqlalchemy.Text().with_variant(sqlalchemy.Text(collation="C"), "postgresql")


def _key(name: str) -> Column[Any]:
    return Column(name, Text, primary_key=True)


def _counter(name: str) -> Column[Any]:
    kind = BigInteger().with_variant(Integer, "sqlite")
    return Column(name, kind, primary_key=True, autoincrement=False)


def _number(name: str) -> Column[Any]:
    return Column(name, BigInteger, nullable=False)


def _texts(*names: str, nullable: bool = False) -> list[Column[Any]]:
    return [Column(name, Text, nullable=nullable) for name in names]


def upgrade() -> None:
    for name in ("servers", "sandboxes", "operators", "secrets"):
        op.create_table(name, _key("name"), _number("stamp"), *_texts("body"))
    op.bulk_insert(op.create_table("generation", _number("value")), [{"value": 0}])
    op.create_table("policy_revisions", _key("id"), *_texts("files"))
    op.create_table(
        "policy_events",
        _counter("stamp"),
        *_texts("revision", "status", "findings", "timestamp", "username"),
    )
    op.create_table("exposed_names", _key("sandbox_id"), *_texts("body"))
    op.create_table("ended_sessions", _key("sandbox_id"), _key("session_id"))
    op.create_table(
        "approvals", _key("id"), *_texts("binding", "sandbox_id", "state", "expires_at", "sealed")
    )
    op.create_index("approvals_by_binding", "approvals", ["binding"])
    op.create_table("spent_states", _key("nonce"), *_texts("expires_at"))
    op.create_table(
        "audit_head",
        _key("log_id"),
        _number("seq"),
        *_texts("hash"),
        _number("pruned_seq"),
        *_texts("public_keys", "mac"),
    )
    op.create_table(
        "audit_records",
        _counter("seq"),
        *_texts("line", "timestamp", "event_id"),
        *_texts("parent_event_id", nullable=True),
        *_texts("action_type"),
        *_texts("decision", "sandbox", "username", "server", "tool", nullable=True),
        Column(
            "kind",
            Text,
            Computed(
                "action_type || '/' || coalesce(decision, '') || '/' || coalesce(server, '') "
                "|| '/' || coalesce(tool, '')",
                persisted=True,
            ),
        ),
    )
    for column in ("timestamp", "event_id", "parent_event_id"):
        op.create_index(f"audit_by_{column}", "audit_records", [column])
    for who in ((), ("sandbox",), ("username",), ("sandbox", "username")):
        name = "_".join(("audit_by", *who, "kind"))
        op.create_index(name, "audit_records", [*who, "kind", "seq"])
