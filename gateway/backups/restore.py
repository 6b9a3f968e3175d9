"""Fills an empty database from a backup of this or an earlier release, wholly or not at all."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, TableClause, column, delete, insert, inspect, select, table, text

from gateway.audit import records
from gateway.audit.chain import Chain
from gateway.audit.stored import verify_stored
from gateway.backups import format
from gateway.errors import Conflict, InvalidInput
from gateway.home import Home
from gateway.keys import Keys, missing_keys
from gateway.protocol import Json, decode
from gateway.revisions.service import SYSTEM_USER
from gateway.rows.upgrade import RowUpgrade
from gateway.secrets.keyring import Keyring
from gateway.settings import Settings
from gateway.store import schema, tables
from gateway.store.authentication import Authenticator
from gateway.store.database import Database

_ROWS_AT_ONCE = 500
_WITHOUT_MACS = ("0001", "0002")


@dataclass
class Restored:
    """What a restore loaded."""

    created_at: str
    last_seq: int
    unreadable_secrets: int  # Sealed with a master key that is not at hand.


async def restore(path: Path, settings: Settings) -> Restored:
    keys = _existing_keys(settings.keys_folder)
    with path.open("rb") as file:
        if not file.seekable():
            raise InvalidInput(f"{path} is read twice, so it must be a file and not a pipe")
        values = format.read(file, keys)
        heading = next(values)
        for _ in values:  # Nothing is written, nor a database made, until the MAC is checked.
            pass
        if not schema.is_known(heading["schema"]):
            raise InvalidInput(
                f"a newer Cedargate ({heading['version']}) wrote this backup, in database format "
                f"{heading['schema']}; upgrade Cedargate to restore it"
            )
        file.seek(0)
        Home(settings.home).create()
        place, timeout = settings.database_location, settings.database_timeout
        with closing(Database(place, timeout, before_migrating=_require_unused)) as database:
            restored = await database.write(lambda c: _fill(c, format.read(file, keys), keys))
    RowUpgrade(keys, Chain(keys)).mark_done()
    return restored


def _existing_keys(folder: Path) -> Keys:
    if missing := missing_keys(folder):
        raise InvalidInput(
            f"a backup holds no keys, and {folder} lacks {missing}; copy the keys of "
            "the gateway that made it there, or set CEDARGATE_KEYS_DIR"
        )
    return Keys(folder)


def _require_unused(connection: Connection) -> None:
    """It names no column, since the tables may be those of another release."""
    own = tables.metadata.tables.keys() & inspect(connection).get_table_names()
    for name in own - {tables.generation.name}:
        if connection.scalar(select(text("1")).select_from(table(name)).limit(1)):
            raise Conflict(
                "a gateway has already used this database, and a restore overwrites nothing; "
                "point CEDARGATE_DATABASE_URL or CEDARGATE_HOME at a new one"
            )


def _fill(connection: Connection, values: Iterator[Any], keys: Keys) -> Restored:
    _require_unused(connection)
    heading, chain = next(values), Chain(keys)
    if heading["schema"] != tables.SCHEMA_REVISION:
        schema.recreate_at(connection, heading["schema"])
    connection.execute(delete(tables.generation))
    for target, rows in _batches(values):
        connection.execute(insert(target), rows)
    schema.make_current(connection)
    if not (verdict := verify_stored(connection, chain)).ok:
        raise InvalidInput(f"nothing was restored, since the backup's log fails: {verdict.message}")
    details = {"change": "restored", "created_at": heading["created_at"]}
    head = chain.head(connection, lock=True)
    chain.append(
        connection, head, [records.management("backup", SYSTEM_USER, "gateway", **details)]
    )
    if heading["schema"] in _WITHOUT_MACS:  # In a later one, a forged row stays forged.
        RowUpgrade(keys, chain).trust_restored(connection)
    chain.checkpoint(connection, chain.head(connection, lock=True))
    keyring = Keyring(keys.folder / "master.key")
    secrets = Authenticator(keys, chain).select(connection, tables.secrets)
    lost = sum(not keyring.find(decode(row.body)["key_id"]) for row in secrets)
    return Restored(heading["created_at"], heading["last_seq"], lost)


def _batches(values: Iterator[Any]) -> Iterator[tuple[TableClause, list[Json]]]:
    title: Json = {}
    rows: list[Json] = []
    for value in values:
        if rows and (isinstance(value, dict) or len(rows) == _ROWS_AT_ONCE):
            yield _table_of(title), rows
            rows = []
        if isinstance(value, dict):
            title = value
        else:
            rows.append(dict(zip(title["columns"], value, strict=True)))
    if rows:
        yield _table_of(title), rows


def _table_of(title: Json) -> TableClause:
    """The table as the backup describes it, which may not be as it is today."""
    return table(title["table"], *map(column, title["columns"]))
