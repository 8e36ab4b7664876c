"""The tenants file changes under a running sandgate."""

import itertools
import os
import re
import resource
import shutil
import time
from contextlib import ExitStack

import httpx
import pytest
from websockets.exceptions import ConnectionClosed

from lab.process import eventually
from lab.sandgate import KEY_HEADER, run, write_tenants
from support import client, shout, tenant

# Refused with 403 after authentication and 401 before, with no server involved.
PROBE = "/v1/pools"


def keyed(path, key):
    write_tenants(path, [tenant("a", api_keys=[key])])


def in_place(directory, key):
    keyed(directory / "tenants.toml", key)


def by_rename(directory, key):
    keyed(directory / "new", key)
    (directory / "new").rename(directory / "tenants.toml")


def as_kubelet_does(directory, key):
    (directory / f"..{key}").mkdir()
    keyed(directory / f"..{key}/tenants.toml", key)
    (directory / "..data_tmp").symlink_to(f"..{key}")
    (directory / "..data_tmp").rename(directory / "..data")
    if not (directory / "tenants.toml").is_symlink():
        (directory / "tenants.toml").symlink_to("..data/tenants.toml")


def behind_a_symlink(directory, key):
    keyed(directory.parent / "elsewhere.toml", key)
    if not (directory / "tenants.toml").is_symlink():
        (directory / "tenants.toml").symlink_to("../elsewhere.toml")


def with_its_directory(directory, key):
    shutil.rmtree(directory)
    directory.mkdir()
    in_place(directory, key)


def keeping_size_and_time(directory, key):
    in_place(directory, key)
    os.utime(directory / "tenants.toml", (0, 0))


@pytest.mark.parametrize(
    "replace",
    [
        in_place,
        by_rename,
        as_kubelet_does,
        behind_a_symlink,
        with_its_directory,
        keeping_size_and_time,
    ],
)
def test_reloads_within_two_seconds_on_an_open_connection(start, tmp_path, cleanup, replace):
    directory = tmp_path / "mounted"
    directory.mkdir()
    replace(directory, "key-0")
    http = cleanup(client(start(gateway={}, tenants={"file": "mounted/tenants.toml"})))

    def ask(key):
        answer = http.get(PROBE, headers={KEY_HEADER: key})
        return answer.status_code, answer.extensions["network_stream"]

    for old, new in (("key-0", "key-1"), ("key-1", "key-2")):
        assert ask(new)[0] == 401
        status, connection = ask(old)
        assert status == 403
        replace(directory, new)
        eventually(lambda old=old, connection=connection: ask(old) == (401, connection), 2)
        assert ask(new)[0] == 403


def test_broken_file_keeps_the_last_good_state_and_says_what_check_says(start, cleanup):
    sandgate = start(gateway={})
    a = cleanup(client(sandgate, "a"))
    write_tenants(sandgate.tenants_file, [tenant(n, api_keys=["secret-twice"]) for n in "ab"])
    report = run("check", "--config", sandgate.config_file).stderr.strip()
    assert "already a key of tenant `a`" in report
    eventually(lambda: report in sandgate.log.read_text(), 2)
    assert a.get(PROBE).status_code == 403
    assert "secret-twice" not in sandgate.log.read_text()

    write_tenants(sandgate.tenants_file, [tenant("b")])
    eventually(lambda: a.get(PROBE).status_code == 401, 2)


def test_deleted_file_revokes_every_key_here_and_at_the_server(in_front, tmp_path, cleanup):
    sandgate = in_front()
    a = cleanup(client(sandgate, "a"))
    text = sandgate.tenants_file.read_text()
    sandgate.tenants_file.unlink()
    eventually(lambda: a.get(PROBE).status_code == 401, 2)
    eventually(lambda: "api_keys" not in (tmp_path / "server-tenants.toml").read_text(), 5)
    sandgate.tenants_file.write_text(text)
    eventually(lambda: a.get(PROBE).status_code == 403, 2)


def test_file_that_is_missing_or_half_written_for_a_moment_changes_nothing(start, tmp_path):
    file = tmp_path / "tenants.toml"
    write_tenants(file, [tenant("a"), tenant("b")])
    text = file.read_text() + '[defaults.policy]\nregistries = ["ghcr.io"]\n'
    file.write_text(text)
    sandgate = start(gateway={}, upstream={"url": "http://127.0.0.1:1"})
    file.unlink()
    with ExitStack() as opened:
        time.sleep(0.6)
        writer = opened.enter_context(file.open("w"))
        for part in re.split(r"(?m)^(?=\[)", text):
            writer.write(part)
            writer.flush()
            time.sleep(0.6)
    reloads = eventually(lambda: sandgate.records(operation="reload"), 2)
    first = sandgate.record(operation="start")
    assert [(it["tenants"], it["policy"]) for it in reloads] == [(2, first["policy"])]
    assert "revoked" not in sandgate.log.read_text()


@pytest.mark.parametrize(
    ("keys", "seconds"), [(itertools.repeat("same"), 3), (map(str, itertools.count()), 7)]
)
def test_rewriting_the_file_again_and_again_stops_no_revocation(start, cleanup, keys, seconds):
    sandgate = start(gateway={})
    a = cleanup(client(sandgate, "a"))

    def is_revoked():
        write_tenants(sandgate.tenants_file, [tenant("b", api_keys=[next(keys)])])
        time.sleep(0.5)
        return a.get(PROBE).status_code == 401

    eventually(is_revoked, seconds)


def test_revocation_ends_that_keys_streams_and_no_others(in_front, proxy, cleanup):
    sandgate = in_front()
    events = cleanup(cleanup(client(sandgate, "a")).stream("GET", f"{proxy}/events?pause=3600"))
    socket = cleanup(shout(sandgate, proxy))
    socket.recv()

    write_tenants(sandgate.tenants_file, [tenant("a")])
    b = cleanup(client(sandgate, "b"))
    eventually(lambda: b.get(PROBE).status_code == 401, 2)
    socket.send("alive")
    assert socket.recv() == "ALIVE"

    write_tenants(sandgate.tenants_file, [tenant("a", api_keys=["rotated"])])
    with pytest.raises(ConnectionClosed):
        socket.recv(timeout=5)
    with pytest.raises(httpx.RemoteProtocolError):
        events.read()


def test_revocation_survives_a_read_that_fails(start, cleanup):
    sandgate = start(gateway={})
    a = cleanup(client(sandgate, "a"))
    assert a.get(PROBE).status_code == 403
    pid, files = sandgate.child.pid, resource.RLIMIT_NOFILE
    usual = resource.prlimit(pid, files)
    resource.prlimit(pid, files, (0, usual[1]))
    keyed(sandgate.tenants_file, "another")
    eventually(lambda: "Too many open files" in sandgate.log.read_text(), 5)
    resource.prlimit(pid, files, usual)
    eventually(lambda: a.get(PROBE).status_code == 401, 5)
