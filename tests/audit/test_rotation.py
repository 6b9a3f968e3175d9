import json

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from gateway.audit import key_file, signatures
from gateway.audit.chain import HeadTampered
from gateway.errors import InvalidInput, Unavailable
from tests.audit.support import Store, fill, note, resigned, verify_both

pytestmark = pytest.mark.anyio


def signed_by(store):
    return [entry["checkpoint"]["key_id"] for entry in store.records("checkpoint")]


def assert_sound(store):
    assert store.verify().ok
    assert verify_both(store.lines(), store.pem()).ok


def fail(*_args, **_options):
    raise OSError("stopped here")


async def test_a_rotation_is_recorded_signed_by_both_keys_and_seen_by_others(store, tmp_path):
    replica = Store(tmp_path)
    await fill(replica, 1)
    old_pem = store.pem()
    done = await store.evidence.rotate_key("ann")
    await fill(replica, 1)
    replica.database.close()
    assert signed_by(store) == [done.old_key_id] * 2 + [done.new_key_id] * 2
    assert store.records("key_rotation")[0]["username"] == "ann"
    assert list(store.chain.key_file.read()) == [done.new_key_id]
    assert_sound(store)
    # The old key vouches for the log up to the handover, and does not bring in the new one.
    assert verify_both(store.lines()[:6], old_pem).ok
    assert verify_both(store.lines(), old_pem).bad_line == 7
    assert verify_both(store.lines(), old_pem + store.pem()).ok
    await store.evidence.rotate_key("ann")
    assert len(store.public) == 3
    assert_sound(store)


async def test_a_retired_key_signs_nothing_later(store):
    await fill(store, 1)
    old, old_pem = store.private_key(), store.pem()
    await store.evidence.rotate_key("ann")
    await fill(store, 2)
    forged = resigned(store.lines(), old)
    hidden = resigned([line for line in store.lines() if b"key_rotation" not in line], old)
    pem = store.pem()
    for lines, keys in ((forged, old_pem), (forged, pem), (forged[8:], pem), (hidden, pem)):
        assert "retired after record 6" in verify_both(lines, keys).message
    with pytest.raises(InvalidInput, match="lacks the lines"):
        signatures.from_pem(pem.replace(b"retired", b""))


async def test_the_database_cannot_bring_in_a_key(store):
    await fill(store, 1)
    stranger = Ed25519PrivateKey.generate().public_key().public_bytes_raw().hex()
    keys = [[stranger, None], *json.loads(store.sql("SELECT public_keys FROM audit_head")[0][0])]
    store.sql("UPDATE audit_head SET public_keys = ?", json.dumps(keys))
    for ask in (store.evidence.signers, store.evidence.checkpoint):
        with pytest.raises(HeadTampered):
            await ask()
    assert not store.verify().ok


async def test_a_rotation_that_stops_before_its_commit_changes_nothing(store, monkeypatch):
    await fill(store, 1)
    with monkeypatch.context() as patch:
        patch.setattr(store.chain, "_sign", fail)
        with pytest.raises(OSError, match="stopped"):
            await store.evidence.rotate_key("ann")
    old, waiting = store.chain.key_file.read()
    await store.evidence.finish_interrupted()
    await fill(store, 1)
    assert signed_by(store) == [old, old]
    assert (await store.evidence.rotate_key("ann")).new_key_id == waiting
    assert_sound(store)


async def test_a_rotation_that_stops_after_its_commit_ends_at_the_next_start(store, monkeypatch):
    await fill(store, 1)
    with monkeypatch.context() as patch:
        patch.setattr(store.chain.key_file, "destroy", fail)
        with pytest.raises(OSError, match="stopped"):
            await store.evidence.rotate_key("ann")
    _, new = store.chain.key_file.read()
    await store.evidence.finish_interrupted()
    assert list(store.chain.key_file.read()) == [new]
    assert_sound(store)


async def test_a_read_only_folder_takes_a_key_from_its_owner(store, monkeypatch, caplog):
    await fill(store, 1)
    path = store.chain.key_file.path
    old = path.read_bytes()
    monkeypatch.setattr(key_file, "write_private", fail)  # Modes would not stop root.
    with pytest.raises(Unavailable, match="add a key"):
        await store.evidence.rotate_key("ann")
    both = old + key_file._to_pem([Ed25519PrivateKey.generate()])
    path.write_bytes(both)
    assert not (await store.evidence.rotate_key("ann")).old_key_removed

    path.write_bytes(old)  # As a replica sees it whose mount is behind.
    await store.log.commit(note())
    with pytest.raises(Unavailable, match="only retired keys"):
        await store.log.checkpoint()
    assert "only retired keys" in caplog.text
    path.write_bytes(both)
    await store.log.checkpoint()
    assert_sound(store)


async def test_a_database_from_before_a_rotation_goes_on_with_the_new_key_on_record(store):
    await fill(store, 1)
    restore = store.back_up()
    done = await store.evidence.rotate_key("ann")
    saved = store.lines()[-1:]
    restore()
    await fill(store, 1)
    (rotation,) = (entry["key_rotation"] for entry in store.records("key_rotation"))
    assert (rotation["new_key_id"], rotation["old_key_signed"]) == (done.new_key_id, False)
    assert_sound(store)
    assert not store.verify(saved).ok
