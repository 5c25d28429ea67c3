"""Inputs on real web and SFTP servers, on loopback, and inputs that change or lie about their size."""

import getpass
import os
import shutil
import subprocess
import threading
import zipfile
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from uuid import uuid4

import dask
import numpy as np
import openpyxl
import pytest

import gum_dask as gd
from gum_dask.io.files import File
from tests.conftest import missing
from tests.jobs.processes import eventually, free_port, running
from tests.reading import act_large, as_csv, by_pair, cells, ratings, refusal, save

ROWS = ratings()


class Pages(SimpleHTTPRequestHandler):
    """It serves no ranges. /403/a.csv answers 403."""

    def send_head(self):
        status = self.path.split("/")[1]
        return self.send_error(int(status)) if status.isdigit() else super().send_head()


@pytest.fixture
def web(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Pages, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize(("status", "words"), [(403, "403 (Forbidden)"), (503, "Try again later"), (404, "no file")])
def test_a_refusal_is_not_called_a_missing_file(web, status, words):
    assert words in refusal(f"{web}/{status}/a.csv")
    with pytest.raises(gd.InputError, match=str(status)):
        gd.read_factors(f"{web}/{status}/users.npy", f"{web}/{status}/items.npy")


@pytest.mark.parametrize("most_hashed", [0, 2**25])
def test_a_file_that_changes_but_keeps_its_size_is_another_job(web, tmp_path, most_hashed, monkeypatch):
    monkeypatch.setattr("gum_dask.io.files._MAX_HASHED_BYTES", most_hashed)
    out = f"memory://{uuid4().hex}"
    os.utime(save(tmp_path, b"user,item,rating\n1,1,1\n2,2,2\n", "a.csv"), (0, 0))
    gd.ingest(f"{web}/a.csv", out)
    gd.ingest(f"{web}/a.csv", out)
    os.utime(save(tmp_path, b"user,item,rating\n1,1,1\n2,2,5\n", "a.csv"), (0, 0 if most_hashed else 60))
    with pytest.raises(gd.InputError, match="another job"):
        gd.ingest(f"{web}/a.csv", out)


def test_a_file_without_an_etag_is_downloaded_once(web, tmp_path, monkeypatch):
    requests, answer = [], Pages.do_GET
    monkeypatch.setattr(Pages, "do_GET", lambda page: requests.append(page.path) or answer(page))
    save(tmp_path, as_csv(ROWS), "a.csv")
    gd.summarize(f"{web}/a.csv", 2, 2)
    assert requests == ["/a.csv"]


def test_factors_come_from_a_server_without_ranges(web, tmp_path):
    users, items = np.random.default_rng(0).random((2, 3000, 4))
    np.save(tmp_path / "users.npy", users)
    np.save(tmp_path / "items.npy", items)
    np.savez(tmp_path / "model.npz", user_factors=users, item_factors=items)
    for factors in (gd.read_factors(f"{web}/users.npy", f"{web}/items.npy"), gd.read_factors(f"{web}/model.npz")):
        assert np.array_equal(factors.user_factors, users)


@pytest.mark.parametrize("opens_before", [3, 6, 12])
def test_a_file_that_is_replaced_while_it_is_read_is_never_mixed(tmp_path, opens_before, monkeypatch):
    act_large(monkeypatch)
    old, new = ([(user, item, value) for user, item, _ in ROWS] for value in (1, 2))
    path, replacement, opens, open_raw = (
        save(tmp_path, as_csv(old), "a.csv"),
        save(tmp_path, as_csv(new), "b.csv"),
        [],
        File.open_raw,
    )
    os.utime(path, (0, 0))

    def replacing(file, **options):
        opens.append(file)
        if len(opens) == opens_before:
            os.replace(replacement, path)  # noqa: PTH105
        return open_raw(file, **options)

    monkeypatch.setattr(File, "open_raw", replacing)
    with dask.config.set(num_workers=1), pytest.raises(gd.InputError, match="changed while it was being read"):
        gd.ingest(path, tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_small_files_that_would_take_gigabytes_are_refused(tmp_path):
    header = b"%%MatrixMarket matrix coordinate real general\n400000000 3 1\n1 1 1\n"
    assert "nearly all are empty" in refusal(save(tmp_path, header, "a.mtx"))
    book = openpyxl.Workbook()
    book.active.append(["user", "item"])
    book.active["CA1000000"] = 1
    book.save(tmp_path / "far.xlsx")
    assert "stray cells" in refusal(tmp_path / "far.xlsx")
    rows = "".join(f'<row r="{row}"><c r="A{row}" t="s"><v>0</v></c></row>' for row in range(1, 20_000))
    for strings in (f"<sst><si><t>{'a' * 500_000}</t></si></sst>", '<sst uniqueCount="4000000000"></sst>'):
        with zipfile.ZipFile(tmp_path / "long.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/workbook.xml", "")
            archive.writestr("[Content_Types].xml", "")
            archive.writestr("xl/sharedStrings.xml", strings)
            archive.writestr("xl/worksheets/sheet1.xml", rows)
        assert "unpacks to" in refusal(tmp_path / "long.xlsx")


@contextmanager
def sftp_server(folder, monkeypatch):
    """OpenSSH, which admits only a key that is made here. Yields the URL of `folder`."""
    if not (sshd := shutil.which("sshd", path=f"{os.defpath}:/usr/sbin")):
        missing("OpenSSH's server is not installed")
    (keys := folder / ".ssh").mkdir()
    for name in ("host", "id_ed25519"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", keys / name], check=True)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    port = free_port()
    (keys / "known_hosts").write_text(f"[127.0.0.1]:{port} {(keys / 'host.pub').read_text()}")
    settings = [
        *(f"ListenAddress 127.0.0.1:{port}", f"HostKey {keys}/host", f"AuthorizedKeysFile {keys}/id_ed25519.pub"),
        *("PasswordAuthentication no", "StrictModes no", f"PidFile {keys}/pid", "Subsystem sftp internal-sftp"),
        "ForceCommand internal-sftp",
    ]
    (keys / "config").write_text("\n".join(settings))
    if (check := subprocess.run([sshd, "-t", "-f", keys / "config"], capture_output=True, text=True)).returncode:
        missing(f"OpenSSH's server cannot start: {check.stderr}")  # as root, it needs the folder /run/sshd
    with running(sshd, "-D", "-f", keys / "config"):
        eventually((keys / "pid").exists, seconds=10)
        yield f"sftp://{getpass.getuser()}@127.0.0.1:{port}{folder}"


@pytest.mark.slow
def test_tables_and_stores_are_read_over_sftp(tmp_path, monkeypatch):
    act_large(monkeypatch)
    gd.ingest(save(tmp_path, as_csv(ROWS), "a.csv"), tmp_path / "store")
    with sftp_server(tmp_path, monkeypatch) as url, dask.config.set(num_workers=4):
        for name in ("a.csv", "*.csv", "store"):
            assert cells(gd.read_matrix(f"{url}/{name}")) == by_pair(ROWS)
        assert refusal(f"{url}/absent.csv").startswith("There is no file")
        with pytest.raises(gd.InputError, match="not written"):
            gd.ingest(tmp_path / "a.csv", f"{url}/out")
