"""Replicas with a read-only key folder, as in deploy/, on a database that a release left."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gateway.rows.upgrade import MARKER_FILE
from tests.harness.gateway import Gateway
from tests.harness.support import needs, wait_for
from tests.released import stored
from tests.rows.support import (
    AUDITOR,
    DATA,
    auditors_name,
    causes,
    code_in,
    make_admin,
    refusal_of,
    refused_start,
    status_as,
)


def replicas_of(make_gateway, url, keys, *, read_only):
    """A real mount, since a folder's mode would not stop root."""
    replicas = [make_gateway(database_url=url, keys_dir=keys) for _ in range(2)]
    if read_only:
        script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
        mount = (needs("unshare"), "--map-root-user", "--mount", "sh", "-c", script, keys)
        if subprocess.run([*mount, "true"], check=False).returncode:
            pytest.skip("this user cannot mount in a namespace")
        for replica in replicas:
            replica.command = (*mount, *replica.command)
    return replicas


def start_together(replicas):
    with ThreadPoolExecutor() as pool:
        list(pool.map(partial(Gateway.start, cold=True), replicas))


@pytest.mark.parametrize("read_only", [True, False])
def test_replicas_upgrade_once_and_all_refuse_an_edit(make_gateway, postgres, read_only):
    url = postgres.new_database()
    stored.copy_home(DATA, source := make_gateway(database_url=url), with_database=True)
    shutil.copy(source.home.owner_token, keys := source.home.keys)
    one, two = replicas = replicas_of(make_gateway, url, keys, read_only=read_only)
    if read_only:
        code = code_in(refused_start(one, cold=True))
        assert code_in(refused_start(two, cold=True)) == code
        one.settings["trust_rows"] = two.settings["trust_rows"] = code

    start_together(replicas)

    assert causes(one) == ["confirmation" if read_only else "upgrade"]
    assert (keys / MARKER_FILE).exists() != read_only
    assert status_as(one, AUDITOR) == status_as(two, AUDITOR) == 403
    make_admin(one, name := auditors_name(one), "auditor")
    assert refusal_of(two, "operators", name) == "forged"
    wait_for(lambda: status_as(one, AUDITOR) == status_as(two, AUDITOR) == 401, "both to refuse")
    one.api("POST", "/database/repair")
    assert two.api("POST", "/database/check") == {"rows": []}
    assert two.verify()["ok"]


def test_a_new_database_needs_no_confirmation(make_gateway, postgres, tmp_path):
    make_gateway().cli("init-keys", keys := tmp_path / "keys")
    one, two = replicas = replicas_of(make_gateway, postgres.new_database(), keys, read_only=True)

    start_together(replicas)

    token = one.api("POST", "/tokens", {"name": "new", "role": "admin"})["token"]
    wait_for(lambda: status_as(two, token) == 200, "the other replica to accept it")
    assert causes(two) == []
