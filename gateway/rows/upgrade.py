"""Gives the rows of an earlier release their MACs, once.

Nothing in the database can say that this was done, since a writer could put back an earlier
database with rows of their own in it. So a file among the keys says it. Where that file cannot be
written, or says that it was done, it takes an operator's word.
"""

import hashlib
from contextlib import suppress

from sqlalchemy import Connection, Table, bindparam, select, update

from gateway.audit import records
from gateway.audit.chain import Chain, HeadTampered
from gateway.errors import Unavailable
from gateway.home import read_or_create, write_private
from gateway.keys import Keys
from gateway.protocol import Json
from gateway.revisions.service import SYSTEM_USER
from gateway.rows.checks import refusal_records
from gateway.store import tables
from gateway.store.authentication import (
    Authenticator,
    Manifest,
    ManifestRefused,
    RefusedRow,
    manifest_of,
)
from gateway.store.database import Database

MARKER_FILE = "rows-authenticated"
_DONE = b"The database's rows have their MACs. Keep this file with the keys.\n"
_Rows = dict[Table, list[Json]]


class RowUpgrade:
    """Makes sure that a database has a manifest before anything reads its rows."""

    def __init__(self, keys: Keys, chain: Chain) -> None:
        self._keys = keys
        self._chain = chain
        self._authenticator = Authenticator(keys)
        self._marker = keys.folder / MARKER_FILE

    async def ensure(self, database: Database, confirmation: str | None) -> None:
        """Raises Unavailable if the rows would have to be trusted, and nobody has said so."""
        try:
            await database.read(self._authenticator.manifest)
        except ManifestRefused:
            if problem := await database.write(lambda c: self._attempt(c, confirmation)):
                raise Unavailable(problem) from None
        self.mark_done()

    def trust_restored(self, connection: Connection) -> None:
        """For the rows of an earlier release's backup, whose seal vouches for them."""
        rows = self._read(connection)
        self._trust(connection, rows, self._write_macs(connection, rows), "backup")

    def mark_done(self) -> None:
        with suppress(OSError):  # With read-only keys, nothing is trusted without confirmation.
            if not self._marker.exists() or self._marker.read_bytes() != _DONE:
                write_private(self._marker, _DONE)

    def _attempt(self, connection: Connection, confirmation: str | None) -> str | None:
        """Gives the reason for a refusal. Raising it would roll its record back."""
        try:
            self._authenticator.manifest(connection)
        except ManifestRefused as error:
            refusal = error
        else:
            return None  # Another replica was first.
        rows = self._read(connection)
        logged = list(connection.scalars(select(tables.audit_head.c.manifest_version)))
        if not any(rows.values()) and not any(logged):
            self._authenticator.save_manifest(connection, Manifest())
            return None
        try:
            head = self._chain.head(connection, lock=True)
        except HeadTampered:
            return (
                "neither the database's rows nor its audit log pass their integrity check: the "
                f"keys in {self._keys.folder} are not its keys, or it was changed outside the "
                "gateway. Use its own keys, or restore a backup"
            )

        code = self._code(rows, head.manifest_version)
        is_confirmed = (confirmation or "").strip() == code
        if not (is_confirmed or (head.manifest_version == 0 and self._is_first_time(code))):
            refused = [RefusedRow(str(tables.manifest.name), "", refusal.reason)]
            self._chain.append(connection, head, refusal_records(refused))
            return _advice(refusal, code)
        if refusal.reason == "replayed":  # Rows that it does not list stay refused.
            manifest, rows = self._authenticator.stored_manifest(connection), {}
        else:
            manifest = self._write_macs(connection, rows)
        self._trust(connection, rows, manifest, "confirmation" if is_confirmed else "upgrade")
        return None

    def _is_first_time(self, code: str) -> bool:
        """Until the commit, the file holds the code: after a crash, only the same rows pass."""
        try:
            return read_or_create(self._marker, code.encode) == code.encode()
        except OSError:
            return False

    def _read(self, connection: Connection) -> _Rows:
        """Each row with the MAC that it would get. Read once, so that none can change unseen."""
        rows = {}
        for table in tables.AUTHENTICATED:
            stored = connection.execute(select(table).order_by(*table.primary_key)).mappings()
            rows[table] = [{**row, "mac": self._authenticator.mac(table, row)} for row in stored]
        return rows

    def _code(self, rows: _Rows, logged_version: int) -> str:
        """Stands for exactly these rows, so a confirmation that is left set admits no others."""
        macs = "".join(row["mac"] for of_table in rows.values() for row in of_table)
        digest = hashlib.sha256(macs.encode()).digest()
        return self._keys.row_mac("confirmation", logged_version, digest)[:20]

    def _write_macs(self, connection: Connection, rows: _Rows) -> Manifest:
        for table, of_table in rows.items():
            same_key = (column == bindparam(f"_{column.name}") for column in table.primary_key)
            statement = update(table).where(*same_key).values(mac=bindparam("_mac"))
            if values := [{f"_{name}": one for name, one in row.items()} for row in of_table]:
                connection.execute(statement, values)
        return manifest_of(rows)

    def _trust(self, connection: Connection, rows: _Rows, manifest: Manifest, cause: str) -> None:
        head = self._chain.head(connection, lock=True)
        manifest.version = head.manifest_version
        self._authenticator.save_manifest(connection, manifest)
        head.manifest_version = manifest.version
        counts = {str(table.name): len(of_table) for table, of_table in rows.items() if of_table}
        entry = records.management(
            "row_change", SYSTEM_USER, "database", change="trusted", cause=cause, rows=counts
        )
        self._chain.append(connection, head, [entry])


def _advice(refusal: ManifestRefused, code: str) -> str:
    start = f"start once with CEDARGATE_TRUST_ROWS={code}"
    if refusal.reason == "replayed":
        return (
            f"{refusal.message}. Restore a backup. To go on with the earlier state, in which "
            f"revoked tokens may work again, {start}"
        )
    return (
        f"the database's manifest is {refusal.reason}, so its rows cannot be authenticated. If you "
        f"are upgrading from database format 0001 or 0002 right now, {start}, which trusts every "
        "row as it is. If not, do not: the database was changed or put back outside the gateway, "
        "so restore a backup"
    )
