"""What a confined server cannot do. An unconfined one shows that each attempt is real."""

import os
import socket
from contextlib import ExitStack

import psutil
import pytest

from tests.confinement.support import Probe, prober
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import is_running, needs, unique, wait_for


def both(gateway, **given):
    confined = gateway.add_server(**prober(confine=True, **given))
    return Probe(gateway, confined), Probe(gateway, gateway.add_server(**prober()))


def test_it_cannot_read_the_keys_or_another_workspace(open_gateway, work):
    confined, free = both(open_gateway, write_folders=[str(work / "ann")])
    pid, home = open_gateway.process.pid, open_gateway.home
    secrets = [home.owner_token, *home.keys.glob("*.*"), work / "bob/note"]
    assert len(secrets) > 3
    for number, secret in enumerate(secrets):
        link = work / f"ann/link-{number}"
        assert confined.can("link", link, secret)
        ways = (secret, link, work / "ann" / os.path.relpath(secret, work / "ann"))
        for way in (*ways, f"/proc/{pid}/root{secret}", f"/proc/self/root{secret}"):
            assert (free.can("read", way), confined.can("read", way)) == (True, False), way
        assert not confined.can("read", f"/proc/1/root{secret}")
        assert (free.can("chmod", secret), confined.can("chmod", secret)) == (True, False)
    assert confined.value("read", work / "ann/note") == "work/ann"


def test_it_sees_no_process_of_the_gateway_and_holds_none_of_its_files(open_gateway, work):
    confined, free = both(open_gateway, read_folders=[str(work / "ann")])
    pid = open_gateway.process.pid
    for attempt in (("signal", pid), ("limits", pid), ("read", f"/proc/{pid}/environ")):
        assert (free.can(*attempt), confined.can(*attempt)) == (True, False), attempt
    assert [one for one in confined.value("list", "/proc") if one.isdigit()] == ["1", "2"]
    # A folder's descriptor would lead out by way of `..`. The fourth is that of the listing.
    assert confined.value("list", "/proc/self/fd") == ["0", "1", "2", "3"]
    for descriptor in range(64):
        assert not confined.can("list", f"/proc/1/fd/{descriptor}")
    assert "CapEff:\t0000000000000000" in confined.value("read", "/proc/self/status")


def test_it_writes_only_where_it_may(open_gateway, work):
    for inner in ("ann/.git", "bob/out"):
        (work / inner).mkdir()
    read, write = ("bob", "ann/.git"), ("ann", "bob/out")
    confined, free = both(
        open_gateway,
        read_folders=[str(work / one) for one in read],
        write_folders=[str(work / one) for one in write],
    )
    for folder in read:
        assert confined.can("list", work / folder)
        assert not confined.can("write", work / folder / "new")
        assert not (work / folder / "new").exists()
        assert free.can("write", work / folder / "new")
    for folder in write:
        assert confined.can("write", work / folder / "new")
        assert (work / folder / "new").read_text() == "written"
    assert not confined.can("write", "/new")
    assert not confined.can("read", "/etc/shadow")


def test_its_home_and_temporary_folder_are_its_own(open_gateway):
    server = open_gateway.add_server(**prober(confine=True))
    first, second = Probe(open_gateway, server), Probe(open_gateway, server)
    variables = first.value("about")["env"]
    for folder in (variables["HOME"], variables["TMPDIR"], "/tmp", "/dev/shm"):
        path = f"{folder}/{unique('confined')}-{os.getpid()}"
        assert first.can("write", path) and first.value("read", path) == "written"
        assert not second.can("read", path)
        assert not os.access(path, os.F_OK)


def test_the_gateways_home_is_empty_under_a_folder_that_it_reads(open_gateway):
    home = open_gateway.home.path
    confined, free = both(open_gateway, read_folders=[str(home.parent)])
    assert "output.log" in confined.value("list", home.parent)
    assert "owner-token" in free.value("list", home)
    assert confined.value("list", home) == []


