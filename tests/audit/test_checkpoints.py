"""What saved checkpoints catch, in the database and with both offline verifiers."""

import pytest

from gateway.audit.verify import read_checkpoints
from gateway.errors import InvalidInput
from tests.audit.support import Store, fill, resigned, verify_both

pytestmark = pytest.mark.anyio


def messages(store, saved):
    verdicts = store.verify(saved), verify_both(store.lines(), store.pem(), saved)
    assert not any(verdict.ok for verdict in verdicts)
    return [verdict.message for verdict in verdicts]


async def test_every_saved_checkpoint_is_met(store):
    await fill(store)
    saved = [await store.evidence.checkpoint(), await store.evidence.checkpoint()]
    await fill(store, 1)
    for verdict in store.verify(saved), verify_both(store.lines(), store.pem(), saved * 2):
        assert (verdict.ok, verdict.checkpoints_matched) == (True, [13, 14])


async def test_a_cut_off_end(store):
    await fill(store)
    lines = store.lines()
    assert verify_both(lines[:8], store.pem()).ok
    verdict = verify_both(lines[:8], store.pem(), [lines[3], lines[11]])
    assert verdict.bad_line == 8
    assert "before saved checkpoint 12" in verdict.message


@pytest.mark.parametrize(("growth", "said"), [(0, "before saved"), (3, "is not the saved")])
@pytest.mark.parametrize("shift", [0, 1])  # Whether a checkpoint lands on the saved number again.
async def test_a_restored_database(store, growth, said, shift):
    await fill(store, 1)
    restore = store.back_up()
    await fill(store, 2)
    saved = store.lines()[-1:]
    restore()
    for _ in range(shift):
        await store.evidence.checkpoint()
    await fill(store, growth)
    assert store.verify().ok
    assert all(said in message for message in messages(store, saved))


async def test_a_rewrite_by_the_keys_holder(store):
    await fill(store)
    lines = store.lines()
    forged = [line.replace(b'"ann"', b'"bob"') for line in lines[4:]]
    forged = resigned(lines[:4] + forged, store.private_key())
    assert verify_both(forged, store.pem(), [lines[3]]).ok  # It vouches only for what came before.
    assert verify_both(forged, store.pem(), [lines[3], lines[7]]).bad_line == 8


async def test_an_altered_saved_line_is_blamed_and_not_the_log(store):
    await fill(store, 1)
    altered = store.lines()[-1].replace(b'Z"', b'+00:00"')
    assert all("signature of saved checkpoint 4" in one for one in messages(store, [altered]))


async def test_another_log(store, tmp_path):
    (tmp_path / "other").mkdir()
    other = Store(tmp_path / "other")
    saved = [await other.evidence.checkpoint()]
    other.database.close()
    await fill(store)
    assert all("of another log" in message for message in messages(store, saved))
    assert "another log" in verify_both(store.lines()[4:], store.pem(), saved).message


async def test_a_checkpoint_before_a_range_proves_nothing(store):
    await fill(store)
    lines, pem = store.lines(), store.pem()
    alone = verify_both(lines[5:], pem, [lines[3]])
    beside = verify_both(lines[5:], pem, [lines[3], lines[7]])
    assert (alone.ok, beside.ok, beside.checkpoints_unused) == (False, True, [4])
    assert all("checkpoint 4 can prove nothing" in one.message for one in (alone, beside))
    altered = lines[3].replace(b'"seq":4', b'"seq":3')
    assert "signature of saved" in verify_both(lines[5:], pem, [altered, lines[7]]).message


async def test_a_file_of_checkpoints_is_read_as_saved_or_refused_by_line(store):
    await fill(store, 1)
    record, *_, checkpoint = store.lines()
    assert len(read_checkpoints([b"\xef\xbb\xbf" + checkpoint + b"\r\n", b"\r\n", checkpoint])) == 2
    for junk in (record, checkpoint[:-9], b"hello"):
        with pytest.raises(InvalidInput, match="line 2"):
            read_checkpoints([checkpoint, junk])
    with pytest.raises(InvalidInput, match="there are none"):
        read_checkpoints([b"\n"])
