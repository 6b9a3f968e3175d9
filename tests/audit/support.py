"""A real log on a real database, without the rest of the gateway."""

import asyncio
import base64
import hashlib
import json
import runpy
from pathlib import Path

from gateway.audit import records, signatures, stored
from gateway.audit.chain import Chain
from gateway.audit.integrity import LogIntegrity
from gateway.audit.log import AuditLog
from gateway.audit.verify import verify_lines
from gateway.keys import Keys
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot
from tests.harness import databases

ROOT = Path(__file__).parents[2]
STANDALONE = ROOT / "audit" / "verify.py"
standalone = runpy.run_path(str(STANDALONE))


class Store:
    def __init__(self, folder, timeout=3):
        self.place = databases.place_in(folder)
        self.keys = Keys(folder / "keys")
        self.database = Database(self.place, timeout)
        self.snapshot = Snapshot(self.database)
        self.chain = Chain(self.keys)
        self.log = AuditLog(self.database, self.chain, self.snapshot)
        self.evidence = LogIntegrity(self.log, self.database, self.chain)

    @property
    def public(self):
        with self.database.reading() as connection:
            return self.chain.head(connection, lock=False).signers

    def pem(self):
        return signatures.to_pem(self.public).encode()

    def private_key(self):
        (key,) = self.chain.key_file.read().values()
        return key

    def back_up(self):
        """Gives a function that restores the database as it is now."""
        rows = self.sql("SELECT * FROM audit_head")[0]

        def restore():
            self.sql("DELETE FROM audit_records WHERE seq > ?", rows[1])
            self.sql("DELETE FROM audit_head")
            self.sql(f"INSERT INTO audit_head VALUES ({', '.join('?' * len(rows))})", *rows)

        return restore

    def sql(self, statement, *values):
        return databases.sql(self.place, statement, *values)

    def lines(self):
        return [
            line.encode() for (line,) in self.sql("SELECT line FROM audit_records ORDER BY seq")
        ]

    def records(self, action_type):
        entries = map(json.loads, self.lines())
        return [entry for entry in entries if entry["action_type"] == action_type]

    def verify(self, saved=()):
        with self.database.reading() as connection:
            return stored.verify_stored(connection, self.chain, map(json.loads, saved))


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


async def fill(store, checkpoints=3):
    """Adds three records before each checkpoint."""
    for _ in range(checkpoints):
        await asyncio.gather(*(store.log.commit(note()) for _ in range(3)))
        await store.log.checkpoint()


def resigned(lines, private_key):
    """Relink and sign again, which takes a signing key."""
    forged, previous = [], "0" * 64
    for seq, line in enumerate(lines, 1):
        entry = json.loads(line) | {"seq": seq, "prev_hash": previous}
        if claim := entry.get("checkpoint"):
            text = signatures.signed_text(claim["log_id"], seq, previous, entry["timestamp"])
            claim["key_id"] = signatures.key_id(private_key.public_key())
            claim["signature"] = base64.b64encode(private_key.sign(text)).decode()
        forged.append(json.dumps(entry, separators=(",", ":")).encode())
        previous = line_hash(forged[-1])
    return forged


def verify_both(lines, pem, saved=()):
    """The gateway's verdict, once the standalone verifier has come to the same."""
    saved = [json.loads(line) for line in saved]
    verdict = verify_lines(lines, signatures.from_pem(pem), saved)
    try:
        said = standalone["verify"](lines, *standalone["read_keys"](pem), saved)
    except standalone["Failed"] as failure:
        said = str(failure)
    sound = f"records {verdict.first_seq} to {verdict.last_seq} are intact"
    assert said.startswith(sound if verdict.ok else f"line {verdict.bad_line}: "), (said, verdict)
    assert ("prove nothing" in said) == ("prove nothing" in verdict.message), (said, verdict)
    return verdict
