import asyncio
import threading
import time
from datetime import datetime
from functools import partial

import pytest
from sqlalchemy import insert

from gateway.audit import log, refusals
from gateway.errors import Conflict, InvalidInput, Unavailable
from gateway.store import tables
from tests.audit.support import Store, note
from tests.harness.databases import ON_POSTGRES, locked, only_sqlite

pytestmark = pytest.mark.anyio


def add_trigger(store, event, on_sqlite, on_postgres):
    """Gives a function that drops it."""
    if not ON_POSTGRES:
        store.sql(f"CREATE TRIGGER added {event} BEGIN {on_sqlite}; END")
        return lambda: store.sql("DROP TRIGGER added")
    body = f"$$ BEGIN {on_postgres}; RETURN new; END $$ LANGUAGE plpgsql"
    store.sql(f"CREATE FUNCTION added() RETURNS trigger AS {body}")
    store.sql(f"CREATE TRIGGER added {event} FOR EACH ROW EXECUTE FUNCTION added()")
    return lambda: store.sql("DROP FUNCTION added CASCADE")


def refuse_records(store):
    event = "BEFORE INSERT ON audit_records"
    return add_trigger(store, event, "SELECT RAISE(FAIL, 'full')", "RAISE 'full'")


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.02)


async def watch_commits(store):
    """Writes a first record. Gives a function for the last `seq` of each later transaction."""
    await store.log.commit(note())
    store.sql("CREATE TABLE moves (seq integer)")
    count = "INSERT INTO moves VALUES (new.seq)"
    add_trigger(store, "AFTER UPDATE ON audit_head", count, count)
    return lambda: [seq for (seq,) in store.sql("SELECT seq FROM moves")]


async def test_concurrent_commits_share_a_transaction(store):
    commits = await watch_commits(store)
    await asyncio.gather(*(store.log.commit(note()) for _ in range(100)))
    assert commits() == [101]
    assert len(store.lines()) == 101


async def test_so_do_commits_that_come_in_one_turn_after_another(store, monkeypatch):
    monkeypatch.setattr(log, "_MAX_GATHER_SECONDS", 60)
    commits, waiting = await watch_commits(store), []
    for _ in range(20):
        waiting.append(asyncio.create_task(store.log.commit(note())))
        await asyncio.sleep(0)
    await asyncio.gather(*waiting)
    assert commits() == [21]


async def test_a_commit_ends_though_others_keep_joining_it(store):
    waiting = [asyncio.create_task(store.log.commit(note()))]
    while not waiting[0].done():
        assert len(waiting) < 100_000
        waiting.append(asyncio.create_task(store.log.commit(note())))
        time.sleep(0.0001)
        await asyncio.sleep(0)
    await asyncio.gather(*waiting)
    assert len(store.lines()) == len(waiting)


async def test_two_writers_make_one_chain(store, tmp_path):
    writers = [Store(tmp_path), Store(tmp_path)]

    async def write(writer):
        for _ in range(20):
            await writer.log.commit(note())
        await writer.log.close()
        writer.database.close()

    await asyncio.gather(*map(write, writers))
    assert len(store.records("note")) == 40
    assert store.verify().ok


async def test_a_change_and_its_record_commit_together_or_not_at_all(store):
    def change(connection):
        connection.execute(insert(tables.servers).values(name="a", stamp=1, body="{}"))
        return [note()]

    def failing_change(connection):
        change(connection)
        raise Conflict("no")

    def stored():
        return len(store.sql("SELECT * FROM servers")), len(store.lines())

    with pytest.raises(Conflict):
        await store.log.change(failing_change)
    allow_records = refuse_records(store)
    with pytest.raises(Unavailable):
        await store.log.change(change)
    assert stored() == (0, 0)
    allow_records()
    await store.log.change(change)
    assert stored() == (1, 1)


async def test_an_unwritable_log_raises_and_then_recovers(store):
    allow_records = refuse_records(store)
    store.log.follow_with(note("kept"))
    for _ in range(2):
        with pytest.raises(Unavailable, match="audit log cannot be written"):
            await store.log.commit(note("refused"))
    with pytest.raises(Unavailable):
        await store.log.require_writable()
    allow_records()
    await store.log.commit(note("later"))
    await store.log.require_writable()
    await store.log.close()
    assert [entry["username"] for entry in store.records("note")] == ["kept", "later"]
    assert store.records("log_outage")[0]["log_outage"] == {"requests_refused": 2}
    assert store.verify().ok


async def test_a_locked_database_is_unwritable(store):
    cause = "lock timeout" if ON_POSTGRES else "locked"
    with locked(store.place), pytest.raises(Unavailable, match=cause):
        await store.log.commit(note())
    await store.log.commit(note())
    assert len(store.lines()) == 2  # The other one tells of the outage.