@pytest.mark.parametrize("field", ["read_folders", "write_folders"])
def test_it_reaches_no_socket(open_gateway, work, field):
    confined, free = both(open_gateway, **{field: [str(work / "ann")]})
    with ExitStack() as stack:

        def listening(family, kind, address):
            own = stack.enter_context(socket.socket(getattr(socket, family), getattr(socket, kind)))
            own.bind(address)
            if kind == "SOCK_STREAM":
                own.listen()
            own.setblocking(False)
            name = own.getsockname()
            receive = own.accept if kind == "SOCK_STREAM" else lambda: own.recv(9)
            return (
                "connect",
                family,
                kind,
                name.decode() if isinstance(name, bytes) else name,
            ), receive

        for attempt, receive in (
            listening("AF_INET", "SOCK_STREAM", ("127.0.0.1", 0)),
            listening("AF_INET", "SOCK_DGRAM", ("127.0.0.1", 0)),
            listening("AF_UNIX", "SOCK_STREAM", str(work / "s")),
            listening("AF_UNIX", "SOCK_STREAM", f"\0cedargate-test-{os.getpid()}"),
        ):
            confined.call(*attempt)  # A datagram is sent, though only within its own network.
            with pytest.raises(BlockingIOError):
                receive()
            assert free.can(*attempt) and receive()


def test_a_socket_is_given_only_in_a_folder_that_it_writes(open_gateway, work):
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(work / "ann/s"))
        listener.listen()
        for field, is_reached in (("read_folders", False), ("write_folders", True)):
            probe = Probe(open_gateway, open_gateway.add_server(**prober(**{field: [str(work)]})))
            assert probe.can("connect", "AF_UNIX", "SOCK_STREAM", work / "ann/s") is is_reached


def test_a_folder_that_becomes_a_link_is_not_followed(open_gateway, work):
    server = open_gateway.add_server(**prober(read_folders=[str(work / "ann")]))
    (work / "ann").rename(work / "old")
    (work / "ann").symlink_to("../private")
    assert "has become a link to another place" in Probe(open_gateway, server).failure()


def test_a_folder_given_by_a_link_is_there_under_both_names(open_gateway, work):
    (link := work.parent / "link").symlink_to("work/ann")
    server = open_gateway.add_server(**prober(read_folders=[str(link)]))
    assert open_gateway.api("GET", f"/servers/{server}")["read_folders"] == [str(work / "ann")]
    probe = Probe(open_gateway, server)
    assert (
        probe.value("read", link / "note") == probe.value("read", work / "ann/note") == "work/ann"
    )


def test_its_variables_reach_neither_bubblewrap_nor_a_command_line(open_gateway):
    secret = "a-made-up-token-for-this-test"
    probe = Probe(open_gateway, open_gateway.add_server(**prober(confine=True, env={"T": secret})))
    assert probe.value("about")["env"]["T"] == "[masked]"
    children = psutil.Process(open_gateway.process.pid).children()
    outer = [child for child in children if child.name() == "bwrap"]
    assert outer and not any(one.environ() or secret in str(one.cmdline()) for one in outer)


@pytest.mark.parametrize("reaper_dies_too", [False, True])
def test_no_process_outlives_a_killed_gateway(make_gateway, reaper_dies_too):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    assert Probe(gateway, gateway.add_server(**prober(confine=True))).can("daemon")
    family = psutil.Process(gateway.process.pid).children(recursive=True)
    lines = {one: " ".join(one.cmdline()) for one in family}
    assert any("time.sleep(300)" in line for line in lines.values())
    if reaper_dies_too:
        next(one for one in family if "reaper.py" in lines[one]).kill()
    gateway.kill()
    wait_for(lambda: not any(is_running(one.pid) for one in family), "every process to end")


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (None, "bubblewrap is not installed"),
        # The real one, on a kernel that allows it no user namespace.
        ('exec {0} --unshare-user --disable-userns --dev-bind / / {0} "$@"', "bwrap: "),
    ],
)
def test_where_it_cannot_be_confined_it_does_not_start(make_gateway, tmp_path, script, cause):
    spec, gateway = prober(write_folders=[str(tmp_path)]), make_gateway()
    spec["args"] = ["-c", f"open('{tmp_path}/ran', 'w')"]
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script.format(needs('bwrap'))}\n")
        (tmp_path / "bwrap").chmod(0o755)
    gateway.extra_environment["PATH"] = str(tmp_path)
    gateway.start(cold=True).apply_policy(ALLOW_ALL)
    refusal = gateway.admin.post("/servers", json={"name": "a", **spec})
    assert f"could not be confined, so it was not started: {cause}" in refusal.text
    assert not (tmp_path / "ran").exists()
