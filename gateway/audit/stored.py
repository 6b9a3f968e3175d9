"""Verifies the log where it is stored."""

from collections.abc import Iterable

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection, select

from gateway.audit import records
from gateway.audit.chain import Chain, HeadTampered
from gateway.audit.verify import Damage, Verdict, Verifier
from gateway.protocol import Json
from gateway.store.tables import audit_records

_PAGE = 2000
_column = audit_records.c


def verify_stored(
    connection: Connection, chain: Chain, keys: Iterable[Ed25519PublicKey], checkpoint: int | None
) -> Verdict:
    """Verify the lines, the columns derived from them, and the head.

    The verdict covers the log up to `checkpoint`. Records that came since are checked against
    the head.
    """
    verifier = Verifier(keys)
    verdict = None
    rows = connection.execute(
        select(audit_records).order_by(_column.seq).execution_options(yield_per=_PAGE)
    )
    try:
        for row in rows.mappings():
            if verifier.last_seq == 0 and row["seq"] != 1:
                raise Damage(f"the records before {row['seq']} were removed")
            entry = verifier.take(str(row["line"]).encode())
            _check_columns(entry, dict(row))
            if entry["seq"] == checkpoint:
                verdict = verifier.finish()
        head = chain.head(connection, lock=False)
        if (head.seq, head.hash) != (verifier.last_seq, verifier.last_hash):
            raise Damage(
                f"the head names record {head.seq}, which is not the last one stored: "
                "the end of the log was removed or rewritten"
            )
        return verdict or verifier.finish()
    except Damage as damage:
        return verifier.failure(str(damage))
    except HeadTampered:
        return verifier.failure(
            "the head fails its integrity check: the log was re-chained, or these are not its keys"
        )


def _check_columns(entry: Json, row: Json) -> None:
    try:
        derived = records.search_columns(entry)
    except (KeyError, AttributeError, TypeError):
        raise Damage(f"record {entry['seq']} was edited: its fields are malformed") from None
    for name, value in derived.items():
        if row[name] != value:
            raise Damage(f'record {entry["seq"]} was edited: its line and column "{name}" differ')