@only_sqlite
async def test_a_deleted_database_is_unwritable(store):
    store.place.unlink()
    with pytest.raises(Unavailable, match="removed or replaced"):
        await store.log.commit(note())


async def test_a_record_that_cannot_be_encoded_harms_no_other(store):
    with pytest.raises(InvalidInput):
        store.log.follow_with(note("\ud800"))
    commits = store.log.commit(note("\ud800")), store.log.commit(note())
    bad, good = await asyncio.gather(*commits, return_exceptions=True)
    assert (type(bad), good, len(store.lines())) == (InvalidInput, None, 1)


async def test_a_record_stays_on_one_line(store):
    name = "a\n\r\x1b\x85\u2028\u202eé"
    await store.log.commit(note(name))
    assert store.lines()[0].decode().isprintable()
    assert store.records("note")[0]["username"] == name


async def test_an_outcome_is_written_with_nothing_to_wait_for(store):
    store.log.follow_with(note())
    await until(store.lines)
    assert len(store.records("note")) == 1


async def test_a_flood_becomes_counts(store, monkeypatch):
    monkeypatch.setattr(refusals, "_WINDOW_SECONDS", 0.05)
    recorder = refusals.RefusalAggregator(store.log)
    for number in range(1000):
        recorder.note("authentication", "mcp", "unknown token", f"client-{number}")
    await until(lambda: len(store.lines()) == 2)
    recorder.note("authentication", "mcp", "unknown token", "client")
    recorder.close()
    await store.log.close()
    details = [entry["authentication"] for entry in store.records("authentication")]
    assert [one["count"] for one in details] == [1, 999, 1]
    assert len(details[1]["addresses"]) == 20


async def test_a_checkpoint_comes_within_five_seconds_though_the_log_is_never_idle(store):
    """Each write is joined by a new commit while it runs, so there is always one waiting."""
    submit, commits = store.database.submit_short, []

    def submit_under_load(work):
        def slowly(connection):
            done = work(connection)
            loop.call_soon_threadsafe(add_load)
            time.sleep(0.05)
            return done

        return store.database.submit(slowly)

    def add_load():
        store.log.follow_with(note())
        commits.append(asyncio.create_task(store.log.commit(note())))

    loop, store.database.submit_short = asyncio.get_running_loop(), submit_under_load
    signer = asyncio.create_task(store.log.keep_signed())
    await store.log.commit(note())
    await until(lambda: store.records("checkpoint"))
    store.database.submit_short = submit
    signer.cancel()
    await store.log.commit(note())
    await asyncio.gather(*commits)
    await store.log.close()
    first, signed = (store.records(kind)[0]["timestamp"] for kind in ("note", "checkpoint"))
    assert (datetime.fromisoformat(signed) - datetime.fromisoformat(first)).total_seconds() <= 5


async def test_closing_writes_what_waits_and_one_checkpoint(store):
    store.log.follow_with(note())
    await store.log.close()
    assert await store.log.checkpoint() == 2
    assert store.verify().last_seq == 2


async def test_a_write_that_hangs_refuses_its_callers_and_those_behind(store):
    await store.log.commit(note())
    store.database.patience, thawed = 0.05, threading.Event()
    frozen = store.database.submit(lambda _: thawed.wait(30))
    for name in ("in doubt", "refused"):
        with pytest.raises(Unavailable, match="does not answer"):
            await store.log.commit(note(name))
    store.log.follow_with(note("kept"))
    store.database.patience = 30
    thawed.set()
    await frozen
    await until(lambda: store.records("log_outage") and not store.log.failing)
    await store.log.commit(note("later"))
    names = [entry["username"] for entry in store.records("note")]
    assert names == ["ann", "in doubt", "kept", "later"]
    assert store.records("log_outage")[0]["log_outage"] == {"requests_refused": 1}


async def test_a_write_refuses_its_own_record_and_no_other_of_the_batch(store):
    def write(nonce, connection, entry):
        connection.execute(insert(tables.spent_states).values(nonce=nonce, expires_at="9999"))
        if nonce == "refused":
            raise Conflict("over budget")
        return entry | {"resource_id": nonce}

    nonces = ("first", "refused", "last")
    commits = [store.log.commit_with(note(), partial(write, nonce)) for nonce in nonces]
    plain, first, refused, last = await asyncio.gather(
        store.log.commit(note()), *commits, return_exceptions=True
    )

    assert (plain, first["resource_id"], last["resource_id"]) == (None, "first", "last")
    assert (type(refused), store.log.failing) == (Conflict, False)
    written = store.records("note")
    assert [one["resource_id"] for one in written] == ["thing", "first", "last"]
    assert len({one["timestamp"] for one in written}) == 1
    assert sorted(nonce for (nonce,) in store.sql("SELECT nonce FROM spent_states")) == [
        "first",
        "last",
    ]
    await store.log.checkpoint()
    assert store.verify().ok
