"""`cedargate backup`, `restore` and `init-keys`."""

import dataclasses
import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument

from gateway.cli.client import connect
from gateway.cli.commands import Report, reports, require_new
from gateway.cli.output import note, progress_bar
from gateway.errors import Conflict, GatewayError, InvalidInput
from gateway.home import private_file
from gateway.text import count_of

_LAST_LINE_BYTES = 4096


@reports
def backup(file: Annotated[Path, Argument(help="A new file.")]) -> Report:
    """Back up the gateway's database, including the audit log. The gateway can keep running."""
    require_new(file, "a backup")
    with connect() as api, private_file(file, replace=False) as draft, progress_bar("Backing up"):
        tail = b""
        with api.stream("POST", "/backup") as response:
            for chunk in response.iter_bytes():
                draft.write(chunk)
                tail = (tail + chunk)[-_LAST_LINE_BYTES:]
        _require_seal(tail)
        draft.seek(0)
        heading = json.loads(draft.readline())
    made = {"file": str(file), "created_at": heading["created_at"], "last_seq": heading["last_seq"]}
    lines = [
        f"Wrote {file}, with the audit log up to record {made['last_seq']}.",
        "It holds no keys, and cannot be restored without them. Keep a copy of the gateway's keys "
        "folder in another place.",
    ]
    return Report(made, lines)


def _require_seal(tail: bytes) -> None:
    last = {}
    with suppress(ValueError, TypeError):
        last = dict(json.loads(tail.rstrip().rpartition(b"\n")[2]))
    if "seal" not in last:
        raise GatewayError(
            f"no backup was written: {last.get('error', 'the response was cut off')}"
        )


@reports
def restore(file: Annotated[Path, Argument(help="From `cedargate backup`.")]) -> Report:
    """Restore a backup into a new SQLite or PostgreSQL database. It needs that gateway's keys."""
    import asyncio

    from gateway.backups import restore as restoring
    from gateway.settings import load_settings

    settings = load_settings()
    if settings.url:
        raise InvalidInput("a restore writes to the database itself, so unset CEDARGATE_URL")
    with progress_bar("Restoring"):
        done = asyncio.run(restoring.restore(file, settings))
    if done.unreadable_secrets:
        note(
            f"warning: {count_of(done.unreadable_secrets, 'secret')} cannot be opened. Add the "
            "master key that was in use at the time of the backup as the last line of master.key, "
            "and run `cedargate secret rotate-key`."
        )
    lines = [
        f"Restored the backup of {done.created_at}. Its log verifies to record {done.last_seq}.",
        "Anything revoked or forbidden since then works again: check tokens and the policy.",
    ]
    return Report(dataclasses.asdict(done), lines)


@reports
def init_keys(folder: Annotated[Path, Argument(metavar="DIR")]) -> Report:
    """Create the keys and the owner's token that replicas share, for CEDARGATE_KEYS_DIR."""
    from gateway.audit.chain import Chain
    from gateway.keys import KEY_FILES, Keys
    from gateway.operators.tokens import read_owner_token
    from gateway.secrets.keyring import Keyring

    names = [*KEY_FILES, "owner-token"]
    if any((folder / name).exists() for name in names):
        raise Conflict(f"{folder} already holds keys; name a new folder")
    # Each of these creates its files if they are missing.
    Chain(Keys(folder))
    Keyring(folder / "master.key")
    read_owner_token(folder / "owner-token")
    return Report({"files": names}, [f"Wrote {', '.join(names)} to {folder}."])
