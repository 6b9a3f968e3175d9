"""Appends to the hash chain, inside a transaction that the caller commits."""

import base64
import hashlib
import hmac
import re
import socket
import uuid
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import Connection, bindparam, insert, select, update

from gateway import clock
from gateway.audit import records
from gateway.audit.records import Record
from gateway.audit.signatures import FIRST_PREV_HASH, key_id, signed_text
from gateway.errors import Unavailable
from gateway.keys import Keys
from gateway.protocol import encode
from gateway.store.tables import audit_head, audit_records

_LOCK_HEAD = select(audit_head).with_for_update()
_MOVE_HEAD = update(audit_head).values(
    seq=bindparam("new_seq"), hash=bindparam("new_hash"), mac=bindparam("new_mac")
)
_INSERT = insert(audit_records)
_LAST_LINE = select(audit_records.c.line).order_by(audit_records.c.seq.desc()).limit(1)
# JSON allows these unescaped, but some readers take them for line ends or terminal commands.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class HeadTampered(Unavailable):
    def __init__(self) -> None:
        super().__init__(
            "the audit log's head fails its integrity check: the database was changed outside the "
            "gateway, or these are not its keys. Run `cedargate audit verify`, and restore a backup"
        )


@dataclass
class Head:
    log_id: str
    seq: int
    hash: str


class Chain:
    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._hostname = socket.gethostname()
        self._last_written: str | None = None

    def head(self, connection: Connection, *, lock: bool) -> Head:
        """The head, if its MAC holds. Without that check, we would sign a forged chain."""
        rows = connection.execute(_LOCK_HEAD if lock else select(audit_head)).all()
        if not rows and lock and connection.scalar(select(audit_records.c.seq).limit(1)) is None:
            return self._begin_log(connection)
        if len(rows) != 1:
            raise HeadTampered
        log_id, seq, line_hash, mac = rows[0]
        expected = self._keys.head_mac(log_id, seq, line_hash)
        if not hmac.compare_digest(str(mac).encode(), expected.encode()):
            raise HeadTampered
        # A forger may leave the head alone. Looked at on a start, and after another process wrote.
        if lock and line_hash != self._last_written and line_hash != _last_hash(connection):
            raise HeadTampered
        return Head(log_id, seq, line_hash)

    def append(self, connection: Connection, head: Head, entries: Iterable[Record]) -> None:
        self._append(connection, head, entries, clock.timestamp())

    def checkpoint(self, connection: Connection, head: Head) -> None:
        timestamp = clock.timestamp()
        key = self._keys.signing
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
            line = encode(linked).decode()
            if not line.isascii() or "\x7f" in line:
                line = _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", line)
            rows.append({"line": line, **records.search_columns(linked)})
            head.seq += 1
            head.hash = hashlib.sha256(line.encode()).hexdigest()
        if rows:
            connection.execute(_INSERT, rows)
        mac = self._keys.head_mac(head.log_id, head.seq, head.hash)
        connection.execute(_MOVE_HEAD, {"new_seq": head.seq, "new_hash": head.hash, "new_mac": mac})
        self._last_written = head.hash

    def _begin_log(self, connection: Connection) -> Head:
        head = Head(str(uuid.uuid4()), 0, FIRST_PREV_HASH)
        mac = self._keys.head_mac(head.log_id, head.seq, head.hash)
        connection.execute(insert(audit_head).values(**vars(head), mac=mac))
        return head


def _last_hash(connection: Connection) -> str:
    line = connection.scalar(_LAST_LINE)
    return FIRST_PREV_HASH if line is None else hashlib.sha256(str(line).encode()).hexdigest()
