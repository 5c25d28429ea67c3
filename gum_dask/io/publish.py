"""Safe publication of result folders: a reader finds a whole result or none, whatever kills the writer.

On a disk, a result is staged beside its place and swapped in. An object store cannot rename, so there it is
written in place, `_SUCCESS` last, and never replaced.
"""

import ctypes
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path, PurePosixPath
from uuid import uuid4

from fsspec.core import split_protocol

from gum_dask.errors import InputError
from gum_dask.io.folder import Folder, Location, redact
from gum_dask.io.locks import LEASE_PREFIX, Lease, disk_lock
from gum_dask.log import logger
from gum_dask.records import RECORD_FILES, Json

SUCCESS = "_SUCCESS"
# It lies in a result from its publication until the rows of its table are committed.
UNSENT = "_UNSENT"
_KIND_NAMES = {
    "summary": "a summary",
    "comparison": "a comparison",
    "backtest": "a backtest or an evaluation",
    "store": "a store",
    "factors": "factors",
    "recommendations": "recommendations",
    "related": "related items",
}
# File browsers, office programs and NFS leave these behind. They hold nothing of the user's.
_LITTER = re.compile(r"\.DS_Store|\._.*|\.directory|Thumbs\.db|desktop\.ini|~\$.*|\.~lock\..*#|\.nfs[0-9a-f]{16,}")

Review = Callable[[Folder], Json]
Transaction = AbstractContextManager[None]  # entering loads a table's rows, and leaving without an error commits them
_reviews: ContextVar[dict[str, Review]] = ContextVar("reviews")


@contextmanager
def publish(out: Location, job: Json, table: Transaction | None = None) -> Iterator[Folder]:
    """A folder to write into, which becomes the result at `out` if the body ends without an error.

    `job` is plain JSON that two runs share only if they write the same result. Where that job is already on an
    object store, the folder's `already_done` is true and the caller writes nothing.

    The `table` is loaded before the folder appears, so a database that refuses the rows leaves both as they were.
    It is committed afterwards, so no mailing goes out without its record.
    """
    check_destination(out, job.get("kind"))
    target = Folder.at(out)
    job = json.loads(json.dumps(job))  # as it will read back: tuples become lists
    with (_staged if target.on_disk else _in_place)(target, job, table) as folder:
        yield folder


@contextmanager
def reviewing(out: Location, review: Review) -> Iterator[None]:
    """Within the body, a result for `out` is shown to `review` when it is written and not yet published.

    It stops the publication by raising. What it returns is added to `_SUCCESS`, so it appears with the result.
    """
    token = _reviews.set({Folder.at(out).path: review})
    try:
        yield
    finally:
        _reviews.reset(token)


def check_destination(out: Location, kind: str | None = None) -> None:
    """Refuse, before any work, a place where publishing a result of this `kind` would fail or would destroy files."""
    folder = Folder.at(out)
    if any(protocol in folder.fs.protocol for protocol in ("http", "sftp")):
        raise InputError(f"{folder.shown} can be read, but not written. Write to a disk or an object store.")
    if folder.fs.isfile(folder.path):
        raise InputError(f"{folder.shown} is a file, but a result is a folder. Choose another name.")
    if folder.on_disk:
        _check_replaceable(Path(folder.path), folder.shown)
    _check_ours_unlocked(folder)
    _check_kind(folder, kind)
    _check_outside_parts(folder)


def check_spares(out: Location, subjects: Iterable[object]) -> None:
    """Refuse a result that would take the place of what it is made from: folders, files or globs."""
    target = Folder.at(out)
    if not target.names():
        return
    for subject in filter(None, (_beside(target, each) for each in subjects)):
        if target.holds(subject) or _is_same_on_disk(target, subject):
            raise InputError(
                f"This job reads {subject.shown}, which a result in {target.shown} would replace. "
                "Choose another folder."
            )


