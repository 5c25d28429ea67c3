import json
import pickle
import random
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gum_dask.errors import InputError
from gum_dask.io import publish as publication
from gum_dask.io.folder import redact
from gum_dask.io.publish import check_destination, open_result, publish, read_success_marker, reviewing
from tests.jobs.processes import running


def write(out, text, parts=2):
    with publish(out, job={"text": text}) as folder:
        folder.write_json("result.json", {"format_version": 1, "text": text})
        for part in range(parts):
            folder.write_text(f"rows/{part}", text)


def read(out):
    """The text of a result, which every one of its files must hold."""
    folder = open_result(out, "result")
    text = folder.read_json("result.json")["text"]
    files = read_success_marker(folder)["files"]
    assert set(folder.sizes()) == {*files, "_SUCCESS"}
    assert {folder.fs.cat_file(folder / name).decode() for name in files if name != "result.json"} == {text}
    return text


def entries(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture(params=["exchange", "two renames"])
def either_swap(request, monkeypatch):
    if request.param == "two renames":
        monkeypatch.setattr(publication, "_exchange", lambda *_: False)


def test_a_new_result_replaces_the_old_one_whole(tmp_path, either_swap):
    out = tmp_path / "new [1]" / "out*"
    write(out, "old", parts=3)
    out.chmod(0o750)
    write(out, "new", parts=1)
    assert (read(out), entries(out / "rows"), entries(out.parent)) == ("new", ["0"], ["out*"])
    assert out.stat().st_mode & 0o777 == 0o750


def test_an_empty_folder_and_a_link_to_a_folder_are_filled(tmp_path, either_swap):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert read(tmp_path / "real") == "new"


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_result_and_nothing_else(tmp_path, error):
    write(tmp_path / "out", "old")
    with pytest.raises(error), publish(tmp_path / "out", job={}) as folder:
        folder.write_text("rows/0", "new")
        raise error
    assert (read(tmp_path / "out"), entries(tmp_path)) == ("old", ["out"])


def test_a_review_can_stop_a_result_or_add_to_its_seal(tmp_path):
    def review(folder):
        if folder.read_json("result.json")["text"] == "bad":
            raise RuntimeError("stopped")
        return {"note": "reviewed"}

    with reviewing(tmp_path / "out", review):
        write(tmp_path / "out", "good")
        write(tmp_path / "other", "bad")
        with pytest.raises(RuntimeError, match="stopped"):
            write(tmp_path / "out", "bad")
    assert read(tmp_path / "out") == "good"
    assert read_success_marker(open_result(tmp_path / "out", "result"))["note"] == "reviewed"


@pytest.mark.parametrize("name", ["notes.txt", ".git", "_SUCCESS"])
def test_a_foreign_folder_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text("")
    with pytest.raises(InputError, match="did not write"):
        write(tmp_path, "new")
    assert entries(tmp_path) == [name]


def test_files_added_to_a_result_are_not_lost(tmp_path):
    write(tmp_path / "out", "old")
    (tmp_path / "out/.DS_Store").write_text("")
    write(tmp_path / "out", "new")
    with pytest.raises(InputError, match=r"notes\.txt in it"), publish(tmp_path / "out", job={}):
        (tmp_path / "out/notes.txt").write_text("added while the job ran")
    assert (tmp_path / "out/notes.txt").exists()


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("../file", "is a file"),
        ("../file/out", "not a folder"),
        (".", "current folder"),
        ("", "not a folder"),
        ("nothing://bucket/out", "Protocol not known"),
    ],
)
def test_a_place_that_cannot_take_a_result_is_refused_early(tmp_path, monkeypatch, out, message):
    (tmp_path / "file").write_text("")
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    with pytest.raises(InputError, match=message):
        check_destination(out)


def test_a_worker_that_cannot_see_the_folder_says_so(tmp_path):
    with publish(tmp_path / "out", job={}) as folder:
        elsewhere = pickle.loads(pickle.dumps(folder))
    with pytest.raises(InputError, match="all workers see"):
        elsewhere.write_text("rows/0", "late")
    assert entries(tmp_path) == ["out"]


def test_writers_at_once_take_turns(tmp_path, either_swap):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda number: write(tmp_path / "out", str(number), parts=1 + number), range(12)))
    assert len(entries(tmp_path / "out/rows")) == 1 + int(read(tmp_path / "out"))
    assert entries(tmp_path) == ["out"]


def test_the_old_result_survives_a_kill_between_two_renames(tmp_path):
    write(tmp_path / "out", "old")
    (tmp_path / "out").rename(tmp_path / ".out.replaced")
    assert read(tmp_path / "out") == "old"
    with pytest.raises(RuntimeError), publish(tmp_path / "out", job={}):
        raise RuntimeError
    assert (read(tmp_path / "out"), entries(tmp_path)) == ("old", ["out"])


def test_killed_writers_leave_a_whole_result_and_the_next_clears_up(tmp_path):
    script = """
import itertools, sys
from gum_dask.io.publish import publish
for number in itertools.count():
    with publish(sys.argv[1], job={}) as folder:
        folder.write_json("result.json", {"format_version": 1, "text": sys.argv[2] + str(number)})
        folder.write_text("rows/0", sys.argv[2] + str(number))
    number or print(flush=True)
"""
    rng = random.Random(0)
    for _ in range(4):
        with (
            running(sys.executable, "-c", script, tmp_path / "out", "a", stdout=subprocess.PIPE) as first,
            running(sys.executable, "-c", script, tmp_path / "out", "b"),
        ):
            first.stdout.readline()
            time.sleep(rng.uniform(0, 0.1))
        assert read(tmp_path / "out")[0] in "ab"
    write(tmp_path / "out", "last")
    assert entries(tmp_path) == ["out"]


def test_only_a_finished_result_of_a_known_version_opens(tmp_path):
    with pytest.raises(InputError, match="There is no summary at"):
        open_result(tmp_path / "out", "summary")
    write(tmp_path / "out", "text")
    folder = open_result(tmp_path / "out", "summary")
    with pytest.raises(InputError, match=r"has no summary\.json"):
        folder.read_json("summary.json")
    for content, message in [(json.dumps({"format_version": 2}), "newer"), ("{", "damaged"), ("[]", "format_version")]:
        (tmp_path / "out/result.json").write_text(content)
        with pytest.raises(InputError, match=message):
            folder.read_json("result.json")
    (tmp_path / "out/_SUCCESS").unlink()
    with pytest.raises(InputError, match="not a finished summary"):
        open_result(tmp_path / "out", "summary")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/r.csv", "s3://bucket/r.csv"),
        ("Cannot read https://token@host:8080/r.csv?sig=a&b=c, sorry", "Cannot read https://host:8080/r.csv sorry"),
        ("ftp://ann:p@ss@host/r.csv", "ftp://host/r.csv"),
        ("https://ann:why?a=b@host/r.csv", "https://host/r.csv"),
        ('{"a":"ftp://u:p@h/a","b":"x@y"}', '{"a":"ftp://h/a","b":"x@y"}'),
        ("https://host:8080/ann@work/r.csv", "https://host:8080/ann@work/r.csv"),
        ("s3://bucket/day=1/part-?.csv", "s3://bucket/day=1/part-?.csv"),
    ],
)
def test_credentials_are_taken_out_of_urls(text, shown):
    assert redact(text) == shown
