"""The `cedargate audit` commands that verify the log, rotate its key and prune it."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import typer
from typer import Option

from gateway.cli.client import Api, connect
from gateway.cli.commands import Force, Report, confirm, reports, require_new
from gateway.cli.output import follow_progress, note, progress_bar
from gateway.errors import GatewayError, InvalidInput
from gateway.home import private_file

app = typer.Typer()

_CHUNK_BYTES = 1 << 20


@app.command()
@reports
def key() -> Report:
    """Print the public keys that verify the log, in PEM."""
    with connect() as api:
        found = api.get("/audit/key")
    return Report(found, found["pem"].splitlines())


@app.command()
@reports
def checkpoint() -> Report:
    """Print a fresh checkpoint, to save where the gateway's operators cannot write."""
    with connect() as api:
        made = api.post("/audit/checkpoint")
    return Report(made, [made["line"]])


@app.command()
@reports
def verify(
    file: Annotated[Path | None, Option(help="An export to verify, with no gateway.")] = None,
    key: Annotated[Path | None, Option(help="The public keys, from `audit key`.")] = None,
    checkpoint: Annotated[
        list[Path] | None, Option(help="Lines saved from `audit checkpoint`. Can be repeated.")
    ] = None,
) -> Report:
    """Verify the gateway's log or an export, and name the first bad record."""
    if bool(file) != bool(key):
        raise typer.BadParameter("--file and --key go together")
    saved = [entry for path in checkpoint or () for entry in _read_saved_checkpoints(path)]
    if file and key:
        verdict = _verify_file(file, key.read_bytes(), saved)
    else:
        body = {"checkpoints": list(map(json.dumps, saved))} if saved else None
        with connect() as api, api.stream("POST", "/audit/verify", body, progress=True) as response:
            verdict = follow_progress("Verifying", response.iter_lines())
    word = "Verified" if verdict["ok"] else "FAILED"
    return Report(verdict, [f"{word}: {verdict['message']}"], failed=not verdict["ok"])


@app.command()
@reports
def rotate_key() -> Report:
    """Sign with a new key from now on, and destroy the old private key."""
    with connect() as api:
        done = api.post("/keys/audit/rotate")
    old = f"Key {done['old_key_id']} is retired"
    lines = [
        f"Key {done['new_key_id']} signs the log now.",
        f"{old}, and its private key is destroyed."
        if done["old_key_removed"]
        else f"{old}, but audit-signing.pem is read-only: remove all but its last key yourself.",
        "Give reviewers what `cedargate audit key` prints now.",
    ]
    return Report(done, lines)


@app.command()
@reports
def prune(
    before: Annotated[str, Option(help="Records before this time: 90d, 2026-01-31 or RFC 3339.")],
    archive: Annotated[Path, Option(help="A new file, which will hold the only copy of them.")],
    force: Force = False,
) -> Report:
    """Move the oldest records from the log to an archive."""
    require_new(archive, "an archive")
    with connect() as api:
        plan = api.get("/audit/prune", before=before)
        if seq := plan.get("blocked_by"):
            note(
                f"warning: some records before {before} are kept, since they follow record {seq}, "
                "which is newer; a clock has jumped"
            )
        if (span := plan["span"]) is None:
            return Report({"records": 0}, [f"Nothing to prune: no checkpoint is before {before}."])
        named = f"records {span['first_seq']} to {span['last_seq']}"
        confirm(f"Move {named} to {archive}?", force)
        digest = _write_archive(api, span, archive)
        request = span | {"archive_name": archive.name, "archive_sha256": digest}
        with progress_bar("Deleting"):
            done = request | api.post("/audit/prune", request)
    return Report(
        done | {"records": span["last_seq"] - span["first_seq"] + 1},
        [f"Moved {named} to {archive}. The prune is logged as record {done['seq']}."],
    )


def _write_archive(api: Api, span: dict[str, int], path: Path) -> str:
    """Write the archive, and return its SHA-256. It appears only once synced and verified."""
    first, last = span["first_seq"], span["last_seq"]
    with private_file(path, replace=False) as draft:
        with (
            api.stream("GET", "/audit/export", from_seq=first, to_seq=last) as export,
            progress_bar("Archiving") as advance,
        ):
            written = 0
            for chunk in export.iter_bytes():
                draft.write(chunk)
                written += chunk.count(b"\n")
                advance(written, last - first + 1)
        draft.flush()
        verdict = _verify_file(Path(draft.name), api.get("/audit/key")["pem"].encode(), [])
        if (verdict["first_seq"], verdict["last_seq"]) != (first, last):
            raise GatewayError(
                f"nothing was pruned, since records {first} to {last} do not verify as a whole "
                f"({verdict['message']}); run `cedargate audit verify`"
            )
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_saved_checkpoints(path: Path) -> list[dict[str, Any]]:
    from gateway.audit.verify import read_checkpoints

    with path.open("rb") as lines:
        try:
            return read_checkpoints(lines)
        except InvalidInput as error:
            raise InvalidInput(f"{path}: {error.message}") from None


def _verify_file(path: Path, pem: bytes, saved: list[dict[str, Any]]) -> dict[str, Any]:
    from gateway.audit.signatures import from_pem
    from gateway.audit.verify import verify_lines

    signers = from_pem(pem)
    with path.open("rb") as file, progress_bar("Verifying") as advance:
        return dataclasses.asdict(verify_lines(_lines(file, advance), signers, saved))


def _lines(file: BinaryIO, advance: Callable[[int, int], None]) -> Iterator[bytes]:
    done, size = 0, os.fstat(file.fileno()).st_size
    while lines := file.readlines(_CHUNK_BYTES):
        yield from lines
        done += sum(map(len, lines))
        advance(done, max(done, size))  # A pipe has no size.