def _beside(target: Folder, location: object) -> Folder | None:
    """The place at `location`, if it is on the same kind of storage as `target`. It connects to nothing."""
    if not isinstance(location, str | os.PathLike) or (text := os.fspath(location)) in ("", "-"):
        return None
    protocols = [target.fs.protocol] if isinstance(target.fs.protocol, str) else target.fs.protocol
    if (split_protocol(text)[0] or "file") not in protocols:
        return None
    return Folder.at(text) if target.on_disk else Folder(target.fs, target.fs._strip_protocol(text), redact(text))


def _is_same_on_disk(target: Folder, subject: Folder) -> bool:
    """A bind mount, or a disk that ignores letter case, gives one folder two paths."""
    if not target.on_disk:
        return False
    path = Path(subject.path)
    return any(os.path.exists(each) and each.samefile(target.path) for each in (path, *path.parents))  # noqa: PTH110


def _check_kind(folder: Folder, kind: str | None) -> None:
    files = (read_success_marker(locate(folder.path) if folder.on_disk else folder) or {}).get("files", {})
    old_kind = next((name for name, record_file in RECORD_FILES.items() if record_file in files), None)
    if old_kind is not None and kind not in (None, old_kind):
        raise InputError(
            f"{folder.shown} holds {_KIND_NAMES[old_kind]}, which this result would replace. Choose another folder."
        )


def _check_outside_parts(folder: Folder) -> None:
    """Other programs read all that lies in a folder of parts, such as members/, as one table."""
    inner = PurePosixPath(folder.path)
    for outer in inner.parents[1:3]:
        if len(outer.parts) < (2 if outer.is_absolute() else 1):
            break
        marker = None
        with suppress(OSError):  # the user may have no right to read above their own folder
            marker = read_success_marker(replace(folder, path=str(outer)))
        parts = inner.relative_to(outer).parts[0]
        if marker is not None and any(name.startswith(f"{parts}/") for name in marker["files"]):
            raise InputError(f"{folder.shown} lies in {parts}/ of another result. Choose another folder.")


def clear_up(out: Location) -> None:
    """Remove what a killed writer left at `out`. Publishing there again does this too."""
    target = Folder.at(out)
    if not target.on_disk:
        if any(name.startswith(LEASE_PREFIX) for name in target.names()):
            with Lease(target) as lease:
                _tidy_up(target, lease)
        return
    place = Path(target.path)
    if place.parent.is_dir():
        with disk_lock(_lock_file(place), target.shown):
            _clear_leftovers(place)


def locate(location: Location) -> Folder:
    """The folder to read the result at `location` from: that place, unless a swap was cut short."""
    folder = Folder.at(location)
    if folder.on_disk and not Path(folder.path).exists():
        aside = _set_aside(Path(folder.path))
        if aside.exists():
            return replace(folder, path=aside.as_posix())
    return folder


def open_result(location: Location, what: str) -> Folder:
    """A finished result, for reading. `what` names the kind in messages, such as "summary"."""
    folder = locate(location)
    names = folder.names()
    if SUCCESS in names and UNSENT in names:
        raise InputError(
            f"{folder.shown} does not count as sent, since its run ended before its table was committed. Run that job "
            f"again. If the table does hold its rows, delete the file {UNSENT} in the folder."
        )
    if SUCCESS in names:
        return folder
    if folder.fs.isfile(folder.path):
        raise InputError(f"{folder.shown} is a file, but a saved {what} is a folder. Give the folder.")
    if not names:
        raise InputError(f"There is no {what} at {folder.shown}. Check the path.")
    raise InputError(
        f"{folder.shown} is not a finished {what}: it has no {SUCCESS} file. If a run was cut short, run it again."
    )


def read_success_marker(folder: Folder) -> Json | None:
    """The content of our `_SUCCESS`: the job and each file's size. None if it is absent or another program's."""
    try:
        marker = json.loads(folder.fs.cat_file(folder / SUCCESS))
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError):
        return None
    return marker if isinstance(marker, dict) and marker.get("written_by") == "gum-dask" else None


