"""The folder for a file collector holds each stored line once, whatever happens."""

import fcntl

import pytest

from gateway.reporting.feed import Feed
from tests.audit.support import Store
from tests.harness.support import wait_for
from tests.reporting.support import append, call


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "feed"


def files(folder):
    return sorted(folder.glob("*.jsonl"))


def content(folder):
    return b"".join(file.read_bytes() for file in files(folder))


def stored(store):
    return b"".join(line + b"\n" for line in store.lines())


def write(store, folder, count=0):
    """Each time as a new process would."""
    append(store, [call(tool="é") for _ in range(count)])
    while Feed(store.database, folder, 3000).advance():
        pass


@pytest.mark.parametrize("kept", [1, 0])
def test_files_rotate_and_a_collector_may_delete_them(store, folder, kept):
    collected = b""
    for _ in range(3):
        write(store, folder, 20)
        assert len(files(folder)) > 1
        for file in files(folder)[: -kept or None]:
            collected += file.read_bytes()
            file.unlink()
    assert collected + content(folder) == stored(store)


@pytest.mark.parametrize("lost_bytes", [0, 1, 50, 600])
def test_a_write_that_was_cut_off_is_completed(store, folder, lost_bytes):
    write(store, folder, 2)
    position = (folder / ".position").read_bytes()
    write(store, folder, 3)
    (file,) = files(folder)
    file.write_bytes(file.read_bytes()[: -lost_bytes or None])
    (folder / ".position").write_bytes(position)
    write(store, folder, 10)
    assert content(folder) == stored(store)


def test_a_lost_position_is_found_again(store, folder):
    write(store, folder, 20)
    (folder / ".position").unlink()
    write(store, folder, 5)
    assert content(folder) == stored(store)


def test_there_is_one_writer_at_a_time(store, folder):
    folder.mkdir()
    with (folder / ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        write(store, folder, 2)
        assert files(folder) == []
    write(store, folder)
    assert content(folder) == stored(store)


@pytest.mark.parametrize("count", [1, 9])
def test_another_log_is_not_mixed_in(store, folder, tmp_path_factory, caplog, count):
    write(store, folder, 3)
    other = Store(tmp_path_factory.mktemp("other"))
    write(other, folder, count)
    other.database.close()
    assert content(folder) == stored(store)
    assert "holds another log" in caplog.text


def test_serve_outlasts_a_broken_folder_and_a_kill(make_gateway, folder):
    folder.write_text("a file is in the way")
    gateway = make_gateway(audit_dir=folder, audit_file_bytes=1000).start()
    wait_for(lambda: "falling behind" in gateway.output(), "the complaint")
    assert gateway.create_sandbox().client().tools() is not None
    assert gateway.is_ready()
    folder.unlink()
    wait_for(lambda: files(folder), "the first file")
    gateway.create_sandbox()
    gateway.kill()
    gateway.start().create_sandbox()
    wait_for(lambda: content(folder).count(b'"action_type":"sandbox_change"') == 3, "the rest")
    gateway.create_sandbox()
    gateway.stop()
    store = Store(gateway.home.path)
    store.database.close()
    assert content(folder) == stored(store)
