"""Gives the rows of an earlier release their MACs, once.

Nothing in the database can say that this was done, since a writer could put back an earlier
database with rows of their own in it. So a file among the keys says it. Where that file cannot be
written, or says that it was done, it takes an operator's word.
"""

import hashlib
from contextlib import suppress
from functools import partial

from sqlalchemy import Connection, Table, bindparam, select, update

from gateway.audit import records
from gateway.audit.chain import Chain, Head, HeadTampered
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
        self._authenticator = Authenticator(keys, chain)
        self._marker = keys.folder / MARKER_FILE

    async def ensure(self, database: Database, confirmation: str | None) -> None:
        """Raises Unavailable if the rows would have to be trusted, and nobody has said so."""
        try:
            await database.read(self._authenticator.manifest)
        except ManifestRefused:
            if problem := await database.migrate(partial(self._attempt, confirmation)):
                raise Unavailable(problem) from None
        self.mark_done()

    def trust_restored(self, connection: Connection) -> None:
        """For the rows of an earlier release's backup, whose seal vouches for them."""
        head, rows = self._chain.head(connection, lock=True), self._read(connection)
        self._trust(connection, head, rows, self._write_macs(connection, rows), "backup")

    def mark_done(self) -> None:
        with suppress(OSError):  # With read-only keys, nothing is trusted without confirmation.
            if not self._marker.exists() or self._marker.read_bytes() != _DONE:
                write_private(self._marker, _DONE)

    def _attempt(self, confirmation: str | None, connection: Connection) -> str | None:
        """Gives the reason for a refusal. Raising it would roll its record back."""
        try:
            self._authenticator.manifest(connection)
        except ManifestRefused as error:
            refusal = error
        else:
            return None  # Another replica was first.
        try:
            head = self._chain.head(connection, lock=True)
        except HeadTampered:
            return (
                "neither the database's rows nor its audit log pass their integrity check: the "
                f"keys in {self._keys.folder} are not its keys, or it was changed outside the "
                "gateway. Use its own keys, or restore a backup"
            )
        rows, had_macs = self._read(connection), bool(head.manifest_mac)
        if not had_macs and not any(rows.values()):  # A new database.
            self._authenticator.save_manifest(connection, Manifest(), head)
            self._chain.append(connection, head, [])
            return None

        code = self._code(rows, head)
        is_confirmed = (confirmation or "").strip() == code
        if not is_confirmed and (had_macs or not self._is_first_time(code)):
            refused = [RefusedRow(str(tables.manifest.name), "", refusal.reason)]
            self._chain.append(connection, head, refusal_records(refused))
            return _advice(refusal, code, had_macs)
        if not had_macs:
            manifest = self._write_macs(connection, rows)
        elif refusal.reason == "replayed":  # Rows that it does not list stay refused.
            manifest, rows = self._authenticator.stored_manifest(connection)[0], {}
        else:  # Or deleting the manifest would be a way to have forged rows trusted.
            is_genuine = self._authenticator.is_genuine
            rows = {table: [row for row in rows[table] if is_genuine(table, row)] for table in rows}
            manifest = manifest_of(rows)
        self._trust(connection, head, rows, manifest, "confirmation" if is_confirmed else "upgrade")
        return None

    def _is_first_time(self, code: str) -> bool:
        """Until the commit, the file holds the code: after a crash, only the same rows pass."""
        try:
            return read_or_create(self._marker, code.encode) == code.encode()
        except OSError:
            return False

    def _read(self, connection: Connection) -> _Rows:
        """Read once, so that no row can change between the code and its MAC."""
        rows = {}
        for table in tables.AUTHENTICATED:
            stored = connection.execute(select(table).order_by(*table.primary_key)).mappings()
            rows[table] = [dict(row) for row in stored]
        return rows

    def _code(self, rows: _Rows, head: Head) -> str:
        """Stands for exactly these rows, so a confirmation that is left set admits no others."""
        macs = "".join(self._authenticator.mac(table, row) for table in rows for row in rows[table])
        digest = hashlib.sha256(macs.encode()).digest()
        return self._keys.row_mac("confirmation", head.manifest_mac, digest)[:20]

    def _write_macs(self, connection: Connection, rows: _Rows) -> Manifest:
        for table, of_table in rows.items():
            for row in of_table:
                row["mac"] = self._authenticator.mac(table, row)
            same_key = (column == bindparam(f"_{column.name}") for column in table.primary_key)
            statement = update(table).where(*same_key).values(mac=bindparam("_mac"))
            if values := [{f"_{name}": one for name, one in row.items()} for row in of_table]:
                connection.execute(statement, values)
        return manifest_of(rows)

    def _trust(
        self, connection: Connection, head: Head, rows: _Rows, manifest: Manifest, cause: str
    ) -> None:
        self._authenticator.save_manifest(connection, manifest, head)
        counts = {str(table.name): len(of_table) for table, of_table in rows.items() if of_table}
        entry = records.management(
            "row_change", SYSTEM_USER, "database", change="trusted", cause=cause, rows=counts
        )
        self._chain.append(connection, head, [entry])


def _advice(refusal: ManifestRefused, code: str, had_macs: bool) -> str:
    start = f"start once with CEDARGATE_TRUST_ROWS={code}"
    if had_macs:
        return (
            f"{refusal.message}. Restore a backup. Or {start}, to go on with the rows that the "
            "gateway wrote at any time; revoked tokens and an earlier policy may then be in force"
        )
    return (
        "the database's rows have no MACs. If you are upgrading from database format 0001 or 0002 "
        f"right now, {start}, which trusts every row as it is. If not, do not: an earlier "
        "database was put back, perhaps with changes, so restore a backup"
    )