def _files(folder: Folder) -> dict[str, int]:
    return {name: size for name, size in folder.sizes().items() if not name.startswith(LEASE_PREFIX)}


def _review(target: Folder, written: Folder) -> Json:
    review = _reviews.get({}).get(target.path)
    return review(written) if review else {}


def _success_marker(target: Folder, written: Folder, job: Json) -> Json:
    added = _review(target, written)
    return {"format_version": 1, "written_by": "gum-dask", "job": job, **added, "files": _files(written)}


def _check_ours_unlocked(folder: Folder) -> None:
    """Another writer may swap its result in meanwhile, which would look like foreign files."""
    while True:
        before = _inode(folder)
        try:
            return _check_ours(folder)
        except (InputError, FileNotFoundError):
            if _inode(folder) == before:
                raise


def _inode(folder: Folder) -> tuple[int, int] | None:
    if folder.on_disk:
        with suppress(OSError):
            status = Path(folder.path).stat()
            return status.st_ino, status.st_ctime_ns
    return None


def _check_ours(folder: Folder) -> None:
    names = folder.names()
    if not names:
        return
    if not folder.on_disk and any(name.startswith(LEASE_PREFIX) for name in names):
        # The next writer clears such a folder, which must not take a result inside it along.
        inner = next((name for name in folder.sizes() if name.endswith(f"/{SUCCESS}")), None)
        if inner and SUCCESS not in names:
            raise InputError(
                f"{folder.shown} holds another result, in {inner.removesuffix(SUCCESS)}. Choose another folder."
            )
        return
    marker = read_success_marker(folder)
    if marker is None:
        raise InputError(
            f"{folder.shown} holds files that gum-dask did not write, such as {names[0]}, so it will not be "
            "overwritten. Choose a new or empty folder."
        )
    written = [SUCCESS, UNSENT, *marker["files"]]
    ours = {part for name in written for part in (Path(name), *Path(name).parents)}
    inside = (path.relative_to(folder.path) for path in Path(folder.path).rglob("*") if folder.on_disk)
    added = next((path for path in inside if path not in ours and not _LITTER.fullmatch(path.name)), None)
    if added:
        raise InputError(
            f"A new result replaces all of {folder.shown}, but {added} in it is not part of the old result. "
            "Move that away, or choose another folder."
        )


def _check_replaceable(path: Path, shown: str) -> None:
    if os.path.ismount(path) or path == Path.cwd():
        raise InputError(
            f"{shown} is a mount point or the current folder, so it cannot be replaced whole. "
            f"Name a folder inside it, such as {Path(shown, 'result')}."
        )
    parent = next(parent for parent in path.parents if os.path.lexists(parent))
    if not parent.is_dir() or not os.access(parent, os.W_OK | os.X_OK):
        raise InputError(f"Cannot write {shown}: {parent} is not a folder that you may write to. Choose another place.")


@contextmanager
def _staged(target: Folder, job: Json, table: Transaction | None) -> Iterator[Folder]:
    place = Path(target.path)
    place.parent.mkdir(parents=True, exist_ok=True)
    with disk_lock(_lock_file(place), target.shown):
        _clear_leftovers(place)
        # The name is new, because the workers of a killed run may still be writing under the last one.
        staging = place.with_name(f".{place.name}.partial-{uuid4().hex}")
        try:
            staging.mkdir()
            if place.exists():
                shutil.copymode(place, staging)
            folder = replace(target, path=staging.as_posix())
            yield folder
            folder.write_json(SUCCESS, _success_marker(target, folder, job))
            if table is not None:
                folder.write_text(UNSENT, "")
            _flush(staging, *staging.rglob("*"))
            is_swapped = False
            try:
                with table or nullcontext():
                    _check_ours(target)
                    _check_kind(target, job.get("kind"))  # another writer may have come first
                    _swap_in(staging, place)
                    _flush(place.parent)
                    is_swapped = True
            except Exception:  # not Ctrl-C, which may come just after a commit that went well
                if is_swapped:
                    _swap_back(staging, place)
                raise
            if table is not None:
                (place / UNSENT).unlink()
                _flush(place)
        finally:
            _clear_leftovers(place)


