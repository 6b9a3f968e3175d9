"""Appends to the hash chain, inside a transaction that the caller commits."""

import base64
import hashlib
import socket
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from sqlalchemy import Connection, insert, select

from gateway import clock
from gateway.audit import records
from gateway.audit.columns import LINE
from gateway.audit.key_file import KeyFile, KeyMissing
from gateway.audit.records import Record
from gateway.audit.signatures import FIRST_PREV_HASH, Signer, key_id, signed_text
from gateway.errors import Unavailable
from gateway.keys import Keys
from gateway.protocol import Json, decode, encode
from gateway.store import driver
from gateway.store.authentication import is_same_mac
from gateway.store.tables import audit_head, audit_records

_LAST_LINE = select(LINE).order_by(audit_records.c.seq.desc()).limit(1)


class HeadTampered(Unavailable):
    """The log's head row is missing, fails its MAC, or does not match the last record."""

    def __init__(self) -> None:
        super().__init__(
            "the audit log's head fails its integrity check: the database was changed outside the "
            "gateway, or these are not its keys. Run `cedargate audit verify`, and restore a backup"
        )


@dataclass
class Head:
    """The end of the chain and the log's public keys, stored in one row under a MAC."""

    log_id: str
    seq: int
    hash: str
    pruned_seq: int  # The last record that has been archived, or 0.
    public_keys: str  # `signers` as it is stored. Only a checkpoint needs it parsed.
    manifest_mac: str = ""  # Of the manifest in force. See store/authentication.py.

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> "Head":
        log_id, seq, last_hash, pruned_seq, public_keys, _mac, manifest_mac = row
        return cls(log_id, seq, last_hash, pruned_seq, public_keys, manifest_mac)

    @property
    def signers(self) -> list[Signer]:
        """Oldest first. The last one signs now."""
        return [
            Signer(Ed25519PublicKey.from_public_bytes(bytes.fromhex(key)), last_seq)
            for key, last_seq in decode(self.public_keys)
        ]

    @signers.setter
    def signers(self, signers: list[Signer]) -> None:
        pairs = [(one.key.public_bytes_raw().hex(), one.last_seq) for one in signers]
        self.public_keys = encode(pairs).decode()


class Chain:
    """Appends linked records to the log, signs checkpoints and rotates the signing key."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.key_file = KeyFile(keys.folder / "audit-signing.pem")
        self._hostname = socket.gethostname()
        self._last_written: str | None = None

    def head(self, connection: Connection, *, lock: bool) -> Head:
        """Read the head and check its MAC. Without that check, we would sign a forged chain.

        Pass `lock` in a write transaction. Only one of those runs at a time.
        """
        rows = driver.select_all(connection, audit_head)
        if not rows and lock and connection.scalar(select(audit_records.c.seq).limit(1)) is None:
            return self._begin_log(connection)
        head = self.authenticated(rows)
        # A forger may edit the last record and leave the head as it was, so compare the two.
        # That is needed only after a start, or after another process has written.
        if lock and head.hash != self._last_written and head.hash != _last_hash(connection):
            raise HeadTampered
        return head

    def require_sound_end(self, connection: Connection) -> None:
        """Raises HeadTampered unless the head is authentic, and is that of the last line."""
        if self.head(connection, lock=False).hash != _last_hash(connection):
            raise HeadTampered

    def authenticated(self, rows: Sequence[Sequence[Any]]) -> Head:
        """The head in these rows of its table. Raises HeadTampered."""
        if len(rows) != 1:
            raise HeadTampered
        head = Head.of_row(rows[0])
        if not is_same_mac(rows[0][-2], self._mac(head)):
            raise HeadTampered
        return head

    def signers_on_file(self) -> list[Signer]:
        return [Signer(key.public_key()) for key in self.key_file.read().values()]

    def append(self, connection: Connection, head: Head, entries: Iterable[Record]) -> None:
        self._append(connection, head, entries, clock.timestamp())

    def checkpoint(self, connection: Connection, head: Head) -> None:
        keys, wanted = self.key_file.read(), head.signers[-1].id
        if wanted in keys:
            self._sign(connection, head, keys[wanted])
        elif _unused_key(keys, head):  # The file was replaced, or the database predates a rotation.
            self.rotate(connection, head, "cedargate")
        else:
            raise KeyMissing(
                f"{self.key_file.path} holds only retired keys, so the audit log cannot be signed; "
                f"restore the file that holds key {wanted}, or run `cedargate audit rotate-key`"
            )

    def rotate(self, connection: Connection, head: Head, username: str) -> None:
        """Switch to an unused key in the key file, or else to a new one.

        The rotation is recorded, and then signed with both the old and the new key.
        """
        keys, (*retired, old) = self.key_file.read(), head.signers
        new = _unused_key(keys, head) or self.key_file.add()
        details = {
            "key": "audit",
            "old_key_id": old.id,
            "new_key_id": key_id(new.public_key()),
            "old_key_signed": old.id in keys,
        }
        entry = records.management("key_rotation", username, "audit", **details)
        self.append(connection, head, [entry])
        if old.id in keys:
            self._sign(connection, head, keys[old.id])
        head.signers = [*retired, Signer(old.key, head.seq), Signer(new.public_key())]
        self._sign(connection, head, new)

    def _sign(self, connection: Connection, head: Head, key: Ed25519PrivateKey) -> None:
        timestamp = clock.timestamp()
        signature = key.sign(signed_text(head.log_id, head.seq + 1, head.hash, timestamp))
        details = {
            "log_id": head.log_id,
            "key_id": key_id(key.public_key()),
            "signature": base64.b64encode(signature).decode(),
        }
        entry = records.record("MANAGEMENT", "checkpoint", details, {})
        self._append(connection, head, [entry], timestamp)

    def _append(
        self, connection: Connection, head: Head, entries: Iterable[Record], timestamp: str
    ) -> None:
        rows = []
        for entry in entries:
            linked = {
                "schema_version": "1",
                "seq": head.seq + 1,
                "prev_hash": head.hash,
                "timestamp": timestamp,
                "hostname": self._hostname,
                **entry,
            }
            line = records.stored_json(linked)
            rows.append({"line": line, **records.search_columns(linked)})
            head.seq += 1
            head.hash = hashlib.sha256(line.encode()).hexdigest()
        driver.insert_rows(connection, audit_records, rows)
        moved = self._row(head)
        del moved["log_id"]
        driver.update_all(connection, audit_head, moved)
        self._last_written = head.hash

    def _begin_log(self, connection: Connection) -> Head:
        head = Head(str(uuid.uuid4()), 0, FIRST_PREV_HASH, pruned_seq=0, public_keys="")
        head.signers = self.signers_on_file()[-1:]
        connection.execute(insert(audit_head), self._row(head))
        return head

    def _row(self, head: Head) -> Json:
        return vars(head) | {"mac": self._mac(head)}

    def _mac(self, head: Head) -> str:
        *fields, manifest_mac = vars(head).values()
        if manifest_mac == "":  # As earlier releases wrote it.
            return self._keys.head_mac(*fields)
        return self._keys.row_mac(audit_head.name, *fields, manifest_mac)


def _unused_key(keys: dict[str, Ed25519PrivateKey], head: Head) -> Ed25519PrivateKey | None:
    """The file's last key, if it has never signed this log."""
    name, key = list(keys.items())[-1]
    return None if any(one.id == name for one in head.signers) else key


def _last_hash(connection: Connection) -> str:
    line = connection.scalar(_LAST_LINE)
    return FIRST_PREV_HASH if line is None else hashlib.sha256(str(line).encode()).hexdigest()
