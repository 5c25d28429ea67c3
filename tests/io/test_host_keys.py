"""SFTP trusts the servers that ssh trusts. The server is the test's own, on loopback."""

import base64
import hmac
import os
import socket
import threading
from contextlib import suppress
from types import SimpleNamespace

import dask
import fsspec
import paramiko
import pytest

import gum_dask as gd
from gum_dask.io.folder import Folder
from gum_dask.jobs.workers import workers

KEY, OTHER_KEY = paramiko.ECDSAKey.generate(), paramiko.ECDSAKey.generate()
RSA_KEY = paramiko.RSAKey.generate(2048)  # the server's second, which a client asks for last


class Files(paramiko.SFTPServerInterface):
    def stat(self, path):
        try:
            return paramiko.SFTPAttributes.from_stat(os.stat(path))  # noqa: PTH116
        except OSError as error:
            return paramiko.SFTPServer.convert_errno(error.errno)

    def open(self, path, flags, attr):
        handle = paramiko.SFTPHandle()
        handle.readfile = open(path, "rb")  # noqa: PTH123, SIM115 - the handle closes it
        return handle


class Logins(paramiko.ServerInterface):
    def __init__(self):
        self.passwords = []

    def check_auth_password(self, username, password):
        self.passwords.append(password)
        return paramiko.AUTH_SUCCESSFUL

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    (tmp_path / "r.csv").write_text("user,item,rating\nann,tea,5\nbob,jam,3\n")
    logins, transports = Logins(), []

    def serve():
        with suppress(OSError):
            while True:
                transports.append(transport := paramiko.Transport(listener.accept()[0]))
                for key in (KEY, RSA_KEY):
                    transport.add_server_key(key)
                transport.set_subsystem_handler("sftp", paramiko.SFTPServer, Files)
                transport.start_server(threading.Event(), logins)

    def know(*lines, file="known_hosts"):
        salt = bytes(range(20))
        digest = hmac.digest(salt, f"[127.0.0.1]:{port}".encode(), "sha1")
        keys = {"key": KEY, "other": OTHER_KEY, "rsa": RSA_KEY}
        words = {name: f"{key.get_name()} {key.get_base64()}" for name, key in keys.items()}
        words["hashed"] = f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
        (tmp_path / ".ssh" / file).write_text("\n".join(lines).format(port=port, host=f"[127.0.0.1]:{port}", **words))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        threading.Thread(target=serve, daemon=True).start()
        yield SimpleNamespace(url=f"sftp://ann:hush@127.0.0.1:{port}{tmp_path}", port=port, know=know, logins=logins)
        listener.shutdown(socket.SHUT_RDWR)
    for transport in transports:
        transport.close()


@pytest.mark.parametrize(
    "lines",
    [
        ["{host} {key} a comment"],
        ["{hashed} {key}"],
        ["{host} {rsa}"],
        ["{host} {other}", "{host} {key}"],
        ["shop,[127.0.0.?]:* {key}"],
        ["127.0.0.1 {key}"],
        ["# note", "damaged", "|1|x {key}", "@cert-authority * {other}", "@revoked * {other}", "{host} {key}"],
    ],
)
def test_a_known_server_is_read(server, lines):
    server.know(*lines)
    assert gd.read_matrix(f"{server.url}/r.csv").nnz == 2


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], r"SHA256:.*not in known_hosts.*`ssh -p \d+ 127.0.0.1`"),
        (["[127.0.0.1]:1 {key}"], "not in known_hosts"),
        (["# {host} {key}"], "not in known_hosts"),
        (["[*]:{port},!{host} {key}"], "not in known_hosts"),
        (["@cert-authority {host} {key}"], "not in known_hosts"),
        (["", "{hashed} {other}"], "has changed.*known_hosts, line 2.*ssh-keygen -R"),
        (["127.0.0.1 {key}", "{host} {other}"], "has changed"),
        (["{host} {key}", "@revoked * {key}"], "revoked"),
    ],
)
def test_any_other_server_never_gets_the_password(server, lines, message):
    server.know(*lines)
    with pytest.raises(gd.InputError, match=message) as refusal:
        gd.read_matrix(f"{server.url}/r.csv")
    assert server.logins.passwords == [] and "hush" not in str(refusal.value)


def test_the_users_settings_for_ssh_say_where_the_keys_are(server):
    server.know("Host 127.0.0.1", "UserKnownHostsFile ~/.ssh/shops", "HostKeyAlias shop", file="config")
    server.know("shop {key}", file="shops")
    assert gd.read_matrix(f"{server.url}/r.csv").nnz == 2


def test_the_policy_of_fsspec_admits_a_new_server_but_no_changed_key(server, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "sftp", {"host_key_policy": "auto_add"})
    server.know("{host} {other}")
    with pytest.raises(gd.InputError, match="has changed"):
        Folder.at(server.url)
    server.know()
    assert Folder.at(server.url).exists("r.csv")


def test_a_worker_checks_for_itself(server, tmp_path):
    server.know("{host} {key}")
    size = dask.delayed(lambda folder: folder.fs.size(folder / "r.csv"))(
        dask.delayed(Folder.at(server.url), traverse=False)
    )
    (tmp_path / "local.yaml").write_text("version: 1\nkind: local\nworkers: 1\nthreads_per_worker: 1")
    with workers(cluster=str(tmp_path / "local.yaml")):
        server.know("{host} {other}")
        with pytest.raises(gd.InputError, match="has changed"):
            size.compute()
        server.know("{host} {key}")
        assert size.compute() == (tmp_path / "r.csv").stat().st_size
