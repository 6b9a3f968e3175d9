"""Verifies the log where it is stored: its lines, the columns derived from them, and its head."""

from collections.abc import Iterable
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from sqlalchemy import Connection, func, select

from gateway.audit import records
from gateway.audit.chain import Chain, Head, HeadTampered
from gateway.audit.columns import LINE
from gateway.audit.signatures import Signer
from gateway.audit.verify import Damage, Verdict, Verifier
from gateway.children.child import Progress as Progress
from gateway.protocol import Json
from gateway.store import driver
from gateway.store.database import Database
from gateway.store.tables import audit_head, audit_records

_PAGE = 2000
_seq = audit_records.c.seq
_CHECKED = select(LINE, *(column for column in audit_records.c if column.name != "line"))
_BAD_HEAD = "the head fails its integrity check: the log was re-chained, or these are not its keys"


def verify_stored(
    connection: Connection,
    chain: Chain,
    saved: Iterable[Json] = (),
    progress: Progress | None = None,
) -> Verdict:
    """Verify the stored log: by signatures up to its last checkpoint, then by the head's MAC."""
    try:
        head = chain.head(connection, lock=False)
    except HeadTampered:
        return _verify(connection, None, chain.signers_on_file(), saved, progress)
    return _verify(connection, head, head.signers, saved, progress)


def verify_by_head(
    database: Database, saved: list[Json], progress: Progress
) -> tuple[Verdict, list[tuple[Any, ...]]]:
    """For a child process, which has no key: the verdict holds if the head's rows are authentic."""
    with database.reading() as connection:
        rows = driver.select_all(connection, audit_head)
        head = Head.of_row(rows[0])
        return _verify(connection, head, head.signers, saved, progress), rows


def find_damage(
    database: Database, public_keys: list[bytes], saved: list[Json], progress: Progress
) -> Verdict:
    """For a log whose head cannot be trusted. Its lines may still show where the damage is."""
    signers = [Signer(Ed25519PublicKey.from_public_bytes(key)) for key in public_keys]
    with database.reading() as connection:
        return _verify(connection, None, signers, saved, progress)


def _verify(
    connection: Connection,
    head: Head | None,
    signers: list[Signer],
    saved: Iterable[Json],
    progress: Progress | None,
) -> Verdict:
    verifier = Verifier(signers, saved)
    try:
        total = head.seq - (connection.scalar(select(func.min(_seq))) or 1) + 1 if head else 0
        for done, _ in enumerate(checked_lines(connection, verifier)):
            if progress and done % _PAGE == 0:
                progress(done, total)
        if head is None:
            return verifier.failure(_BAD_HEAD)
        if verifier.first_seq > 1 and not verifier.prune:
            message = f"the records before {verifier.first_seq} were removed, and not by a prune"
            return Verdict(False, message, bad_seq=head.pruned_seq + 1)
        _check_end(head, verifier)
        return verifier.finish(is_live=True)
    except Damage as damage:
        message = str(damage) if head else f"{_BAD_HEAD}; also, {damage}"
        return verifier.failure(message, seq=damage.seq, suspect=damage.suspect)


def checked_lines(
    connection: Connection, verifier: Verifier, span: tuple[int, int] | None = None
) -> Iterable[bytes]:
    """Yield each stored line, after verifying it and its search columns."""
    query = _CHECKED.order_by(_seq).execution_options(yield_per=_PAGE)
    with connection.execute(query.where(_seq.between(*span)) if span else query) as rows:
        for row in rows.mappings():
            line = str(row["line"]).encode()
            _check_columns(verifier.take(line, row["seq"]), dict(row))
            yield line


def _check_end(head: Head, verifier: Verifier) -> None:
    if (head.seq, head.hash) != (verifier.last_seq, verifier.last_hash):
        raise Damage(
            f"the head names record {head.seq}, which is not the last one stored: "
            "the end of the log was removed or rewritten",
            seq=min(head.seq, verifier.last_seq + 1),
        )


def _check_columns(entry: Json, row: Json) -> None:
    seq = row["seq"]
    try:
        derived = records.search_columns(entry)
    except (KeyError, AttributeError, TypeError):
        raise Damage(f"record {seq} was edited: its fields are malformed", seq=seq) from None
    for name, value in derived.items():
        if row[name] != value:
            raise Damage(f'record {seq} was edited: its line and column "{name}" differ', seq=seq)
