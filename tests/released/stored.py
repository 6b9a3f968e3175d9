"""Starts a gateway on what a release stored, and runs commands against it."""

import json
import shutil
from unittest import mock

from typer.testing import CliRunner

from gateway.cli.main import app


def read_facts(data):
    return json.loads((data / "facts.json").read_text())


def copy_home(data, gateway, *, with_database):
    """Git does not keep a file's mode, so this makes them private again."""
    home = gateway.home.path
    shutil.copytree(data / "home", home, ignore=shutil.ignore_patterns("*.db"))
    if with_database and isinstance(gateway.database, str):
        import psycopg

        with psycopg.connect(gateway.database) as connection:
            connection.execute((data / "postgres.sql").read_bytes())
    elif with_database:
        shutil.copy(data / "home/cedargate.db", home)
    for path in (home, *home.rglob("*")):
        path.chmod(0o700 if path.is_dir() else 0o600)


def command(gateway, *args, stdin=None, **settings):
    """A command's stdout. It runs in this process, which saves a second each time."""
    changes = {f"CEDARGATE_{name.upper()}": str(value) for name, value in settings.items()}
    with mock.patch.dict("os.environ", gateway.environment() | changes, clear=True):
        done = CliRunner().invoke(app, list(map(str, args)), stdin, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.stdout