def _lock_file(place: Path) -> Path:
    return place.with_name(f".{place.name}.lock")


def _set_aside(place: Path) -> Path:
    """Where the old result waits between the two renames of a file system that cannot exchange."""
    return place.with_name(f".{place.name}.replaced")


def _clear_leftovers(place: Path) -> None:
    aside = _set_aside(place)
    if aside.exists():
        # It is renamed before it is deleted, so that under this name it is always whole.
        aside.rename(place.with_name(f".{place.name}.partial-{uuid4().hex}") if place.exists() else place)
    for path in place.parent.iterdir():
        if re.fullmatch(rf"\.{re.escape(place.name)}\.partial-[0-9a-f]{{32}}", path.name):
            shutil.rmtree(path, ignore_errors=True)


def _swap_in(staging: Path, place: Path) -> None:
    if place.exists():
        if _exchange(staging, place):
            return
        place.rename(_set_aside(place))
    staging.rename(place)


def _swap_back(staging: Path, place: Path) -> None:
    """Put the old result back, if there was one, since its rows are still those of the table."""
    if staging.exists():
        _exchange(staging, place)
    elif _set_aside(place).exists():
        place.rename(staging)
        _set_aside(place).rename(place)


def _exchange(one: Path, other: Path) -> bool:
    """Swap two folders in one step, where the system can: Linux, on most file systems but NFS."""
    if sys.platform != "linux":
        return False
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "renameat2"):
        return False
    at_fdcwd, rename_exchange = -100, 2
    return libc.renameat2(at_fdcwd, os.fsencode(one), at_fdcwd, os.fsencode(other), rename_exchange) == 0


def _flush(*paths: Path) -> None:
    """Put files and folder entries on the disk, so that a power cut cannot leave `_SUCCESS` without its data."""
    if os.name != "posix":
        return
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            with suppress(*([OSError] if path.is_dir() else [])):  # some file systems cannot flush a folder
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _in_place(target: Folder, job: Json, table: Transaction | None) -> Iterator[Folder]:
    with ExitStack() as stack:
        if not _is_published(target, job):
            lease = stack.enter_context(Lease(target))
            stack.callback(_tidy_up, target, lease)
        if _is_published(target, job):  # perhaps by the run that we waited for
            logger.info(f"{target.shown} already holds the result of this job, so nothing is written.")
            yield replace(target, already_done=True)
            _review(target, target)
            with table or nullcontext():
                pass  # the table may have been emptied, or never have been written
        else:
            _delete_files(target)
            yield target
            marker = _success_marker(target, target, job)
            with table or nullcontext():
                lease.check()
                if table is not None:
                    target.write_text(UNSENT, "")
                target.write_json(SUCCESS, marker)
        if target.exists(UNSENT):
            target.fs.rm_file(target / UNSENT)


def _tidy_up(target: Folder, lease: Lease) -> None:
    with suppress(Exception):  # this must not hide the error that ended the run
        if target.exists(SUCCESS):
            lease.remove()
        else:  # the lease stays, to mark as ours whatever a slow worker still writes
            lease.check()
            _delete_files(target)


def _delete_files(target: Folder) -> None:
    for name in _files(target):
        target.fs.rm_file(target / name)


def _is_published(target: Folder, job: Json) -> bool:
    marker = read_success_marker(target)
    if marker is None:
        return False
    if marker["job"] != job:
        raise InputError(
            f"{target.shown} holds the finished result of another job, and on an object store a finished result is "
            "never replaced. Choose a new folder, such as one with the date in its name."
        )
    return True
