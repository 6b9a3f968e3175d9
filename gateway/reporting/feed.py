"""Copies the log into a folder of rotated JSON Lines files, for a SIEM's file collector.

Files are only ever appended to, since a collector may have read any byte. The position is saved
after the lines are synced. After a crash the file may therefore be ahead of it, even by half a
line: those bytes are compared with the log, and only the rest is written.
"""

import asyncio
import fcntl
import hashlib
import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
from sqlalchemy import select

from gateway.audit import queries
from gateway.audit.columns import LINE
from gateway.audit.verify import Damage, parse_record
from gateway.errors import GatewayError, Unavailable
from gateway.home import write_private
from gateway.store.database import Database
from gateway.store.tables import audit_records
from gateway.text import printable

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_CLOSING_SECONDS = 5
_BATCH = 2000
_DIGITS = 16
_column = audit_records.c


class _Position(msgspec.Struct):
    """How much of the log has been copied, as saved in the file .position."""

    file_seq: int = 1  # The first record of the open file, which names it.
    size: int = 0
    next_seq: int = 1
    last_hash: str | None = None


class Feed:
    """Copies new records into the folder CEDARGATE_AUDIT_DIR."""

    def __init__(self, database: Database, folder: Path, file_bytes: int) -> None:
        self._database = database
        self._folder = folder
        self._file_bytes = file_bytes
        self._position_file = folder / ".position"
        self._thread_lock = threading.Lock()
        self._is_started = False
        self._problem: str | None = None

    async def follow(self, is_serving: Callable[[], object]) -> None:
        """Copy until cancelled. A gateway that only runs for one command writes nothing."""
        while not is_serving():
            await asyncio.sleep(_POLL_SECONDS / 10)
        self._is_started = True
        while True:
            if not await asyncio.to_thread(self.advance):
                await asyncio.sleep(_POLL_SECONDS)

    async def close(self) -> None:
        deadline = time.monotonic() + _CLOSING_SECONDS
        while self._is_started and time.monotonic() < deadline:
            if not await asyncio.to_thread(self.advance):
                return

    def advance(self) -> bool:
        """Write one batch, and say whether there was one. A failure is logged, never raised."""
        try:
            self._folder.mkdir(mode=0o750, parents=True, exist_ok=True)
            with self._thread_lock, (self._folder / ".lock").open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                wrote = self._write_batch()
        except BlockingIOError:  # Another gateway is writing the same lines.
            return False
        except (OSError, GatewayError, msgspec.DecodeError) as error:
            if (problem := printable(str(error))) != self._problem:
                logger.error("CEDARGATE_AUDIT_DIR is falling behind the log: %s", problem)
            self._problem = problem
            return False
        if self._problem:
            logger.info("writing to CEDARGATE_AUDIT_DIR has resumed")
        self._problem = None
        return wrote

    def _write_batch(self) -> bool:
        position = self._position()
        rows = self._rows(position)
        if not rows:
            return False
        path = self._path(position)
        size = path.stat().st_size if path.exists() else 0
        is_full = size == position.size >= self._file_bytes
        if is_full or size < position.size or rows[0][0] != position.next_seq:
            position = _Position(rows[0][0], 0, rows[0][0], None)
            self._save(position)
        batch = bytearray()
        for seq, line in rows:
            batch += line + b"\n"
            position.next_seq = seq + 1
            if position.size + len(batch) >= self._file_bytes:
                break
        self._append(self._path(position), position.size, batch)
        position.size += len(batch)
        position.last_hash = hashlib.sha256(line).hexdigest()
        self._save(position)
        return True

    def _rows(self, position: _Position) -> list[tuple[int, bytes]]:
        query = select(_column.seq, LINE).where(_column.seq >= position.next_seq)
        with self._database.reading() as connection:
            found = connection.execute(query.order_by(_column.seq).limit(_BATCH))
            rows = [(seq, line.encode()) for seq, line in found]
            is_other_log = queries.newest_seq(connection) < position.next_seq - 1
        if rows and position.last_hash:
            seq, line = rows[0]
            if seq == position.next_seq:
                with suppress(Damage):  # It is copied as it is, and `audit verify` names it.
                    is_other_log = parse_record(line)["prev_hash"] != position.last_hash
            else:
                logger.warning(
                    "records %d to %d were pruned before they reached CEDARGATE_AUDIT_DIR",
                    position.next_seq,
                    seq - 1,
                )
        if is_other_log:
            raise Unavailable(
                f"{self._folder} holds another log, or the database was restored to an earlier "
                "state; keep the folder as evidence, and name an empty one"
            )
        return rows

    def _append(self, path: Path, offset: int, batch: bytearray) -> None:
        with open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o640)) as file:
            file.seek(offset)
            present = file.read(len(batch))
            if not batch.startswith(present):
                raise Unavailable(f"{path} holds text that is not in the log; move it away")
            file.write(batch[len(present) :])
            file.flush()
            os.fsync(file.fileno())

    def _position(self) -> _Position:
        try:
            return msgspec.json.decode(self._position_file.read_bytes(), type=_Position)
        except (FileNotFoundError, msgspec.DecodeError):
            # Start over at the newest file. Its content is compared with the log, not rewritten.
            files = self._folder.glob(f"audit-{'[0-9]' * _DIGITS}.jsonl")
            first = max((int(file.stem[-_DIGITS:]) for file in files), default=1)
            return _Position(first, 0, first)

    def _save(self, position: _Position) -> None:
        write_private(self._position_file, msgspec.json.encode(position))

    def _path(self, position: _Position) -> Path:
        return self._folder / f"audit-{position.file_seq:0{_DIGITS}}.jsonl"
