import json
import sqlite3
from contextlib import ExitStack, closing

import pytest

from gateway.keys import new_token, token_hash
from tests.harness.client import http_client
from tests.harness.support import unique


@pytest.fixture
def sign_in(gateway):
    """`sign_in(role)` stores an operator, as another process would, and gives its client."""
    with ExitStack() as clients:

        def make(role):
            name, token = unique(role), new_token("cgo")
            body = {"name": name, "role": role, "token_hash": token_hash(token), "created_at": ""}
            with closing(sqlite3.connect(gateway.home.database)) as database, database:
                database.execute("INSERT INTO operators VALUES (?, 0, ?)", (name, json.dumps(body)))
                database.execute("UPDATE generation SET value = value + 1")
            return clients.enter_context(http_client(token, base_url=f"{gateway.url}/api/v1"))

        yield make
