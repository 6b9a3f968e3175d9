"""Addresses in settings: a mistake is named, and a password never is."""

import pytest

from gateway.errors import InvalidInput, Unavailable
from gateway.settings import load_settings
from gateway.store.database import Database
from tests.harness.databases import shared_postgres
from tests.harness.postgres import PASSWORD


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PUBLIC_URL", "gateway.example.com"),
        ("PUBLIC_URL", "https://gateway.example.com/mcp"),
        ("PUBLIC_URL", "https://ann:hunter2@gateway.example.com"),
        ("TRUSTED_PROXIES", "nginx"),
        ("LOG_FORMAT", "xml"),
    ],
)
def test_a_bad_setting(monkeypatch, name, value):
    monkeypatch.setenv(f"CEDARGATE_{name}", value)
    with pytest.raises(InvalidInput, match=f"CEDARGATE_{name}") as refusal:
        load_settings()
    assert "hunter2" not in refusal.value.message


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda url: url.replace("postgresql", "mysql"), "must be like"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}%zz"), "must be like"),
        (lambda url: url.replace(PASSWORD, f"a@{PASSWORD}"), "%40"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}/x"), "%2F"),
        (lambda url: url.replace(PASSWORD, f"{PASSWORD}x"), "authentication failed"),
        (lambda url: f"{url}x", "does not exist"),
    ],
)
def test_a_bad_database_url(edit, cause):
    with pytest.raises((InvalidInput, Unavailable), match=cause) as refusal:
        Database(edit(shared_postgres().new_database()), 3)
    assert PASSWORD not in refusal.value.message


def test_a_database_url_as_people_type_it():
    url = shared_postgres().new_database()
    for typed in (f" {url}\r\n", url.replace("postgresql", "Postgres")):
        database = Database(typed, 3)
        with database.reading() as connection:
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
        database.close()
