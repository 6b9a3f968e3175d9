"""A backup is JSON Lines: a heading, each table's name and columns with its rows, and a seal."""

import codecs
import hashlib
import hmac
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from sqlalchemy import Column, Table

from gateway.errors import InvalidInput
from gateway.keys import Keys
from gateway.protocol import MALFORMED, Json, as_object, decode, encode

FORMAT = 1  # `read` must go on taking every earlier one.


def stored_columns(table: Table) -> list[Column[Any]]:
    return [column for column in table.columns if column.computed is None]


class BackupSealer:
    """Writes lines, and at the end a MAC of them all. Only a holder of the keys can make that."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._digest = hashlib.sha256()

    def lines(self, values: Iterable[Any]) -> bytes:
        return self.take(b"".join(encode(value) + b"\n" for value in values))

    def take(self, lines: bytes) -> bytes:
        self._digest.update(lines)
        return lines

    def seal(self) -> Json:
        return {"seal": self._keys.backup_mac(self._digest.digest())}


def key_check(keys: Keys) -> str:
    """Lets a restore tell wrong keys from a damaged file."""
    return keys.backup_mac(b"")


def read(lines: Iterable[bytes], keys: Keys) -> Iterator[Any]:
    """The heading, tables and rows. None of them is to be trusted until the last has been read."""
    sealer, is_first, is_sealed = BackupSealer(keys), True, False
    for number, raw in enumerate(lines, 1):
        if not (line := raw.removeprefix(codecs.BOM_UTF8).strip()):
            continue
        value = None
        with suppress(*MALFORMED):
            value = decode(line)
        if is_first:
            _check_heading(as_object(value), keys)
            is_first = False
        if value is None or is_sealed:
            raise InvalidInput(f"the backup is damaged or cut off at line {number}")
        if is_sealed := "seal" in as_object(value):
            if not hmac.compare_digest(encode(value), encode(sealer.seal())):
                raise InvalidInput("the backup was changed after it was made: its seal is broken")
        else:
            sealer.take(line + b"\n")
            yield value
    if not is_sealed:
        raise InvalidInput("the backup is empty or cut off: it does not end with its seal")


def _check_heading(heading: Json, keys: Keys) -> None:
    if "cedargate_backup" not in heading:
        raise InvalidInput(
            "this is not a file as `cedargate backup` writes it: plain UTF-8 JSON Lines"
        )
    if heading["cedargate_backup"] not in range(1, FORMAT + 1):
        raise InvalidInput("a newer Cedargate wrote this backup; upgrade Cedargate to restore it")
    if heading.get("key_check") != key_check(keys):
        raise InvalidInput(
            f"the keys in {keys.folder} are not those of the gateway that made this backup; "
            "set CEDARGATE_KEYS_DIR to a copy of that gateway's keys"
        )
