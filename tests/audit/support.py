"""A real log on a real database, without the rest of the gateway."""

import hashlib
import json
import sqlite3
from contextlib import closing

from gateway.audit import records, stored
from gateway.audit.chain import Chain
from gateway.audit.log import AuditLog
from gateway.keys import Keys
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot


class Store:
    def __init__(self, folder, timeout=3):
        self.path = folder / "cedargate.db"
        self.keys = Keys(folder / "keys")
        self.public = [self.keys.signing.public_key()]
        self.database = Database(self.path, timeout)
        self.snapshot = Snapshot(self.database)
        self.chain = Chain(self.keys)
        self.log = AuditLog(self.database, self.chain, self.snapshot)

    def sql(self, statement, *values):
        """Go round the gateway, as someone with access to the file can."""
        with closing(sqlite3.connect(self.path)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def lines(self):
        return [
            line.encode() for (line,) in self.sql("SELECT line FROM audit_records ORDER BY seq")
        ]

    def records(self, action_type):
        entries = map(json.loads, self.lines())
        return [entry for entry in entries if entry["action_type"] == action_type]

    def verify(self):
        with self.database.reading() as connection:
            return stored.verify_stored(connection, self.chain, self.public, None)


def note(username="ann"):
    return records.management("note", username, "thing")


def line_hash(line):
    return hashlib.sha256(line).hexdigest()


def rechained(lines):
    """Renumber and relink, which anyone can do without a key."""
    forged, previous = [], "0" * 64
    for seq, line in enumerate(lines, 1):
        entry = json.loads(line) | {"seq": seq, "prev_hash": previous}
        forged.append(json.dumps(entry, separators=(",", ":")).encode())
        previous = line_hash(forged[-1])
    return forged
