import asyncio
import hashlib
from dataclasses import replace

import pytest

from gateway.audit import pruning
from gateway.audit.pruning import Archive
from gateway.audit.pruning import RecordRange as Span
from gateway.errors import Conflict
from tests.audit.support import fill, note, verify_both

pytestmark = pytest.mark.anyio


def archive_of(lines, first=1):
    digest = hashlib.sha256(b"".join(line + b"\n" for line in lines)).hexdigest()
    return Archive(first, first + len(lines) - 1, "old.jsonl", digest)


async def test_the_cut_is_the_last_checkpoint_before_the_time(store):
    for _ in range(2):
        await fill(store, 1)
        await store.log.commit(note())
        await asyncio.sleep(0.005)
    await store.log.checkpoint()
    plan = store.evidence.pruning.plan
    assert await plan(store.records("checkpoint")[1]["timestamp"]) == Span(1, 4)
    assert await plan("1h") is None


async def test_archives_and_the_log_verify_alone_and_joined_across_a_rotation(store):
    await fill(store)
    first = store.lines()[:8]
    seq = await store.evidence.pruning.prune(archive_of(first), "ann")
    await store.evidence.rotate_key("ann")
    second = store.lines()
    await store.evidence.pruning.prune(archive_of(second, 9), "ann")  # With the first's record.
    await fill(store, 1)
    live, pem = store.lines(), store.pem()
    assert f"pruned to an archive as record {seq} says" in verify_both(second, pem).message
    for lines in (first, second, live, first + second + live):
        assert verify_both(lines, pem).ok
    assert not verify_both(first + live, pem).ok
    assert store.verify().first_seq == 9 + len(second)
    assert "can prove nothing" in store.verify(first[-1:]).message


@pytest.mark.parametrize("pruned", [0, 4])
async def test_any_other_removal_of_the_first_records_fails(store, pruned):
    await fill(store)
    lines = store.lines()
    if pruned:
        await store.evidence.pruning.prune(archive_of(lines[:pruned]), "ann")
    store.sql("DELETE FROM audit_records WHERE seq = ?", pruned + 1)
    verdict = store.verify()
    assert (verdict.ok, verdict.bad_seq) == (False, pruned + 1)
    with pytest.raises(Conflict):  # Nor can a prune cover it up.
        await store.evidence.pruning.prune(archive_of(lines[pruned + 1 :], pruned + 1), "ann")


async def test_nothing_is_deleted_without_a_true_copy_of_sound_records(store):
    await fill(store)
    lines = store.lines()
    wrong = (
        replace(archive_of(lines[:4]), archive_sha256="0" * 64),
        replace(archive_of(lines), last_seq=99),
        archive_of(lines[:5]),
        archive_of(lines[4:8], 5),
    )
    store.sql("UPDATE audit_records SET username = 'bob' WHERE seq = 10")
    for archive in (*wrong, archive_of(lines)):
        with pytest.raises(Conflict, match="nothing was pruned"):
            await store.evidence.pruning.prune(archive, "ann")
    assert store.lines() == lines


async def test_calls_flow_between_batches_and_an_interrupted_prune_is_finished(store, monkeypatch):
    monkeypatch.setattr(pruning, "_BATCH", 2)
    await fill(store, 10)
    archive = archive_of(store.lines())
    work = asyncio.create_task(store.evidence.pruning.prune(archive, "ann"))
    while store.sql("SELECT min(seq) FROM audit_records") == [(1,)]:
        await store.log.commit(note())
    await store.log.commit(note())
    work.cancel()
    await asyncio.wait([work])
    verdict = await store.evidence.verify()
    assert verdict.ok
    assert 1 < verdict.first_seq <= 40
    assert (await store.evidence.pruning.plan("2999-01-01")).first_seq == 41
    await store.evidence.finish_interrupted()
    assert store.verify().first_seq == 41
